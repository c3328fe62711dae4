"""Fit the conditional distributions. Nothing here runs when a map is applied."""

"""Fit the parts of a map's steps to a dataset. Nothing in this package runs when a map is applied."""

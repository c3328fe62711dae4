"""Fitting: from a dataset to the parts of a map's steps. Nothing here runs when a map is applied."""

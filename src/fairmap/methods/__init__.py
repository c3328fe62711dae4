"""The estimators. Each fits models to a dataset, and returns the steps of a map."""

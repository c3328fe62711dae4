"""The estimators. Each one fits models to a dataset, and returns the steps that make up a map."""

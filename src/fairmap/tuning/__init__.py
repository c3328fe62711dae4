"""Tuning of a method's settings: search spaces, stored trials, Pareto fronts and the selection of one trial."""

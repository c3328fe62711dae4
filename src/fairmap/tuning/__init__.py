"""Search a method's settings: trials, Pareto fronts and selection."""

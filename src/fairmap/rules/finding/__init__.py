"""Search a table for rules. `graph.py` runs the finders, and each other module finds one kind."""

"""The two ways in which `run` makes a table, a fitted map and exact matching, and the choice between them."""

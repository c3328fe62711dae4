"""The ways in which `run` makes a table to publish, and the choice between them."""

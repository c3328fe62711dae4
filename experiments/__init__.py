"""The two papers' experiments. `make experiments` runs them, and goes on where it stopped."""

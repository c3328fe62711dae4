"""Apply a fitted map: couplings, the chain and partial repair."""

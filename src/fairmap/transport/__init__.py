"""Applying a map: its steps, and the couplings and models that they evaluate. Nothing here is fitted."""

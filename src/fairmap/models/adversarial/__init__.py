"""Training a generator against adversaries."""

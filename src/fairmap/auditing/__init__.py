"""The evidence: arrays in, plain results out."""

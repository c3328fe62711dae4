"""Discretisers, constraints between columns, and values within a bin."""

"""Guess the group from arrays, out of sample."""

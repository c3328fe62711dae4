"""Roles, groups and column kinds: frames to arrays and back."""

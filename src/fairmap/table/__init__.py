"""Roles, groups, column types and how cells are spelled: frames to arrays and back."""

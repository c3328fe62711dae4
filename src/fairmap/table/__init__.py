"""Convert data frames to arrays of floats and back: column roles, groups, people, column types and text formats.

Throughout this package, a "blank" is a missing value, and a value's "spelling" is the way it is written as text.
"""

"""Companion columns for a survey's declared missing values, such as "refused" and "don't know".

A declared missing value is read as a blank, so that its code is never mistaken for an amount or an outcome. The code
goes into a companion column: if `income` holds the missing code -9, then `income (missing code)` holds "code -9". The
companion column is mapped like any other, because one group may refuse to answer more often than another.
"""

_SUFFIX = " (missing code)"
_PREFIX = "code "


def companion_of(name: str) -> str:
    """Return the name of the column that holds the missing codes of the column `name`."""
    return name + _SUFFIX


def is_companion(name: str) -> bool:
    return name.endswith(_SUFFIX)


def as_category(code: str) -> str:
    """Prefix a missing code, so that the companion column is read as categories and not as numbers."""
    return _PREFIX + code


def code_of(category: str) -> str:
    """Recover the missing code from a companion column's value. This is the inverse of `as_category`."""
    return category.removeprefix(_PREFIX)

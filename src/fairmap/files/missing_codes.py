"""A survey's declared missing values, such as "refused" and "don't know".

Each is a blank in its own column, so that it is never taken for an amount or an outcome. A companion column says
which kind of blank it is. That column is mapped like any other, since one group may refuse more often than another.
"""

_SUFFIX, _PREFIX = " (missing code)", "code "


def companion_of(name: str) -> str:
    return name + _SUFFIX


def is_companion(name: str) -> bool:
    return name.endswith(_SUFFIX)


def as_category(code: str) -> str:
    return _PREFIX + code


def code_of(category: str) -> str:
    return category.removeprefix(_PREFIX)

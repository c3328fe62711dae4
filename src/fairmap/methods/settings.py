"""Check a map's keywords."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from fairmap.messages import FairmapError, listed, quoted


def check_settings(estimator: Any, choices: Mapping[str, Sequence[str]]) -> None:
    """A keyword's default tells its kind. `choices` gives the words that a text keyword may take."""
    if not isinstance(estimator.amount, Real) or not 0 <= float(estimator.amount) <= 1:
        raise FairmapError(f"`amount` is a number from 0 to 1, not {quoted(estimator.amount)}.")
    for field in fields(estimator):
        value, kind = getattr(estimator, field.name), type(field.default)
        if kind is bool and not isinstance(value, bool | np.bool_):
            raise FairmapError(f"`{field.name}` is true or false, not {quoted(value)}.")
        # A count starts at 1 and a weight at 0, unless the default itself is lower.
        least = min(cast(float, field.default), int(kind is int)) if kind in (int, float) else 0
        if kind is int and not (isinstance(value, Integral) and int(value) >= least):
            raise FairmapError(f"`{field.name}` is a whole number from {least} up, not {quoted(value)}.")
        if kind is float and not (isinstance(value, Real) and least <= float(value) < np.inf):
            raise FairmapError(f"`{field.name}` is a number from {least} up, not {quoted(value)}.")
    for name, words in choices.items():
        if getattr(estimator, name) not in words:
            raise FairmapError(f"`{name}` is one of {listed(words)}, not {quoted(getattr(estimator, name))}.")


def seed_from(random_state: Any) -> int:
    """With none given it is a secret one, since whoever can guess the seed can undo a shuffle."""
    if random_state is None:
        return secrets.randbits(64)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise FairmapError(f"`random_state` is a whole number from 0 up, not {quoted(random_state)}.")
    return int(random_state)

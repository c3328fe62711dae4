"""The constraints that an estimator declares on its keywords, and the seed that it derives from `random_state`."""

import secrets
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fairmap.messages import FairmapError, listed, quoted


class Constraint(NamedTuple):
    """The values that a keyword may take."""

    description: str  # It completes the sentence "The keyword must be ...".
    holds: Callable[[Any], bool]
    advice: str = ""  # A sentence for the end of the error message.

    def check(self, name: str, value: object) -> None:
        """Raise `FairmapError` unless the keyword `name` may take this value."""
        if not self.holds(value):
            message = f"`{name}` must be {self.description}, not {quoted(value)}. {self.advice}"
            raise FairmapError(message.rstrip())

    def or_none(self) -> "Constraint":
        """Return the same constraint for a keyword that may be left out."""
        return self._replace(holds=lambda value: value is None or self.holds(value))


Constraints = dict[str, Constraint]


def one_of(*words: str) -> Constraint:
    """Return the constraint of a keyword that takes one of a few strings."""
    return Constraint(f"one of {listed(words)}", lambda value: value in words)


def number(description: str, holds: Callable[[float], bool], advice: str = "") -> Constraint:
    """Return the constraint of a keyword that takes a real number, for which `holds` must be true."""
    return Constraint(description, lambda value: isinstance(value, Real) and holds(float(value)), advice)


BOOLEAN = Constraint("true or false", lambda value: isinstance(value, bool | np.bool_))
COUNT = Constraint(
    "a whole number of at least 1", lambda value: isinstance(value, Integral) and int(value) >= 1
)
NON_NEGATIVE = number("a finite number of at least 0", lambda value: 0 <= value < np.inf)
SHARE = number("a number from 0 to 1", lambda value: 0 <= value <= 1)


def seed_from(random_state: Any) -> int:
    """Return an integer seed. If `random_state` is None, the seed is drawn from a cryptographic source.

    The default must be unguessable, because anyone who knows the seed can undo the shuffling of a published table.
    """
    if random_state is None:
        return secrets.randbits(64)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise FairmapError(
            f"`random_state` must be a whole number of at least 0, not {quoted(random_state)}."
        )
    return int(random_state)

"""Partial repair (Gordaliza et al., 2019), for every method."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable
from fairmap.randomness import Draws

PARTIALS = ("random", "geometric")


def in_part(
    variables: Sequence[Variable], values: Floats, images: Floats, amount: float, partial: str, draws: Draws
) -> Floats:
    """Random repair gives T(x) with probability `amount`, else x. Geometric repair goes that part of the way.

    What has no halfway point (a category, a blank, a sentinel) switches as in random repair, on one coin
    for the row, so that its categories stay consistent with each other.
    """
    if amount == 1:
        return images
    result = np.where((draws.uniform("amount") < amount)[:, None], images, values)
    if partial == "geometric":
        for j, variable in enumerate(variables):
            if isinstance(ladder := variable.coder, Ladder):
                old, new = values[:, j], images[:, j]
                rows = differs(old, new) & ladder.is_amount(old) & ladder.is_amount(new)
                result[rows, j] = ladder.snap((1 - amount) * old[rows] + amount * new[rows])
    return result

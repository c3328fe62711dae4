"""Rows as points, so that squared distance is a cost that does not depend on units."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable
from fairmap.stored import stored

_CATEGORY = 2.0


@stored
class Embedding:
    """A number counts in standard deviations, and another category as two of them.

    A blank or a sentinel is a category of its number."""

    centres: Floats
    scales: Floats

    @classmethod
    def learn(cls, variables: Sequence[Variable], values: Floats) -> "Embedding":
        centres, scales = np.zeros(len(variables)), np.ones(len(variables))
        for j, variable in enumerate(variables):
            if (
                isinstance(variable.coder, Ladder)
                and (own := values[variable.coder.is_amount(values[:, j]), j]).size
            ):
                centres[j], scales[j] = own.mean(), own.std() or 1
        return cls(centres, scales)

    def points(self, variables: Sequence[Variable], values: Floats, *, label: bool = True) -> Floats:
        blocks = [np.zeros((len(values), 1))]
        for j, variable in enumerate(variables):
            coder, column = variable.coder, values[:, j]
            if variable.is_label and not label:
                continue
            if isinstance(coder, Ladder):
                is_amount, blank = coder.is_amount(column), np.isnan(column)
                scores = np.where(is_amount, (column - self.centres[j]) / self.scales[j], 0)
                blocks += [scores, _CATEGORY * blank, _CATEGORY * ~(is_amount | blank)]
            else:
                blocks.append(_CATEGORY / 2**0.5 * (coder.code(column)[:, None] == np.arange(coder.size)))
        return np.column_stack(blocks)


def squared_distances(first: Floats, second: Floats) -> Floats:
    used = first.any(axis=0) | second.any(axis=0)
    first, second = first[:, used], second[:, used]
    distances = first @ (-2 * second.T)
    distances += (first**2).sum(axis=1)[:, None]
    distances += (second**2).sum(axis=1)
    return np.maximum(distances, 0, out=distances)

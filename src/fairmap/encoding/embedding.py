"""Embed rows as points, so that the squared distance between two rows does not depend on the columns' units."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.stored import stored


@stored("embedding")
class Embedding:
    """Standardises the numbers and one-hot encodes the categories.

    Differences between numbers are measured in standard deviations, and two different categories are
    `category_distance` apart. In a numeric variable, a blank and a sentinel (a special code such as -999) each get an
    indicator coordinate.
    """

    centres: Floats  # shape (n_variables,): the mean of each numeric variable
    scales: Floats  # shape (n_variables,): the standard deviation of each numeric variable
    # The default is the distance between the two values of a balanced binary column, after it is standardised.
    category_distance: float = 2.0

    @classmethod
    def learn(cls, variables: Sequence[Variable], values: Floats) -> "Embedding":
        centres, scales = np.zeros(len(variables)), np.ones(len(variables))
        for j, variable in enumerate(variables):
            if (
                isinstance(variable.encoder, Discretiser)
                and (amounts := values[variable.encoder.is_amount(values[:, j]), j]).size
            ):
                centres[j], scales[j] = amounts.mean(), amounts.std() or 1
        return cls(centres, scales)

    def points(self, variables: Sequence[Variable], values: Floats, *, label: bool = True) -> Floats:
        """Turn `values` with shape (n_rows, n_variables) into points with shape (n_rows, n_coordinates).

        Variables that only describe another variable's last digits, such as .99, are left out. A mapped label is left
        out too if `label` is False.
        """
        blocks = [np.zeros((len(values), 1))]
        for j, variable in enumerate(variables):
            encoder, column = variable.encoder, values[:, j]
            if variable.is_ending or (variable.is_label and not label):
                continue
            if isinstance(encoder, Discretiser):
                is_amount, blank = encoder.is_amount(column), np.isnan(column)
                scores = np.where(is_amount, (column - self.centres[j]) / self.scales[j], 0)
                blocks += [
                    scores,
                    self.category_distance * blank,
                    self.category_distance * ~(is_amount | blank),
                ]
            else:
                blocks.append(
                    self.category_distance
                    / 2**0.5
                    * (encoder.code(column)[:, None] == np.arange(encoder.size))
                )
        return np.column_stack(blocks)


def squared_distances(first: Floats, second: Floats) -> Floats:
    """Return the squared Euclidean distance between each pair of points, with shape (len(first), len(second))."""
    used = first.any(axis=0) | second.any(axis=0)
    first, second = first[:, used], second[:, used]
    distances = first @ (-2 * second.T)
    distances += (first**2).sum(axis=1)[:, None]
    distances += (second**2).sum(axis=1)
    return np.maximum(distances, 0, out=distances)

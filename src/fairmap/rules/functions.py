"""The functions by which one column can be computed from others. Those of dates are in `calendars.py`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.messages import listed
from fairmap.stored import stored

#: The kinds of `Formula`.
SUM, PRODUCT, LOGARITHM, LOGARITHM_OF_ONE_MORE = "sum", "product", "log", "log1p"


class Function(ABC):
    """Gives one number for each row, from the row's values in the columns `sources`."""

    sources: list[int]

    @abstractmethod
    def __call__(self, values: Floats) -> Floats:
        """`values` has shape (n_rows, n_columns). The result is NaN where the function has no value."""

    def describe(self, names: Sequence[str]) -> str:
        """Return the rule's description without the target column's name, such as `follows from 'age'`."""
        return f"follows from {listed(names[j] for j in self.sources)}"


@stored("arithmetic")
class Formula(Function):
    """With weights w, a constant c and sources x, one of:

    - sum: c + sum(w * x);
    - product: exp(c) * prod(x ** w), which allows zeros, and negative numbers under whole powers;
    - log: c + sum(w * log(x));
    - log1p: c + sum(w * log(1 + x)).
    """

    kind: str  # "sum", "product", "log" or "log1p".
    sources: list[int]  # The columns x.
    weights: Floats
    constant: float
    in_single_precision: bool = False  # The sources were 32-bit floats when the column was computed.
    blanks_as_zero: bool = False  # Otherwise a blank source gives a blank result.

    @np.errstate(all="ignore")
    def __call__(self, values: Floats) -> Floats:
        sources = (
            values[:, self.sources].astype(np.float32 if self.in_single_precision else float).astype(float)
        )
        terms = on_linear_scale(np.nan_to_num(sources) if self.blanks_as_zero else sources, self.kind)
        # Add the terms from left to right, as the program that made the table probably did, so that rounding errors
        # agree.
        total = sum(weight * term for weight, term in zip(self.weights, terms.T, strict=True)) + self.constant
        if self.kind == PRODUCT:
            total = np.exp(total) * (np.sign(sources) ** self.weights).prod(axis=1)
        return np.where(np.isfinite(total), total, np.nan)

    def describe(self, names: Sequence[str]) -> str:
        return f"is computed from {listed(names[j] for j in self.sources)}"


@np.errstate(all="ignore")
def on_linear_scale(sources: Floats, kind: str) -> Floats:
    """The sources on the scale where a formula of this kind is a weighted sum of them."""
    if kind == SUM:
        return sources
    if kind == PRODUCT:
        return np.log(np.abs(sources))
    return np.log(sources) if kind == LOGARITHM else np.log1p(sources)


@stored("curve")
class Curve(Function):
    """A piecewise linear function of one column, such as a tax scale."""

    sources: list[int]  # One column.
    knots: Floats  # The inputs at the function's corners.
    heights: Floats  # The results at those corners.

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values[:, self.sources[0]], self.knots, self.heights)


@stored("lookup_table")
class Lookup(Function):
    """A step function of one column: the name of a code, the region of a town, the band of an age."""

    sources: list[int]  # One column.
    starts: Floats  # The sorted source values at which each step begins. Step k gives `results[k]`.
    results: Floats  # The target's value on each step.

    def __call__(self, values: Floats) -> Floats:
        return self.results[
            np.searchsorted(self.starts[1:], blanks_last(values[:, self.sources[0]]), "right")
        ]


@stored("count")
class Count(Function):
    """How many of the sources have a given value, such as "yes"."""

    sources: list[int]
    counted: Floats  # The value that counts, for each source.

    def __call__(self, values: Floats) -> Floats:
        return np.asarray((values[:, self.sources] == self.counted).sum(axis=1), float)


@stored("row_quantile")
class RowQuantile(Function):
    """The lowest, the median or the highest of the sources that are filled, as for the items of a questionnaire."""

    sources: list[int]
    level: float  # 0, 0.5 or 1

    def __call__(self, values: Floats) -> Floats:
        return row_quantiles(np.sort(values[:, self.sources], axis=1), self.level)

    def describe(self, names: Sequence[str]) -> str:
        which = ("lowest", "median", "highest")[round(2 * self.level)]
        return f"is the {which} of {listed(names[j] for j in self.sources)}"


def row_quantiles(ordered: Floats, level: float) -> Floats:
    """Return each row's quantile at `level`, given rows that are sorted with their blanks last."""
    place = level * (np.count_nonzero(~np.isnan(ordered), axis=1) - 1).clip(0)
    rows = np.arange(len(ordered))
    return (ordered[rows, np.floor(place).astype(int)] + ordered[rows, np.ceil(place).astype(int)]) / 2


@stored("decision_tree")
class Tree(Function):
    """A small decision tree, for a column such as "has any of these conditions". Node 0 is the root."""

    sources: list[int]  # All the columns that the tree reads.
    # For each node, the function of a row whose result is compared with the node's threshold. A leaf has None.
    questions: list[Function | None]
    thresholds: Floats  # For each node, its threshold. For a leaf, its result.
    # Shape (n_nodes, 2): the next node for a number up to the threshold, and for one above it.
    children: Ints

    def __call__(self, values: Floats) -> Floats:
        nodes = np.zeros(len(values), int)
        # A node's children come after it, so one pass takes every row to its leaf.
        for node, question in enumerate(self.questions):
            if question:
                rows = nodes == node
                is_above = blanks_last(question(values)[rows]) > self.thresholds[node]
                nodes[rows] = self.children[node, is_above.astype(int)]
        return self.thresholds[nodes]


def blanks_last(values: Floats) -> Floats:
    """The values with infinity for a blank, so that blanks are equal to each other and can be sorted."""
    return np.where(np.isnan(values), np.inf, values)

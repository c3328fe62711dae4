"""Whether an analyst would get the original's means, correlations and regression coefficients from the written table.

A statistic is *missed* if its written value lies outside the 95% interval of its original value. An independent sample
of the same population would miss about 17%, since both samples vary.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.metrics.estimates import Z95
from fairmap.auditing.pairing import SideBySide
from fairmap.messages import quoted
from fairmap.randomness import value_keys
from fairmap.table.columns import CategoryColumn, NumberColumn
from fairmap.table.people import RARE_BELOW, count_people

KINDS = ("means", "correlations", "coefficients")
# A category, or the blank, is a term if it is among a column's commonest and has this share of the rows.
_MOST_CATEGORIES, _LEAST_SHARE = 6, 0.02
_MOST_TERMS = 120  # bounds the time on a wide table
_PREDICTORS = 5  # each term is regressed on one term from each of this many other columns
# A column that a formula determines has no sampling error. A correlation or a standardised coefficient must then still
# change by this much to count.
_LEAST_MARGIN = 1e-3
_WORST = 10  # the number of missed statistics that are named


@dataclass(frozen=True)
class Statistic:
    """One statistic in both tables."""

    kind: str  # one of `KINDS`
    name: str
    before: float
    after: float
    margin: float  # the half-width of the 95% interval around `before`
    # For the picture: a mean is drawn as (value - origin) / unit, which is its place in the column's range.
    origin: float = 0.0
    unit: float = 1.0

    @property
    def shortfall(self) -> float:
        """The change, in half-widths of the interval. The statistic is missed if this is over 1."""
        return abs(self.after - self.before) / (self.margin + 1e-9 * self.unit)


@dataclass(frozen=True)
class Usefulness:
    """How many statistics were checked and missed, by kind, and the worst of the missed ones."""

    checked: dict[str, int]
    missed: dict[str, int]
    worst: list[Statistic]

    @classmethod
    def of(cls, statistics: list[Statistic]) -> "Usefulness":
        missed = sorted((s for s in statistics if s.shortfall > 1), key=lambda s: -s.shortfall)
        n_checked, n_missed = (
            {kind: sum(s.kind == kind for s in some) for kind in KINDS} for some in (statistics, missed)
        )
        return cls(n_checked, n_missed, missed[:_WORST])

    @property
    def share(self) -> float | None:
        """The share that was missed, averaged over the kinds, so that the many correlations do not swamp the rest."""
        shares = [self.missed[kind] / self.checked[kind] for kind in KINDS if self.checked[kind]]
        return float(np.mean(shares)) if shares else None


@dataclass(frozen=True)
class RealCopies:
    """The written rows whose mapped columns equal the real row of exactly one person."""

    rows: int
    # The number to expect if the written rows were new people's. It is the number of real rows that equal the row of
    # exactly one other person.
    by_chance: int
    of: int


def count_copies(file: SideBySide) -> RealCopies:
    real, written = (
        value_keys(values[:, file.is_mapped]) for values in (file.exact_before, file.exact_after)
    )
    keys, codes = np.unique(real, return_inverse=True)
    holders = count_people(codes, file.people)
    return RealCopies(
        int(np.isin(written, keys[holders == 1]).sum()), int((holders[codes] == 2).sum()), len(real)
    )


@np.errstate(all="ignore")  # huge numbers overflow, and their statistics are left out
def compare_statistics(file: SideBySide) -> list[Statistic]:
    """Return every mean and share, every correlation between two columns, and the coefficients of some regressions.

    Each table is weighted by its own weights. In a correlation or a regression, a blank number counts as its mean.
    """
    terms = list(islice(_terms(file), _MOST_TERMS))
    if not terms or not file.weights_after.any():
        return []
    names, owners = [name for name, *_ in terms], np.array([j for _, j, *_ in terms])
    before, after = (np.column_stack([term[side] for term in terms]) for side in (2, 3))
    old, new = (weights / weights.sum() for weights in (file.weights_before, file.weights_after))
    means = [_means(values, weights) for values, weights in ((before, old), (after, new))]
    centred = [np.nan_to_num(values - mean) for values, mean in zip((before, after), means, strict=True)]
    margins = Z95 * np.sqrt(old**2 @ centred[0] ** 2) / (old @ ~np.isnan(before))
    lowest, spans = np.nanmin(before, axis=0), np.nanmax(before, axis=0) - np.nanmin(before, axis=0)
    statistics = [
        Statistic("means", name, *map(float, figures))
        for name, *figures in zip(names, *means, margins, lowest, spans, strict=True)
    ]
    # Both tables are put on the original's scale, so that the coefficients can be compared.
    deviations = np.sqrt(old @ centred[0] ** 2)
    x, y = (np.nan_to_num(values / deviations, posinf=0, neginf=0) for values in centred)
    statistics += [
        *_correlations(x, y, old, new, names, owners),
        *_coefficients(x, y, old, new, names, owners),
    ]
    return [s for s in statistics if np.isfinite([s.before, s.after, s.margin, s.unit]).all()]


def _terms(file: SideBySide) -> Iterator[tuple[str, int, Floats, Floats]]:
    """Yield (name, column, original values, written values) for each number, common category and common blank.

    Nothing is named that under five people have, because the report may be published with the table.
    """
    for j, column in enumerate(file.columns):
        before, after, name = file.before[:, j], file.after[:, j], quoted(column.name)
        is_blank = np.isnan(before)
        indicators = [(f"{name} is blank", is_blank, np.isnan(after))]
        if isinstance(column, CategoryColumn):
            counts = np.bincount(before[~is_blank].astype(int), minlength=column.rare + 1)[: column.rare]
            # One category is left out as the reference level, because the others determine its share.
            for level in np.argsort(-counts, kind="stable")[: min(_MOST_CATEGORIES, max(len(counts) - 1, 1))]:
                indicators.append(
                    (f"{name} is {quoted(column.label(level))}", before == level, after == level)
                )
        elif len(np.unique(file.people[~is_blank])) >= RARE_BELOW and np.ptp(before[~is_blank]):
            yield name if isinstance(column, NumberColumn) else f"{name} (as a number)", j, before, after
        for text, old, new in indicators:
            has_enough = min(len(np.unique(file.people[rows])) for rows in (old, ~old)) >= RARE_BELOW
            if has_enough and old.mean() >= _LEAST_SHARE:
                yield text, j, 1.0 * old, 1.0 * new


def _means(values: Floats, weights: Floats) -> Floats:
    return weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))


def _correlations(
    x: Floats, y: Floats, old: Floats, new: Floats, names: list[str], owners: Ints
) -> Iterator[Statistic]:
    """Yield the correlation of each pair of terms from different columns.

    `x` has the original's standardised terms and `y` the written ones, with the weights `old` and `new`. The variance
    of a correlation r of a and b is that of the mean of ab - r (a² + b²) / 2.
    """
    before, covariances = (x.T * old) @ x, (y.T * new) @ y
    spreads = np.sqrt(np.diag(covariances))
    after = np.nan_to_num(covariances / spreads / spreads[:, None])
    squares = x**2
    both, skewed = (squares.T * old**2) @ squares, ((squares * x).T * old**2) @ x
    fourth = np.diag(both)
    variances = (
        both * (1 + before**2 / 2) - before * (skewed + skewed.T) + before**2 / 4 * (fourth + fourth[:, None])
    )
    margins = np.maximum(Z95 * np.sqrt(variances.clip(0)), _LEAST_MARGIN)
    for a, b in zip(*np.nonzero(owners[:, None] < owners), strict=True):
        figures = (float(matrix[a, b]) for matrix in (before, after, margins))
        yield Statistic("correlations", f"{names[a]} with {names[b]}", *figures)


def _coefficients(
    x: Floats, y: Floats, old: Floats, new: Floats, names: list[str], owners: Ints
) -> Iterator[Statistic]:
    """Regress each term on the terms of other columns that it is most correlated with, and yield the coefficients.

    The arguments are those of `_correlations`. The intervals are robust to unequal variances (White, 1980).
    """
    before, after = (x.T * old) @ x, (y.T * new) @ y
    for outcome in range(len(names)):
        closest = np.argsort(-np.abs(before[outcome]), kind="stable")
        closest = closest[np.sort(np.unique(owners[closest], return_index=True)[1])]
        inputs = closest[owners[closest] != owners[outcome]][:_PREDICTORS]
        if not len(inputs):
            continue
        inverse, written = (
            np.linalg.pinv(side[np.ix_(inputs, inputs)], 1e-9, True) for side in (before, after)
        )
        slopes = inverse @ before[inputs, outcome]
        influence = x[:, inputs] @ inverse * (old * (x[:, outcome] - x[:, inputs] @ slopes))[:, None]
        margins = np.maximum(Z95 * np.linalg.norm(influence, axis=0), _LEAST_MARGIN)
        for j, *figures in zip(inputs, slopes, written @ after[inputs, outcome], margins, strict=True):
            yield Statistic(
                "coefficients", f"{names[j]} in a regression of {names[outcome]}", *map(float, figures)
            )

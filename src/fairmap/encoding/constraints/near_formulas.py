"""A column that others all but determine, more closely than bins can show: a loan, its ratio and the house's price."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.encoding.binning import FEW_VALUES, learn_discretiser
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.constraints.formula_search import pools
from fairmap.encoding.constraints.formulas import Formula
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored

_MOST_ROWS, _FEWEST_ROWS = 4000, 300
_MOST_SOURCES = 3
_LARGEST_MISS = 0.02  # the median, in ranks: about half a bin
_LEAST_GAIN = 0.8  # the miss with one more source, over that without
_BANDS, _SCALINGS = 24, 30
_RANK_PLACES = 6


@stored("near_formula")
class NearFormula(Constraint):
    """The variable is the target's rank among the values that its sources allow.

    Those are the column's own values, with their own weights, times a factor for each band of distance from the
    formula. So its lattice and its heaps are kept.
    """

    formula: Formula
    power: float  # distances are in units of this power of the formula: 0 for rounding, 1 for a percentage
    edges: Floats  # between the bands
    factors: Floats

    @property
    def columns(self) -> list[int]:
        return self.formula.columns

    def describe(self, names: Sequence[str]) -> str:
        sources = listed(names[j] for j in self.formula.sources)
        return (
            f"{quoted(names[self.formula.target])} stays as close to a formula of {sources} as in real rows"
        )

    def bands(self, values: Floats) -> tuple[Floats, Floats]:
        """For each row, the column's ranks at the bands' bounds, and the share of its allowed values under each."""
        centres, shape = self.formula.exact(values)[:, None], self.formula.discretiser
        with np.errstate(all="ignore"):  # a zero under a negative power gives no centre
            bounds = centres + self.edges * np.abs(centres) ** self.power
        ranks = np.where(bounds < shape.support[0], 0, shape.rank(np.nan_to_num(bounds), 1.0))
        # With a blank source, every value is allowed.
        ranks = np.pad(np.where(np.isfinite(centres), ranks, 0), ((0, 0), (1, 1)), constant_values=(0, 1))
        totals = np.pad(np.cumsum(np.diff(ranks) * self.factors, axis=1), ((0, 0), (1, 0)))
        return ranks, totals / totals[:, -1:]

    def own_ranks(self, values: Floats) -> Floats:
        ties = RowGenerator.keyed(0, value_keys(values[:, self.columns])).uniform()
        return self.formula.discretiser.rank(values[:, self.formula.target], ties)

    def _variable(self, values: Floats) -> Floats:
        return _interpolated(self.own_ranks(values), *self.bands(values)).round(_RANK_PLACES)

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.formula.target] = self._variable(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        target, sources, wanted = (
            self.formula.target,
            self.formula.sources,
            after[:, self.formula.target].copy(),
        )
        moved = differs(before[:, sources], after[:, sources]).any(axis=1) | differs(
            self._variable(before), wanted
        )
        after[:, target] = np.where(moved, np.nan, before[:, target])
        rows = moved & ~np.isnan(wanted)
        ranks = _interpolated(wanted[rows].clip(1e-7, 1 - 1e-7), *self.bands(after[rows])[::-1])
        after[rows, target] = self.formula.discretiser.value_at(ranks, row_rng[rows])


def _interpolated(points: Floats, knots: Floats, heights: Floats) -> Floats:
    """`np.interp`, with other knots in each row."""
    rows, right = np.arange(len(points)), (knots[:, :-1] < points[:, None]).sum(axis=1).clip(1)
    low, high = knots[rows, right - 1], knots[rows, right]
    past = (points - low) / np.maximum(high - low, 1e-300)
    return heights[rows, right - 1] + past * (heights[rows, right] - heights[rows, right - 1])


def close_fits(search: ConstraintSearch) -> list[Formula]:
    """The best target first."""
    values, found = search.values[:: len(search.values) // _MOST_ROWS + 1], list[tuple[float, Formula]]()
    fine = {
        j for j in search.ranged() if len(search.shapes[j].support) > FEW_VALUES and j not in search.unordered
    }
    for in_logs in (False, True):
        for pool in pools(search, values, in_logs):
            pool = [j for j in pool if j in fine]
            complete = values[(values[:, pool] > 0 if in_logs else ~np.isnan(values[:, pool])).all(axis=1)]
            if len(pool) > 1 and len(complete) >= max(_FEWEST_ROWS, len(values) / 2):
                found += _fits_within(search, complete, pool, in_logs)
    return [formula for _, formula in sorted(found, key=lambda fit: fit[0])]


def find_near_formulas(
    search: ConstraintSearch, fits: Sequence[Formula], read: set[int]
) -> Iterator[NearFormula]:
    """A column of `read` is in another constraint, and is no target."""
    values, taken = search.values[:: len(search.values) // _MOST_ROWS + 1], search.fixed | read
    for formula in fits:
        # A target is hidden from the models of the other columns, so one tie takes one column and no more.
        if formula.target not in taken and set(formula.columns) <= set(search.free):
            taken |= set(formula.sources)
            search.take(formula.target, derived=False)
            even = ((np.arange(len(values)) + 0.5) / len(values)).round(_RANK_PLACES)
            search.discretisers[formula.target] = learn_discretiser(even, _RANK_PLACES)
            yield _banded(formula, values)


def _fits_within(
    search: ConstraintSearch, complete: Floats, pool: list[int], in_logs: bool
) -> Iterator[tuple[float, Formula]]:
    """Each with a number that is lower for a better target: one that is closely fitted, and has few heaps."""
    terms = np.log(complete[:, pool]) if in_logs else complete[:, pool]
    centred = terms - terms.mean(axis=0)
    covariances = centred.T @ centred
    for k, target in enumerate(pool):
        shape, chosen, fits, left = search.shapes[target], list[int](), [], covariances
        for _ in range(min(_MOST_SOURCES, len(pool) - 1)):
            gains = left[k] ** 2 / np.maximum(np.diag(left), 1e-9 * np.diag(covariances) + 1e-300)
            gains[[k, *chosen]] = -1
            chosen.append(i := int(gains.argmax()))
            left = left - np.outer(left[i], left[i]) / max(left[i, i], 1e-300)
            if left[k, k] > covariances[k, k] / 2:
                continue
            weights = _robust_weights(terms[:, chosen], terms[:, k])
            formula = Formula(
                target, [pool[i] for i in chosen], weights[:-1], weights[-1], in_logs, False, shape, False
            )
            miss = np.median(np.abs(shape.rank(formula.exact(complete)) - shape.rank(complete[:, target])))
            fits.append((miss / _LEAST_GAIN ** len(chosen), miss, formula))
        if fits and (best := min(fits, key=lambda fit: fit[0]))[1] < _LARGEST_MISS:
            yield best[0] * (1 + np.diff(shape.edges) @ shape.spikes), best[2]


def _robust_weights(sources: Floats, target: Floats) -> Floats:
    """Least absolute errors, by reweighting. The constant comes last."""
    centres, scales = sources.mean(axis=0), np.maximum(sources.std(axis=0), 1e-300)
    design, roots = (
        np.column_stack([(sources - centres) / scales, np.ones(len(target))]),
        np.ones(len(target)),
    )
    for _ in range(6):
        weights = np.linalg.lstsq(design * roots[:, None], target * roots)[0]
        errors = np.abs(design @ weights - target)
        roots = (errors + np.median(errors) / 2 + 1e-9 * target.std()) ** -0.5
    return np.r_[weights[:-1] / scales, weights[-1] - (weights[:-1] / scales) @ centres]


def _banded(formula: Formula, values: Floats) -> NearFormula:
    """The factors under which each band is expected to hold as many rows as it does."""
    target, centres = values[:, formula.target], formula.exact(values)
    rows = np.isfinite(target - centres) & (centres != 0)
    values, errors, sizes = values[rows], (target - centres)[rows], np.abs(centres[rows])
    # The unit in which the errors of large and small values are most alike.
    halves = [
        (np.quantile(np.abs(errors[half]), 0.8) + 1e-300, np.median(sizes[half]))
        for half in np.array_split(np.argsort(sizes), 2)
    ]
    growth = np.diff(np.log(halves), axis=0)[0]
    power = float(np.clip(round(growth[0] / max(growth[1], 0.1), 1), 0, 1))
    misses = errors / sizes**power
    # Narrower in the tails, where a bound on the error would show.
    edges = np.unique(np.quantile(misses, np.sin(np.linspace(0, np.pi / 2, _BANDS + 1)[1:-1]) ** 2))
    found = NearFormula(formula, power, edges, np.ones(len(edges) + 1))
    widths, factors = np.diff(found.bands(values)[0]), found.factors
    counts = np.bincount(np.searchsorted(edges, misses), minlength=len(factors)) + 0.1
    for _ in range(_SCALINGS):
        factors = counts / ((widths / (widths @ factors)[:, None]).sum(axis=0) + 1e-9)
        factors /= factors.max()
    return replace(found, factors=factors.clip(1e-12))

"""A column computed from others: a copy, a weighted sum, or a product of powers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_HOLDS = 0.99  # real tables have a few slips
_MOST_ROWS = 4000  # searched for formulas, which are then checked on all
_LOOSEST_FIT = 0.1  # a formula's error over its target's spread, which rounding to a few values reaches
_MOST_TARGETS = 12  # tried for each formula, at several regressions each


@stored("formula")
class Formula(Constraint):
    target: int
    sources: list[int]
    weights: Floats
    constant: float
    in_logs: bool
    own_blanks: bool  # then the target is still a variable, for the sake of its blanks
    discretiser: Discretiser

    @property
    def columns(self) -> list[int]:
        return [self.target, *self.sources]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} is computed from {listed(names[j] for j in self.sources)}"

    def exact(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            terms = np.log(values[:, self.sources]) if self.in_logs else values[:, self.sources]
            # Term by term, as a person's own program would have summed them.
            total = sum(weight * term for weight, term in zip(self.weights, terms.T, strict=True))
            return np.exp(total + self.constant) if self.in_logs else np.asarray(total + self.constant)

    def holds(self, values: Floats) -> Mask:
        slack = 0.5 * 10.0**-self.discretiser.places + 1e-11 * np.abs(self.discretiser.support).max()
        return np.abs(self.exact(values) - values[:, self.target]) <= slack

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.columns], after[:, self.columns]).any(axis=1)
        result = rounded(self.exact(after), self.discretiser.places)
        if self.own_blanks:
            rows &= ~np.isnan(result) & ~np.isnan(after[:, self.target])
        after[rows, self.target] = result[rows]

    def broken(self, after: Floats) -> Mask:
        target = after[:, self.target]
        fails = ~self.holds(after) & ~np.isnan(after[:, self.columns]).any(axis=1)
        return fails | differs(self.discretiser.snap(target), target)


def find_formulas(search: ConstraintSearch) -> Iterator[Formula]:
    values = search.values[:: len(search.values) // _MOST_ROWS + 1]
    for in_logs in (False, True):
        for pool in _pools(search, values, in_logs):
            while formula := _best_formula(search, values, [j for j in pool if j in search.free], in_logs):
                search.take(formula.target, derived=not formula.own_blanks)
                yield formula


def _rows_needed(pool: Sequence[int]) -> int:
    """Twice the weights to be fitted, and enough more that an exact fit is no coincidence."""
    return 2 * len(pool) + 15


def _pools(search: ConstraintSearch, values: Floats, in_logs: bool) -> Iterator[list[int]]:
    """Sets of columns with enough complete rows to tell a formula from a coincidence."""
    filled = ~np.isnan(values)
    usable = [j for j in search.ranged() if len(np.unique(values[filled[:, j], j])) > 1]
    if in_logs:
        usable = [j for j in usable if np.mean(values[filled[:, j], j] > 0) > 0.5]
    width = max(len(values) // 4, 2)
    for start in range(0, len(usable), max(width // 2, 1)):
        pool = sorted(usable[start : start + width], key=lambda j: -filled[:, j].sum())
        while pool and filled[:, pool].all(axis=1).sum() < _rows_needed(pool):
            pool.pop()
        yield sorted(pool)
        if start + width >= len(usable):
            return


def _best_formula(search: ConstraintSearch, values: Floats, pool: list[int], in_logs: bool) -> Formula | None:
    complete = values[(values[:, pool] > 0 if in_logs else ~np.isnan(values[:, pool])).all(axis=1)]
    if len(pool) < 2 or len(complete) < _rows_needed(pool):
        return None
    terms = np.log(complete[:, pool]) if in_logs else complete[:, pool]
    scaled = (terms - terms.mean(axis=0)) / np.maximum(terms.std(axis=0), 1e-300)
    # One inverse gives every column's residual on all the others.
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + 1e-9 * np.eye(len(pool)))
    residuals = np.median(np.abs(scaled @ precision / np.diag(precision)), axis=0)
    typical = np.mean(np.abs(scaled - np.median(scaled, axis=0)), axis=0)
    suspects = [
        k for k in np.flatnonzero(residuals < _LOOSEST_FIT * typical).tolist() if pool[k] not in search.fixed
    ]

    # A total varies more than its parts, and deriving it leaves the parts' zeros and round values alone.
    def preference(k: int) -> tuple[float, float, int]:
        weights = -precision[k] / precision[k, k]
        return int((np.delete(weights, k) < -0.01).sum()), -len(np.unique(terms[:, k])), -k

    for k in sorted(suspects, key=preference)[:_MOST_TARGETS]:
        if formula := _fitted(search, complete, terms, pool, k, in_logs):
            return formula
    return None


def _fitted(
    search: ConstraintSearch, complete: Floats, terms: Floats, pool: list[int], k: int, in_logs: bool
) -> Formula | None:
    others = [i for i in range(len(pool)) if i != k]
    rows = np.full(len(terms), True)
    for _ in range(3):
        residual = np.abs(_regress(terms, others, k, rows)[2])
        rows = residual <= max(np.quantile(residual, 0.98), 5 * np.median(residual))
    noise = _regress(terms, others, k, rows)[2][rows].std()
    if not noise < 1.5 * _LOOSEST_FIT * terms[rows, k].std():
        return None
    others = _needed(terms[rows], others, k, noise)
    weights, constant, _ = _regress(terms, others, k, rows)
    target, sources = pool[k], [pool[i] for i in others]
    blank, blank_source = (
        np.isnan(search.values[:, target]),
        np.isnan(search.values[:, sources]).any(axis=1),
    )
    found = Formula(
        target,
        sources,
        weights,
        constant,
        in_logs,
        bool((blank != blank_source).any()),
        search.discretisers[target],
    )
    # People's weights are short, and the short ones hold exactly where fitted ones only come close.
    candidates = []
    for digits in range(7):
        short = np.round(weights, digits)
        rest = terms[rows, k] - terms[rows][:, others] @ short
        middle = float(np.median(rest) if in_logs else (rest.min() + rest.max()) / 2)
        plain = (
            np.log(float(f"{np.exp(middle):.2g}")) if in_logs and abs(middle) < 700 else round(middle, digits)
        )
        candidates += [replace(found, weights=short, constant=c) for c in (0.0, plain, middle)]
    best = max([*candidates, found], key=lambda formula: formula.holds(complete).mean())
    checked = search.values[~blank & ~blank_source]
    return best if sources and best.holds(checked).mean() >= _HOLDS else None


def _regress(terms: Floats, others: list[int], k: int, rows: Mask) -> tuple[Floats, float, Floats]:
    mean, scale = terms[rows].mean(axis=0), np.maximum(terms.std(axis=0), 1e-300)
    scaled = (terms[rows] - mean) / scale
    weights = np.linalg.lstsq(scaled[:, others], scaled[:, k])[0] * scale[k] / scale[others]
    constant = float(mean[k] - mean[others] @ weights)
    return weights, constant, terms[:, k] - terms[:, others] @ weights - constant


def _needed(terms: Floats, others: list[int], k: int, noise: float) -> list[int]:
    """Add sources, the most telling first, until the rest explain nothing; then drop the idle ones."""
    enough = 1.1 * noise * (len(terms) / max(len(terms) - len(others), 1)) ** 0.5 + 1e-10 * terms[:, k].std()
    left = terms - terms.mean(axis=0)
    floor = 1e-18 * (left**2).sum(axis=0) + 1e-300
    chosen: list[int] = []
    while left[:, k].std() > enough and len(chosen) < len(others):
        sizes = (left**2).sum(axis=0)
        gains = np.where(sizes > floor, (left[:, k] @ left) ** 2 / np.maximum(sizes, floor), 0)
        chosen.append(max((i for i in others if i not in chosen), key=gains.__getitem__))
        axis = left[:, chosen[-1]]
        left = left - np.outer(axis, axis @ left) / max(axis @ axis, 1e-300)
    for i in list(chosen):
        rest = [j for j in chosen if j != i]
        if rest and _regress(terms, rest, k, np.full(len(terms), True))[2].std() <= enough:
            chosen = rest
    return sorted(chosen)

"""Find the columns that are computed from others, always or with exceptions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask
from fairmap.encoding.constraints.base import ConstraintSearch
from fairmap.encoding.constraints.formulas import Deviation, Formula
from fairmap.table.people import has_repeats

# Shares of the rows. Fewer exceptions than the first leaves are slips, which mapped rows go without.
_ALWAYS, _WITH_OWN_BLANKS, _MOSTLY = 0.998, 0.99, 0.6
# Where many rows miss by fewer units of the last place than this, the formula is only a close fit.
_NEARLY_ALWAYS, _LEAST_EXCEPTION = 0.9, 2.5
_MOST_BY_CHANCE = 0.3  # of the rows keep a formula with exceptions once its target is shuffled
_MOST_ROWS = 4000  # searched for formulas, which are then checked on all
_LOOSEST_FIT = 0.1  # a formula's error over its target's spread, which rounding to a few values reaches
_SUSPECT_FIT = 0.35  # the same for least squares on all rows, which exceptions pull aside
_MOST_TARGETS = 12  # tried for each formula, at several regressions each


def find_formulas(search: ConstraintSearch) -> Iterator[Formula | Deviation]:
    values = search.values[:: len(search.values) // _MOST_ROWS + 1]
    for in_logs in (False, True):
        for pool in pools(search, values, in_logs):
            while found := _best_formula(search, values, [j for j in pool if j in search.free], in_logs):
                yield _taken(search, found)


def find_steps_in_time(search: ConstraintSearch) -> Iterator[Deviation]:
    """Columns that move in step within each person, as age does with the year. Their distance is the person's own."""
    if not has_repeats(search.people):
        return
    frame = pd.DataFrame(search.values[:, list(search.ranged())], columns=list(search.ranged()))
    changes = (frame - frame.groupby(search.people).transform("first"))[:_MOST_ROWS]
    varying = [j for j in frame if changes[j].abs().gt(0).mean() > 0.25]
    # The clock is the one that people share most.
    for source, target in permutations(sorted(varying, key=lambda j: frame[j].nunique()), 2):
        if source not in search.free or target not in search.free or target in search.fixed:
            continue
        rows = changes[source].abs() > 0
        slope = float(f"{(changes[target] / changes[source])[rows].median():.6g}")
        errors = (changes[target] - slope * changes[source])[rows].abs()
        if (
            abs(slope) > 0
            and (errors < 0.5 * 10.0 ** -search.shapes[target].places).mean() >= _WITH_OWN_BLANKS
        ):
            formula = Formula(
                target, [source], np.array([slope]), 0.0, False, False, search.shapes[target], False
            )
            _taken(search, found := Deviation(formula))
            yield found


def _taken(search: ConstraintSearch, found: Formula | Deviation) -> Formula | Deviation:
    target = found.columns[0]
    search.take(target, derived=isinstance(found, Formula) and not found.own_blanks)
    search.computed.add(target)
    if isinstance(found, Deviation):
        search.fold_to(target, found.deviations(search.values))
    return found


def _rows_needed(pool: Sequence[int]) -> int:
    """Twice the weights to be fitted, and enough more that an exact fit is no coincidence."""
    return 2 * len(pool) + 15


def pools(search: ConstraintSearch, values: Floats, in_logs: bool) -> Iterator[list[int]]:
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


def _best_formula(
    search: ConstraintSearch, values: Floats, pool: list[int], in_logs: bool
) -> Formula | Deviation | None:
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
        k for k in np.flatnonzero(residuals < _SUSPECT_FIT * typical).tolist() if pool[k] not in search.fixed
    ]

    # Computed from the others, a column has more values than they, and deriving it leaves their lattices and round
    # values alone. Among columns of about as many values, that is the total: no weight of its formula is negative.
    sizes = {k: len(np.unique(terms[:, k])) for k in suspects}

    def preference(k: int) -> tuple[float, int]:
        weights = -precision[k] / precision[k, k]
        return -sizes[k] * (1.1 if (np.delete(weights, k) > -0.01).all() else 1), -k

    tried = sorted(sorted(suspects, key=lambda k: residuals[k] / typical[k])[:_MOST_TARGETS], key=preference)
    return next(filter(None, (_fitted(search, complete, terms, pool, k, in_logs) for k in tried)), None)


def _fitted(
    search: ConstraintSearch, complete: Floats, terms: Floats, pool: list[int], k: int, in_logs: bool
) -> Formula | Deviation | None:
    others = [i for i in range(len(pool)) if i != k]
    if (rows := _obeying_rows(terms, others, k)) is None:
        return None
    others = _needed(terms[rows], others, k, _regress(terms, others, k, rows)[2][rows].std())
    weights, constant, _ = _regress(terms, others, k, rows)
    target, sources = pool[k], [pool[i] for i in others]
    blank, blank_source = np.isnan(search.values[:, target]), np.isnan(search.values[:, sources]).any(axis=1)
    own_blanks = bool((blank != blank_source).any())
    found = Formula(target, sources, weights, constant, in_logs, own_blanks, search.shapes[target], False)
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
    candidates = [
        replace(each, in_single_precision=single) for single in (False, True) for each in [*candidates, found]
    ]
    best = max(candidates, key=lambda formula: formula.holds(complete).mean())
    zeroed, unexplained = (
        replace(best, blanks_as_zero=True, own_blanks=bool(blank.any())),
        blank_source & ~blank,
    )
    if not in_logs and unexplained.any() and zeroed.holds(search.values[unexplained]).mean() >= _MOSTLY:
        best, blank_source = zeroed, np.zeros_like(blank)
    checked = search.values[~blank & ~blank_source]
    share = best.holds(checked).mean() if sources else 0
    lacks_source = (blank_source & ~blank).any()  # then there is nothing to deviate from
    if share >= (_WITH_OWN_BLANKS if lacks_source else _ALWAYS):
        return best
    if len(np.unique(checked[:, best.columns], axis=0)) == len(np.unique(checked[:, sources[:1]])):
        return None  # a look-up says it exactly
    misses = np.abs(Deviation(best).deviations(checked)) * 10.0 ** min(best.discretiser.places, 30)
    if share < _NEARLY_ALWAYS and (misses > _LEAST_EXCEPTION).mean() < (1 - share) / 2:
        return None
    checked[:, target] = np.random.default_rng(0).permutation(checked[:, target])
    is_rule = share >= _MOSTLY and best.holds(checked).mean() <= _MOST_BY_CHANCE * share
    return Deviation(best) if is_rule and not lacks_source else None


def _obeying_rows(terms: Floats, others: list[int], k: int) -> Mask | None:
    """By least trimmed squares. None if even the best rows fit loosely."""
    rows = np.full(len(terms), True)
    for step in range(12):
        residuals = np.abs(_regress(terms, others, k, rows)[2])
        typical = np.quantile(residuals, _MOSTLY)
        # Rounding leaves errors of one size, and exceptions lie far beyond them.
        kept = residuals <= (2 if step < 8 else 4) * typical + 1e-9 * terms[:, k].std()
        if not typical < terms[kept, k].std() * max(_LOOSEST_FIT, 0.6**step):
            return None
        if np.array_equal(kept, rows):
            break
        rows = kept
    return rows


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

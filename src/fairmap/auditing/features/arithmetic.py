"""Find the arithmetic rules that real rows always or often keep: lattices, orderings, fixed gaps and formulas."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.feature import Feature
from fairmap.messages import listed, quoted

#: A check that was learned from the real rows. Given the facts of the audited rows, it returns one feature.
Check = Callable[[Facts], Feature]

# Rules are searched for in at most this many rows. Those that are found are then checked on all the audited rows.
_SEARCHED_ROWS = 1500
# The most numeric columns that are searched together. A wider table is searched in overlapping windows of columns.
_MOST_NUMBERS = 120
# The most pairs of columns that are kept from a window. Each adds a statistical test and an input for the attacker.
_MOST_COMPARISONS = 40
# With at most this many numeric columns, the product of each pair is also tried as a term of a formula.
_MOST_FOR_PRODUCTS = 9
# A formula is fitted on the share of the rows that follow it best, so that the other rows may be exceptions.
_OBEYING_SHARE = 0.6
# A formula is accepted if its error on those rows is under this fraction of the target's standard deviation.
_MOST_RELATIVE_ERROR = 0.1
# The real values x lie on a lattice if |mean(exp(2 pi i x / step))| is at least this. That mean resultant length is
# near 0 if there is no lattice, and 1 for an exact one.
_ON_LATTICE = 0.8
# The attacker looks for a lattice, which is an evenly spaced grid such as whole pounds converted to kilograms, only in
# a column with at least this many distinct values.
_FEWEST_LATTICE_VALUES = 30
# A value is off its lattice if it is further from the nearest lattice point than this fraction of a step.
_LATTICE_TOLERANCE = 0.15
# A pair of columns is kept if its pattern is more than this many times as strong in real rows as by chance.
_LEAST_GAIN = 2


def arithmetic_checks(real: Facts) -> Iterator[Check]:
    """Yield a check for each lattice, ordering, usual gap and formula that is found in the real rows' facts."""
    parts = (VALUE, "day", "year", "change within a person")
    numbers = {fact: values for fact, values in real.items() if fact.ordered and fact.part in parts}
    for fact, values in numbers.items():
        if fact.part == VALUE and (check := _lattice(fact, values)):
            yield check
    samples = {fact: values[:: len(values) // _SEARCHED_ROWS + 1] for fact, values in numbers.items()}
    varied = [fact for fact, values in samples.items() if len(np.unique(values[~np.isnan(values)])) > 2]
    # Changes within a person are compared only with each other, and not with plain values.
    for within_person in (False, True):
        facts = [fact for fact in varied if (fact.part == parts[-1]) == within_person]
        for start in range(0, max(len(facts) - _MOST_NUMBERS // 2, 1), _MOST_NUMBERS // 2):
            if len(window := facts[start : start + _MOST_NUMBERS]) > 1:
                table = np.column_stack([samples[fact] for fact in window])
                yield from _comparisons(window, table)
                yield from _formulas(window, table)


def _columns(facts: Sequence[Fact]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(fact.column for fact in facts))


def _lattice(fact: Fact, values: Floats) -> Check | None:
    """Return a check that the values are evenly spaced, origin + k * step, or None if the real `values` are not.

    Such a lattice arises when values are converted from another unit, as kilograms are from whole pounds. Rounding
    blurs the step, so each of the three commonest gaps between values is tried as a first guess, and then refined.
    """
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < _FEWEST_LATTICE_VALUES:
        return None
    gaps, counts = np.unique(np.diff(distinct).astype(np.float32), return_counts=True)
    outward = distinct - np.median(distinct)
    outward = outward[np.argsort(np.abs(outward))]
    for step in np.sort(gaps[np.argsort(-counts, kind="stable")[:3]]).astype(float):
        # Follow the periodogram's peak while values are added from the median outward. The wider their range, the more
        # precisely they fix the frequency, which is 1 / step.
        frequency, search_radius = 1 / step, 0.1 / step
        for size in np.geomspace(16, len(outward), 8).astype(int):
            near = outward[:size][:: size // 300 + 1]
            tried = frequency + search_radius * np.linspace(-1, 1, 61)
            peaks = np.exp(2j * np.pi * np.outer(tried, near)).mean(axis=1)
            frequency, peak = tried[np.abs(peaks).argmax()], peaks[np.abs(peaks).argmax()]
            search_radius = min(search_radius, 0.5 / np.ptp(near))
            if abs(peak) < _ON_LATTICE:
                break
        else:
            return partial(
                _off_lattice, fact, frequency, float(np.median(distinct)), np.angle(peak) / (2 * np.pi)
            )
    return None


def _off_lattice(fact: Fact, frequency: float, origin: float, phase: float, facts: Facts) -> Feature:
    """Return each value's distance from the nearest lattice point, in steps, from 0 to 0.5."""
    steps = np.abs(((facts[fact] - origin) * frequency - phase + 0.5) % 1 - 0.5)
    rule = f"{quoted(fact.column)} takes only evenly spaced values"
    return Feature("lattice", (fact.column,), steps.round(2), rule=rule, broken=steps > _LATTICE_TOLERANCE)


def _comparisons(facts: Sequence[Fact], table: Floats) -> Iterator[Check]:
    """Yield checks for the pairs of columns whose difference is far more regular than chance would make it.

    `table` has shape (n_rows, n_facts). The differences within a row are compared with those between randomly paired
    rows. A pair stands out if its differences seldom have one of the two signs, take few distinct values, or are often
    zero. The strongest pairs come first.
    """
    shuffled = np.random.default_rng(0).permutation(table)
    candidates = []
    for i in range(len(facts) - 1):
        real, chance = (table[:, [i]] - other[:, i + 1 :] for other in (table, shuffled))
        # A constant is added to each count, so that a ratio of two tiny counts is not taken for a pattern.
        real_sides, chance_sides = (
            [(side * gaps > 0).sum(axis=0) + 2 for side in (1, -1)] for gaps in (real, chance)
        )
        real_distinct, chance_distinct = (
            (np.diff(np.sort(gaps.round(6), axis=0), axis=0) != 0).sum(axis=0) + 2 for gaps in (real, chance)
        )
        real_zeros, chance_zeros = ((gaps == 0).sum(axis=0) + 10 for gaps in (real, chance))
        gains = np.max(
            [
                *np.divide(chance_sides, real_sides),
                (chance_distinct / real_distinct) ** 2,
                real_zeros / chance_zeros,
            ],
            axis=0,
        )
        times_higher, times_lower = real_sides
        for k in np.flatnonzero(gains > _LEAST_GAIN).tolist():
            low, high = facts[i], facts[i + 1 + k]
            if times_higher[k] > times_lower[k]:
                low, high = high, low
            if low.column != high.column:
                candidates.append((gains[k], low, high))
    for _, low, high in sorted(candidates, key=lambda candidate: -candidate[0])[:_MOST_COMPARISONS]:
        yield partial(_gap, low, high)


def _gap(low: Fact, high: Fact, facts: Facts) -> Feature:
    gap = (facts[high] - facts[low]).round(9)
    rule = f"{quoted(low.column)} <= {quoted(high.column)}"
    return Feature("ordering", (low.column, high.column), gap, rule=rule, broken=gap < 0)


def _formulas(facts: Sequence[Fact], table: Floats) -> Iterator[Check]:
    """Yield a check for each column that a formula in the other columns predicts almost exactly.

    `table` has shape (n_rows, n_facts). Three forms are tried for each target y, the last only among a few columns:

        y = c + sum_j w_j x_j
        log y = c + sum_j w_j log x_j
        y = c + sum_j w_j x_j + sum_jk w_jk x_j x_k
    """
    singles: list[tuple[Fact, ...]] = [(fact,) for fact in facts]
    forms = [(singles, False), (singles, True)]
    if 3 < len(facts) <= _MOST_FOR_PRODUCTS:
        forms.append(([*singles, *combinations(facts, 2)], False))
    sample = dict(zip(facts, table.T, strict=True))
    for terms, in_logs in forms:
        matrix = _terms(sample, terms, in_logs)
        # Leave out the terms with the most blanks, until enough complete rows remain to fit the other terms.
        usable = np.argsort(np.isnan(matrix).sum(axis=0), kind="stable").tolist()
        while usable and (~np.isnan(matrix[:, usable])).all(axis=1).sum() < 30 + 4 * len(usable):
            usable.pop()
        complete = matrix[~np.isnan(matrix[:, usable]).any(axis=1)]
        for j in (j for j in usable if len(terms[j]) == 1):
            others = [k for k in usable if terms[j][0].column not in _columns(terms[k])]
            if others and (fit := _trimmed_fit(complete[:, others], complete[:, j])):
                sources = [terms[k] for k in np.array(others)[fit[0]]]
                error = partial(_error, terms[j][0], sources, *fit[1:], in_logs)
                errors = np.abs(error(sample))
                # Errors from rounding are all of about one size, and true exceptions lie far beyond them. So the
                # tolerance is set a little above the largest error that looks like rounding.
                noise = 1e-9 * np.nanmax(np.abs(sample[terms[j][0]]))
                rounding_errors = errors[errors <= 6 * np.nanquantile(errors, _OBEYING_SHARE) + noise]
                columns = _columns([*terms[j], *(fact for term in sources for fact in term)])
                yield partial(_misfit, columns, error, 1.2 * rounding_errors.max() + noise)


def _terms(facts: Facts, terms: Sequence[tuple[Fact, ...]], in_logs: bool) -> Floats:
    """Return the value, or the logarithm, of each product of facts, with shape (n_rows, n_terms)."""
    matrix = np.column_stack([np.prod([facts[fact] for fact in term], axis=0) for term in terms])
    return np.log(np.where(matrix > 0, matrix, np.nan)) if in_logs else matrix


def _trimmed_fit(inputs: Floats, target: Floats) -> tuple[Mask, Floats, float] | None:
    """Fit target = constant + inputs @ weights by least trimmed squares (Rousseeuw, 1984).

    `inputs` has shape (n_rows, n_terms), and `target` has shape (n_rows,). Returns a mask of the terms that matter, the
    weights of those terms, and the constant. Returns None if no formula fits closely.
    """
    centres, scales = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 1e-300)
    design = np.column_stack([(inputs - centres) / scales, np.ones(len(target))])

    def solve(rows: Mask, used: Mask) -> tuple[Floats, Floats]:
        part = design[rows][:, used]
        weights = np.linalg.solve(part.T @ part + 1e-9 * np.eye(used.sum()), part.T @ target[rows])
        return weights, np.abs(design[:, used] @ weights - target)

    rows, used = np.full(len(target), True), np.full(design.shape[1], True)
    for step in range(6):
        weights, errors = solve(rows, used)
        typical = np.quantile(errors, _OBEYING_SHARE)
        rows = errors <= typical
        # The error of a true formula should at least halve with each step, so a fit that lags is abandoned early.
        if not typical < target[rows].std() * max(_MOST_RELATIVE_ERROR, 0.5**step):
            return None
    # Fit once more, without the terms whose effect is smaller than the error, and without the outlying rows.
    used = np.r_[np.abs(weights[:-1]) > max(typical, 1e-7 * target.std()), True]
    weights, errors = solve(errors <= 4 * typical + 1e-7 * target.std(), used)
    if used.sum() < 2 or not np.quantile(errors, _OBEYING_SHARE) < _MOST_RELATIVE_ERROR * target[rows].std():
        return None
    slopes = weights[:-1] / scales[used[:-1]]
    return used[:-1], slopes, float(weights[-1] - slopes @ centres[used[:-1]])


def _error(
    target: Fact,
    sources: Sequence[tuple[Fact, ...]],
    weights: Floats,
    constant: float,
    in_logs: bool,
    facts: Facts,
) -> Floats:
    """Return each row's target minus the value that the fitted formula gives it, with shape (n_rows,)."""
    total = _terms(facts, sources, in_logs) @ weights + constant
    return facts[target] - (np.exp(total.clip(max=700)) if in_logs else total)


def _misfit(
    columns: tuple[str, ...], error: Callable[[Facts], Floats], tolerance: float, facts: Facts
) -> Feature:
    """Return the size of each row's error under a formula, in multiples of the tolerance."""
    # Without rounding, the attacker could mistake an exact formula's floating-point error for a signal.
    misfit = (np.abs(error(facts)) / tolerance).round(1)
    rule = f"{quoted(columns[0])} follows a formula in {listed(columns[1:], 5)}"
    return Feature("formula", columns, misfit, rule=rule, broken=misfit > 1)

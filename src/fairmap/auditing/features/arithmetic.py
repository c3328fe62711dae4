"""The arithmetic that real rows keep, always or often: lattices, orderings, fixed gaps and formulas."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.feature import Feature
from fairmap.messages import listed, quoted

#: Reads one sign from the audited rows' facts.
Check = Callable[[Facts], Feature]

_GLANCE_ROWS = 1500  # searched for rules, which are then checked on all
_MOST_NUMBERS = 120  # searched together; a wider table is searched in overlapping stretches
_MOST_COMPARISONS = 40  # each is one more test, and one more input
_MOST_FOR_PRODUCTS = 9  # numbers, whose products in pairs are then tried as terms too
_OBEYING_SHARE = 0.6  # a formula is fitted on the rows that keep it best, so the rest may be exceptions
_TIGHT = 0.1  # a formula's error over its target's spread
# the resultant length of real values' phases; it is 0 with no lattice and 1 with an exact one
_ON_LATTICE = 0.8


def arithmetic_checks(real: Facts) -> Iterator[Check]:
    parts = (VALUE, "day", "year", "change within a person")
    numbers = {fact: values for fact, values in real.items() if fact.ordered and fact.part in parts}
    for fact, values in numbers.items():
        if fact.part == VALUE and (check := _lattice(fact, values)):
            yield check
    glances = {fact: values[:: len(values) // _GLANCE_ROWS + 1] for fact, values in numbers.items()}
    varied = [fact for fact, values in glances.items() if len(np.unique(values[~np.isnan(values)])) > 2]
    for within_person in (False, True):
        facts = [fact for fact in varied if (fact.part == parts[-1]) == within_person]
        for start in range(0, max(len(facts) - _MOST_NUMBERS // 2, 1), _MOST_NUMBERS // 2):
            if len(stretch := facts[start : start + _MOST_NUMBERS]) > 1:
                table = np.column_stack([glances[fact] for fact in stretch])
                yield from _comparisons(stretch, table)
                yield from _formulas(stretch, table)


def _columns(facts: Sequence[Fact]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(fact.column for fact in facts))


def _lattice(fact: Fact, values: Floats) -> Check | None:
    """Values that were converted from another unit, as kilograms are from whole pounds."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 30:
        return None
    gaps, counts = np.unique(np.diff(distinct).astype(np.float32), return_counts=True)
    outward = distinct - np.median(distinct)
    outward = outward[np.argsort(np.abs(outward))]
    for step in np.sort(gaps[np.argsort(-counts, kind="stable")[:3]]).astype(float):
        # The periodogram's peak is followed through ever more values, each of which sharpens it.
        frequency, doubt = 1 / step, 0.1 / step
        for size in np.geomspace(16, len(outward), 8).astype(int):
            near = outward[:size][:: size // 300 + 1]
            tried = frequency + doubt * np.linspace(-1, 1, 61)
            peaks = np.exp(2j * np.pi * np.outer(tried, near)).mean(axis=1)
            frequency, peak = tried[np.abs(peaks).argmax()], peaks[np.abs(peaks).argmax()]
            doubt = min(doubt, 0.5 / np.ptp(near))
            if abs(peak) < _ON_LATTICE:
                break
        else:
            return partial(
                _off_lattice, fact, frequency, float(np.median(distinct)), np.angle(peak) / (2 * np.pi)
            )
    return None


def _off_lattice(fact: Fact, frequency: float, origin: float, phase: float, facts: Facts) -> Feature:
    steps = np.abs(((facts[fact] - origin) * frequency - phase + 0.5) % 1 - 0.5)
    rule = f"{quoted(fact.column)} lies on its lattice"
    return Feature("lattice", (fact.column,), steps.round(2), rule=rule, broken=steps > 0.15)


def _comparisons(facts: Sequence[Fact], table: Floats) -> Iterator[Check]:
    """Pairs that are in order, or a usual gap apart, far more often than two unrelated rows' values are."""
    shuffled, found = np.random.default_rng(0).permutation(table), []
    for i in range(len(facts) - 1):
        real, chance = (table[:, [i]] - other[:, i + 1 :] for other in (table, shuffled))
        ends = [[(side * gaps > 0).sum(axis=0) + 2 for side in (1, -1)] for gaps in (real, chance)]
        ties = [
            (np.diff(np.sort(gaps.round(6), axis=0), axis=0) != 0).sum(axis=0) + 2 for gaps in (real, chance)
        ]
        equal = [(gaps == 0).sum(axis=0) + 10 for gaps in (chance, real)]
        gains = np.max([*np.divide(ends[1], ends[0]), (ties[1] / ties[0]) ** 2, equal[1] / equal[0]], axis=0)
        for k in np.flatnonzero(gains > 2).tolist():
            pair = (facts[i], facts[i + 1 + k])[:: 1 if ends[0][0][k] <= ends[0][1][k] else -1]
            found += [(gains[k], pair)] * (len(_columns(pair)) > 1)
    for _, pair in sorted(found, key=lambda entry: -entry[0])[:_MOST_COMPARISONS]:
        yield partial(_gap, pair[0], pair[1])


def _gap(low: Fact, high: Fact, facts: Facts) -> Feature:
    gap, rule = (facts[high] - facts[low]).round(9), f"{quoted(low.column)} <= {quoted(high.column)}"
    return Feature("ordering", (low.column, high.column), gap, rule=rule, broken=gap < 0)


def _formulas(facts: Sequence[Fact], table: Floats) -> Iterator[Check]:
    """Weighted sums of the numbers, of their logarithms, and of their products in pairs."""
    singles: list[tuple[Fact, ...]] = [(fact,) for fact in facts]
    forms = [(singles, False), (singles, True)]
    forms += [([*singles, *combinations(facts, 2)], False)] * (3 < len(facts) <= _MOST_FOR_PRODUCTS)
    glance = dict(zip(facts, table.T, strict=True))
    for terms, in_logs in forms:
        matrix = _terms(glance, terms, in_logs)
        usable = np.argsort(np.isnan(matrix).sum(axis=0), kind="stable").tolist()
        while usable and (~np.isnan(matrix[:, usable])).all(axis=1).sum() < 30 + 4 * len(usable):
            usable.pop()
        complete = matrix[~np.isnan(matrix[:, usable]).any(axis=1)]
        for j in (j for j in usable if len(terms[j]) == 1):
            others = [k for k in usable if terms[j][0].column not in _columns(terms[k])]
            if others and (fit := _trimmed_fit(complete[:, others], complete[:, j])):
                sources = [terms[k] for k in np.array(others)[fit[0]]]
                error = partial(_error, terms[j][0], sources, *fit[1:], in_logs)
                errors = np.abs(error(glance))
                # Rounding leaves errors of one size; exceptions lie far beyond them.
                noise = 1e-9 * np.nanmax(np.abs(glance[terms[j][0]]))
                kept = errors[errors <= 6 * np.nanquantile(errors, _OBEYING_SHARE) + noise]
                columns = _columns([*terms[j], *(fact for term in sources for fact in term)])
                yield partial(_misfit, columns, error, 1.2 * kept.max() + noise)


def _terms(facts: Facts, terms: Sequence[tuple[Fact, ...]], in_logs: bool) -> Floats:
    matrix = np.column_stack([np.prod([facts[fact] for fact in term], axis=0) for term in terms])
    return np.log(np.where(matrix > 0, matrix, np.nan)) if in_logs else matrix


def _trimmed_fit(inputs: Floats, target: Floats) -> tuple[Mask, Floats, float] | None:
    """Least trimmed squares (Rousseeuw, 1984): the inputs that matter, their weights and the constant."""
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
        # Each step at least halves the error of a true formula, so the hopeless ones can stop early.
        if not typical < target[rows].std() * max(_TIGHT, 0.5**step):
            return None
    used = np.r_[np.abs(weights[:-1]) > max(typical, 1e-7 * target.std()), True]
    weights, errors = solve(errors <= 4 * typical + 1e-7 * target.std(), used)
    if used.sum() < 2 or not np.quantile(errors, _OBEYING_SHARE) < _TIGHT * target[rows].std():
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
    total = _terms(facts, sources, in_logs) @ weights + constant
    return facts[target] - (np.exp(total.clip(max=700)) if in_logs else total)


def _misfit(
    columns: tuple[str, ...], error: Callable[[Facts], Floats], tolerance: float, facts: Facts
) -> Feature:
    # Rounded, or an exact formula's floating-point dust would pass for a signal.
    misfit = (np.abs(error(facts)) / tolerance).round(1)
    rule = f"{quoted(columns[0])} follows from {listed(columns[1:], 5)}"
    return Feature("formula", columns, misfit, rule=rule, broken=misfit > 1)

"""Exact equalities that real rows have far more often than chance, though no one formula gives them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, permutations

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.auditing.features.arithmetic import Check
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.feature import Feature
from fairmap.messages import listed, quoted

_GLANCE_ROWS = 1000  # searched for equalities, which are then checked on all
_MOST_NUMBERS = 24  # those with most values; the search grows with their cube
_LEAST_SHARE, _LEAST_LIFT = 0.03, 3  # of the real rows, and over the share with one column shuffled
_FEWEST_BLANK_COLUMNS = 3  # with fewer, the pairs of values show the count
_CHAINED_SHARE = 0.9  # of the rows; each account has a first one


def coincidence_checks(real: Facts) -> Iterator[Check]:
    values = {fact: column for fact, column in real.items() if fact.part == VALUE}
    glance = {fact: column[:: len(column) // _GLANCE_ROWS + 1] for fact, column in values.items()}
    numbers = sorted(
        (fact for fact in values if fact.ordered), key=lambda fact: -len(np.unique(glance[fact]))
    )
    numbers, rng = numbers[:_MOST_NUMBERS], np.random.default_rng(0)
    for target in numbers:
        sources, shuffled = [fact for fact in numbers if fact != target], rng.permutation(glance[target])
        terms: list[Sequence[tuple[Fact, int]]] = [((a, 1),) for a in sources]
        terms += [((a, 1), (b, 1)) for a, b in combinations(sources, 2)]
        terms += [((a, 1), (b, -1)) for a, b in permutations(sources, 2)]
        found, explained = [], np.zeros(len(shuffled), bool)
        for term in terms:
            total = _total(term, glance)
            hits = _equal(total, glance[target]) & (total != 0) & ~explained
            if hits.mean() >= _LEAST_SHARE and hits.sum() >= _LEAST_LIFT * (
                _equal(total, shuffled).sum() + 1
            ):
                found.append(term)
                explained |= hits
        if found:
            yield partial(_one_of, target, found)

    blanks = [fact for fact, column in glance.items() if np.isnan(column).any()]
    for target in (fact for fact in values if fact.ordered and len(blanks) >= _FEWEST_BLANK_COLUMNS):
        for sign in (1, -1):
            totals = glance[target] + sign * _blank_count(blanks, glance)
            if target not in blanks and totals.var() < glance[target].var() / 2:
                yield partial(_with_blanks, target, sign, blanks)


def running_totals(written: Facts, real: Facts) -> Iterator[Feature]:
    """A balance less its row's amount is another row's balance, in whatever order the file is."""
    numbers = sorted((f for f in real if f.ordered), key=lambda f: -len(np.unique(real[f][:_GLANCE_ROWS])))
    for total, amount in permutations(numbers[: _MOST_NUMBERS // 4], 2):
        for sign in (1, -1):
            kept, by_chance = (
                _is_in(real[total] - sign * amounts, real[total]).mean()
                for amounts in (real[amount], real[amount][::-1])
            )
            if kept >= _CHAINED_SHARE and 1 - by_chance >= _LEAST_LIFT * (1 - kept) + _LEAST_SHARE:
                is_kept = _is_in(written[total] - sign * written[amount], written[total])
                yield Feature("running total", (total.column, amount.column), 1.0 * is_kept)


def _total(term: Sequence[tuple[Fact, int]], facts: Facts) -> Floats:
    return np.sum([sign * facts[fact] for fact, sign in term], axis=0)


def _equal(first: Floats, second: Floats) -> Mask:
    return np.abs(first - second) < 1e-6


def _is_in(values: Floats, known: Floats) -> Mask:
    return np.isin(values.round(6), known.round(6))


def _one_of(target: Fact, terms: Sequence[Sequence[tuple[Fact, int]]], facts: Facts) -> Feature:
    """As the highest of several cells is, or their range, or a payment that often settles its bill."""
    holds = np.any([_equal(_total(term, facts), facts[target]) for term in terms], axis=0)
    sources = list(dict.fromkeys(fact.column for term in terms for fact, _ in term))
    rule = f"{quoted(target.column)} is one of {listed(sources, 5)}, or a sum or difference of two"
    return Feature(
        "equality",
        (target.column, *sources),
        1.0 * holds,
        rule=rule,
        broken=~holds & ~np.isnan(facts[target]),
    )


def _blank_count(blanks: Sequence[Fact], facts: Facts) -> Floats:
    return np.isnan([facts[fact] for fact in blanks]).sum(axis=0)


def _with_blanks(target: Fact, sign: int, blanks: Sequence[Fact], facts: Facts) -> Feature:
    columns = (target.column, *(fact.column for fact in blanks))
    return Feature("count of blanks", columns, facts[target] + sign * _blank_count(blanks, facts))

"""Find exact equalities that hold in real rows far more often than by chance, though no single formula fits all."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, permutations

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.auditing.features.arithmetic import Check
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.feature import Feature
from fairmap.messages import listed, quoted

# Equalities are searched for in at most this many rows. Those that are found are then checked on all audited rows.
_SEARCHED_ROWS = 1000
# Only this many numeric columns are searched, those with the most distinct values. The time grows with its cube.
_MOST_NUMBERS = 24
# An equality must hold in at least this share of the real rows.
_LEAST_SHARE = 0.03
# An equality must also hold this many times as often as it does when one of its columns is shuffled.
_LEAST_LIFT = 3
# A row's blanks are counted only if this many columns have blanks. With fewer, the pairs of values show the count.
_FEWEST_BLANK_COLUMNS = 3
# A running total must hold in this share of the rows. It cannot hold in all, since each account has a first row.
_CHAINED_SHARE = 0.9


def coincidence_checks(real: Facts) -> Iterator[Check]:
    """Yield checks for two kinds of pattern in the real rows' facts.

    - A column often equals another column, or the sum or difference of two others.
    - A column follows the number of blanks in its row, as a count of answered questions does.
    """
    values = {fact: column for fact, column in real.items() if fact.part == VALUE}
    sample = {fact: column[:: len(column) // _SEARCHED_ROWS + 1] for fact, column in values.items()}
    numbers = sorted(
        (fact for fact in values if fact.ordered), key=lambda fact: -len(np.unique(sample[fact]))
    )
    numbers = numbers[:_MOST_NUMBERS]
    rng = np.random.default_rng(0)
    for target in numbers:
        sources = [fact for fact in numbers if fact != target]
        shuffled = rng.permutation(sample[target])
        terms: list[Sequence[tuple[Fact, int]]] = [((a, 1),) for a in sources]
        terms += [((a, 1), (b, 1)) for a, b in combinations(sources, 2)]
        terms += [((a, 1), (b, -1)) for a, b in permutations(sources, 2)]
        matching_terms = []
        explained = np.zeros(len(shuffled), bool)
        for term in terms:
            total = _total(term, sample)
            hits = _equal(total, sample[target]) & (total != 0) & ~explained
            if hits.mean() < _LEAST_SHARE:
                continue
            chance_hits = _equal(total, shuffled).sum() + 1
            if hits.sum() >= _LEAST_LIFT * chance_hits:
                matching_terms.append(term)
                explained |= hits
        if matching_terms:
            yield partial(_one_of, target, matching_terms)

    blanks = [fact for fact, column in sample.items() if np.isnan(column).any()]
    for target in (fact for fact in values if fact.ordered and len(blanks) >= _FEWEST_BLANK_COLUMNS):
        for sign in (1, -1):
            totals = sample[target] + sign * _blank_count(blanks, sample)
            if target not in blanks and totals.var() < sample[target].var() / 2:
                yield partial(_with_blanks, target, sign, blanks)


def running_totals(written: Facts, real: Facts) -> Iterator[Feature]:
    """Yield a feature for each pair of columns that are a running total and its increment in the real rows.

    In a ledger, a row's balance minus its amount is the balance of some other row, however the file is ordered. The
    feature is 1 where that holds in `written`. It has a value for every row, and not only for the audited ones.
    """
    numbers = sorted(
        (fact for fact in real if fact.ordered), key=lambda fact: -len(np.unique(real[fact][:_SEARCHED_ROWS]))
    )
    for total, amount in permutations(numbers[: _MOST_NUMBERS // 4], 2):
        step, totals = len(real[total]) // _SEARCHED_ROWS + 1, np.sort(real[total].round(6))
        for sign in (1, -1):
            # Reversing the amounts pairs them with unrelated balances, which shows how often a match is chance.
            kept, by_chance = (
                _is_in((real[total] - sign * amounts)[::step], totals).mean()
                for amounts in (real[amount], real[amount][::-1])
            )
            if kept >= _CHAINED_SHARE and 1 - by_chance >= _LEAST_LIFT * (1 - kept) + _LEAST_SHARE:
                is_kept = _is_in(written[total] - sign * written[amount], np.sort(written[total].round(6)))
                yield Feature("running total", (total.column, amount.column), 1.0 * is_kept)


def _total(term: Sequence[tuple[Fact, int]], facts: Facts) -> Floats:
    """Return each row's signed sum. `term` is a sequence of (fact, +1 or -1)."""
    return np.sum([sign * facts[fact] for fact, sign in term], axis=0)


def _equal(first: Floats, second: Floats) -> Mask:
    return np.abs(first - second) < 1e-6


def _is_in(values: Floats, known: Floats) -> Mask:
    """Return which values are among the `known` ones, which are sorted and rounded to six decimals."""
    return known[np.searchsorted(known, values.round(6)).clip(max=len(known) - 1)] == values.round(6)


def _one_of(target: Fact, terms: Sequence[Sequence[tuple[Fact, int]]], facts: Facts) -> Feature:
    """Return a feature that is 1 in the rows where the target equals at least one of the signed sums `terms`.

    Examples are the maximum of several columns, their range, and a payment that often settles its bill exactly.
    """
    holds = np.any([_equal(_total(term, facts), facts[target]) for term in terms], axis=0)
    sources = list(dict.fromkeys(fact.column for term in terms for fact, _ in term))
    rule = f"{quoted(target.column)} equals one of {listed(sources, 5)}, or the sum or difference of two"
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
    """Return target + sign * (the row's number of blanks), which varies little in real rows."""
    columns = (target.column, *(fact.column for fact in blanks))
    return Feature("count of blanks", columns, facts[target] + sign * _blank_count(blanks, facts))

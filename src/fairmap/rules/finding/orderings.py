"""Find the pairs of columns of which one never exceeds the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats
from fairmap.rules.computed import NearFormula
from fairmap.rules.finding.dates import timestamps
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.rules.orderings import Ordering


def propose_gaps(search: RuleSearch) -> Iterator[Proposal]:
    """Propose mapping the difference between two close, ordered columns (end - start) in place of one column."""
    stamps = timestamps(search)
    return _gaps(search, [j for j in search.ordered if j not in stamps], Fit.APPROXIMATE)


def propose_timestamp_gaps(search: RuleSearch) -> Iterator[Proposal]:
    """Propose mapping a timestamp as its delay after another timestamp, if the median delay is under 12 hours.

    With a longer delay, the timestamp's day and time of day are mapped instead.
    """
    stamps = timestamps(search)
    for proposal in _gaps(search, list(stamps), Fit.PARTIAL):
        ticks_a_day = stamps[proposal.rule.columns[0]][0]
        if proposal.residuals is not None and np.nanmedian(np.abs(proposal.residuals)) < ticks_a_day / 2:
            yield proposal


def add_orderings(search: RuleSearch) -> None:
    """Add a rule for each pair of columns in which one never exceeds the other.

    Where possible, the rule corrects a mapped value that crosses its bound. Otherwise it only detects the violation.
    """
    as_gaps = [set(rule.columns) for rule in search.rules if isinstance(rule, Ordering)]
    near_targets = {rule.formula.target for rule in search.rules if isinstance(rule, NearFormula)}
    gap_targets = {rule.target for rule in search.rules if isinstance(rule, Ordering)}
    stamps = list(timestamps(search))
    movable = [
        j for j in search.ordered if j not in search.defined - near_targets - gap_targets and j not in stamps
    ]
    for rule in [*_orderings(search, movable), *_orderings(search, stamps)]:
        if set(rule.columns) not in as_gaps:
            is_free = rule.target in search.free or rule.target in gap_targets
            may_correct = is_free and not search.makes_cycle(rule.target, [rule.anchor])
            search.add(rule if may_correct else replace(rule, reach=0.0))


def _gaps(search: RuleSearch, columns: list[int], fit: Fit) -> Iterator[Proposal]:
    for rule in _orderings(search, columns):
        gaps, target = rule.gap(search.values), search.values[:, rule.target]
        # Mapping the difference would blur a very frequent target value, and the difference is undefined where the
        # anchor column is blank. Either case rules the proposal out.
        counts = np.unique(target[~np.isnan(target)], return_counts=True)[1]
        has_heap = rule.discretiser.spikes.any() and counts.max() > 5 * counts.mean()
        keeps_values = not has_heap and (np.isnan(gaps) == np.isnan(target)).all()
        is_fine_enough = search.discretisers[rule.anchor].places <= rule.discretiser.places
        narrowing = float(np.nanstd(gaps) / np.nanstd(target))
        if keeps_values and is_fine_enough and narrowing < search.settings.orderings.widest_gap:
            # The saving is measured as for a near formula, so that the two can compete.
            errors = rule.discretiser.rank(target - gaps + np.nanmedian(gaps)) - rule.discretiser.rank(target)
            saving = len(gaps) * np.log(0.25 / max(float(np.nanmean(np.abs(errors))), 1e-9))
            yield Proposal(replace(rule, as_gap=True), fit, saving, gaps, rule.discretiser.places)


def _orderings(search: RuleSearch, columns: list[int]) -> Iterator[Ordering]:
    """Yield an `Ordering` for each pair of columns in which one never exceeds the other.

    Rules for lower columns come first. Among the rules for one column, the rule with the nearest bound comes first.
    """
    pairs = _ordered_pairs(search, columns) if search.settings.orderings.enabled else []
    for low, high in pairs:
        anchor, target, side = (high, low, -1) if high in search.fixed else (low, high, 1)
        if target not in search.fixed:
            is_strict = not (search.values[:, low] == search.values[:, high]).any()
            yield Ordering(target, anchor, side, is_strict, False, search.discretisers[target])


def _ordered_pairs(search: RuleSearch, columns: list[int]) -> list[tuple[int, int]]:
    """Return the pairs of columns (low, high) in which `low` never exceeds `high`.

    If two columns are equal wherever both are filled, the one that comes first in `columns` is taken as `low`.
    """
    values, pairs = search.values, set[tuple[int, int]]()
    # To save time, rule out the pairs that are out of order in a sample of about 200 rows, or whose ranges do not
    # overlap.
    glance = values[:: len(values) // 200 + 1][:, columns]
    lowest, highest = np.fmin.reduce(values[:, columns]), np.fmax.reduce(values[:, columns])
    for k, low in enumerate(columns):
        for high in np.array(columns)[
            ~(glance[:, [k]] > glance).any(axis=0) & (highest[k] > lowest)
        ].tolist():
            if (
                high != low
                and (high, low) not in pairs
                and _is_ordered(search, values[:, low], values[:, high])
            ):
                pairs.add((low, high))
    # A column's height is the number of other columns that never exceed it.
    heights = {j: (sum(high == j for _, high in pairs), j) for j in columns}
    return sorted(pairs, key=lambda pair: (heights[pair[1]], -heights[pair[0]][0], pair[0]))


def _is_ordered(search: RuleSearch, low: Floats, high: Floats) -> bool:
    """Whether no row is out of order, though many would be if the columns were unrelated."""
    both = ~np.isnan(low) & ~np.isnan(high)
    low, high = low[both], high[both]
    if not both.any() or (low > high).any():
        return False
    return bool(np.searchsorted(np.sort(high), low).mean() >= search.settings.least_evidence)

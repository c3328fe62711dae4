"""Find the columns that one other determines: a code and its name, a town and its region, an age and its band."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.encoding.binning import FEW_VALUES
from fairmap.rules.computed import Tabulated
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.rules.functions import Lookup, blanks_last
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import RARE_BELOW, once_per_person


def propose_lookups(search: RuleSearch) -> Iterator[Proposal]:
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in search.values.T])
    glance, free = codes[:: len(codes) // 300 + 1], np.array(search.free, int)
    for source in search.usable if search.settings.lookups.enabled else []:
        # A glance at a few rows rules out nearly every target: it changes where the source does not.
        changes = np.diff(glance[np.argsort(glance[:, source])], axis=0) != 0
        is_plausible = ~changes[~changes[:, source]].any(axis=0)
        if _seldom_repeats(codes[:, source]):
            is_plausible &= changes.mean(axis=0) < 0.5
        for target in free[is_plausible[free]].tolist():
            if target != source:
                yield from _propose_lookup(search, codes, source, target)


def _propose_lookup(search: RuleSearch, codes: Ints, source: int, target: int) -> Iterator[Proposal]:
    """`codes` numbers each column's distinct values in order, with the blank last."""
    rare_source, rare_target = (is_rare_text(search, j) for j in (source, target))
    # Rows with a rare source keep their target, which must not give their group away.
    if (rare_target & ~rare_source).any() or (rare_source & ~rare_target).mean() > 0.01:
        return
    # Counted by rows, a birth date would seem to determine everything else about its person.
    rows = np.flatnonzero(~rare_source & once_per_person(search.people, codes[:, source], codes[:, target]))
    rows = rows[np.argsort(codes[rows, source], kind="stable")]
    changes = np.diff(codes[rows, target]) != 0
    if not changes.any() or (changes & (np.diff(codes[rows, source]) == 0)).any():
        return
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    band_sizes = np.diff(np.r_[starts, len(rows)])
    # Any column follows from values that seldom repeat, so there every band must have several people.
    if (band_sizes.min() if _seldom_repeats(codes[rows, source]) else band_sizes.mean()) < RARE_BELOW:
        return
    shares = np.bincount(codes[rows, target]) / len(rows)
    results_cost = -np.log(shares[codes[rows[starts], target]]).sum()
    table_cost = results_cost + len(starts) * (1 + np.log((codes[:, source].max() + 1) / len(starts)))
    if len(rows) * entr(shares).sum() < table_cost + search.settings.least_evidence:
        return
    results = search.values[:, target]
    if not isinstance(search.columns[target], CategoryColumn):
        # A number that few people have is left out of the table. Their rows keep it unless the source moves.
        rows = rows[~differs(results, search.storable(results))[rows]]
        starts = np.flatnonzero(np.diff(codes[rows, target], prepend=-1))
    if len(starts) > 1:
        keys = blanks_last(search.values[rows, source])
        lookup = Lookup(
            [source], midpoints(keys[np.maximum(starts - 1, 0)], keys[starts]), results[rows[starts]]
        )
        # A table must list its results, which a formula need not, so only the entropy counts as saved.
        fit = Fit.EXACT if len(starts) <= search.settings.trees.most_leaves else Fit.PARTIAL
        yield Proposal(Tabulated(target, lookup), fit, len(codes) * entr(shares).sum() - table_cost)


def restrict_lookup_sources(search: RuleSearch) -> None:
    """A number that names other columns' values is a code: it takes no new values, and it may have no order."""
    for rule in search.rules:
        if not (isinstance(rule, Tabulated) and isinstance(lookup := rule.function, Lookup)):
            continue
        source = lookup.sources[0]
        values = search.values[:, source]
        if source not in search.discretisers or source in search.defined or _seldom_repeats(values):
            continue
        distinct, steps = len(np.unique(values)), np.diff(lookup.results[~np.isnan(lookup.results)])
        in_order = rule.target in search.discretisers and ((steps > 0).all() or (steps < 0).all())
        has_fewer_values = len(np.unique(search.values[:, rule.target])) <= distinct / 2
        is_one_band_a_result = len(np.unique(lookup.results)) == len(lookup.results)
        if has_fewer_values and (is_one_band_a_result or len(lookup.results) <= distinct / 4):
            continue  # The target cuts the source into bands, so any value of the source has a result.
        if distinct <= 2 * FEW_VALUES and not in_order:
            search.unordered.add(source)
        elif not np.isnan(storable := search.storable(values)).all():
            discretiser = search.discretiser_of(storable, search.discretisers[source].places)
            search.discretisers[source] = replace(
                discretiser, empty_gaps=np.ones_like(discretiser.empty_gaps)
            )


def is_rare_text(search: RuleSearch, j: int) -> Mask:
    """The rows whose category is too rare to have been stored. All such categories share one value."""
    column = search.columns[j]
    return np.asarray(search.values[:, j] == (column.rare if isinstance(column, CategoryColumn) else np.nan))


def midpoints(lower: Floats, upper: Floats) -> Floats:
    """Thresholds between values. An upper value of infinity is the blank, which lies past every number."""
    return np.where(np.isinf(upper), np.finfo(float).max, (lower + upper) / 2)


def _seldom_repeats(values: Floats | Ints) -> bool:
    return len(np.unique(values)) > len(values) / 2

"""Find columns that one other column determines, as a town determines its region or an age its age band."""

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
        # To save time, check about 300 rows first. A target is ruled out if it differs between rows with equal sources.
        changes = np.diff(glance[np.argsort(glance[:, source])], axis=0) != 0
        is_plausible = ~changes[~changes[:, source]].any(axis=0)
        if _seldom_repeats(codes[:, source]):
            is_plausible &= changes.mean(axis=0) < 0.5
        for target in free[is_plausible[free]].tolist():
            if target != source:
                yield from _propose_lookup(search, codes, source, target)


def _propose_lookup(search: RuleSearch, codes: Ints, source: int, target: int) -> Iterator[Proposal]:
    """Propose a look-up table from column `source` to column `target`, if the source determines the target.

    `codes` has shape (n_rows, n_columns). It numbers each column's distinct values in order, with the blank last.
    """
    rare_source, rare_target = (is_rare_text(search, j) for j in (source, target))
    # A row whose source category is too rare to store keeps its original target value, which could reveal its group. So
    # reject the look-up if over 1% of the rows have a rare source and a common target, or if any has the reverse.
    if (rare_target & ~rare_source).any() or (rare_source & ~rare_target).mean() > 0.01:
        return
    # Count each person once. Otherwise a person's repeated rows would make a birth date seem to determine every other
    # column.
    rows = np.flatnonzero(~rare_source & once_per_person(search.people, codes[:, source], codes[:, target]))
    rows = rows[np.argsort(codes[rows, source], kind="stable")]
    changes = np.diff(codes[rows, target]) != 0
    if not changes.any() or (changes & (np.diff(codes[rows, source]) == 0)).any():
        return
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    band_sizes = np.diff(np.r_[starts, len(rows)])
    # A source whose values are mostly unique trivially determines any column. For such a source, every run of values
    # with the same result must cover several people. Otherwise the average run must.
    if (band_sizes.min() if _seldom_repeats(codes[rows, source]) else band_sizes.mean()) < RARE_BELOW:
        return
    shares = np.bincount(codes[rows, target]) / len(rows)
    results_cost = -np.log(shares[codes[rows[starts], target]]).sum()
    table_cost = results_cost + len(starts) * (1 + np.log((codes[:, source].max() + 1) / len(starts)))
    if len(rows) * entr(shares).sum() < table_cost + search.settings.least_evidence:
        return
    results = search.values[:, target]
    if not isinstance(search.columns[target], CategoryColumn):
        # For privacy, a target number that few people have is left out of the look-up table. Rows with such a number
        # keep it unless their source value is changed.
        rows = rows[~differs(results, search.storable(results))[rows]]
        starts = np.flatnonzero(np.diff(codes[rows, target], prepend=-1))
    if len(starts) > 1:
        keys = blanks_last(search.values[rows, source])
        # The first step has no lower end. Storing the lowest source value there could reveal one person's value.
        edges = np.r_[-np.inf, midpoints(keys[starts[1:] - 1], keys[starts[1:]])]
        lookup = Lookup([source], edges, results[rows[starts]])
        # A look-up table must store its results and a formula need not, so the table is credited only with the target's
        # entropy.
        fit = Fit.EXACT if len(starts) <= search.settings.trees.most_leaves else Fit.PARTIAL
        yield Proposal(Tabulated(target, lookup), fit, len(codes) * entr(shares).sum() - table_cost)


def restrict_lookup_sources(search: RuleSearch) -> None:
    """Treat a numeric column that is the key of a look-up, such as a product number, as an identifier.

    Mapping then gives the column no unseen values. If it has few values, and their order is unrelated to the look-up's
    results, it is mapped as an unordered category.
    """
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
    """Return the thresholds halfway between pairs of values.

    An upper value of infinity stands for a blank. Its threshold is the largest float, which separates the blank from
    every number.
    """
    return np.where(np.isinf(upper), np.finfo(float).max, (lower + upper) / 2)


def _seldom_repeats(values: Floats | Ints) -> bool:
    return len(np.unique(values)) > len(values) / 2

"""Find the patterns in a column's values, such as multiples of 100, and decide whether to map their frequencies."""

from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.rules.computed import NearFormula
from fairmap.rules.endings import Ending
from fairmap.rules.finding.dates import date_columns
from fairmap.rules.finding.lattices import converted_unit, favoured_patterns
from fairmap.rules.finding.precision import precision_of
from fairmap.rules.finding.search import RuleSearch
from fairmap.rules.orderings import Ordering
from fairmap.rules.patterns import Pattern
from fairmap.table.people import RARE_BELOW, once_per_person


def add_endings(search: RuleSearch) -> None:
    settings = search.settings
    day_columns = search.days | {
        j for j, (ticks_a_day, _) in date_columns(search).items() if ticks_a_day == 1
    }
    # A column that follows a near formula or an ordering may be shifted a little to get the wanted ending. Any other
    # column that a rule computes, such as an exact total, must not be shifted, because that would break its rule.
    approximate = {rule.columns[0] for rule in search.rules if isinstance(rule, NearFormula | Ordering)}
    for j in search.ordered if settings.endings.enabled else []:
        discretiser, values, of_days = search.discretisers[j], search.values[:, j], j in day_columns
        is_computed = j in search.defined - approximate
        if j in search.fixed or (is_computed and not of_days) or discretiser.empty_gaps.all():
            continue
        # A value with a bin of its own is mapped as an exact value, so it is left out of the search for patterns.
        rows = (
            once_per_person(search.people, values)
            & ~np.r_[discretiser.spikes, True][discretiser.code(values)]
        )
        distinct, counts = np.unique(values[rows], return_counts=True)
        if len(distinct) < settings.fewest_values:
            continue
        if not (patterns := _patterns(search, j, values[rows], search.groups[rows], of_days=of_days)):
            continue
        usual = max(patterns, key=lambda pattern: counts @ pattern.holds(distinct))
        has_rare_values = counts[counts < RARE_BELOW].sum() >= settings.endings.least_rare * counts.sum()
        always_holds = counts @ ~usual.holds(distinct) <= 2 * settings.most_slips * counts.sum()
        if is_computed:
            # A computed date cannot be shifted, so a mapped row that breaks the pattern must be drawn again. That is
            # likely to succeed only if most days of the year follow the pattern, as working days do.
            if always_holds and usual.holds(np.arange(366.0)).mean() > 0.5:
                search.add(Ending(j, None, [usual], discretiser, of_days, tries=0))
        elif always_holds and (len(patterns) == 1 or not has_rare_values):
            search.add(Ending(j, None, [usual], discretiser, of_days))
        elif has_rare_values:
            rule = Ending(j, len(search.columns), patterns, discretiser, of_days, shares=np.zeros(0))
            endings = rule.endings(values[search.groups == 0])
            weights = np.bincount(endings[~np.isnan(endings)].astype(int), minlength=len(patterns) + 1) + 1e-9
            # The nearest frequent value may be too far away for a column that follows another rule.
            maps_frequency = settings.endings.maps_frequency and j not in search.defined
            rule = replace(rule, shares=weights / weights.sum(), maps_frequency=maps_frequency)
            search.add_with_parts(rule, ordered=False)


def _patterns(search: RuleSearch, j: int, values: Floats, groups: Ints, *, of_days: bool) -> list[Pattern]:
    """The patterns of column j, given some of its values and their rows' groups."""
    discretiser, rng, most = search.discretisers[j], np.random.default_rng(0), search.settings.searched_rows
    precision = precision_of(search, j)
    is_single = precision is not None and precision.digits is None
    if not of_days and (lattice := converted_unit(np.unique(values), discretiser, is_single=is_single)):
        return [lattice]
    # A pattern that one group favours may not show in the whole table, so the privileged group is also searched alone.
    step = len(values) // most + 1
    counted = [np.unique(part[::step], return_counts=True) for part in (values, values[groups == 0])]
    # For comparison, values with the same spread and precision but no pattern.
    spread = np.ptp(np.quantile(counted[0][0], [0.1, 0.9])) / 2
    smooth = np.resize(counted[0][0], 4 * most) + spread * (rng.random(4 * most) - 0.5)
    smooth = discretiser.snap(
        smooth[(smooth >= discretiser.support[0]) & (smooth <= discretiser.support[-1])]
    )
    if precision:
        smooth = precision.shortened(smooth)
    # A single repeated value is not a pattern, so each distinct value gets a weight of only 1 + log(count).
    samples = [(distinct, 1 + np.log(counts)) for distinct, counts in counted]
    return favoured_patterns(samples, smooth, discretiser, search.settings, of_days=of_days)

"""Learn an ordered column's `Discretiser`. Its docstring defines support, gap, spike, sentinel and grain."""

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.recurrence import expected_counts
from fairmap.randomness import RowGenerator, value_keys
from fairmap.table.people import RARE_BELOW, count_people, once_per_person

#: A column with at most this many distinct values can be a scale, such as a rating. A scale takes no new values.
FEW_VALUES = 32
# A column counts as a scale, such as a rating, only if it has this many rows per distinct value on average. About one
# new row in twenty then has an unseen value.
_ROWS_A_SCALE_VALUE = 3
#: The fewest rows for which a map can hide rare values. With fewer, a fitted distribution is little more than a list of
#: people's values, so saving the map needs `store_rows`.
FEWEST_ROWS_TO_HIDE = 20
# A column counts as a closed list of values, like postal codes, only if at most this share of its rows has a value that
# occurs once. Mapped rows get no such values, and at this share their absence is hardly noticeable.
_MOST_SINGLETONS = 0.02
# The limit on a column's ordinary bins, each of which is an output of a network. Below this limit, a column of n rows
# gets about sqrt(n) / 1.5 bins.
_MOST_BINS = 32
#: The rows that a value needs for a bin of its own. With fewer, a model could learn nothing about that bin.
FEWEST_OWN_BIN_ROWS = 10
# A value gets a bin to itself (a spike) if it has at least this share of the rows, and `FEWEST_OWN_BIN_ROWS` rows.
_SPIKE_SHARE = 0.01
# The most values that get a bin to themselves, unless the column is a scale such as a rating. The most frequent values
# are chosen.
_MOST_SPIKES = 16
# The spacing of the bins, from equal shares of the rows (0) to Chebyshev spacing (1), which is finer in the tails.
_TAIL_FINENESS = 0.6
# A bin is divided if it holds more than this share of a group, and more than this many of its rows.
_MOST_OF_A_GROUP, _FEWEST_TO_DIVIDE = 0.08, 30
# A gap separates two clusters if it is over twice as wide as the span of this many values on either side of it.
_CLUSTER_VALUES = 10
# Values are sorted into frequency tiers by their counts: rare below the first count, frequent from the second, and
# recurring in between. Mapping tries to keep a value in its tier.
_TIER_COUNTS = (6, 25)
# Values that are not expected to recur only shape the quantile function, so they are thinned to about this many.
_THINNED_POINTS = 300
# The limit on thinning: however long the column is, at least one in this many of its non-recurring values is stored.
_MOST_THINNING = 50
# The distinct values needed to conclude that all of a column's values are multiples of one number. Ten values are all
# even by chance in one of a thousand columns.
_FEWEST_FOR_GRAIN = 10
# The most sentinels (placeholder values, such as 997, 998 and 999) that are detected at each end of a column.
_MOST_SENTINELS = 3
# A gap that is this many interquartile ranges wide always separates sentinels from the real values.
_WIDE_GAP = 10
# A narrower gap, of this many interquartile ranges, also separates sentinels (placeholders such as 999) from real
# values if the conditions on `_FEWEST_SENTINEL_ROWS` and `_GAP_RATIO` both hold.
_NARROW_GAP = 0.5
# Values beyond a narrow gap count as sentinels only if at least this many rows have them.
_FEWEST_SENTINEL_ROWS = 5
# A narrow gap marks off sentinels only if it is over this many times as wide as the next gap toward the centre.
_GAP_RATIO = 4


def hides_rare_numbers(people: Ints, *, store_rows: bool) -> bool:
    """Return whether a map must store no number that under `RARE_BELOW` people have. `people` is each row's person."""
    return not store_rows and len(people) >= FEWEST_ROWS_TO_HIDE


def rare_numbers(values: Floats, people: Ints) -> Floats:
    """Return the distinct values that fewer than `RARE_BELOW` people have."""
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct[count_people(codes, people) < RARE_BELOW]


def learn_discretiser(
    values: Floats,
    places: int,
    *,
    continuous: bool = False,
    people: Ints | None = None,
    hides_rare: bool = False,
) -> Discretiser:
    """Learn the distribution and the bins of one ordered column.

    Parameters
    ----------
    values : array of shape (n_rows,)
        The column, with NaN for a blank.
    places : int
        The column's number of decimals.
    continuous : bool, default=False
        Allow new values between the known ones, even if the column looks like a scale or a closed list.
    people : array of shape (n_rows,), optional
        Each row's person. A value that one person has in several rows then counts once.
    hides_rare : bool, default=False
        Store no value that fewer than `RARE_BELOW` people have.
    """
    # Decide whether the column takes only known values, as a scale or a closed list does.
    filled = ~np.isnan(values)
    counted = filled if people is None else filled & once_per_person(people, values)
    support, counts = np.unique(values[counted], return_counts=True)
    is_list = not continuous and not places and _is_closed_list(support, counts)
    is_scale = len(support) <= 2 or (
        len(support) <= FEW_VALUES and counts.sum() >= _ROWS_A_SCALE_VALUE * len(support)
    )
    is_shared = counts >= (RARE_BELOW if hides_rare else 2 if is_list else 1)
    # A scale or a closed list has no unused values that could replace its rare ones, so the rare values are left out.
    # If that would lose most of the rows, the column is treated as an ordinary numeric column instead.
    if counts[is_shared].sum() < counts.sum() / 2:
        is_list = is_scale = False
    if is_list or is_scale:
        filled &= np.isin(values, support[is_shared])
        support, counts = support[is_shared], counts[is_shared]
    rows = int(counts.sum())
    spikes = np.full(len(support), True) if is_scale else _spikes(counts)
    sentinel_gaps = _sentinel_gaps(support, counts)
    wide_gaps = _wide_gaps(support)
    # No value is drawn in a wide gap, but a partial repair or a barycenter may still put one there.
    forbidden_gaps = sentinel_gaps | (is_scale and not continuous) | is_list
    empty_gaps = forbidden_gaps | wide_gaps

    # Estimate the rows that a new sample would have at each known value, and in each gap. `room` is the number of
    # unused values in each gap. A spike keeps its own count, as does a value that would be left with no mass near it.
    grain = 1 if continuous else _grain(support, places)
    room = np.maximum(np.diff(support) * 10.0 ** min(places, 30) / grain - 1, 0).round()
    at_values, in_gaps = expected_counts(counts, np.where(empty_gaps | is_scale, 0, room))
    at_values = np.where(spikes | (at_values + np.r_[0, in_gaps] + np.r_[in_gaps, 0] == 0), counts, at_values)
    in_gaps[spikes[:-1] | spikes[1:]] = 0

    # Turn the estimates into ranks. Each value owns half of the gap on either side. The masses are rescaled within
    # each bin, so that smoothing does not change any bin's share of the rows.
    bins = _bins(counts, spikes, wide_gaps, most=int(np.clip(rows**0.5 / 1.5, 2, _MOST_BINS)))
    is_hidden = (counts < RARE_BELOW) & hides_rare
    at_values = _onto_shared_values(at_values, is_hidden, room, bins)
    gap_below, gap_above = np.r_[0, in_gaps] / 2, np.r_[in_gaps, 0] / 2
    totals = np.bincount(bins, at_values + gap_below + gap_above)
    at_values = np.where(totals[bins] > 0, at_values, counts)
    scale = (np.bincount(bins, counts) / np.bincount(bins, at_values + gap_below + gap_above))[bins] / rows
    masses = np.column_stack([gap_below, at_values, gap_above]) * scale[:, None]
    below, above, ends = (np.cumsum(masses) / np.cumsum(masses)[-1]).reshape(-1, 3).T
    edges = np.r_[0, ends[np.r_[np.diff(bins) > 0, True]]]

    # Disguise the values that could identify a person.
    if is_hidden.any():
        support = _disguised(support, is_hidden, room, empty_gaps, grain, places)
        # A rare value that was shifted for privacy must not be drawn exactly, so its probability goes to the gaps
        # beside it.
        below, above = (np.where(is_hidden, (below + above) / 2, ranks) for ranks in (below, above))
        below[0], above[-1] = 0, 1
        above[0], below[-1] = (0 if is_hidden[0] else above[0]), (1 if is_hidden[-1] else below[-1])
    elif len(support) > FEW_VALUES:
        # A value that only one person has could identify that person, so it is shifted at random before it is stored,
        # even when `hides_rare` is off. It stays exact only if a new sample is expected to contain it too, it is
        # not the column's minimum or maximum, and the person has it in just one row.
        is_personal = np.unique(values[filled], return_counts=True)[1] > counts
        is_personal[[0, -1]] = True
        # A minimum or maximum that only one person has may be shifted into the gap beside it, even if no other value
        # may lie in that gap.
        is_closed = empty_gaps & np.r_[counts[0] > 1, np.full(len(room) - 2, True), counts[-1] > 1]
        moving = (counts == 1) & ((at_values == 0) | is_personal)
        support = _displaced(support, moving, room * ~is_closed, grain, places)
    # The sentinel gaps cut the support into segments. The one with the most distinct values holds the real amounts.
    segments = np.r_[0, np.cumsum(sentinel_gaps)]
    amount_range = support[segments == np.bincount(segments).argmax()][[0, -1]]

    # To keep the map small, store only a fraction of the points that have no probability of their own. Points beside a
    # gap of zero probability are always kept.
    borders = np.r_[True, in_gaps == 0] | np.r_[in_gaps == 0, True]
    thinning = int(np.clip(rows // _THINNED_POINTS, 1, _MOST_THINNING))
    kept = (at_values > 0) | borders | (np.arange(len(support)) % thinning == 0)
    if is_hidden.any():
        is_end = np.r_[True, empty_gaps] | np.r_[empty_gaps, True]
        # Keep the points on either side of a single-value bin. Otherwise their probability would spread right up to
        # that value.
        is_end |= np.r_[spikes[1:], False] | np.r_[False, spikes[:-1]]
        # Of the other points that replace rare values, at most one is stored for every `RARE_BELOW` people.
        kept = ~is_hidden | is_end | (np.cumsum(counts * is_hidden) % max(thinning, RARE_BELOW) < counts)
    tiers = np.searchsorted(_TIER_COUNTS, counts[kept], "right").astype(np.int8)
    return Discretiser(
        support=support[kept],
        rank_below=below[kept],
        rank_above=above[kept],
        tiers=tiers,
        empty_gaps=forbidden_gaps[kept[:-1]],
        amount_range=amount_range,
        edges=edges,
        roundness=np.zeros((len(edges) - 1, 0)),
        places=places,
        grain=grain,
        tier_count=len(_TIER_COUNTS) + 1,
    )


def resolving_groups(discretiser: Discretiser, values: Floats, groups: Ints) -> Discretiser:
    """Return the discretiser with its bins divided wherever one holds a large part of some group.

    The bins are cut for all rows together, so a small group that lies apart from the others gets only a few. A map
    moves bins, and could then not keep that group's order.
    """
    for own in (values[(groups == group) & ~np.isnan(values)] for group in np.unique(groups)):
        own, most = np.sort(own), max(int(_MOST_OF_A_GROUP * len(own)), _FEWEST_TO_DIVIDE)
        codes = discretiser.code(own)
        counts = np.bincount(codes, minlength=discretiser.bins)
        starts, cuts = np.cumsum(counts) - counts, []
        for code in np.flatnonzero((counts > most) & ~discretiser.spikes):
            cuts += np.linspace(starts[code], starts[code] + counts[code], -(-counts[code] // most) + 1)[
                1:-1
            ].tolist()
        # A bound lies at a support point, so that it discloses no further value.
        points = np.searchsorted(discretiser.support, own[np.array(cuts, int)], "right").clip(1) - 1
        discretiser = discretiser.cut_at(discretiser.rank_above[points]) if cuts else discretiser
    return discretiser


def _wide_gaps(support: Floats) -> Mask:
    """Return a mask of the gaps that lie between clusters of values, where a new value would stand alone."""
    gaps = np.diff(support)
    if len(gaps) <= 2 * _CLUSTER_VALUES:
        return np.zeros(len(gaps), bool)
    spans = support[_CLUSTER_VALUES:] - support[:-_CLUSTER_VALUES]
    beside = np.maximum(spans[: -_CLUSTER_VALUES - 1], spans[_CLUSTER_VALUES + 1 :])
    return gaps > 2 * np.pad(beside, _CLUSTER_VALUES, constant_values=np.inf)


def _onto_shared_values(at_values: Floats, is_hidden: Mask, room: Floats, bins: Ints) -> Floats:
    """Return the expected rows at each value, with those of hidden values given to the stored values of their bin.

    Otherwise those rows would be spread over the gaps, and take values that no real row has. A hidden value with at
    most one unused value beside it does not have that problem, so it keeps its rows. A bin is left alone if its stored
    values have fewer rows than they would receive.
    """
    is_sparse = is_hidden & (np.r_[0, room] + np.r_[room, 0] > 1)
    hidden, shared = (np.bincount(bins, at_values * mask)[bins] for mask in (is_sparse, ~is_hidden))
    factors = np.where(is_sparse, 0, np.where(is_hidden, 1, 1 + hidden / np.maximum(shared, 1e-300)))
    return np.where(hidden <= shared, at_values * factors, at_values)


def _disguised(
    support: Floats, is_rare: Mask, room: Floats, empty_gaps: Mask, grain: int, places: int
) -> Floats:
    """Return the support with every rare value moved to a point that nobody has.

    A value with no room beside it moves half a unit up, to a point that the column cannot hold. If it lies at an end of
    the range or beside an empty gap, it moves one unit outward instead.
    """
    # A rare value with forbidden (empty) gaps on both sides may be shifted into one of them, as it has nowhere else to
    # go.
    is_lone = np.r_[True, empty_gaps] & np.r_[empty_gaps, True] & is_rare
    moved = _displaced(support, is_rare, room * (~empty_gaps | is_lone[:-1] | is_lone[1:]), grain, places)
    unit = grain * 10.0 ** -min(places, 30)
    outward = rounded(support + np.where(np.r_[empty_gaps, True], unit, -unit), places)
    is_end = np.r_[True, empty_gaps] | np.r_[empty_gaps, True]
    return np.where(is_rare & (moved == support), np.where(is_end, outward, support + unit / 2), moved)


def _displaced(support: Floats, moving: Mask, room: Floats, grain: int, places: int) -> Floats:
    """Return the support with the `moving` points shifted at random, up to halfway into the wider gap beside each.

    `room` is the number of unused values in each gap. The seed is a hash of the whole support, so only someone who
    already has the column can repeat the shifts.
    """
    below, above = np.r_[0, room], np.r_[room, 0]
    row_rng = RowGenerator.numbered(int(value_keys(support[:, None]).sum()), len(support))
    units = np.ceil(row_rng.uniform() * (np.maximum(below, above) // 2)) * np.where(above >= below, 1, -1)
    return np.where(moving, rounded(support + units * grain * 10.0 ** -min(places, 30), places), support)


def _is_closed_list(support: Floats, counts: Ints) -> bool:
    """Return whether many whole numbers recur with unused numbers between them, as postal codes and pay scales do."""
    gaps = np.diff(support[counts > 1])
    return bool(
        len(gaps) >= FEW_VALUES
        and (counts == 1).sum() <= _MOST_SINGLETONS * counts[~_spikes(counts)].sum()
        and np.median(gaps) > 1
    )


def _spikes(counts: Ints) -> Mask:
    """Return a mask of the values that are frequent enough for a bin of their own."""
    frequent = counts >= max(FEWEST_OWN_BIN_ROWS, _SPIKE_SHARE * counts.sum())
    frequent[np.argsort(-counts, kind="stable")[_MOST_SPIKES:]] = False
    return frequent


def _sentinel_gaps(support: Floats, counts: Ints) -> Mask:
    """Return a mask, of shape (n_values - 1,), of the gaps that separate sentinels from the real values.

    A sentinel is a placeholder such as 999 for "never". Only the outermost few gaps at each end are examined.
    """
    gaps = np.diff(support)
    is_sentinel_gap = np.zeros(len(gaps), bool)
    for k in range(min(_MOST_SENTINELS, len(support) - 2 * _MOST_SENTINELS)):
        # The k-th gap from each end, the counts beyond it, and the values inside it, nearest first.
        for gap, beyond, inner in (
            (k, counts[: k + 1], support[k + 1 :]),
            (-k - 1, counts[-k - 1 :], support[: -k - 1][::-1]),
        ):
            stands_out = beyond.sum() >= _FEWEST_SENTINEL_ROWS and gaps[gap] > _GAP_RATIO * abs(
                inner[1] - inner[0]
            )
            quartile_range = abs(inner[len(inner) * 3 // 4] - inner[len(inner) // 4])
            is_sentinel_gap[gap] |= gaps[gap] > quartile_range * (_NARROW_GAP if stands_out else _WIDE_GAP)
    return is_sentinel_gap


def _grain(support: Floats, places: int) -> int:
    """Return the values' greatest common divisor, in units of the last decimal place, or 1 if it cannot be trusted."""
    units = np.abs(support) * 10.0 ** min(places, 30)
    return (
        int(np.gcd.reduce(np.rint(units).astype(np.int64)))
        if len(support) >= _FEWEST_FOR_GRAIN and units.max() < 1e15
        else 1
    )


def _bins(counts: Ints, spikes: Mask, breaks: Mask, most: int) -> Ints:
    """Return each value's bin. A spike has its own, and no bin spans one of the gaps `breaks`.

    The other values are cut at quantiles, more finely in the tails.
    """
    rest = np.where(spikes, 0, counts)
    even = np.linspace(0, 1, max(round(most * (rest.sum() / counts.sum()) ** 0.5), 1) + 1)[1:-1]
    cuts = ((1 - _TAIL_FINENESS) * even + _TAIL_FINENESS * np.sin(np.pi * even / 2) ** 2) * rest.sum()
    intervals = np.searchsorted(cuts, np.cumsum(rest) - rest / 2)
    return np.r_[0, np.cumsum((np.diff(intervals) > 0) | spikes[1:] | spikes[:-1] | breaks)]

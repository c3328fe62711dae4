"""Learn a column's discretiser: its bins, its sentinels, and how often its values recur."""

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.encoding.recurrence import expected_counts
from fairmap.randomness import RowGenerator, value_keys
from fairmap.table.people import RARE_BELOW, count_people, once_per_person

#: A column with at most this many values, each in a few rows, is a scale: it takes no other value.
FEW_VALUES = 32
_ROWS_A_FEW_VALUE = 3  # on average; then about one row in twenty would bring a new value
#: With fewer, a group's distribution is no more than its members' own values, which only `store_rows` may save.
FEWEST_ROWS_TO_HIDE = 20
_MOST_ONE_OFFS = 0.02  # of the rows, in a closed list: moved rows get none, which then hardly shows
_MOST_BINS = 32  # each is an output of a network; under that, a bin has about 1.5 root n rows
# A spike is a value with a bin of its own: it has a percent of the rows, and enough of them to model.
_SPIKE_SHARE, _FEWEST_SPIKE_ROWS, _MOST_SPIKES = 0.01, 10, 16
_TAIL_FINENESS = 0.6  # from bins of equal weight (0) to Chebyshev's spacing (1), which is narrow in the tails
_TIER_COUNTS = (6, 25)  # rows from which a value counts as recurring, and as frequent
_ONE_OFF_POINTS, _MOST_THINNING = 300, 50  # about this many one-off values shape the quantile function
_FEWEST_FOR_GRAIN = 10  # distinct values; so many share a factor by chance once in a thousand columns
_MOST_SENTINELS = 3  # together at one end, as 997, 998 and 999 are
# A gap parts a sentinel if it is this many interquartile ranges wide. Far less is enough where several rows lie
# beyond it and it dwarfs the next gap.
_LONE_GAP, _SHARED_GAP, _FEWEST_SENTINEL_ROWS, _GAP_RATIO = 10, 0.5, 5, 4


def hides_rare_numbers(people: Ints, *, store_rows: bool) -> bool:
    """Whether a map must hold no number that under five people share. `people` gives each row's person."""
    return not store_rows and len(people) >= FEWEST_ROWS_TO_HIDE


def rare_numbers(values: Floats, people: Ints) -> Floats:
    """Those that under five people have."""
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
    """A value that one of `people` has in several rows counts once.

    With `hides_rare`, the result holds no value that under five people have.
    """
    filled = ~np.isnan(values)
    counted = filled if people is None else filled & once_per_person(people, values)
    support, counts = np.unique(values[counted], return_counts=True)
    is_list = not continuous and not places and _is_closed_list(support, counts)
    few = len(support) <= 2 or (
        len(support) <= FEW_VALUES and counts.sum() >= _ROWS_A_FEW_VALUE * len(support)
    )
    is_shared = counts >= (RARE_BELOW if hides_rare else 1 + is_list)
    if counts[is_shared].sum() < counts.sum() / 2:  # too little would be left of a closed set
        is_list = few = False
    if is_list or few:  # no gap is open to displace the rare values into, so they are left out
        filled &= np.isin(values, support[is_shared])
        support, counts = support[is_shared], counts[is_shared]
    rows = int(counts.sum())
    spikes = np.full(len(support), True) if few else _spikes(counts)
    sentinel_gaps = _sentinel_gaps(support, counts)
    empty_gaps = sentinel_gaps | (few and not continuous) | is_list

    grain = 1 if continuous else _grain(support, places)
    room = np.maximum(np.diff(support) * 10.0 ** min(places, 30) / grain - 1, 0).round()
    steps, slopes = expected_counts(counts, np.where(empty_gaps | few, 0, room))
    steps = np.where(spikes | (steps + np.r_[0, slopes] + np.r_[slopes, 0] == 0), counts, steps)
    slopes[spikes[:-1] | spikes[1:]] = 0

    # Smoothing shifts weight only within a bin, so the bins keep their true shares.
    bins = _bins(counts, spikes, most=int(np.clip(rows**0.5 / 1.5, 2, _MOST_BINS)))
    is_hidden = (counts < RARE_BELOW) & hides_rare
    steps = _onto_shared_values(steps, is_hidden, room, bins)
    halves = np.r_[0, slopes] / 2, np.r_[slopes, 0] / 2
    totals = np.bincount(bins, steps + halves[0] + halves[1])
    steps = np.where(totals[bins] > 0, steps, counts)
    scale = (np.bincount(bins, counts) / np.bincount(bins, steps + halves[0] + halves[1]))[bins] / rows
    pieces = np.column_stack([halves[0], steps, halves[1]]) * scale[:, None]
    below, above, ends = (np.cumsum(pieces) / np.cumsum(pieces)[-1]).reshape(-1, 3).T
    edges = np.r_[0, ends[np.r_[np.diff(bins) > 0, True]]]

    if is_hidden.any():
        support = _hidden(support, is_hidden, room, empty_gaps, grain, places)
        # A hidden point only shapes the quantile function, and its weight goes to the gaps beside it.
        below, above = (np.where(is_hidden, (below + above) / 2, ranks) for ranks in (below, above))
        below[0], above[-1] = 0, 1
        above[0], below[-1] = above[0] * ~is_hidden[0], max(below[-1], is_hidden[-1])
    elif len(support) > FEW_VALUES:
        # One person's value is stored only where others are expected to have it too.
        is_personal = np.unique(values[filled], return_counts=True)[1] > counts
        is_personal[[0, -1]] = True
        # The gap beside a lone extreme may be used, even where it is otherwise empty.
        is_closed = empty_gaps & np.r_[counts[0] > 1, np.full(len(room) - 2, True), counts[-1] > 1]
        moving = (counts == 1) & ((steps == 0) | is_personal)
        support = _displaced(support, moving, room * ~is_closed, grain, places)
    stretches = np.r_[0, np.cumsum(sentinel_gaps)]
    amount_range = support[stretches == np.bincount(stretches).argmax()][[0, -1]]
    # Most values that will never recur need not be stored.
    borders = np.r_[True, slopes == 0] | np.r_[slopes == 0, True]
    thinning = int(np.clip(rows // _ONE_OFF_POINTS, 1, _MOST_THINNING))
    kept = (steps > 0) | borders | (np.arange(len(support)) % thinning == 0)
    if is_hidden.any():
        is_end = np.r_[True, empty_gaps] | np.r_[empty_gaps, True]
        # A frequent value needs the points beside it, or its neighbours' weight would spread across it.
        is_end |= np.r_[spikes[1:], False] | np.r_[False, spikes[:-1]]
        kept = ~is_hidden | is_end | (np.cumsum(counts * is_hidden) % max(thinning, RARE_BELOW) < counts)
    tiers = np.searchsorted(_TIER_COUNTS, counts[kept], "right").astype(np.int8)
    return Discretiser(
        support[kept],
        below[kept],
        above[kept],
        tiers,
        empty_gaps[kept[:-1]],
        amount_range,
        edges,
        np.zeros((len(edges) - 1, 0)),
        places,
        grain,
        tier_count=len(_TIER_COUNTS) + 1,
    )


def _onto_shared_values(steps: Floats, is_hidden: Mask, room: Floats, bins: Ints) -> Floats:
    """Hand the expected rows of hidden values to the shared values of their bin, where those have at least as many.

    Spread over the gaps, those rows would take values that no real row has. That does not happen to a value whose
    neighbours are all taken, so such a value keeps its rows.
    """
    is_sparse = is_hidden & (np.r_[0, room] + np.r_[room, 0] > 1)
    hidden, shared = (np.bincount(bins, steps * values)[bins] for values in (is_sparse, ~is_hidden))
    factors = np.where(is_sparse, 0, np.where(is_hidden, 1, 1 + hidden / np.maximum(shared, 1e-300)))
    return np.where(hidden <= shared, steps * factors, steps)


def _hidden(
    support: Floats, is_rare: Mask, room: Floats, empty_gaps: Mask, grain: int, places: int
) -> Floats:
    """The support with every rare value moved to a point that nobody has.

    Where the neighbouring values are all taken, that point lies between two of them, or just outside the range.
    """
    # The gap beside a lone extreme may be used, even where it is otherwise empty.
    is_lone = np.r_[True, empty_gaps] & np.r_[empty_gaps, True] & is_rare
    moved = _displaced(support, is_rare, room * (~empty_gaps | is_lone[:-1] | is_lone[1:]), grain, places)
    unit = grain * 10.0 ** -min(places, 30)
    outward = rounded(support + np.where(np.r_[empty_gaps, True], unit, -unit), places)
    is_end = np.r_[True, empty_gaps] | np.r_[empty_gaps, True]
    return np.where(is_rare & (moved == support), np.where(is_end, outward, support + unit / 2), moved)


def _displaced(support: Floats, moving: Mask, room: Floats, grain: int, places: int) -> Floats:
    """Move some support points to values that nobody has, up to halfway into the wider gap beside each.

    `room` is the number of such values in each gap. Only someone who has the whole column can repeat the draws.
    """
    below, above = np.r_[0, room], np.r_[room, 0]
    row_rng = RowGenerator.numbered(int(value_keys(support[:, None]).sum()), len(support))
    units = np.ceil(row_rng.uniform() * (np.maximum(below, above) // 2)) * np.where(above >= below, 1, -1)
    return np.where(moving, rounded(support + units * grain * 10.0 ** -min(places, 30), places), support)


def _is_closed_list(support: Floats, counts: Ints) -> bool:
    """Whole numbers that recur with unused ones between them, as postal codes and pay scales do."""
    gaps = np.diff(support[counts > 1])
    return bool(
        len(gaps) >= FEW_VALUES
        and (counts == 1).sum() <= _MOST_ONE_OFFS * counts[~_spikes(counts)].sum()
        and np.median(gaps) > 1
    )


def _spikes(counts: Ints) -> Mask:
    frequent = counts >= max(_FEWEST_SPIKE_ROWS, _SPIKE_SHARE * counts.sum())
    frequent[np.argsort(-counts, kind="stable")[_MOST_SPIKES:]] = False
    return frequent


def _sentinel_gaps(support: Floats, counts: Ints) -> Mask:
    """The gaps that part a stand-in, such as 999 for "never", from the real values."""
    gaps = np.diff(support)
    empty_gaps = np.zeros(len(gaps), bool)
    for k in range(min(_MOST_SENTINELS, len(support) - 2 * _MOST_SENTINELS)):
        for gap, beyond, inner in (
            (k, counts[: k + 1], support[k + 1 :]),
            (-k - 1, counts[-k - 1 :], support[: -k - 1][::-1]),
        ):
            stands_out = beyond.sum() >= _FEWEST_SENTINEL_ROWS and gaps[gap] > _GAP_RATIO * abs(
                inner[1] - inner[0]
            )
            spread = abs(inner[len(inner) * 3 // 4] - inner[len(inner) // 4])
            empty_gaps[gap] |= gaps[gap] > spread * (_SHARED_GAP if stands_out else _LONE_GAP)
    return empty_gaps


def _grain(support: Floats, places: int) -> int:
    units = np.abs(support) * 10.0 ** min(places, 30)
    return (
        int(np.gcd.reduce(np.rint(units).astype(np.int64)))
        if len(support) >= _FEWEST_FOR_GRAIN and units.max() < 1e15
        else 1
    )


def _bins(counts: Ints, spikes: Mask, most: int) -> Ints:
    """Each value's bin: one for each spike, and for the rest bins of like weight, narrower in the tails."""
    rest = np.where(spikes, 0, counts)
    even = np.linspace(0, 1, max(round(most * (rest.sum() / counts.sum()) ** 0.5), 1) + 1)[1:-1]
    cuts = ((1 - _TAIL_FINENESS) * even + _TAIL_FINENESS * np.sin(np.pi * even / 2) ** 2) * rest.sum()
    stretch = np.searchsorted(cuts, np.cumsum(rest) - rest / 2)
    return np.r_[0, np.cumsum((np.diff(stretch) > 0) | spikes[1:] | spikes[:-1])]

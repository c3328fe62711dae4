"""Features that compare a row with others: the nearest real row, its duplicates, and the rows next to it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.facts import Facts
from fairmap.auditing.features.familiarity import Comparison
from fairmap.auditing.features.feature import ROW_ORDER, Feature
from fairmap.auditing.order import follows_a_sequence
from fairmap.randomness import value_keys

# The most real rows that are searched for the nearest one. The time is their number times that of the audited rows.
_COMPARED_ROWS = 3000
# The number of audited rows whose distances are computed at once, which is few enough for the processor's cache.
_BLOCK = 250
# Near-duplicates are found by sorting the rows on this many columns, those with the most distinct values.
_SORTINGS = 3
# The rows in the window of a running median. A median of nine is robust to up to four changed values.
_WINDOW = 9


def nearness(real: Facts, written: Facts, others: Comparison) -> Iterator[Feature]:
    """Yield one feature: each audited row's squared distance from the nearest real row of anyone but its owner.

    `real` and `written` hold the same columns. Numbers are compared as normal scores, and categories as one-hot
    vectors. The feature is NaN where there is no other person to compare with.
    """
    columns = tuple(fact.column for fact in real)
    rows = others.rows
    sample = slice(None, None, len(others.people) // _COMPARED_ROWS + 1)
    real_values = np.column_stack([values[sample] for values in real.values()])
    scales = FeatureScales.learn(real_values, np.array([not fact.ordered for fact in real]))
    real_points = scales.smooth(real_values)
    points = scales.smooth(np.column_stack([written[fact][rows] for fact in real]))
    nearest = np.zeros(len(rows))
    norms = (real_points**2).sum(axis=1)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        # |x - y|^2 = |x|^2 - 2 x.y + |y|^2. The first term is the same for every y, so it is added after the minimum.
        squares = points[block] @ (-2 * real_points.T)
        squares += norms
        squares[others.owners[rows[block], None] == others.people[sample]] = np.inf
        nearest[block] = squares.min(axis=1) + (points[block] ** 2).sum(axis=1)
    yield Feature("nearness", columns, np.nan_to_num(nearest, posinf=np.nan).round(3))


def repeats(written: Facts, rows: Ints) -> Iterator[Feature]:
    """Yield two features about duplicates among the written rows, for the audited `rows`.

    The first counts the rows that equal this one. The second is the most values that it shares with any one other
    row. To avoid comparing all pairs, a row is compared only with its neighbours in a few sorted orders.
    """
    columns = tuple(fact.column for fact in written)
    table = np.column_stack(list(written.values()))
    records = pd.factorize(value_keys(table))[0]
    yield Feature("repeats", columns, np.bincount(records)[records[rows]].astype(float))
    # The codes are sorted by value, and equal rows are ordered at random. Otherwise the feature would depend on the
    # original order of the rows, which the reader of a shuffled file cannot see.
    codes = np.column_stack([pd.factorize(column, sort=True)[0] for column in table.T])
    random_order = np.random.default_rng(0).permutation(len(table))
    sort_columns = np.argsort(-codes.max(axis=0))[:_SORTINGS]
    shared = np.zeros(len(table))
    for shift in range(len(sort_columns)):
        order = np.lexsort([random_order, *codes[:, np.roll(sort_columns, shift)].T])
        alike = (np.diff(codes[order], axis=0) == 0).sum(axis=1)
        shared[order] = np.max([shared[order], np.r_[alike, 0], np.r_[0, alike]], axis=0)
    yield Feature("near repeats", columns, shared[rows])


def fit_with_neighbours(written: Facts, positions: Ints, rows: Ints) -> Iterator[Feature]:
    """Yield features that show a value out of place in a column that follows a sequence, such as a sorted one.

    `positions` has every row's position in the file, and `rows` are the audited rows. The first feature counts how many
    of the two adjacent rows have the same value. An ordered column has two more: the step in rank from the previous
    row, and the distance in rank from the running median.
    """
    order = np.argsort(positions)
    place = np.argsort(order)[rows]
    for fact, values in written.items():
        if not follows_a_sequence(values[order], ordered=fact.ordered):
            continue
        columns = (fact.column, ROW_ORDER)
        ranks = np.unique(values[order], return_inverse=True)[1]
        steps: Floats = np.diff(ranks, prepend=ranks[0], append=ranks[-1]).astype(float)
        yield Feature("order", columns, 1.0 * (steps[place] == 0) + (steps[place + 1] == 0))
        if fact.ordered:
            yield Feature("order", columns, steps[place])
            yield Feature(
                "order", columns, np.abs(ranks - median_filter(ranks, _WINDOW))[place].astype(float)
            )

"""A row beside others: the nearest real rows, its repeats in the file, and the rows before and after it."""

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

_COMPARED_ROWS = 3000  # real rows; the time is their number times the audited ones
_BLOCK = 2000  # rows whose distances are in memory at once
_SORTINGS = 3  # the columns with most values, in each of which a near-repeat may match its twin
_WINDOW = 9  # rows; their median withstands four moved ones


def nearness(real: Facts, written: Facts, others: Comparison) -> Iterator[Feature]:
    """The distance from the nearest real row of another person, with numbers as normal scores."""
    columns, sample = (
        tuple(fact.column for fact in real),
        slice(None, None, len(others.people) // _COMPARED_ROWS + 1),
    )
    known, rows = np.column_stack([values[sample] for values in real.values()]), others.rows
    scales = FeatureScales.learn(known, np.array([not fact.ordered for fact in real]))
    known, points = (
        scales.smooth(known),
        scales.smooth(np.column_stack([written[fact][rows] for fact in real])),
    )
    nearest, norms = np.zeros(len(rows)), (known**2).sum(axis=1)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        squares = points[block] @ (-2 * known.T) + norms
        squares[others.owners[rows[block], None] == others.people[sample]] = np.inf
        nearest[block] = squares.min(axis=1) + (points[block] ** 2).sum(axis=1)
    yield Feature("nearness", columns, np.nan_to_num(nearest, posinf=np.nan).round(3))


def repeats(written: Facts, rows: Ints) -> Iterator[Feature]:
    """How often the whole record stands in the file, and the most cells that it shares with another."""
    columns, table = tuple(fact.column for fact in written), np.column_stack(list(written.values()))
    records = pd.factorize(value_keys(table))[0]
    yield Feature("repeats", columns, np.bincount(records)[records[rows]].astype(float))
    # Codes in the order of first appearance would show the original order, which a shuffled file does not.
    codes = np.column_stack([pd.factorize(column, sort=True)[0] for column in table.T])
    keys, shared = np.argsort(-codes.max(axis=0))[:_SORTINGS], np.zeros(len(table))
    lots = np.random.default_rng(0).permutation(len(table))
    for shift in range(len(keys)):
        order = np.lexsort([lots, *codes[:, np.roll(keys, shift)].T])
        alike = (np.diff(codes[order], axis=0) == 0).sum(axis=1)
        shared[order] = np.max([shared[order], np.r_[alike, 0], np.r_[0, alike]], axis=0)
    yield Feature("near repeats", columns, shared[rows])


def fit_with_neighbours(written: Facts, positions: Ints, rows: Ints) -> Iterator[Feature]:
    """In a column that runs in a sequence, how far each cell stands out from those around it."""
    order = np.argsort(positions)
    place = np.argsort(order)[rows]
    for fact, values in written.items():
        if not follows_a_sequence(values[order], ordered=fact.ordered):
            continue
        ranks, columns = np.unique(values[order], return_inverse=True)[1], (fact.column, ROW_ORDER)
        steps: Floats = np.diff(ranks, prepend=ranks[0], append=ranks[-1]).astype(float)
        yield Feature("order", columns, 1.0 * (steps[place] == 0) + (steps[place + 1] == 0))
        if fact.ordered:
            yield Feature("order", columns, steps[place])
            yield Feature(
                "order", columns, np.abs(ranks - median_filter(ranks, _WINDOW))[place].astype(float)
            )

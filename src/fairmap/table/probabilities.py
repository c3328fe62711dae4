"""Read each row's probability of belonging to each group, such as an estimate from surname and address."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fairmap.arrays import Floats, most_decimals
from fairmap.messages import FairmapError, listed, quoted
from fairmap.table.cells import first_row
from fairmap.table.columns import Column, RangedColumn
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in

# The tolerance on a row's sum differing from 1. It is the largest error that rounding the values could cause, clipped
# to this range.
_LEAST_SLACK, _MOST_SLACK = 0.03, 0.2
# The amount by which a probability may exceed 1 if there is only one column.
_ROUNDING_ERROR = 1e-3
# This many distinct values that are all at most 1 are taken to be fractions.
_FEWEST_FRACTIONS = 5


def read_probabilities(table: Table, columns: Mapping[str, str]) -> Floats:
    """Return probabilities of shape (n_rows, n_groups) that sum to one, with NaN in a row that has none.

    `columns` gives each group's column. If there is only one, a last group gets the remaining probability. Values may
    be percentages. If the filled values of a row already sum to 1, its blanks are 0. Otherwise a single blank gets the
    remaining probability, and a row with several blanks becomes NaN.
    """
    values = np.column_stack([numbers_in(table, name, "a group's probability") for name in columns.values()])
    is_blank, sums = np.isnan(values), np.nansum(values, axis=1)
    # With several columns, each row's sum shows whether it holds fractions or percentages. With a single column, that
    # is decided once for all the rows of this table.
    is_percent = sums > 10 if len(columns) > 1 else np.full(len(sums), _are_percentages(values[~is_blank]))
    if len(columns) > 1 and is_percent.sum() > np.count_nonzero(~is_percent & ~is_blank.any(axis=1)):
        is_percent |= is_blank.any(axis=1)
    is_percent |= _have_percent_signs(table, columns.values())
    scales = np.where(is_percent, 100, 1)
    rounding = len(columns) * 0.5 * 10.0 ** -most_decimals(values[~is_blank & (values % 1 > 0)])
    slack = np.clip(rounding / scales, _LEAST_SLACK, _MOST_SLACK) if (values % 1 > 0).any() else _LEAST_SLACK
    values, sums = values / scales[:, None], sums / scales
    if len(columns) == 1:
        values, is_blank = np.c_[values, np.nan * sums], np.c_[is_blank, np.full(len(sums), True)]
        slack = _ROUNDING_ERROR
    is_short = sums < (1 - slack if len(columns) > 1 else 1)
    if (is_wrong := (sums > 1 + slack) | (is_short & ~is_blank.any(axis=1)) | (values < 0).any(axis=1)).any():
        row = int(is_wrong.argmax())
        shown = ", ".join(f"{value:g}" for value in values[row, : len(columns)] * scales[row])
        raise FairmapError(
            f"The group probabilities in {listed(columns.values())} must be 0 or more and sum to 1, or to 100. In "
            f"{first_row(is_wrong, table.frame.index)} they are {quoted(shown)}, and {is_wrong.sum():,} row(s) are "
            "wrong in all. Name a column for every group, and leave a row blank if it has no probabilities."
        )
    values = np.where(is_blank, (is_short * (1 - sums))[:, None], values)
    values[is_short & (is_blank.sum(axis=1) > 1)] = np.nan
    return values / values.sum(axis=1, keepdims=True)


def check_scale(table: Table, fitted: Sequence[Column]) -> None:
    """Refuse probabilities that are fractions if the `fitted` columns held percentages, or the reverse.

    A correction has steps at certain values of those columns, so it would silently give other decisions.
    """
    if not fitted:
        return
    names = [column.name for column in fitted]
    values = np.column_stack([numbers_in(table, name, "a group's probability") for name in names])
    filled = values[~np.isnan(values).any(axis=1)]
    were_percent = any(isinstance(column, RangedColumn) and column.high > 2 for column in fitted)
    if were_percent and not _have_percent_signs(table, names):
        if len(names) > 1:
            is_wrong = (filled.sum(axis=1) < 2).any()
        else:
            # A percentage may be under 1. If some were, it takes several small values to show that these are fractions.
            fewest = 1 if getattr(fitted[0], "low", 0) >= 1 else _FEWEST_FRACTIONS
            is_wrong = (
                ((filled > 0) & (filled < 1)).any() and filled.max() <= 1 and len(np.unique(filled)) >= fewest
            )
    else:
        is_wrong = not were_percent and (filled.sum(axis=1) > 2).any()
    if is_wrong:
        old, new = ("percentages", "fractions") if were_percent else ("fractions", "percentages")
        raise FairmapError(
            f"The map was fitted with {listed(names)} as {old}, and this table has {new} there. "
            f"{'Multiply' if were_percent else 'Divide'} them by 100."
        )


def _have_percent_signs(table: Table, names: Iterable[str]) -> bool:
    return any(
        cells.is_text and any("%" in text for text in cells.texts) for cells in map(table.cells, names)
    )


def _are_percentages(values: Floats) -> bool:
    """Whether a lone column holds percentages, and not fractions with a stray value such as the missing code 99."""
    distinct = np.unique(values)
    large = distinct[distinct > 1 + _ROUNDING_ERROR]
    return bool(len(large) > len(distinct) / 20 and large[-1] > 10 and (len(large) > 2 or large[-1] == 100))

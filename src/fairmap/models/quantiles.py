"""Estimate the marginal distribution of each variable in each group."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.encoding.binning import rare_numbers
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import Variable
from fairmap.table.people import RARE_BELOW
from fairmap.transport.quantiles import Marginals, Quantiles

_MOST_QUANTILES = 1000  # values stored for one distribution, which makes a rank accurate to about 0.001


def fit_marginals(data: Dataset, strata: Strata, *, hides_rare: bool) -> list[list[Marginals]]:
    """Return the groups' distributions of every variable, as a nested list indexed by stratum, then by variable.

    With `hides_rare`, the result contains no number that fewer than `RARE_BELOW` people have.
    """
    assigned = strata.assign(data.variables, data.values)
    members = [
        [(assigned == s) & (data.groups == g) for g in range(len(data.shares))] for s in range(len(strata))
    ]
    rare = [rare_numbers(column, data.people) if hides_rare else column[:0] for column in data.values.T]
    return [
        [_marginals(variable, data.values[:, j], rows, rare[j]) for j, variable in enumerate(data.variables)]
        for rows in members
    ]


def _marginals(variable: Variable, column: Floats, members: Sequence[Mask], rare: Floats) -> Marginals:
    """Estimate one variable's distribution in each group. `members` holds a row mask for each group."""
    if isinstance(encoder := variable.encoder, CategoryEncoder):
        return Marginals(
            np.array(
                [np.bincount(encoder.code(column[m]), minlength=encoder.size) / m.sum() for m in members]
            ),
            [],
        )
    blanks = np.array([np.isnan(column[m]).mean() for m in members])
    return Marginals(np.column_stack([1 - blanks, blanks]), [fit_quantiles(column[m], rare) for m in members])


def fit_quantiles(values: Floats, rare: Floats | None = None) -> Quantiles:
    """Summarise the non-blank `values` by evenly spaced quantiles, none of which is one of the `rare` numbers."""
    known = np.sort(values[~np.isnan(values)])
    if rare is not None and np.isin(known, rare).any():
        known = _smoothed(known, rare)
    size = min(len(known), _MOST_QUANTILES)
    return Quantiles(known[((np.arange(size) + 0.5) * len(known) / max(size, 1)).astype(int)])


def _smoothed(ordered: Floats, rare: Floats) -> Floats:
    """Return the sorted values `ordered`, with every `rare` value replaced by a nearby value that is not rare.

    Runs of rare values are cut into blocks of up to `RARE_BELOW` distinct values. The replacements lie on the piecewise
    linear curve through the means of the blocks.
    """
    is_rare, positions = np.isin(ordered, rare), np.arange(len(ordered))
    is_new = np.r_[True, np.diff(ordered) > 0]
    # A new block starts after every RARE_BELOW distinct values. A value that is not rare forms a block by itself.
    blocks = (
        np.cumsum(np.r_[True, ~is_rare[:-1]] | ~is_rare | (is_new & (np.cumsum(is_new) % RARE_BELOW == 1)))
        - 1
    )
    centres, means = (np.bincount(blocks, column) / np.bincount(blocks) for column in (positions, ordered))
    curve = np.where(is_rare, np.interp(positions, centres, means), ordered)
    # A short block, or evenly spaced values, can put the curve exactly on a rare value. Such a point is moved a third
    # of the way to the next higher value, which preserves the order.
    distinct = np.unique(np.r_[curve, rare[~np.isnan(rare)]])
    gaps = np.r_[np.diff(distinct), np.ptp(distinct) / len(distinct) or 1]
    return curve + np.isin(curve, rare) * gaps[np.searchsorted(distinct, curve)] / 3

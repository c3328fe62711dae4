"""Each variable's distribution in each group."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import Variable
from fairmap.table.people import count_people, has_repeats
from fairmap.transport.quantiles import Marginals, Quantiles

_MOST_QUANTILES = 1000  # a rank is then right to a thousandth


def fit_marginals(data: Dataset, strata: Strata) -> list[list[Marginals]]:
    """Strata x variables."""
    assigned = strata.assign(data.variables, data.values)
    members = [
        [(assigned == s) & (data.groups == g) for g in range(len(data.shares))] for s in range(len(strata))
    ]
    values = _impersonal(data) if has_repeats(data.people) else data.values
    return [[_marginals(v, values[:, j], rows) for j, v in enumerate(data.variables)] for rows in members]


def _impersonal(data: Dataset) -> Floats:
    """With each number that is one person's own replaced by the discretiser's next support point."""
    values = data.values.copy()
    for variable, column in zip(data.variables, values.T, strict=True):
        if isinstance(variable.encoder, Discretiser):
            support, codes = variable.encoder.support, np.unique(column, return_inverse=True)[1]
            rows = (count_people(codes, data.people)[codes] == 1) & ~np.isnan(column)
            column[rows] = support[np.searchsorted(support[:-1], column[rows])]
    return values


def _marginals(variable: Variable, column: Floats, members: Sequence[Mask]) -> Marginals:
    if isinstance(encoder := variable.encoder, CategoryEncoder):
        return Marginals(
            np.array(
                [np.bincount(encoder.code(column[m]), minlength=encoder.size) / m.sum() for m in members]
            ),
            [],
        )
    blanks = np.array([np.isnan(column[m]).mean() for m in members])
    return Marginals(np.column_stack([1 - blanks, blanks]), [fit_quantiles(column[m]) for m in members])


def fit_quantiles(values: Floats) -> Quantiles:
    known = np.sort(values[~np.isnan(values)])
    size = min(len(known), _MOST_QUANTILES)
    return Quantiles(known[((np.arange(size) + 0.5) * len(known) / max(size, 1)).astype(int)])

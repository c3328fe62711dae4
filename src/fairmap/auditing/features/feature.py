"""The `Feature` type, and the binning of a feature's values."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask

#: The name under which each row's position in the file is listed, as if it were one more column.
ROW_ORDER = "(row order)"


@dataclass(frozen=True)
class Feature:
    """An attacker feature: one number for each audited row, which may reveal the row's group.

    Some features also check a rule, such as 'start' <= 'end'. Those have `rule` and `broken`.
    """

    kind: str  # what is measured, such as "last digit" or "formula"; the report shows this name
    columns: tuple[str, ...]  # the columns that an attacker needs in order to compute the feature
    values: Floats  # shape (n_audited,)
    ordered: bool = True  # False if the values are codes of categories
    rule: str = ""  # the rule in words, for the report; it must not quote anybody's value
    broken: Mask | None = None  # shape (n_audited,): the rows that break the rule


def quantile_bins(known: Floats, values: Floats, levels: Floats) -> Ints:
    """Return the bin of each of `values`, where the bins are cut at the quantiles `levels` of `known`.

    Blanks have bin 0. A value so frequent that two or more cuts fall on it has a bin of its own.
    """
    known = np.sort(known[~np.isnan(known)])
    cuts = known[(levels * len(known)).astype(int)] if len(known) else known
    edges, counts = np.unique(cuts, return_counts=True)
    bins = 1 + np.searchsorted(edges, values, "right") + np.searchsorted(edges[counts > 1], values)
    return np.where(np.isnan(values), 0, bins)

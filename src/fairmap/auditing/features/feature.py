"""The `Feature` type, and the binning of a feature's values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask

#: The name under which each row's position in the file is listed, as if it were one more column.
ROW_ORDER = "(row order)"

# The quantiles at which an ordered feature is cut into bins. They are closer together in the tails, where a wide bin
# would hide a few rows that reveal their group with certainty.
_LEVELS = np.r_[0.003, 0.007, 0.015, np.linspace(0.03, 0.97, 25), 0.985, 0.993, 0.997]
#: The most codes that one feature can have.
MOST_CODES = 64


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

    @cached_property
    def codes(self) -> Ints:
        """Each row's quantile bin, or its category's rank by frequency, with the rarest categories pooled."""
        if self.ordered:
            # Zero has a bin of its own, because a negative, zero or positive difference each means something else.
            bins = quantile_bins(self.values, self.values, _LEVELS) + (self.values >= 0) + (self.values > 0)
            return (np.cumsum(np.bincount(bins) > 0) - 1).astype(np.int8)[bins]
        codes = pd.factorize(self.values, use_na_sentinel=False)[0]
        by_frequency = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.minimum(by_frequency, MOST_CODES - 1).astype(np.int8)[codes]


def quantile_bins(known: Floats, values: Floats, levels: Floats) -> Ints:
    """Return the bin of each of `values`, where the bins are cut at the quantiles `levels` of `known`.

    Blanks have bin 0. A value so frequent that two or more cuts fall on it has a bin of its own.
    """
    known = np.sort(known[~np.isnan(known)])
    cuts = known[(levels * len(known)).astype(int)] if len(known) else known
    edges, counts = np.unique(cuts, return_counts=True)
    bins = 1 + np.searchsorted(edges, values, "right") + np.searchsorted(edges[counts > 1], values)
    return np.where(np.isnan(values), 0, bins)

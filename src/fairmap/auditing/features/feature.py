"""One thing to look at in a row."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask

#: Stands among a file's columns for the position of its rows.
ROW_ORDER = "(row order)"


@dataclass(frozen=True)
class Feature:
    kind: str
    columns: tuple[str, ...]  # those that an attacker needs in order to read it
    values: Floats  # one for each audited row
    ordered: bool = True
    rule: str = ""  # what real rows may be expected to keep, in words that hold nobody's value
    broken: Mask | None = None  # the rows that break it


def quantile_bins(known: Floats, values: Floats, levels: Floats) -> Ints:
    """Bins cut at these quantiles of `known`. A frequent value has a bin of its own, and blanks have bin 0."""
    known = np.sort(known[~np.isnan(known)])
    cuts = known[(levels * len(known)).astype(int)] if len(known) else known
    edges, counts = np.unique(cuts, return_counts=True)
    bins = 1 + np.searchsorted(edges, values, "right") + np.searchsorted(edges[counts > 1], values)
    return np.where(np.isnan(values), 0, bins)

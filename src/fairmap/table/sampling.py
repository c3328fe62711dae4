"""A bounded sample, drawn across a whole table and by group, so that sorted files and small groups are safe."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask
from fairmap.randomness import Keys, RowGenerator
from fairmap.table.groups import sensitive_strata
from fairmap.table.roles import Roles
from fairmap.table.table import Table

MOST_ROWS = 300_000  # held in memory to fit or audit; three times what a model is fitted on
_MOST_CELLS = 8_000_000  # the same for a wide table
_GROUP_ROWS = 2000  # kept of even the smallest group, where it has them


@dataclass(frozen=True)
class Drawn:
    frame: pd.DataFrame  # in the table's order, and with its index
    strata: Keys  # equal for rows with the same sensitive cells
    weights: Floats  # the table's rows that each row stands for
    table_rows: int


def draw_sample(chunks: Iterable[pd.DataFrame], options: Mapping[str, Any]) -> Drawn:
    """The whole table, unless it is larger than `MOST_ROWS`. Rows that share an id are drawn together."""
    pool, lots, strata, rows = [], np.zeros(0), np.zeros(0, np.uint64), 0
    totals = pd.Series(index=strata, dtype=float)
    for chunk in chunks:
        table = Table(chunk, options.get("decimal"), options.get("date_order"))
        roles = Roles.resolve(table.header, options)
        keys = table.id_keys(roles.id) if roles.id else np.arange(rows, rows + len(chunk), dtype=np.uint64)
        pool.append(chunk)
        lots, strata = (
            np.r_[lots, RowGenerator.keyed(0, keys).uniform()],
            np.r_[strata, sensitive_strata(table, roles)],
        )
        totals = totals.add(pd.Series(strata[len(strata) - len(chunk) :]).value_counts(), fill_value=0)
        rows += len(chunk)
        if len(lots) > (most := min(MOST_ROWS, _MOST_CELLS // chunk.shape[1])):
            kept = chosen(lots, strata, most)
            pool, lots, strata = [pd.concat(pool)[kept]], lots[kept], strata[kept]
    return Drawn(pd.concat(pool), strata, stratum_weights(strata, totals), rows)


def chosen(lots: Floats, strata: Any, most: int) -> Mask:
    """The `most` rows with the lowest lots, and each small stratum's own lowest."""
    if len(lots) <= most:
        return np.full(len(lots), True)
    place = pd.Series(lots).groupby(strata).rank(method="min").to_numpy()
    fewest = np.clip(most // (4 * len(pd.unique(strata))), 0, _GROUP_ROWS)
    return (lots <= np.partition(lots, most - 1)[most - 1]) | (place <= fewest)


def stratum_weights(strata: Any, totals: pd.Series) -> Floats:
    """For each sampled row, its stratum's rows in all, over those that were sampled."""
    return (totals / pd.Series(strata).value_counts()).reindex(strata).to_numpy(float)

"""Detect whether the way in which a Parquet folder is split into files could reveal a row's group."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from fairmap.arrays import differs
from fairmap.auditing.order import are_related
from fairmap.files.parquet import Part, frames_of
from fairmap.messages import quietly
from fairmap.table.groups import sensitive_strata
from fairmap.table.roles import Header
from fairmap.table.table import Table
from fairmap.transport.table_mapper import TableMapper

# If the files have no sensitive column, about this many rows in all are mapped to estimate each file's mix of groups.
_SAMPLED_ROWS = 50_000
# However many files there are, at least this many rows of each file are mapped for that estimate.
_FEWEST_ROWS_PER_FILE = 200


def layout_reveals_group(mapper: TableMapper, parts: Sequence[Part]) -> bool:
    """Whether knowing which file a row is in could reveal its group.

    That is so if the folder is partitioned by a column that the output changes or leaves out, or if the groups'
    shares differ significantly between files.
    """
    roles = mapper.fitted.schema.roles
    header = Header(pd.DataFrame(columns=parts[0].schema.names))
    kept_sensitive = roles.sensitive if mapper.keep_sensitive else []
    unchanged = {header.find(name) for name in (*roles.carried, *roles.fixed, *kept_sensitive)}
    if any(name not in unchanged for part in parts for name in part.keys):
        return True
    if mapper.keep_sensitive:
        return False
    names = [name for name in map(header.find, roles.sensitive) if name]

    def group_counts(part: Part) -> pd.Series:
        """Count one file's rows by group, or by a stand-in for the group if the files do not have it."""
        if len(names) == len(roles.sensitive):
            strata = (
                sensitive_strata(Table(frame, mapper.decimal), roles) for frame in frames_of([part], names)
            )
            return pd.concat(pd.Series(keys).value_counts() for keys in strata).groupby(level=0).sum()
        # The files lack a sensitive column, so the groups cannot be counted. A map that works without the group changes
        # the rows that resemble a protected group, so the counts of changed and unchanged rows serve as a stand-in.
        parsed = mapper.parse(
            next(frames_of([part]))[: max(_SAMPLED_ROWS // len(parts), _FEWEST_ROWS_PER_FILE)]
        )
        return pd.Series(
            differs(parsed.values, mapper.fitted.map_parsed(parsed)[0]).any(axis=1)
        ).value_counts()

    # Compare only files of the same partition. Its column is published anyway, so a difference between partitions
    # reveals nothing new.
    counts: defaultdict[str, list[pd.Series]] = defaultdict(list)
    with quietly():
        for part in parts:
            counts[str(part.keys)].append(group_counts(part))
    return any(
        are_related(pd.concat(file_counts, axis=1).fillna(0).to_numpy(float))
        for file_counts in counts.values()
    )

"""Whether the file of a folder that a row is in could tell its group."""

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

_TRIED_ROWS, _FEWEST_A_FILE = 50_000, 200  # are mapped beforehand, where the files name no group


def layout_tells(mapper: TableMapper, parts: Sequence[Part]) -> bool:
    """Whether files are parted by a column that is not written as it is, or hold the groups in other shares."""
    roles, header = mapper.fitted.schema.roles, Header(pd.DataFrame(columns=parts[0].schema.names))
    unchanged = {
        header.find(name) for name in (*roles.carried, *roles.fixed, *roles.sensitive * mapper.keep_sensitive)
    }
    if any(name not in unchanged for part in parts for name in part.keys):
        return True
    if mapper.keep_sensitive:
        return False
    names = [found for name in roles.sensitive if (found := header.find(name))]

    def kinds_of_people(part: Part) -> pd.Series:
        if len(names) == len(roles.sensitive):
            strata = (
                sensitive_strata(Table(frame, mapper.decimal), roles) for frame in frames_of([part], names)
            )
            return pd.concat(pd.Series(each).value_counts() for each in strata).groupby(level=0).sum()
        # A blind map moves the rows that look protected.
        parsed = mapper.parse(next(frames_of([part]))[: max(_TRIED_ROWS // len(parts), _FEWEST_A_FILE)])
        return pd.Series(differs(parsed.values, mapper.fitted.map_parsed(parsed)).any(axis=1)).value_counts()

    # Files that differ only by a column which is written anyway add nothing to it.
    counts: defaultdict[str, list[pd.Series]] = defaultdict(list)
    with quietly():
        for part in parts:
            counts[str(part.keys)].append(kinds_of_people(part))
    return any(are_related(pd.concat(each, axis=1).fillna(0).to_numpy(float)) for each in counts.values())

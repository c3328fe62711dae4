"""Apply a fitted map to a pandas frame, a stream of chunks or a Dask table, and check the rows for drift."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairmap.messages import FairmapError, quietly
from fairmap.table.columns import NumberColumn
from fairmap.table.probabilities import check_scale
from fairmap.table.roles import Header
from fairmap.table.table import Table
from fairmap.table.text.conventions import ambiguous_mark
from fairmap.table.typed import number_columns, with_numbers
from fairmap.transport.drift import DriftCount
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.schema import Parsed

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class TableMapper:
    """A fitted map, together with the options that are chosen each time it is applied. See `MapEstimator`."""

    fitted: FittedMap
    decimal: str | None = None
    date_order: str | None = None
    keep_sensitive: bool = False
    allow_drift: bool = False
    # The columns that are read as text but written as numbers.
    numbers: Mapping[str, NumberColumn] = field(default_factory=dict)

    def writing_numbers(self, first: pd.DataFrame, separator: str) -> "TableMapper":
        """Return a mapper that writes numeric text as numbers, for converting a text file to a format such as Parquet.

        `first` is the file's first chunk, which decides whether each carried column is numeric. `separator` is the
        character between the file's fields.
        """
        table = Table(first, self.decimal, self.date_order)
        schema = self.fitted.schema
        numbers = number_columns(table, schema.columns, schema.roles.id, schema.roles.keep)
        # A file with another separator may use decimal commas, so "41.080" could mean 41.08 or 41080. That does not
        # matter when it is written back as text, but it must be settled before it is written as a number.
        if separator != ",":
            for cells in map(table.cells, numbers):
                if text := table.conventions.doubtful_point(cells):
                    raise ambiguous_mark(cells, text)
        return replace(self, numbers=numbers)

    def map_frame(self, frame: pd.DataFrame, *, by_index: bool = True) -> pd.DataFrame:
        """Map a whole table. With ``by_index=False``, the rows' random numbers do not depend on its index."""
        self.check_not_alone(frame)
        (mapped,) = self.watch([self.map_chunk(frame, by_index=by_index)])
        return mapped

    def map_chunks(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Map the chunks of one table in turn. Drift is judged on all the chunks together."""
        return self.watch(map(self.map_chunk, frames))

    def map_chunk(self, frame: pd.DataFrame, *, by_index: bool = True) -> tuple[pd.DataFrame, DriftCount]:
        """Return one mapped chunk and its counts of drift. Pass the results for all of a table's chunks to `watch`."""
        # A later chunk may have one row by chance, but the first has one row only if the whole table does.
        if frame.index[:1].tolist() == [0]:
            self.check_not_alone(frame)
        parsed = self.parse(frame)
        after, broke_rule, added = None, np.zeros(0, bool), dict[str, Any]()
        if self.fitted.moves_rows:
            after, broke_rule, added = self.fitted.map_parsed(parsed, by_index=by_index)
        rewrite_all = any(step.replaces_rows for step in self.fitted.steps)
        written = self.fitted.schema.write(
            parsed, after, keep_sensitive=self.keep_sensitive, rewrite_all=rewrite_all
        )
        typed = with_numbers(written, self.numbers, parsed.table) if self.numbers else written
        for name, column in added.items():
            typed[name] = column
        return typed, replace(self._count_drift(parsed), broke_rule=int(broke_rule.sum()))

    def map_dask(self, table: Any) -> Any:
        """Return a lazily mapped Dask table.

        Drift must be judged on the whole table. So unless drift is allowed, a first pass counts it in every partition
        before any partition is mapped.
        """
        from dask import delayed
        from dask.graph_manipulation import clone

        def count(frame: pd.DataFrame) -> tuple[None, DriftCount]:
            return None, self._count_drift(self.parse(frame))

        # The first pass reads clones of the partitions. Otherwise Dask would hold them all in memory for the second.
        partitions = clone(table.to_delayed()) if self._refuses_drift else []
        checked = delayed(lambda counts: len(list(self.watch(counts))))(list(map(delayed(count), partitions)))
        # A partition of one row is not a record that came alone.
        lenient = replace(self, allow_drift=True, fitted=replace(self.fitted, needs_id_alone=False))
        written = self.fitted.schema.written_labels(Header(table), keep_sensitive=self.keep_sensitive)
        # `checked` is passed only to make every partition wait for the check.
        return table.map_partitions(
            lambda frame, _: lenient.map_chunk(frame)[0],
            checked,
            meta=table._meta[written].assign(**dict.fromkeys(self.fitted.added_names, np.nan)),
            enforce_metadata=False,
        )

    def watch(self, results: Iterable[tuple[Piece, DriftCount]]) -> Iterator[Piece]:
        """Yield the mapped chunks, and raise `FairmapError` if together they show drift that is not allowed."""
        return self.fitted.drift.watch(results, refuse=self._refuses_drift)

    def parse(self, frame: pd.DataFrame) -> Parsed:
        """Read the map's columns from a frame, with this mapper's decimal mark and date order."""
        schema, table = self.fitted.schema, Table(frame, self.decimal, self.date_order)
        check_scale(table, [c for c in schema.columns if c.name in schema.roles.group_probabilities.values()])
        return schema.parse(table)

    def check_not_alone(self, frame: pd.DataFrame) -> None:
        """Refuse a table of one row if the map relies on the rows' positions to separate identical records."""
        if len(frame) == 1 and self.fitted.needs_id_alone and self.fitted.moves_rows:
            raise FairmapError(
                "This map cannot map a single record. Many people in its training table have identical records, and "
                "if those were sent one at a time they would all get the same mapped row, which would not hide the "
                "group. Fit the map again with an `id` column and send the id with each record, or map the rows "
                "together."
            )

    def _count_drift(self, parsed: Parsed) -> DriftCount:
        """Count one chunk's evidence of drift. The groups are needed only to detect that their codes are swapped."""
        groups = None
        if self.fitted.needs_groups and self._refuses_drift and len(parsed.values) > 1:
            with quietly():  # Mapping the chunk gives the same notices.
                groups = self.fitted.groups_of(parsed.table).clip(0)
        return self.fitted.drift.count(parsed, groups)

    @property
    def _refuses_drift(self) -> bool:
        return self.fitted.moves_rows and not self.allow_drift

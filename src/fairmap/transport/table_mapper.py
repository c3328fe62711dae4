"""Apply a fitted map to the tables that users have: whole, in chunks, lazy, or a single record."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairmap.messages import FairmapError, quietly
from fairmap.table.columns import NumberColumn
from fairmap.table.frames import to_pandas
from fairmap.table.roles import Header
from fairmap.table.table import Table
from fairmap.table.text.conventions import ambiguous_mark
from fairmap.table.typed import number_columns, with_numbers
from fairmap.transport.drift import DriftCheck, DriftCount
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.schema import Parsed

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class TableMapper:
    """A map, and the choices that each application makes for itself."""

    fitted: FittedMap
    decimal: str | None = None
    date_order: str | None = None
    keep_sensitive: bool = False
    allow_drift: bool = False
    numbers: Mapping[str, NumberColumn] = field(default_factory=dict)  # columns of text to write as numbers

    def writing_numbers(self, first: pd.DataFrame, separator: str) -> "TableMapper":
        """For text that goes to a format with types. The first chunk decides for the columns that are only carried."""
        table, schema = Table(first, self.decimal, self.date_order), self.fitted.schema
        numbers = number_columns(table, schema.columns, schema.roles.id, schema.roles.keep)
        # Other separators may go with decimal commas. Written as text again, 41.080 would be right either way.
        for cells in map(table.cells, numbers if separator != "," else ()):
            if text := table.conventions.doubtful_point(cells):
                raise ambiguous_mark(cells, text)
        return replace(self, numbers=numbers)

    def map_table(self, table: Any) -> Any:
        """The same kind of table, mapped."""
        if hasattr(table, "map_partitions"):
            return self._map_lazily(table)
        frame, rebuild = to_pandas(table, self.fitted.schema.names)
        return rebuild(self.map_frame(frame, by_index=not isinstance(table, Mapping)))

    def map_frame(self, frame: pd.DataFrame, *, by_index: bool = True) -> pd.DataFrame:
        self.check_not_alone(frame)
        (mapped,) = self.watch([self.map_chunk(frame, by_index=by_index)])
        return mapped

    def map_chunks(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        return self.watch(map(self.map_chunk, frames))

    def map_chunk(self, frame: pd.DataFrame, *, by_index: bool = True) -> tuple[pd.DataFrame, DriftCount]:
        """One piece of a table, mapped, and its share of the drift. `watch` judges the pieces together."""
        if frame.index[:1].tolist() == [0]:  # the first piece has one row only if the table has
            self.check_not_alone(frame)
        schema, parsed = self.fitted.schema, self.parse(frame)
        after, broke_rule = None, np.zeros(0, bool)
        if self.fitted.moves_rows:
            after, broke_rule = self.fitted.map_parsed(parsed, by_index=by_index)
        anew = any(step.replaces_rows for step in self.fitted.steps)
        written = schema.write(parsed, after, keep_sensitive=self.keep_sensitive, anew=anew)
        typed = with_numbers(written, self.numbers, parsed.table) if self.numbers else written
        return typed, replace(self._count(parsed), broke_rule=int(broke_rule.sum()))

    def watch(self, results: Iterable[tuple[Piece, DriftCount]]) -> Iterator[Piece]:
        return DriftCheck(self.fitted.schema, self.fitted.profile).watch(results, refuse=self._refuses_drift)

    def parse(self, frame: pd.DataFrame) -> Parsed:
        return self.fitted.schema.parse(Table(frame, self.decimal, self.date_order))

    def check_not_alone(self, frame: pd.DataFrame) -> None:
        """Given a whole table, refuse it if it is one record that the map could not part from its equals."""
        if len(frame) == 1 and self.fitted.needs_id_alone and self.fitted.moves_rows:
            raise FairmapError(
                "Many people have the same record in this map's table, and only a row's place in a batch tells them "
                "apart. Sent one at a time, they would all get the same mapped row, which would not hide the group. "
                "Fit again with an `id` column and send it with each record, or map the rows together."
            )

    def _count(self, parsed: Parsed) -> DriftCount:
        groups = None
        if self.fitted.needs_groups and self._refuses_drift and len(parsed.values) > 1:
            with quietly():  # mapping has given the same notices
                groups = self.fitted.groups_of(parsed.table)
        return DriftCheck(self.fitted.schema, self.fitted.profile).count(parsed, groups)

    @property
    def _refuses_drift(self) -> bool:
        return self.fitted.moves_rows and not self.allow_drift

    def _map_lazily(self, table: Any) -> Any:
        """Drift is a fact about the whole table, so a first pass counts it before any partition is mapped."""
        from dask import delayed
        from dask.graph_manipulation import clone

        def count(frame: pd.DataFrame) -> tuple[None, DriftCount]:
            return None, self._count(self.parse(frame))

        # The partitions are cloned, so that they are read again and need not wait in memory.
        partitions = clone(table.to_delayed()) if self._refuses_drift else []
        checked = delayed(lambda counts: len(list(self.watch(counts))))(list(map(delayed(count), partitions)))
        lenient = replace(self, allow_drift=True)
        written = self.fitted.schema.written_labels(Header(table), keep_sensitive=self.keep_sensitive)
        return table.map_partitions(
            lambda frame, _: lenient.map_chunk(frame)[0],
            checked,
            meta=table._meta[written],
            enforce_metadata=False,
        )

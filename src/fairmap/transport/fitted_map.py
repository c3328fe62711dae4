"""All that applying a map needs, and the only thing that is saved."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.cores import on_all_cores
from fairmap.encoding.profile import Profile
from fairmap.messages import FairmapError, listed
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.table.table import Table
from fairmap.transport.candidates import best_candidates
from fairmap.transport.keying import Keying
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Parsed, Schema
from fairmap.transport.step import Step

#: The most candidates for a row. Most rows take one of the first few, so a higher limit costs little.
ATTEMPTS = 12
_FEWEST_BLOCK_ROWS = 3000  # Fewer rows are not worth a thread.
_MOST_BLOCK_ROWS = 25_000  # mapped at a time, which bounds the working memory


@stored("provenance")
class Provenance:
    """How a map was made. Applying it reads none of this."""

    estimators: list[
        str
    ]  # the names of its class and of that one's bases; loading takes the first that it knows
    settings: dict[str, Any]
    attributes: dict[str, Any]  # what the estimator reports of its fit


@stored("map", added={"profile": None, "attempts": 1, "needs_id_alone": False})
class FittedMap:
    schema: Schema
    steps: list[Step]
    seed: str  # a whole number, as text, since many JSON readers round large integers
    keying: Keying | None  # with none, every row is keyed by its values and its place
    provenance: Provenance
    profile: Profile | None  # of the fitted table; applying reads it only to notice drift
    attempts: int = ATTEMPTS  # The most candidates for a row.
    needs_id_alone: bool = False  # many people share a record, so one that comes alone is refused

    @property
    def needs_groups(self) -> bool:
        return any(step.needs_groups for step in self.steps)

    @property
    def moves_rows(self) -> bool:
        return not any(isinstance(step, PartialRepair) and step.amount == 0 for step in self.steps)

    def in_full(self) -> "FittedMap":
        return replace(self, steps=[step for step in self.steps if not isinstance(step, PartialRepair)])

    def groups_of(self, table: Table) -> Ints:
        if not self.needs_groups:
            return np.zeros(len(table), np.int64)
        if absent := [name for name in self.schema.roles.sensitive if table.header.find(name) is None]:
            raise FairmapError(
                f"This map needs each row's group, and the table has no column {listed(absent)}. Add it, or "
                "fit the blind method (BlindMap), which needs no sensitive column when it is applied."
            )
        return self.schema.groups.assign(table)

    def row_rng(self, parsed: Parsed, *, by_index: bool = True) -> RowGenerator:
        """Keyed by each row's id, or else by its cells and, where that parts equal rows, its index label."""
        schema = self.schema
        index = parsed.table.index_keys() if by_index and schema.roles.id is None else None
        if index is not None and not parsed.table.frame.index.is_unique:
            # Equal rows under one label are parted by their turn among those rows.
            turns = (
                pd.Series(index).groupby([index, value_keys(parsed.values)]).cumcount().to_numpy(np.uint64)
            )
            index = np.where(turns > 0, RowGenerator.keyed(0, index, turns).keys, index)
        if self.keying and schema.roles.id is None:
            return RowGenerator.keyed(self.seed, self.keying.keys(schema, parsed, index))
        return RowGenerator.keyed(
            self.seed, schema.row_keys(parsed.table, parsed.values), *[] if index is None else [index]
        )

    def map_parsed(self, parsed: Parsed, *, by_index: bool = True) -> tuple[Floats, Mask]:
        """`map_columns` for a table that the schema has read."""
        return self.map_columns(
            parsed.values, self.groups_of(parsed.table), self.row_rng(parsed, by_index=by_index)
        )

    def map_columns(self, before: Floats, groups: Ints, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """Map rows of shape (n_rows, n_columns). Also returns a mask of the rows that no candidate fully mapped."""

        def map_block(rows: Ints) -> tuple[Floats, Mask]:
            return best_candidates(
                self.schema, self.steps, self.attempts, before[rows], groups[rows], row_rng[rows]
            )

        count = max(-(-len(before) // _MOST_BLOCK_ROWS), min(len(before) // _FEWEST_BLOCK_ROWS, 4), 1)
        blocks = list(on_all_cores("Mapping", map_block, np.array_split(np.arange(len(before)), count)))
        return np.vstack([after for after, _ in blocks]), np.concatenate([broken for _, broken in blocks])

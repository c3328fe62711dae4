"""`FittedMap` holds everything that is needed to apply a map. It is the object that a map file stores."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.messages import FairmapError, listed
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.table.table import Table
from fairmap.transport.candidates import ATTEMPTS, best_candidates
from fairmap.transport.decisions import CorrectedScore, Decider
from fairmap.transport.drift import DriftCheck, Profile
from fairmap.transport.keying import Keying
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Parsed, Schema
from fairmap.transport.scores import MatchScores
from fairmap.transport.step import Step


class Mapped(NamedTuple):
    """The result of mapping a table's rows."""

    values: Floats  # The schema's columns, with shape (n_rows, n_columns).
    broke_rule: Mask  # The rows whose every candidate broke a rule.
    added: dict[str, Any]  # The new columns, by name.


@stored("provenance")
class Provenance:
    """How a map was made, so that loading can rebuild the estimator. The mapped rows do not depend on it."""

    # The names of the estimator's class and of its base classes. Loading uses the first name that it recognises.
    estimators: list[str]
    settings: dict[str, Any]  # The estimator's keywords, apart from the roles and the seed.
    attributes: dict[str, Any]  # The estimator's fitted attributes, such as `transport_cost_`.


@stored("map", added={"profile": None, "attempts": 1, "needs_id_alone": False, "decider": None})
class FittedMap:
    """A schema, the steps that move its variables, and the seed of their random numbers."""

    schema: Schema
    steps: list[Step]
    seed: str  # An integer. It is stored as text, because many JSON readers round large integers.
    # How a row's random numbers are keyed if there is no id column. None keys it by its values and its index label.
    keying: Keying | None
    provenance: Provenance
    profile: Profile | None  # A summary of the training table, which is used only to detect drift.
    attempts: int = ATTEMPTS  # The most candidates for a row.
    # Whether to refuse a table of one row. This is set if many people have identical records and there is no id, since
    # they would all get the same mapped row if they were sent one at a time.
    needs_id_alone: bool = False
    decider: Decider | None = None  # Scores and decides the mapped rows.

    @property
    def needs_groups(self) -> bool:
        """Whether any step, or the decider, reads the rows' groups."""
        is_decided_by_group = self.decider is not None and self.decider.scorer.needs_groups
        return is_decided_by_group or any(step.needs_groups for step in self.steps)

    @property
    def repairs_scores(self) -> bool:
        """Whether the map only changes a score. It then guesses nobody's group, since a guess could earn points."""
        if self.steps:
            return isinstance(self.steps[0], MatchScores)
        return self.decider is not None and isinstance(self.decider.scorer, CorrectedScore)

    @property
    def drift(self) -> DriftCheck:
        """The comparison of new rows with the table that the map was fitted on."""
        return DriftCheck(self.schema, self.profile)

    @property
    def added_names(self) -> list[str]:
        """The columns that the map adds to a table."""
        names = [self.decider.score_name, self.decider.decision_name] if self.decider else []
        return [name for name in names if name not in [column.name for column in self.schema.columns]]

    @property
    def moves_rows(self) -> bool:
        """False if the amount of repair is 0, so that the map only copies its input."""
        return not any(isinstance(step, PartialRepair) and step.amount == 0 for step in self.steps)

    def in_full(self) -> "FittedMap":
        """Return the same map without partial repair."""
        return replace(self, steps=[step for step in self.steps if not isinstance(step, PartialRepair)])

    def groups_of(self, table: Table) -> Ints:
        """Return each row's group number, or zeros if no step reads the groups."""
        if not self.needs_groups:
            return np.zeros(len(table), np.int64)
        if absent := [name for name in self.schema.roles.sensitive if table.header.find(name) is None]:
            raise FairmapError(
                f"This map needs each row's group, but the table has no column {listed(absent)}. Add it, or "
                "fit the blind method (BlindMap), which needs no sensitive column when it is applied."
            )
        return self.schema.groups.assign(table, guesses=not self.repairs_scores)

    def row_rng(self, parsed: Parsed, *, by_index: bool = True) -> RowGenerator:
        """Return the random generator for a table's rows.

        A row is keyed by its id if the map has an id column. Otherwise `keying` derives the key from the row's values
        and perhaps its index label. With ``by_index=False`` the index is never used.
        """
        schema = self.schema
        if schema.roles.id is not None:
            return RowGenerator.keyed(self.seed, schema.row_keys(parsed.table, parsed.values))
        index = parsed.table.index_keys() if by_index else None
        if index is not None and not parsed.table.frame.index.is_unique:
            # Identical rows with the same index label are numbered 0, 1, 2, ..., so that they get different keys.
            repeats = (
                pd.Series(index).groupby([index, value_keys(parsed.values)]).cumcount().to_numpy(np.uint64)
            )
            index = np.where(repeats > 0, RowGenerator.keyed(0, index, repeats).keys, index)
        if self.keying:
            return RowGenerator.keyed(self.seed, self.keying.keys(schema, parsed, index))
        index_keys = [] if index is None else [index]
        return RowGenerator.keyed(self.seed, schema.row_keys(parsed.table, parsed.values), *index_keys)

    def map_parsed(self, parsed: Parsed, *, by_index: bool = True) -> Mapped:
        """Call `map_rows` on a parsed table, with that table's groups and random generator."""
        return self.map_rows(
            parsed.values, self.groups_of(parsed.table), self.row_rng(parsed, by_index=by_index)
        )

    def map_rows(self, before: Floats, groups: Ints, row_rng: RowGenerator) -> Mapped:
        """Map rows of shape (n_rows, n_columns), and then score and decide them if the map has a decider."""
        after, broke_rule = self.map_columns(before, groups, row_rng)
        if not self.decider:
            return Mapped(after, broke_rule, {})
        scores = self.decider.scorer.scores(after, groups, row_rng)
        results = {
            self.decider.score_name: scores,
            self.decider.decision_name: pd.array(self.decider.decisions(scores), "Int64"),
        }
        after = np.column_stack(
            [results.get(c.name, v) for c, v in zip(self.schema.columns, after.T, strict=True)]
        )
        return Mapped(after, broke_rule, {name: results[name] for name in self.added_names})

    def map_columns(self, before: Floats, groups: Ints, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """Map rows of shape (n_rows, n_columns). Also returns a mask of those whose every candidate broke a rule."""
        if not self.steps:
            return before, np.zeros(len(before), bool)
        return best_candidates(self.schema, self.steps, self.attempts, before, groups, row_rng)

"""A map with a proof."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.certificate import Certificate, Release
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.schema import Parsed, Schema
from fairmap.messages import FairmapError, quoted
from fairmap.methods.base import BaseMap
from fairmap.models.cells import fit_cells
from fairmap.models.matching_space import ParsedRows, cross_fitted_ranks
from fairmap.randomness import value_keys
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.frames import to_pandas
from fairmap.table.groups import POOLED, people_of
from fairmap.table.people import possible_people
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.transport.cells import DrawFromCells
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class CertifiedMap(BaseMap):
    """Replace every row with a real privileged row from its cell, in a tree whose cells hold each group alike.

    A mapped row depends on its group only through its cell, which bounds what any model can tell or do. It changes
    far more than `SequentialMap` does, and privileged rows too. The map holds real rows, so saving it needs
    ``store_rows=True``.

    `run` needs no map for a file. Given this class without ``store_rows``, ``cells`` or a partial ``amount``, it
    matches the rows exactly instead, which changes less.

    Parameters
    ----------
    cells : int, optional
        More cells change rows less. Fewer give a tighter bound for new rows. By default a cell has about ten rows
        of the smallest group, and there are at most 4,096.
    keep_rank : bool, default=True
        Where a `label` is named, the first splits follow its expected value, which keeps each person's standing.

    Attributes
    ----------
    cells_ : int
        The number of cells. It is under `cells` where the rows cannot be parted further.

    Examples
    --------
    >>> from fairmap import CertifiedMap
    >>> from fairmap.datasets import make_lipton
    >>> fitted = CertifiedMap(sensitive="gender", privileged="man", label="hired", cells=4).fit(make_lipton(6000))
    >>> fitted.certify(make_lipton(6000, random_state=1)).gap < 0.08
    True
    """

    cells: int | None = None
    keep_rank: bool = True

    takes_weights: ClassVar[bool] = True
    holds_rows: ClassVar[bool] = True
    keeps_outliers: ClassVar[bool] = False
    saved_attributes: ClassVar[tuple[str, ...]] = (*BaseMap.saved_attributes, "cells_")

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        if self.cells is not None and not (isinstance(self.cells, Integral) and self.cells >= 1):
            raise FairmapError(f"`cells` is a whole number from 1 up, not {quoted(self.cells)}.")
        schema, data = Schema.learn(
            table, Roles.resolve(table.header, settings), constrained=False, store_rows=True
        )
        # A row's own rare text must not survive, so its donor's is stored.
        schema = replace(
            schema, columns=[_with_rare_texts(c, table, data.groups == 0) for c in schema.columns]
        )
        return schema, replace(data, values=schema.parse(table).values)

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> None:
        """Equal rows draw apart, or their images would show how often a group's rows repeat."""

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        step = fit_cells(data, self.cells, keep_rank=self.keep_rank and _label_is_predictable(data))
        self.cells_ = step.tree.size
        return [step]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"cells": self.cells_}

    def certify(self, X: Any, *, held_out: bool = False, sensitive_features: Any = None) -> Certificate:
        """Bound how far the groups' mapped columns can differ, for new people like those of a held-out table.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            People whom the map was not fitted on, with the sensitive columns.
        held_out : bool, default=False
            Your word that it was not. It is needed only where rows repeat too often for that to be checked.
        sensitive_features : array, series or table, optional
            Each row's group, in place of the sensitive columns in `X`.

        Returns
        -------
        Certificate
            Its ``gap`` holds with 95% confidence, and its ``statement`` says what is bounded. Where the proof does
            not apply, ``gap`` is None and the statement says why.
        """
        schema, step = self.schema_, self._step
        parsed = self.mapper().parse(self.with_groups(to_pandas(X, self._input_names)[0], sensitive_features))
        were_fitted = step.fitted_rows.holds(
            value_keys(parsed.values[:, [not v.is_label for v in schema.variables]])
        )
        unread = [name for name in (*schema.roles.drop, *schema.left_out) if parsed.table.header.find(name)]
        # Where rows are seldom equal by chance, equal ones may be one person's.
        copies = None if were_fitted is None else value_keys(parsed.values)
        return self._release.certify_new_rows(
            *self._masses(parsed),
            possible_people(parsed.table, people_of(parsed.table, schema.roles), unread, copies),
            were_fitted=bool(were_fitted) if held_out else were_fitted,
        )

    def certify_chunks(self, frames: Iterable[pd.DataFrame], *, is_shuffled: bool) -> Certificate:
        """The exact figure for the file of these rows."""
        masses = sum(self._masses(self.mapper().parse(frame))[0] for frame in frames)
        return self._release.certify_file(np.asarray(masses), is_shuffled=is_shuffled)

    def could_write(self, frame: pd.DataFrame) -> bool:
        """Whether a table has no column beyond the map's, and about as many of the map's own rows as it should."""
        schema, parsed = self.schema_, self.mapper().parse(frame)
        written = {parsed.table.header.find(name) for name in schema.output_names(keep_sensitive=False)}
        read = [not variable.is_label and not variable.fixed for variable in schema.variables]
        share = np.isin(value_keys(parsed.values[:, read]), value_keys(self._step.rows[:, read])).mean()
        noise = 4 * np.sqrt(self.amount * (1 - self.amount) / len(frame))
        return set(parsed.table.header.labels) <= written and bool(share >= self.amount - noise)

    def _masses(self, parsed: Parsed) -> tuple[Floats, Ints]:
        groups = self.fitted_map_.groups_of(parsed.table)
        return self._step.tree.masses(
            self.schema_.variables, parsed.values, groups, np.ones(len(groups))
        ), groups

    @property
    def _release(self) -> Release:
        roles, has_pool = self.schema_.roles, POOLED in self.schema_.groups.names
        unmapped = [*roles.carried, *roles.fixed, *roles.sensitive * self.keep_sensitive]
        return Release(unmapped, roles.label, self.amount, self.partial, has_pool)

    @property
    def _step(self) -> DrawFromCells:
        return cast(DrawFromCells, self.fitted_map_.steps[0])


def _label_is_predictable(data: Dataset) -> bool:
    """Splits that follow a label which is mere noise would write each person's own label into their row."""
    if data.label is None:
        return False
    inputs = [j for j, variable in enumerate(data.variables) if not variable.is_label]
    is_category = np.array([isinstance(data.variables[j].encoder, CategoryEncoder) for j in inputs], bool)
    rows, strata = ParsedRows(data.values[:, inputs], is_category), np.zeros(len(data), int)
    return cross_fitted_ranks(rows, data.label, data.groups, data.people, strata, data.weights) is not None


def _with_rare_texts(column: Column, table: Table, rows: Mask) -> Column:
    if not isinstance(column, CategoryColumn):
        return column
    cells = table.cells(column.name)
    texts = (cells.texts[k] for k in np.unique(cells.index[rows]))
    rare = {word_key(t, exact_case=column.exact_case): t for t in texts if column.value_of(t) == column.rare}
    return replace(column, levels=[*column.levels, *sorted(rare.values())])

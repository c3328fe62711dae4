"""The certified map, which comes with a provable bound on how much the mapped groups can differ."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.auditing.certificate import Certificate, Release
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.methods.base import BaseMap
from fairmap.methods.settings import BOOLEAN, COUNT, Constraints
from fairmap.models.cells import fit_cells
from fairmap.models.matching_space import ParsedRows, cross_fitted_ranks
from fairmap.models.schema import learn_schema
from fairmap.randomness import value_keys
from fairmap.table.groups import POOLED, people_of
from fairmap.table.people import possible_people
from fairmap.table.rare_text import with_rare_texts
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.cells import DrawFromCells
from fairmap.transport.schema import Parsed, Schema
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class CertifiedMap(BaseMap):
    """Replace every row with a similar real privileged row, so that the difference between groups is provably bounded.

    A tree partitions the rows into leaves, called *cells*, each of which holds the same share of every group. A row is
    replaced by a privileged row that is drawn from its cell. The mapped row thus depends on the group only through the
    cell. This bounds both how well any model can infer the group, and how differently it can treat the groups.

    This method changes the rows far more than `SequentialMap` does, and it changes privileged rows too. The map
    contains real rows, so saving it requires ``store_rows=True``.

    `run` does not need a map in order to publish a file. If it is given this class without ``store_rows``, ``cells`` or
    a partial ``amount``, it uses exact matching instead, which changes the rows less.

    Parameters
    ----------
    cells : int, optional
        The number of leaves. More leaves change the rows less, and fewer give a tighter bound for new rows. By default,
        a leaf has about ten rows of the smallest group, and there are at most 4,096 leaves.
    keep_rank : bool, default=True
        If a `label` is named, make the first splits follow its expected value. This preserves each person's
        within-group rank: how likely their favourable outcome is, compared with others in their group.

    Attributes
    ----------
    cells_ : int
        The number of leaves. It is less than `cells` if the rows cannot be split any further.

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

    parameter_constraints: ClassVar[Constraints] = {"cells": COUNT.or_none(), "keep_rank": BOOLEAN}
    takes_weights: ClassVar[bool] = True
    holds_rows: ClassVar[bool] = True
    keeps_outliers: ClassVar[bool] = False
    saved_attributes: ClassVar[tuple[str, ...]] = (*BaseMap.saved_attributes, "cells_")

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        """Learn the schema and encode the table. No constraints are needed, because whole real rows are copied."""
        schema, data = learn_schema(
            table, Roles.resolve(table.header, settings), self.fit_settings, with_rules=False, store_rows=True
        )
        # A rare category must be replaced like any other value, or it would reveal the original row. So the schema also
        # stores the rare categories of the privileged rows, which are the replacements.
        schema = replace(
            schema, columns=[with_rare_texts(c, table, data.groups == 0) for c in schema.columns]
        )
        return schema, replace(data, values=schema.parse(table).values)

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> None:
        """Use no keying, so that equal rows draw independently by their positions.

        If equal rows shared one draw, the mapped table would reveal how often each group's rows repeat.
        """

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        step = fit_cells(data, self.cells, keep_rank=self.keep_rank and _label_is_predictable(data))
        self.cells_ = step.tree.size
        return [step]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"cells": self.cells_}

    def certify(self, X: Any, *, held_out: bool = False, sensitive_features: Any = None) -> Certificate:
        """Bound how much the groups' mapped columns can differ, for new people who resemble a held-out table.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows of people on whom the map was not fitted, with the sensitive columns.
        held_out : bool, default=False
            Pass True to confirm that the map was not fitted on these rows. This is needed only if rows repeat so often
            that fairmap cannot check it.
        sensitive_features : array, series or table, optional
            Each row's group, in place of the sensitive columns in `X`.

        Returns
        -------
        Certificate
            Its ``gap`` is a bound that holds with 95% confidence, and its ``statement`` says what is bounded. If the
            proof does not apply, ``gap`` is None and the statement explains why.
        """
        schema, step = self.schema_, self._step
        parsed = self.mapper().parse(self._frame(X, sensitive_features)[0])
        were_fitted = step.fitted_rows.holds(
            value_keys(parsed.values[:, [not v.is_label for v in schema.variables]])
        )
        unread = [name for name in (*schema.roles.drop, *schema.left_out) if parsed.table.header.find(name)]
        # The bound counts independent people. If rows are seldom equal by chance, then equal rows may belong to one
        # person, so they are counted as one.
        copies = None if were_fitted is None else value_keys(parsed.values)
        return self._release.certify_new_rows(
            *self._masses(parsed),
            possible_people(parsed.table, people_of(parsed.table, schema.roles), unread, copies),
            were_fitted=bool(were_fitted) if held_out else were_fitted,
        )

    def certify_chunks(self, frames: Iterable[pd.DataFrame], *, is_shuffled: bool) -> Certificate:
        """Return the certificate for a file that consists of these chunks. Its gap is exact, not an estimate."""
        masses = sum(self._masses(self.mapper().parse(frame))[0] for frame in frames)
        return self._release.certify_file(np.asarray(masses), is_shuffled=is_shuffled)

    def could_write(self, frame: pd.DataFrame) -> bool:
        """Return whether `frame` is plausible as an output of this map.

        It must have no column that the map does not write. The share of its rows that are among the map's stored
        privileged rows must also reach `amount`, give or take four standard errors.
        """
        schema, parsed = self.schema_, self.mapper().parse(frame)
        written = {parsed.table.header.find(name) for name in schema.output_names(keep_sensitive=False)}
        is_compared = [not variable.is_label and not variable.fixed for variable in schema.variables]
        share = np.isin(
            value_keys(parsed.values[:, is_compared]), value_keys(self._step.rows[:, is_compared])
        ).mean()
        noise = 4 * np.sqrt(self.amount * (1 - self.amount) / len(frame))
        return set(parsed.table.header.labels) <= written and bool(share >= self.amount - noise)

    def _masses(self, parsed: Parsed) -> tuple[Floats, Ints]:
        """Return the expected row counts, with shape (n_groups, n_leaves), and each row's group."""
        groups = self.fitted_map_.groups_of(parsed.table)
        masses = self._step.tree.masses(self.schema_.variables, parsed.values, groups, np.ones(len(groups)))
        return masses, groups

    @property
    def _release(self) -> Release:
        roles = self.schema_.roles
        has_pool = POOLED in self.schema_.groups.names
        unmapped = [*roles.carried, *roles.fixed]
        if self.keep_sensitive:
            unmapped += roles.sensitive
        return Release(unmapped, roles.label, self.amount, self.partial, has_pool)

    @property
    def _step(self) -> DrawFromCells:
        return cast(DrawFromCells, self.fitted_map_.steps[0])


def _label_is_predictable(data: Dataset) -> bool:
    """Return whether the other columns predict the label better than chance.

    If they do not, a model of the label can only memorise it. Splits that followed that model would leak each person's
    true label into their mapped row.
    """
    if data.label is None:
        return False
    inputs = [j for j, variable in enumerate(data.variables) if not variable.is_label]
    is_category = np.array([isinstance(data.variables[j].encoder, CategoryEncoder) for j in inputs], bool)
    rows, strata = ParsedRows(data.values[:, inputs], is_category), np.zeros(len(data), int)
    return cross_fitted_ranks(rows, data.label, data.groups, data.people, strata, data.weights) is not None

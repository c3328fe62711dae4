"""Fit a map to a table, and judge the file that it would write."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from fairmap.arrays import Ints, Mask, differs
from fairmap.auditing.metrics.exposure import Gate
from fairmap.auditing.order import follows_a_sequence, order_reveals
from fairmap.auditing.preparation import Tables, prepare
from fairmap.auditing.remedy import columns_to_drop
from fairmap.encoding.schema import Schema
from fairmap.messages import FairmapError, notice, quietly, tracked
from fairmap.methods.base import BaseMap
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.sequential import SequentialMap
from fairmap.report.flags import objections
from fairmap.report.gates import is_on_protection
from fairmap.report.record import Context
from fairmap.report.result import Report
from fairmap.table.columns import CategoryColumn
from fairmap.table.folds import FOLDS, stratified_group_folds
from fairmap.table.groups import people_of
from fairmap.table.roles import Roles, as_list
from fairmap.table.sampling import Drawn
from fairmap.table.table import Table
from fairmap.workflows.reporting import AuditOptions, report_on

# A third of fewer rows cannot tell a leak of 0.05 from chance, so every third is held out in turn.
_CROSS_FITTED_ROWS = 3000
_MOST_REFITS = 3  # each takes as long as the first fit and audit


@dataclass(frozen=True)
class Draft:
    fitted: BaseMap
    report: Report
    gate: Gate | None

    @property
    def leaks(self) -> bool:
        return any(flag.kind == "leak" for flag in objections(self.report.record))


@dataclass(frozen=True)
class Publisher:
    sample: Drawn
    options: AuditOptions
    keep_order: bool
    as_written: Callable[[pd.DataFrame], pd.DataFrame]  # the cells that a reader of the file would get
    chunks: Callable[[], Iterable[pd.DataFrame]]  # of the whole file

    def best_draft(self, unfitted: BaseMap) -> Draft:
        """Keeping ranks moves more cells, and so leaves more traces. Hiding the group comes first."""
        draft = self.draft(unfitted)
        if not draft.leaks or getattr(draft.fitted.fitted_map_.steps[0], "standing", None) is None:
            return draft
        notice(
            "With people's ranks kept, the audit can tell the group. Fitting again with `keep_rank=False`."
        )
        return self.draft(clone(unfitted).set_params(keep_rank=False))

    def draft(self, unfitted: BaseMap) -> Draft:
        frame, fitted = self.sample.frame, clone(unfitted)
        original = Table(frame, fitted.decimal, fitted.date_order)
        if isinstance(fitted, CertifiedMap):
            return self._certified_draft(fitted, original)
        people = people_of(original, Roles.resolve(original.header, fitted.get_params()))
        folds = stratified_group_folds(self.sample.strata, np.random.default_rng(0), people)
        # The last fold is dealt last, so every group has rows to be fitted on.
        held = folds == FOLDS - 1
        schema = fitted.fit(frame[~held]).schema_
        with quietly():
            mapped = unseen = fitted.adjusted(allow_drift=True).transform(frame)
            if len(frame) < _CROSS_FITTED_ROWS:
                unseen, held = self._cross_fitted(fitted, mapped, folds)
            written = original.like(self.as_written(mapped))
            shuffle = not self.keep_order and _order_would_tell(schema, original, written)
            positions = None if shuffle else frame.index.to_numpy()
            tables = Tables(
                original,
                written,
                schema.roles,
                schema.groups,
                schema.columns,
                positions,
                None,
                self.sample.weights,
            )
            file = prepare(tables).data
            if unseen is not mapped:
                tables = replace(tables, mapped=original.like(self.as_written(unseen)))
        if shuffle:
            notice(
                "The order of the rows would reveal the group, so they are shuffled. `keep_order=True` keeps it."
            )
        roles, rows = schema.roles, self.sample.table_rows
        offered = rows - int((~held).sum())
        context = Context(
            roles.sensitive,
            roles.label,
            roles.favourable,
            rows,
            offered,
            held_out=True,
            published=True,
            shuffled=shuffle,
        )
        gate = None
        if (
            type(fitted) is SequentialMap
            and fitted.amount == 1
            and not any(map(is_on_protection, as_list(self.options.require)))
        ):
            with threadpool_limits(1):
                gate = Gate.over(
                    file, ["label"] * roles.map_label + ["order"] * (not self.keep_order), self.options.panel
                )
        return Draft(
            fitted,
            report_on(
                replace(tables, held_out_by=np.where(held, folds, -1)),
                self.options,
                context,
                fitted,
                file,
                gate,
            ),
            gate,
        )

    def _certified_draft(self, fitted: CertifiedMap, original: Table) -> Draft:
        """The tree is grown on all the rows, since the certificate is about this file and not about new rows."""
        frame, rows = self.sample.frame, self.sample.table_rows
        # A sample of a larger file favours small groups, which changes no group's own shares.
        schema, roles = fitted.fit(frame).schema_, fitted.schema_.roles
        with quietly():
            written = original.like(self.as_written(fitted.adjusted(allow_drift=True).transform(frame)))
            can_certify = not roles.carried and not roles.fixed
            shuffle = not self.keep_order and (can_certify or _order_would_tell(schema, original, written))
            certificate = fitted.certify_chunks(self.chunks(), is_shuffled=shuffle)
        if shuffle:
            notice(
                "The rows are shuffled, since their order could reveal the group. `keep_order=True` keeps it."
            )
        positions = None if shuffle else frame.index.to_numpy()
        tables = Tables(
            original, written, roles, schema.groups, schema.columns, positions, None, self.sample.weights
        )
        context = Context(
            roles.sensitive, roles.label, roles.favourable, rows, rows, published=True, shuffled=shuffle
        )
        return Draft(fitted, report_on(tables, self.options, context, fitted, certificate=certificate), None)

    def passes_without(self, draft: Draft) -> list[str] | None:
        """The fewest columns that were found whose removal passes the gate, under a map fitted without them."""
        dropped, unfitted = list[str](), clone(draft.fitted).set_params(random_state=draft.fitted.seed_)
        for _ in tracked("Looking for columns to drop", range(_MOST_REFITS)):
            with quietly(), threadpool_limits(1):
                if not draft.gate or not (more := columns_to_drop(draft.gate)):
                    return None
                dropped += more
                try:
                    draft = self.draft(clone(unfitted).set_params(drop=[*as_list(unfitted.drop), *dropped]))
                except FairmapError:  # too little is left to map
                    return None
            if not draft.leaks:
                return dropped
        return None

    def _cross_fitted(self, fitted: BaseMap, mapped: pd.DataFrame, folds: Ints) -> tuple[pd.DataFrame, Mask]:
        """Each third as a map of the other two writes it, and the rows for which that could be done."""
        frame, schema, strata = self.sample.frame, fitted.schema_, self.sample.strata
        drop = [*schema.roles.drop, *schema.left_out]
        unfitted = clone(fitted).set_params(
            privileged=fitted.groups_[0], drop=drop, random_state=fitted.seed_, allow_drift=True
        )
        pieces, held = [], folds == FOLDS - 1
        for fold in tracked("Cross-fitting", range(FOLDS - 1)):
            rows = folds == fold
            with suppress(FairmapError):  # these two thirds lack something that the roles name
                # A group with no rows elsewhere must be fitted on, or the map would not know it.
                other = clone(unfitted).fit(frame[~rows | ~np.isin(strata, strata[~rows])])
                pieces.append(
                    mapped[rows].assign(**{str(k): v for k, v in other.transform(frame[rows]).items()})
                )
                held |= rows
        rest = mapped[~held | (folds == FOLDS - 1)]
        return pd.concat([*pieces, rest]).loc[frame.index, mapped.columns], held


def _order_would_tell(schema: Schema, original: Table, mapped: Table) -> bool:
    """Whether the groups come in an order, or a moved cell would stand out from a sequence."""
    if order_reveals(original.frame.index.to_numpy(), schema.groups.assign(original)):
        return True
    before, after = (schema.parse(table).values.T for table in (original, mapped))
    return any(
        differs(old, new).any() and follows_a_sequence(old, ordered=not isinstance(column, CategoryColumn))
        for column, old, new in zip(schema.columns, before, after, strict=True)
    )

"""One audit in progress. Each part is measured when it is first asked for, and once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.models import Classifier
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import OwnModel
from fairmap.auditing.metrics.amounts import Amounts, measure_amounts
from fairmap.auditing.metrics.cost import Cost, measure_cost
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.exposure import Exposure, Gate
from fairmap.auditing.metrics.impact import Breakdown, ImpactTable, impact_tables
from fairmap.auditing.metrics.impossible import Impossible, count_impossible
from fairmap.auditing.metrics.protection import ColumnAttacks, Protection, attack_columns, measure_protection
from fairmap.auditing.metrics.ranking import Ranking, measure_ranking
from fairmap.auditing.metrics.shifts import Shift
from fairmap.auditing.metrics.trade_off import Point, measure_trade_off
from fairmap.auditing.metrics.transformation import Transformation, measure_transformation
from fairmap.auditing.metrics.use_cases import DownstreamModel, Fairness, Learner, measure_fairness, rates_in
from fairmap.randomness import Keys


@dataclass(frozen=True)
class Audit:
    """A part that the tables at hand do not allow is None."""

    data: AuditData
    attackers: Sequence[str]
    learner: Learner | None = None  # makes the downstream model
    real_privileged: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    # Where the map is at hand: the rows under its full repair, and under other draws.
    repaired: Floats | None = None
    redrawn: Floats | None = None
    file: AuditData | None = None  # the rows of the written file, where `data` has only held-out ones
    gate: Gate | None = None
    # Where the map's training rows are at hand: models of the group that were fitted on them.
    group_models: Sequence[Classifier] = ()
    edited: tuple[Ints, Floats] | None = (
        None  # a group for each row, and the row as it was mapped to that one
    )

    approve: float | None = None  # the share of people whom the audit's own models approve
    breakdowns: Sequence[Breakdown] = ()  # of the audited rows
    own_models: Sequence[OwnModel] = ()  # the user's: in the original, and perhaps in the mapped table
    label_impact: Sequence[ImpactTable] = ()
    proof: Certificate | None = None
    shifts: list[Shift] | None = None  # since the map was fitted

    @property
    def mapped(self) -> Floats | None:
        """The mapped rows, if they have the columns of `data.before`."""
        return self.data.after.values if self.data.after and self.data.paired else None

    @cached_property
    def exposure(self) -> Exposure | None:
        return self.gate.exposure if self.gate else None

    @cached_property
    def attacks(self) -> ColumnAttacks:
        """On the columns as they are written."""
        return attack_columns(self.data, self.attackers)

    @cached_property
    def certificate(self) -> Certificate | None:
        return self.proof.checked_against(self.attacks.rc) if self.proof and self.data.after else self.proof

    @cached_property
    def protection(self) -> Protection:
        return measure_protection(
            self.data, self.attackers, self.attacks, self.file or self.data, self.exposure
        )

    @cached_property
    def cost(self) -> Cost | None:
        return None if self.mapped is None else measure_cost(self.data, self.mapped, self.real_privileged)

    @cached_property
    def impossible(self) -> Impossible | None:
        file = self.file or self.data
        return None if self.mapped is None else count_impossible(file, file.written.reader.rules)

    @cached_property
    def transformation(self) -> Transformation | None:
        return None if self.mapped is None else measure_transformation(self.data, self.mapped)

    @cached_property
    def labels(self) -> Rates | None:
        return (
            None if self.data.original.label is None else rates_in(self.data, self.data.original.label == 1)
        )

    @cached_property
    def downstream(self) -> DownstreamModel | None:
        """Fitted on the original rows, out of fold."""
        if (label := self.data.original.label) is None or self.learner is None:
            return None
        return DownstreamModel(self.data, self.data.before.values, label, self.learner, self.approve)

    @cached_property
    def fairness(self) -> Fairness | None:
        if (label := self.data.original.label) is None or self.learner is None or self.downstream is None:
            return None
        return measure_fairness(self.data, label, self.downstream, self.learner, self.redrawn)

    @cached_property
    def ranking(self) -> Ranking | None:
        label = self.data.original.label
        return (
            None
            if label is None
            else measure_ranking(self.data, label, self.mapped, self.redrawn, self.approve)
        )

    @cached_property
    def amounts(self) -> Amounts | None:
        return (
            None if self.data.amounts is None else measure_amounts(self.data, *self.data.amounts, self.mapped)
        )

    @cached_property
    def impact(self) -> list[list[ImpactTable]]:
        """Of the user's own decisions, or else of the downstream model's: before, and after if they differ."""
        if self.own_models or self.downstream is None or not self.breakdowns:
            return [model.tables for model in self.own_models]
        versions = {
            "a model of the original table": self.data.before.values,
            "an unchanged model, given the mapped rows": self.mapped,
        }
        return [
            impact_tables(
                subject, 1.0 * self.downstream.decide(values), None, self.breakdowns, self.data.weights
            )
            for subject, values in versions.items()
            if values is not None
        ]

    @property
    def decisions_before(self) -> Rates | None:
        return (
            self.own_models[0].rates if self.own_models else self.fairness.baseline if self.fairness else None
        )

    @property
    def decisions(self) -> Rates | None:
        """The user's own, or else those of the downstream model, on the table as it is written."""
        if self.own_models:
            return self.own_models[-1].rates
        if self.fairness is None or self.data.after is None:
            return self.fairness.baseline if self.fairness else None
        return next(
            (case.rates for case in self.fairness.use_cases if case.name == "local sanitisation"), None
        )

    @cached_property
    def trade_off(self) -> list[Point] | None:
        if self.mapped is None:
            return None
        return measure_trade_off(
            self.data, self.mapped if self.repaired is None else self.repaired, self.downstream
        )

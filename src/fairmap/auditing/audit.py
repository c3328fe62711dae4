"""An audit in progress. Each part is measured the first time that it is asked for, and is then cached."""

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
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.exposure import Exposure, Gate
from fairmap.auditing.metrics.impact import Breakdown, ImpactTable, impact_tables
from fairmap.auditing.metrics.impossible import Impossible, count_impossible
from fairmap.auditing.metrics.lookup import LookUp, look_up
from fairmap.auditing.metrics.protection import ColumnAttacks, Protection, attack_columns, measure_protection
from fairmap.auditing.metrics.ranking import Ranking, measure_ranking
from fairmap.auditing.metrics.regression import Regression, regress
from fairmap.auditing.metrics.statistics import (
    RealCopies,
    Statistic,
    Usefulness,
    compare_statistics,
    count_copies,
)
from fairmap.auditing.metrics.trade_off import Point, measure_trade_off
from fairmap.auditing.metrics.transformation import Transformation, measure_transformation
from fairmap.auditing.metrics.use_cases import DownstreamModel, Fairness, Learner, measure_fairness, rates_in
from fairmap.auditing.side_by_side import SideBySide
from fairmap.randomness import Keys
from fairmap.transport.drift import Shift


@dataclass(frozen=True, kw_only=True)
class DecisionAudit:
    """The measurements of the user's own decisions, for which no model is trained."""

    # The user's own model: as the original table shows it, and then as the mapped table does if that differs.
    own_models: Sequence[OwnModel] = ()
    label_impact: Sequence[ImpactTable] = ()  # the adverse-impact tables of the original label
    shifts: list[Shift] | None = None  # if the map is known, what has shifted since it was fitted

    @cached_property
    def impact(self) -> list[list[ImpactTable]]:
        """The adverse-impact tables: a list for the original rows, and one for the mapped rows if there are any."""
        return [model.tables for model in self.own_models]

    @property
    def decisions_before(self) -> Rates | None:
        """The rates of the decisions on the original table."""
        return self.own_models[0].rates

    @property
    def decisions(self) -> Rates | None:
        """The rates of the decisions on the written table."""
        return self.own_models[-1].rates


@dataclass(frozen=True)
class Audit(DecisionAudit):
    """The inputs of an audit, with a property for each measurement.

    A property is None if the inputs do not allow it to be measured. For example, `cost` needs a mapped table.
    """

    data: AuditData
    attackers: Sequence[str]  # keys of `MODELS`, or "traces"
    learner: Learner | None = None  # fits the downstream model, which predicts the label
    # A hash of each privileged row of the original, by which copies of those rows are recognised.
    real_privileged: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    repaired: Floats | None = (
        None  # if the map is known and is a partial repair, the rows under its full repair
    )
    redrawn: Floats | None = None  # if the map is known, the rows as it maps them with another random seed
    file: AuditData | None = None  # the rows of the whole written file, if `data` has only held-out rows
    gate: Gate | None = None  # the test that the file must pass for `run` to publish it
    # If the map's training rows are known, classifiers of the group that were trained on those rows.
    group_models: Sequence[Classifier] = ()
    # For a map that can target any group: a random group for each row, and the row as it is mapped to that group.
    edited: tuple[Ints, Floats] | None = None

    approve: float | None = None  # the share of people whom the models that the audit trains should approve
    breakdowns: Sequence[Breakdown] = ()  # the audited rows' categories, for the adverse-impact tables
    proof: Certificate | None = None  # the certificate, before it has been checked against the attackers
    known: Sequence[str] = ()  # the columns that the look-up attacker knows; if empty, it tries several sets

    @property
    def mapped(self) -> Floats | None:
        """The mapped values, or None unless there is a mapped table with the same columns as `data.before`."""
        return self.data.after.values if self.data.after and self.data.paired else None

    @cached_property
    def exposure(self) -> Exposure | None:
        return self.gate.exposure if self.gate else None

    @cached_property
    def attacks(self) -> ColumnAttacks:
        """The attacks on the mapped columns, or on the original ones if there is no mapped table."""
        return attack_columns(self.data, self.attackers)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The proof's certificate, which is withdrawn if an attacker beats its bound."""
        return self.proof.checked_against(self.attacks.rc) if self.proof and self.data.after else self.proof

    @cached_property
    def protection(self) -> Protection:
        return measure_protection(
            self.data, self.attackers, self.attacks, self.file or self.data, self.exposure
        )

    @cached_property
    def regressions(self) -> list[Regression]:
        """The attacks on each continuous attribute, from the written columns."""
        return regress(self.data, self.data.written)

    @cached_property
    def regressions_before(self) -> list[Regression]:
        return regress(self.data, self.data.before) if self.data.after else self.regressions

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
        """The fairness of the original labels, as if they were decisions, in all the rows if those can be read."""
        if (label := self.data.original.label) is None:
            return None
        if (file := self._whole) is None or file.outcome is None:
            return rates_in(self.data, label == 1)
        rows, names = ~np.isnan(file.outcome), self.data.original.group_names
        good = file.outcome[rows] == 1
        return rates(good, good, file.groups[rows], names, file.weights_before[rows], file.people[rows])

    @property
    def _whole(self) -> SideBySide | None:
        return (self.file or self.data).whole

    @cached_property
    def lookup(self) -> LookUp | None:
        """The look-up attack. On an original table alone, it is made only if the known columns are named."""
        return look_up(self._whole, self.known) if self._whole and (self.data.after or self.known) else None

    @cached_property
    def compared_statistics(self) -> list[Statistic]:
        return compare_statistics(self._whole) if self._whole and self.data.after else []

    @cached_property
    def statistics(self) -> Usefulness | None:
        return Usefulness.of(self.compared_statistics) if self._whole and self.data.after else None

    @cached_property
    def real_copies(self) -> RealCopies | None:
        return count_copies(self._whole) if self._whole and self.data.after else None

    @cached_property
    def downstream(self) -> DownstreamModel | None:
        """The model that predicts the label, trained out of fold on the original rows."""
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
        """The adverse-impact tables of the user's own decisions, or else of the downstream model's.

        The first list is for the original rows. A second list, if there is one, is for the mapped rows.
        """
        if self.own_models or self.downstream is None or not self.breakdowns:
            return super().impact
        versions = {
            "a model trained on the original table": self.data.before.values,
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
        """The rates of the user's own decisions, or else of the downstream model's, on the original table."""
        if self.own_models:
            return super().decisions_before
        return self.fairness.baseline if self.fairness else None

    @property
    def decisions(self) -> Rates | None:
        """The rates of the user's own decisions, or else of the downstream model's, on the written table."""
        if self.own_models:
            return super().decisions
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

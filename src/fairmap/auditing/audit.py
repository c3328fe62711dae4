"""An audit in progress. Each part is measured the first time that it is asked for, and is then cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import (
    DecisionOptions,
    OwnModel,
    breakdowns_of,
    by_known_group,
    knows_enough,
    own_models,
)
from fairmap.auditing.label_model import LabelModel
from fairmap.auditing.metrics.amounts import Amounts, measure_amounts, measure_own_amounts
from fairmap.auditing.metrics.attacks import Attack, attack
from fairmap.auditing.metrics.cost import Cost, measure_cost
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.distortions import Distortion, measure_distortions
from fairmap.auditing.metrics.exposure import Exposure, Gate
from fairmap.auditing.metrics.impact import Breakdown, ImpactTable, impact_tables
from fairmap.auditing.metrics.impossible import Impossible, count_impossible
from fairmap.auditing.metrics.known_groups import ProbabilityChecks, check_groups
from fairmap.auditing.metrics.lookup import LookUp, look_up
from fairmap.auditing.metrics.protection import Protection, measure_protection
from fairmap.auditing.metrics.regression import Regression, regress
from fairmap.auditing.metrics.statistics import (
    RealCopies,
    Statistic,
    Usefulness,
    compare_statistics,
    count_copies,
)
from fairmap.auditing.metrics.steadiness import measure_unsteadiness
from fairmap.auditing.metrics.swaps import SwapSet, measure_swaps
from fairmap.auditing.metrics.trade_off import Point, measure_trade_off
from fairmap.auditing.metrics.transformation import Transformation, measure_transformation
from fairmap.auditing.metrics.use_cases import Fairness, Ranking, measure_fairness, measure_ranking
from fairmap.auditing.pairing import SideBySide
from fairmap.messages import notice, quietly, quoted
from fairmap.transport.drift import Shift
from fairmap.transport.fitted_map import FittedMap


@dataclass(frozen=True)
class Audit:
    """The inputs of an audit, with a property for each measurement.

    A property is None if the inputs do not allow it to be measured. For example, `cost` needs a mapped table. An audit
    without `attackers` measures the user's own decisions, and trains no model at all.
    """

    data: AuditData
    attackers: Sequence[str] = ()  # keys of `MODELS`, or "traces"
    deciding: DecisionOptions = field(default_factory=DecisionOptions)  # where the user's own decisions are
    subjects: Sequence[str] = ()  # what to call those decisions, if not after their column
    given_models: Sequence[OwnModel] | None = (
        None  # decisions that were measured already, in place of `deciding`
    )
    estimator: object = "trees"  # the model of the label: a key of `MODELS`, or a scikit-learn classifier
    known: Sequence[str] = ()  # the columns that the look-up attacker knows; if empty, it tries several sets
    # Whether to measure how well mapped rows pass for privileged ones: Pc, and the "og" view, in which the privileged
    # rows are left unmapped.
    as_onto_privileged: bool = True
    with_trade_off: bool = False
    fitted: FittedMap | None = None  # the map that made the mapped table or the decisions, if it is known
    shifts: list[Shift] | None = None  # what has shifted since that map was fitted
    sample: AuditData | None = (
        None  # some rows with all their columns, if `data` has only those of the decisions
    )
    # For `run`: the rows of the whole written file, which `data` may hold only part of, and that file's gate.
    file: AuditData | None = None
    gate: Gate | None = None
    proof: Certificate | None = None  # the certificate, before it has been checked against the attackers
    # If the map's training rows are known, classifiers of the group that were trained on those rows.
    group_models: Sequence[Callable[[Floats], Ints]] = ()
    # For a map that can target any group: a random group for each row, and the row as it is mapped to that group.
    edited: tuple[Ints, Floats] | None = None

    @property
    def mapped(self) -> Floats | None:
        """The mapped values, or None unless there is a mapped table with the same columns as `data.before`."""
        return self.data.written.values if self.data.paired else None

    # The user's own decisions.

    @cached_property
    def breakdowns(self) -> list[Breakdown]:
        # An audit of the user's decisions must list every category, however small. Any other report may be published
        # with the table, so it must not name a category that only a few people have.
        return breakdowns_of(self.data.tables.original, names_all=bool(self.deciding.columns))

    @cached_property
    def own_models(self) -> Sequence[OwnModel]:
        """The user's model as the original table shows it, and then as the mapped table does if that differs."""
        return self.given_models or own_models(
            self.data.tables, self.deciding, self.breakdowns, self.subjects
        )

    @property
    def approve(self) -> float | None:
        """The share of people whom the models that the audit trains should approve."""
        return self.deciding.approve or (self.own_models[-1].approved if self.own_models else None)

    @cached_property
    def impact(self) -> list[list[ImpactTable]]:
        """The adverse-impact tables of the user's own decisions, or else of the audit's model.

        The first list is for the original rows. A second list, if there is one, is for the mapped rows.
        """
        if self.own_models or not (model := self._classifier):
            return [model.tables for model in self.own_models]
        breakdowns = [breakdown[self.data.rows] for breakdown in self.breakdowns]
        versions = {
            "a model trained on the original table": self.data.before.values,
            "an unchanged model, given the mapped rows": self.mapped,
        }
        return [
            impact_tables(subject, 1.0 * model.decide(values), None, breakdowns, self.data.weights)
            for subject, values in versions.items()
            if values is not None
        ]

    @cached_property
    def adverse_impact(self) -> list[ImpactTable]:
        """The tables of `impact`, and then those of the original labels as if they were decisions."""
        original, tables = self.data.tables.original, [table for tables in self.impact for table in tables]
        if original.outcome is None:
            return tables
        subject = f"the label {quoted(original.roles.label)}"
        of_label = impact_tables(subject, original.outcome, None, self.breakdowns, original.weights)
        return tables + [replace(table, of_label=True) for table in of_label]

    @property
    def decisions_before(self) -> Rates | None:
        """The rates of the user's own decisions, or else of the audit's model, on the original table."""
        if self.own_models:
            return self.own_models[0].rates
        return self.fairness.baseline if self.fairness else None

    @property
    def decisions(self) -> Rates | None:
        """The rates of the user's own decisions, or else of the audit's model, on the written table."""
        if self.own_models or self.data.after is None:
            return self.own_models[-1].rates if self.own_models else self.decisions_before
        cases = self.fairness.use_cases if self.fairness else []
        return next((case.rates for case in cases if case.name == "local sanitisation"), None)

    @cached_property
    def known_model(self) -> OwnModel | None:
        """If the groups are probabilities, the user's decisions by true group, provided that enough rows have one."""
        if not knows_enough(self._by_known_group):
            return None
        with quietly():
            return own_models(
                self.data.tables, self.deciding, [self._by_known_group], ["the rows whose group is known"] * 2
            )[-1]

    @cached_property
    def _by_known_group(self) -> Breakdown:
        return by_known_group(self.data.tables.original, self.breakdowns[0])

    @cached_property
    def probabilities(self) -> ProbabilityChecks | None:
        """If the groups are probabilities, how those compare with the rows whose true group is known."""
        original, checks = self.data.tables.original, []
        if not original.roles.group_probabilities:
            return None
        known, probabilities = self._by_known_group.members, original.groups.probabilities(original.table)
        if model := self.known_model:
            rows = (known >= 0) & ~np.isnan(model.decisions + probabilities[:, 0])
            figures = probabilities[rows], known[rows], model.decisions[rows], original.weights[rows]
            checks = check_groups(original.groups.names, *figures)
        is_fitted_on_them = bool(self.fitted and self.fitted.schema.roles.group_probabilities)
        return ProbabilityChecks(
            int((known >= 0).sum()), checks, model.tables if model else [], is_fitted_on_them
        )

    @cached_property
    def swaps(self) -> SwapSet | None:
        """Whose decision a repair changed. None unless the user's decisions have a version before it and one after."""
        if len(self.own_models) < 2 or self.own_models[0].classes:
            return None
        original, judged_by = self.data.tables.original, self.breakdowns
        if self.probabilities and self.probabilities.is_fitted_on_them:
            judged_by = [self._by_known_group] if self.known_model else []
        before, after = self.own_models
        return measure_swaps(
            before,
            after,
            original.outcome,
            self.breakdowns[-1],
            judged_by,
            original.weights,
            self.deciding.sign,
        )

    # How well the group is hidden.

    @property
    def exposure(self) -> Exposure | None:
        return self.gate.exposure if self.gate else None

    @cached_property
    def attack(self) -> Attack:
        """The attack on the mapped columns, or on the original ones if there is no mapped table."""
        return attack(self.data, self.data.written, self.attackers)[0]

    @cached_property
    def attack_og(self) -> Attack | None:
        return (
            attack(self.data, self.data.after_og, self.attackers)[0]
            if self.data.paired and self.as_onto_privileged
            else None
        )

    @cached_property
    def certificate(self) -> Certificate | None:
        """The proof's certificate, which is withdrawn if an attacker beats its bound."""
        return self.proof.checked_against(self.attack) if self.proof and self.data.after else self.proof

    @cached_property
    def protection(self) -> Protection:
        return measure_protection(
            self.data, self.attackers, self.file or self.data, self.exposure, self.attack_og
        )

    @cached_property
    def regressions(self) -> list[Regression]:
        """The attacks on each continuous attribute, from the written columns."""
        return regress(self.data, self.data.written)

    @cached_property
    def regressions_before(self) -> list[Regression]:
        return regress(self.data, self.data.before) if self.data.after else self.regressions

    @cached_property
    def lookup(self) -> LookUp | None:
        """The look-up attack. On an original table alone, it is made only if the known columns are named."""
        file = (self.file or self.data).tables.side_by_side if self.data.after or self.known else None
        return look_up(file, self.known) if file else None

    # What mapping changed.

    @property
    def _paired_file(self) -> SideBySide | None:
        return (self.file or self.data).tables.side_by_side if self.data.paired else None

    @cached_property
    def cost(self) -> Cost | None:
        return measure_cost(self.data) if self.data.paired else None

    @cached_property
    def impossible(self) -> Impossible | None:
        file = self.file or self.data
        return count_impossible(file, file.written.reader.rules) if self.data.paired else None

    @cached_property
    def transformation(self) -> Transformation | None:
        return measure_transformation(self.data) if self.data.paired and self.as_onto_privileged else None

    @cached_property
    def compared_statistics(self) -> list[Statistic]:
        return compare_statistics(self._paired_file) if self._paired_file else []

    @cached_property
    def statistics(self) -> Usefulness | None:
        return Usefulness.of(self.compared_statistics) if self._paired_file else None

    @cached_property
    def real_copies(self) -> RealCopies | None:
        return count_copies(self._paired_file) if self._paired_file else None

    @cached_property
    def distortions(self) -> list[Distortion] | None:
        return measure_distortions(self._paired_file) if self.file and self._paired_file else None

    @cached_property
    def trade_off(self) -> list[Point] | None:
        if not self.with_trade_off or (repaired := self.mapped) is None:
            return None
        if self.fitted and len(self.fitted.in_full().steps) < len(self.fitted.steps):
            repaired = self._mapped_by(self.fitted.in_full())
        return measure_trade_off(self.data, repaired, self._classifier)

    # The model of the label.

    @cached_property
    def label_model(self) -> LabelModel | None:
        return LabelModel.of(self.data, self.estimator, self.approve) if self.attackers else None

    @property
    def _classifier(self) -> LabelModel | None:
        return self.label_model if self.label_model and self.data.label is not None else None

    @cached_property
    def labels(self) -> Rates | None:
        """The fairness of the original labels, as if they were decisions, in all the rows."""
        tables = (self.file or self.data).tables
        original, rows = tables.original, tables.pairs[0]
        if original.outcome is None:
            return None
        rows = rows[~np.isnan(original.outcome[rows])]
        good = original.outcome[rows] == 1
        return rates(
            good,
            good,
            original.members[rows],
            original.groups.names,
            original.weights[rows],
            original.people[rows],
        )

    @cached_property
    def fairness(self) -> Fairness | None:
        return (
            measure_fairness(self._classifier, self._redrawn, with_og=self.as_onto_privileged)
            if self._classifier
            else None
        )

    @cached_property
    def ranking(self) -> Ranking | None:
        """The figures of boosted trees, whichever `estimator` decides, so that they can be compared between audits."""
        if not (model := self._classifier):
            return None
        trees = (
            model if self.estimator == "trees" else LabelModel(self.data, model.label, "trees", self.approve)
        )
        return measure_ranking(trees, self._redrawn)

    @cached_property
    def amounts(self) -> Amounts | None:
        """For a numeric label, the figures of the user's own predictions, or else of the audit's model."""
        original, name = self.data.tables.original, self.deciding.score
        if (
            name is not None
            and original.roles.label
            and original.outcome is None
            and original.amounts is None
        ):
            notice(
                f"The label {quoted(original.roles.label)} is not used. If it is an outcome, name its good value with "
                "`favourable`. If it is an amount, check that it holds only numbers, and set `decimal`."
            )
        if name is not None and original.amounts is not None:
            if any(table.unrated for tables in self.impact for table in tables):
                return None  # a sizeable group has no predictions, and might differ the most
            scores = [
                self.deciding.sign * model.scores for model in self.own_models if model.scores is not None
            ]
            return measure_own_amounts(
                name,
                scores,
                original.amounts,
                self.breakdowns[-1],
                original.groups.names[0],
                original.weights,
            )
        return measure_amounts(self.label_model) if self.label_model and self.data.label is None else None

    @cached_property
    def unsteady(self) -> float | None:
        model, fitted = self.label_model, self.fitted
        return measure_unsteadiness(model, fitted) if model and fitted and self.data.paired else None

    @cached_property
    def _redrawn(self) -> Floats | None:
        """If the map is known, the audited rows as it maps them with another random seed."""
        if self.fitted is None or not self.data.paired:
            return None
        return self._mapped_by(replace(self.fitted, seed=str(int(self.fitted.seed) + 1)))

    def _mapped_by(self, fitted: FittedMap) -> Floats:
        table, names = self.data.tables.original.table, [column.name for column in fitted.schema.columns]
        with quietly():
            mapped = fitted.map_parsed(
                fitted.schema.parse(table.like(table.frame.iloc[self.data.rows]))
            ).values
        return mapped[:, [names.index(name) for name in self.data.before.names]]

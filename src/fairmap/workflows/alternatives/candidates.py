"""Fit the alternatives, one family at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import predictions_by_count
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions
from fairmap.encoding.column_bins import ColumnBins, commonest
from fairmap.messages import listed
from fairmap.methods.decision import DecisionRepair
from fairmap.methods.map_estimator import MapEstimator, may_store
from fairmap.methods.score import ScoreRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.models.schema import learn_schema
from fairmap.models.trees import Input, fit_trees
from fairmap.randomness import RowGenerator
from fairmap.table.columns import CategoryColumn
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import GIVEN_WEIGHT
from fairmap.transport.decisions import CorrectedScore, Decider, Scorer, TreeScore
from fairmap.transport.drift import Profile
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.partial import PartialRepair

_AMOUNTS = (0.25, 0.5, 0.75, 1.0)  # the amounts of repair at which a model is trained on the mapped table
_PROXIES = (1, 3)  # the numbers of proxies to drop; a proxy is a column that reveals the group
# For the boosted trees: the quantiles at which a numeric column is binned, and the most categories kept in a column.
_TREE_LEVELS, _TREE_CATEGORIES = np.sin(np.linspace(0, np.pi / 2, 130)[1:-1]) ** 2, 64


@dataclass(frozen=True)
class Candidate:
    """An alternative that has been fitted but not yet evaluated. It becomes an `Alternative`."""

    kind: str
    name: str
    scores: Floats  # Shape (n_held_out_rows,). Higher is more favourable.
    file_name: str = ""
    # The map that gives those scores, if there is one. Its cut-off is not yet set.
    fitted: FittedMap | None = None
    may_save: bool = True
    unmet: str | None = None  # Why a decision repair could not meet its aim on the training rows.


@dataclass(frozen=True)
class Trial:
    """The audited rows, split into training and held-out rows, and what the alternatives are to achieve."""

    data: AuditData
    deciding: DecisionOptions
    approve: float
    # For each decision repair to try, its aim in words and its keywords.
    goals: Sequence[tuple[str, dict[str, Any]]]
    training: Mask
    held: Mask
    users_map: MapEstimator | None

    @property
    def probability_columns(self) -> list[str]:
        return list(self.data.tables.original.roles.group_probabilities.values())

    @cached_property
    def table(self) -> Table:
        whole = self.data.tables.original.table
        return whole.like(whole.frame.iloc[self.data.rows])

    def settings(self, *, repairs_score: bool) -> dict[str, Any]:
        """The keywords of a map of the audited table. The user's score and decision are carried, and never read."""
        roles = self.data.tables.original.roles
        outputs = [self.table.header.require(name, "`score` or `decision`") for name in self.deciding.columns]
        carried = [
            *roles.keep,
            *outputs,
            *([roles.weight] if roles.weight not in (None, GIVEN_WEIGHT) else []),
        ]
        dropped = [name for name in roles.drop if name not in outputs]
        return {name: value for name, value in asdict(roles).items() if value} | {
            "privileged": self.data.tables.original.groups.keys[0],
            "keep": [
                name for name in carried if name != roles.label and not (repairs_score and name == outputs[0])
            ],
            "drop": dropped + [GIVEN_WEIGHT] * (roles.weight == GIVEN_WEIGHT),
            "weight": None,
            "map_label": False,
            "decimal": self.table.conventions.decimal,
            "date_order": self.table.conventions.date_order,
        }

    def fitted(self, unfitted: MapEstimator) -> MapEstimator:
        return unfitted.fit(self.table.frame[self.training], sample_weight=self.data.weights[self.training])

    def new_name(self, name: str) -> str:
        """The name, with a prefix if the table already has such a column."""
        return self.new_name(f"new_{name}") if self.table.header.find(name) else name

    def deciding_by(
        self, fitted: FittedMap, scorer: Scorer, score_name: str, *, is_risk: bool = False
    ) -> FittedMap:
        return replace(fitted, decider=Decider(scorer, 0.0, is_risk, score_name, self.new_name("decision")))

    @cached_property
    def unchanged(self) -> FittedMap:
        """A map that reads the table's columns, and changes none."""
        table = self.table.like(self.table.frame[self.training])
        roles = Roles.resolve(table.header, self.settings(repairs_score=False))
        roles = replace(roles, keep=[*roles.keep, *self.probability_columns])  # no model may read them
        schema, data = learn_schema(table, roles, ScoreRepair.fit_settings, with_rules=False)
        profile = Profile.of(schema.columns, data.values, data.groups, data.people, data.weights)
        return FittedMap(
            schema, [], "0", None, Provenance(["BaseMap"], {}, {"transport_cost_": 0.0}), profile
        )

    def trees(
        self, fitted: FittedMap, values: Floats, *, without: Sequence[str] = (), groups: Ints | None = None
    ) -> tuple[Floats, FittedMap]:
        """Train boosted trees on the map's columns, whose `values` have shape (n_audited_rows, n_columns).

        Returns their scores of the held-out rows, and the map followed by the trees. They read `groups` if it is given.
        """
        label, schema = np.asarray(self.data.label), fitted.schema
        rows, inputs = self.training & ~np.isnan(label), []
        for j, column in enumerate(schema.columns):
            if column.name not in (*without, schema.roles.label, *self.deciding.columns):
                inputs.append(
                    ColumnBins(j, False, commonest(values[rows, j], _TREE_CATEGORIES))
                    if isinstance(column, CategoryColumn)
                    else ColumnBins.of_numbers(j, values[rows, j], _TREE_LEVELS)
                )
        features = [Input(k, bins.size, bins.ordered) for k, bins in enumerate(inputs)]
        features += [] if groups is None else [Input(len(inputs), len(schema.groups), False)]
        groups = np.zeros(len(values), int) if groups is None else groups
        codes = np.column_stack([*(bins.codes(values) for bins in inputs), groups])
        weights = self.data.weights[rows]
        weights = weights / weights.mean() if np.ptp(weights) else None
        scorer = TreeScore(
            inputs,
            fit_trees(codes[rows], features, label[rows], weights, learning_rate=0.2, n_iter_no_change=6),
        )
        scores = scorer.scores(values[self.held], groups[self.held], RowGenerator.numbered(0, 0))
        return scores, self.deciding_by(fitted, scorer, self.new_name("score"))

    def held_out_scores(self, fitted: FittedMap) -> Floats:
        """The new scores of the held-out rows, from a map that repairs or corrects the user's score."""
        values = fitted.map_parsed(fitted.schema.parse(self.table.like(self.table.frame[self.held]))).values
        names = [column.name for column in fitted.schema.columns]
        scores = values[:, names.index(self.table.header.require(self.deciding.score, "`score`"))]
        return -scores if self.deciding.lower_is_better else scores


def _trees_on_original_columns(trial: Trial) -> Iterator[Candidate]:
    """Boosted trees with the group as an input, without it, and also without its strongest proxies."""
    fitted, data = trial.unchanged, trial.data
    values, groups = fitted.schema.parse(trial.table).values, fitted.schema.groups.assign(trial.table)

    def error(j: int) -> float:
        feature, folds = data.before.value_features[j], data.folds_for(data.before)
        return data.balanced_error(predictions_by_count(feature, data.groups, folds, data.weights))

    if not trial.probability_columns:
        scores, with_trees = trial.trees(fitted, values, groups=groups)
        yield Candidate(
            "raw", "Trees on every column, including the group", scores, "trees-with-group", with_trees
        )
    scores, with_trees = trial.trees(fitted, values)
    yield Candidate("dropped", "Trees without the group", scores, "trees", with_trees)
    proxies = [data.before.names[j] for j in sorted(range(len(data.before.names)), key=error)]
    proxies = [name for name in proxies if name not in trial.probability_columns]
    for count in (count for count in _PROXIES if count < len(proxies)):
        scores, with_trees = trial.trees(fitted, values, without=proxies[:count])
        name = f"Trees without the group and {listed(proxies[:count])}"
        yield Candidate("proxies", name, scores, f"trees-without-{count}-proxies", with_trees)


def _trees_on_mapped_columns(trial: Trial) -> Iterator[Candidate]:
    """Boosted trees that are trained on the mapped table, at each amount of random partial repair.

    The map is the user's, unless they gave none or it changes none of the trees' inputs. In those cases a
    `SequentialMap` is fitted. A table that another tool repaired is used as it stands, so its alternatives have no map.
    """
    data, estimator = trial.data, trial.users_map
    is_repaired = data.paired and not np.array_equal(data.written.values, data.before.values, equal_nan=True)
    if not is_repaired:
        estimator = trial.fitted(SequentialMap(**trial.settings(repairs_score=False), random_state=0))
    fitted = estimator.fitted_map_.in_full() if estimator else trial.unchanged
    parsed = fitted.schema.parse(trial.table)
    written = data.tables.written
    repaired = (
        fitted.map_parsed(parsed).values
        if estimator
        else fitted.schema.parse(written.like(written.frame.iloc[data.partners])).values
    )
    for amount in _AMOUNTS:
        is_chosen = fitted.row_rng(parsed).uniform("amount") < amount  # as `PartialRepair` chooses
        in_part = replace(fitted, steps=[*fitted.steps, PartialRepair(amount, "random")])
        settings = fitted.provenance.settings | {"amount": amount, "partial": "random"}
        in_part = replace(in_part, provenance=replace(fitted.provenance, settings=settings))
        scores, with_trees = trial.trees(in_part, np.where(is_chosen[:, None], repaired, parsed.values))
        name, file_name = f"Trees on the mapped table, amount {amount:g}", f"mapped-{100 * amount:.0f}"
        yield Candidate(
            "map", name, scores, file_name, estimator and with_trees, bool(estimator and may_store(estimator))
        )


def _score_repair(trial: Trial, how: str, *, blind: bool) -> Iterator[Candidate]:
    settings = trial.settings(repairs_score=True)
    fitted = trial.fitted(
        ScoreRepair(**settings, score=trial.deciding.score, blind=blind, random_state=0)
    ).fitted_map_
    j, column = next(
        (j, c) for j, c in enumerate(fitted.schema.columns) if c.name not in fitted.schema.roles.fixed
    )
    as_it_stands = CorrectedScore(j, 0.0, None, [], getattr(column, "places", 0))
    fitted = trial.deciding_by(fitted, as_it_stands, column.name, is_risk=trial.deciding.lower_is_better)
    name = f"ScoreRepair of your score, {how}"
    yield Candidate("score", name, trial.held_out_scores(fitted), "score" + "-blind" * blind, fitted)


def _decision_repairs(trial: Trial, how: str, *, blind: bool) -> Iterator[Candidate]:
    settings: dict[str, Any] = trial.settings(repairs_score=True) | {
        "decision_column": trial.new_name("decision"),
    }
    settings |= {"score": trial.deciding.score, "lower_is_better": trial.deciding.lower_is_better}
    settings.pop("fixed", None)
    for aim, goal in trial.goals:
        repair = DecisionRepair(**settings | goal, approve=trial.approve, blind=blind)
        fitted = trial.fitted(repair).fitted_map_
        name, file_name = (
            f"DecisionRepair for {aim}, {how}",
            f"decision-{goal['criterion']}" + "-blind" * blind,
        )
        yield Candidate(
            "decision", name, trial.held_out_scores(fitted), file_name, fitted, unmet=repair.unmet_
        )


def families(trial: Trial) -> list[Callable[[], Iterator[Candidate]]]:
    """Return a function for each family of alternatives. A family that fails does not stop the others."""
    # A map of the rows or of the whole score needs each training row's true group.
    knows_groups = not trial.probability_columns
    told = "given the group" if knows_groups else "given the group probabilities"
    of_score = [
        partial(repair, trial, how, blind=blind)
        for repair in ([_score_repair, _decision_repairs] if knows_groups else [_decision_repairs])
        for blind, how in ((False, told), (True, "blind to the group"))
    ]
    of_columns = [_trees_on_original_columns, *([_trees_on_mapped_columns] if knows_groups else [])]
    return [*(partial(family, trial) for family in of_columns), *(of_score if trial.deciding.score else [])]

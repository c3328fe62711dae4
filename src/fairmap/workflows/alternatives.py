"""Less discriminatory alternatives: train several fairer models, and compare their AUCs and impact ratios.

Every model is fitted on two thirds of the audited rows, and evaluated on the same held-out third.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.cross_validation import predictions_by_count
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions, breakdowns_of, scores_in
from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.estimates import top_share
from fairmap.auditing.metrics.impact import impact_tables, worst_ratio
from fairmap.auditing.metrics.ranking import auc_gain
from fairmap.auditing.preparation import Prepared, Tables
from fairmap.messages import FairmapError, listed, notice, quietly, tracked
from fairmap.methods.base import BaseMap
from fairmap.methods.score import ScoreRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.randomness import RowGenerator
from fairmap.table.groups import people_of

_AMOUNTS = (0.25, 0.5, 0.75, 1.0)  # the amounts of repair at which a model is trained on the mapped table
_PROXIES = (1, 3)  # the numbers of proxies to drop; a proxy is a column that reveals the group
_FEWEST_ROWS = 20  # each value of the label needs this many held-out rows, or no alternatives are compared


@dataclass(frozen=True)
class _Candidate:
    """An alternative model that has been fitted but not yet evaluated. It becomes an `Alternative`."""

    kind: str
    name: str
    needs_group: bool | None
    scores: Floats  # shape (n_held_out_rows,); higher is more favourable


def measure_alternatives(
    tables: Tables,
    prepared: Prepared,
    deciding: DecisionOptions,
    approve: float | None,
    repaired: Floats | None = None,
    fitted: BaseMap | None = None,
) -> list[Alternative]:
    """Fit each alternative model, and return its AUC and worst impact ratio on the held-out third.

    `approve` is the share of people that every model approves. `repaired` has the audited rows of the user's mapped
    table at the full amount, and `fitted` is the map that made it, where there are such.
    """
    data, label = prepared.data, prepared.data.original.label
    if label is None or approve is None or not data.before.names:
        raise FairmapError(
            "`alternatives=True` needs `label` and `favourable`, some columns to learn from, and a cut-off: "
            "`approve`, `score` or `decision`."
        )
    scores = scores_in(tables.original, deciding)
    own_scores = None if scores is None else scores[prepared.rows]
    # Often only approved people have a label. Models are trained, and AUCs computed, on the rows that have one.
    # The impact ratio counts the decisions on all the held-out rows.
    usable = np.full(len(label), True) if own_scores is None else ~np.isnan(own_scores)
    held = usable & (data.folds == 0)
    weights = data.weights
    has_label = ~np.isnan(label[held])
    if np.bincount(label[held][has_label].astype(int), minlength=2).min() < _FEWEST_ROWS:
        notice(f"No alternatives are compared: each label needs {_FEWEST_ROWS} rows in the held-out third.")
        return []
    split = _Split(data, label, usable & ~held, held)
    people = people_of(tables.original, tables.roles)
    breakdowns = breakdowns_of(tables.original, tables.groups, people, names_all=True, has_reference=False)
    breakdowns = [breakdown[prepared.rows[held]] for breakdown in breakdowns]
    alternatives = []
    families = (
        split.columns_dropped(),
        split.mapped(repaired, fitted.needs_groups if fitted else None),
        split.repaired(own_scores),
    )
    for family in tracked("Trying alternatives", families):
        try:
            with quietly():
                candidates = list(family)
        except FairmapError as error:
            notice(f"Some of the less discriminatory alternatives could not be fitted. {error}")
            continue
        for candidate in candidates:
            approved = 1.0 * top_share(candidate.scores, weights[held], approve)
            ratio = worst_ratio(impact_tables(candidate.name, approved, None, breakdowns, weights[held]))
            scores = candidate.scores[has_label]
            auc = float(roc_auc_score(label[held][has_label], scores, sample_weight=weights[held][has_label]))
            gain = None
            if own_scores is not None and candidate.kind != "own":
                rows = np.flatnonzero(held)[has_label]
                gain = auc_gain(
                    scores, own_scores[rows], label[rows] == 1, weights[rows], data.original.people[rows]
                )
            alternatives.append(
                Alternative(candidate.kind, candidate.name, candidate.needs_group, auc, ratio, gain)
            )
    return alternatives


@dataclass(frozen=True)
class _Split:
    """The audited rows, split into training and held-out rows. Each public method yields one family of candidates."""

    data: AuditData
    label: Floats
    training: Mask
    held: Mask

    def columns_dropped(self) -> Iterator[_Candidate]:
        """Yield boosted trees with the group as an input, without it, and also without its strongest proxies."""
        data, values = self.data, self.data.before.values
        yield _Candidate(
            "raw", "Trees on every column, including the group", True, self._scores(values, with_group=True)
        )
        yield _Candidate("dropped", "Trees without the group", False, self._scores(values))

        def error(j: int) -> float:
            folds, is_category = data.folds_for(data.before), data.before.categorical[j]
            return data.balanced_error(
                predictions_by_count(values[:, j], data.groups, folds, data.weights, categorical=is_category)
            )

        proxies = [data.before.names[j] for j in sorted(range(values.shape[1]), key=error)]
        for count in (count for count in _PROXIES if count < len(proxies)):
            names = proxies[:count]
            # Making a column constant has the same effect as dropping it, and keeps the array's shape.
            scores = self._scores(np.where(np.isin(data.before.names, names), 0, values))
            yield _Candidate("proxies", f"Trees without the group and {listed(names)}", False, scores)

    def mapped(self, repaired: Floats | None, needs_group: bool | None) -> Iterator[_Candidate]:
        """Yield boosted trees that are trained on the mapped table, at each amount of random partial repair.

        If the audit has no mapped table, or that table changes none of the model's inputs, a `SequentialMap` is
        fitted on the training rows to make one.
        """
        before = self.data.before.values
        if repaired is None or np.array_equal(repaired, before, equal_nan=True):
            frame, roles = self._frame()
            fixed = [name for name in frame if name.startswith("fixed")]
            unfitted = SequentialMap(**roles, label="label", favourable=1, fixed=fixed)
            mapped = unfitted.fit(frame[self.training], sample_weight=self._weights).transform(frame)
            names = [f"column {j}" for j in range(before.shape[1])]
            # A column that the map leaves out becomes constant, so that the model cannot use it.
            repaired = mapped.reindex(columns=names, fill_value=0).to_numpy(float)
            needs_group = True
        draws = RowGenerator.numbered(0, len(before)).uniform()
        for amount in _AMOUNTS:
            scores = self._scores(np.where(draws[:, None] < amount, repaired, before))
            yield _Candidate("map", f"Trees on the mapped table, amount {amount:g}", needs_group, scores)

    def repaired(self, own_scores: Floats | None) -> Iterator[_Candidate]:
        """Yield the user's score, if there is one, and two repairs of it by `ScoreRepair`: with and without the group.

        If the user gave no score, the scores of boosted trees are repaired instead.
        """
        data = self.data
        whose = "the trees'" if own_scores is None else "your"
        if own_scores is None:
            # The repair is fitted on out-of-fold scores, because a model's scores on its own training rows are
            # distributed differently from its scores on new rows.
            scores: Floats = np.zeros(len(self.held))
            for rows in (self.held, *(self.training & (data.folds == fold) for fold in (1, 2))):
                scores[rows] = self._scores(data.before.values, scored=rows)
        else:
            scores = own_scores
            yield _Candidate("own", "Your score", None, scores[self.held])
        frame, roles = self._frame()
        frame = frame.drop(columns="label").assign(score=scores)
        for blind, how in ((False, "given the group"), (True, "blind to the group")):
            with suppress(FairmapError):  # a small group may have no rows in the training part
                fitted = ScoreRepair(**roles, score="score", blind=blind).fit(
                    frame[self.training], sample_weight=self._weights
                )
                fair = fitted.transform(frame[self.held])["score"].to_numpy(float)
                yield _Candidate("score", f"ScoreRepair of {whose} score, {how}", not blind, fair)

    @property
    def _weights(self) -> Floats:
        return self.data.weights[self.training]

    def _frame(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Return the audited rows as a frame with generated column names, and the keywords for a map of that frame."""
        data = self.data
        view = data.before.beside(data.carried_as("fixed"))
        names = [f"{'column' if j < len(data.before.names) else 'fixed'} {j}" for j in range(len(view.names))]
        # Groups that are too small to judge join the largest protected group, so that they cannot make the fit fail.
        groups = np.where(data.judged, data.groups, np.bincount(data.groups[data.protected]).argmax())
        frame = pd.DataFrame(view.values, columns=names).assign(group=groups, label=self.label)
        categorical = [name for name, is_category in zip(names, view.categorical, strict=True) if is_category]
        return frame, {
            "sensitive": "group",
            "privileged": 0,
            "categorical": categorical,
            "allow_drift": True,
            "random_state": 0,
        }

    def _scores(self, values: Floats, *, with_group: bool = False, scored: Mask | None = None) -> Floats:
        """Train boosted trees, and return their probability of the favourable label for the rows in `scored`.

        `values` has shape (n_audited_rows, n_columns). The trees also see the fixed columns, and the group if
        `with_group` is set. They are trained on the labelled training rows outside `scored`, which by default is the
        held-out rows. The result has shape (n_scored_rows,).
        """
        data, fixed = self.data, self.data.carried_as("fixed")
        scored = self.held if scored is None else scored
        groups = data.groups if with_group else np.zeros_like(data.groups)
        table = np.column_stack([values, fixed.values, groups])
        rows = self.training & ~scored & ~np.isnan(self.label)
        scales = FeatureScales.learn(table, np.r_[data.before.categorical, fixed.categorical, True])
        model = MODELS["trees"].fit(
            scales, table[rows], self.label[rows].astype(int), data.weights[rows], balanced=False
        )
        return model.probabilities(table[scored], 2)[:, 1]

"""Less discriminatory alternatives: what each way to a fairer model is worth, on one held-out third."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.audit import Audit
from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.estimates import top_share
from fairmap.auditing.metrics.impact import impact_tables, worst_ratio
from fairmap.auditing.metrics.ranking import auc_gain
from fairmap.messages import FairmapError, listed, notice, quietly, tracked
from fairmap.methods.score import ScoreRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.randomness import RowGenerator

_AMOUNTS = (0.25, 0.5, 0.75, 1.0)
_PROXIES = (1, 3)  # how many are dropped
_FEWEST_ROWS = 20  # held out, of either outcome


@dataclass(frozen=True)
class _Candidate:
    kind: str
    name: str
    needs_group: bool | None
    scores: Floats


def measure_alternatives(
    audit: Audit, approve: float, own_scores: Floats | None, map_needs_group: bool | None
) -> list[Alternative] | None:
    """`own_scores` are the user's, at the audited rows. With no mapped table, a sequential map is fitted."""
    data, label = audit.data, audit.data.original.label
    if label is None or not data.before.names:
        return None
    # Often only approved people have a label. A model learns from those, and decides on everyone.
    usable = np.full(len(label), True) if own_scores is None else ~np.isnan(own_scores)
    held, weights = usable & (data.folds == 0), data.weights
    known = ~np.isnan(label[held])
    if np.bincount(label[held][known].astype(int), minlength=2).min() < _FEWEST_ROWS:
        return None
    trial, breakdowns, found = (
        _Trial(audit, label, usable & ~held, held),
        [each[held] for each in audit.breakdowns],
        [],
    )
    families = (trial.columns_dropped(), trial.mapped(map_needs_group), trial.repaired(own_scores))
    for family in tracked("Trying alternatives", families):
        try:
            with quietly():
                candidates = list(family)
        except FairmapError as error:
            notice(f"Some alternatives could not be tried. {error}")
            continue
        for each in candidates:
            approved = 1.0 * top_share(each.scores, weights[held], approve)
            ratio = worst_ratio(impact_tables(each.name, approved, None, breakdowns, weights[held]))
            auc = float(
                roc_auc_score(label[held][known], each.scores[known], sample_weight=weights[held][known])
            )
            gain = None
            if own_scores is not None and each.kind != "own":
                rows = np.flatnonzero(held)[known]
                gain = auc_gain(
                    each.scores[known],
                    own_scores[rows],
                    label[rows] == 1,
                    weights[rows],
                    data.original.people[rows],
                )
            found.append(Alternative(each.kind, each.name, each.needs_group, auc, ratio, gain))
    return found


@dataclass(frozen=True)
class _Trial:
    audit: Audit
    label: Floats
    training: Mask
    held: Mask

    def columns_dropped(self) -> Iterator[_Candidate]:
        data, values = self.audit.data, self.audit.data.before.values
        yield _Candidate(
            "raw", "Trees on every column, the group too", True, self._scores(values, with_group=True)
        )
        yield _Candidate("dropped", "Trees without the group", False, self._scores(values))
        leaks = sorted(
            (leak for leak in self.audit.protection.columns if leak.before is not None),
            key=lambda leak: leak.before or 0,
        )
        for count in (count for count in _PROXIES if count < len(leaks)):
            names = [leak.column for leak in leaks[:count]]
            scores = self._scores(np.where(np.isin(data.before.names, names), 0, values))
            yield _Candidate("proxies", f"Trees without the group and {listed(names)}", False, scores)

    def mapped(self, needs_group: bool | None) -> Iterator[_Candidate]:
        before = self.audit.data.before.values
        repaired = self.audit.mapped if self.audit.repaired is None else self.audit.repaired
        if repaired is None or np.array_equal(repaired, before, equal_nan=True):
            frame, roles = self._frame()
            fixed = [name for name in frame if name.startswith("fixed")]
            unfitted = SequentialMap(**roles, label="label", favourable=1, fixed=fixed)
            mapped = unfitted.fit(frame[self.training], sample_weight=self._weights).transform(frame)
            names = [f"column {j}" for j in range(before.shape[1])]
            # A column that the map leaves out is no use to the model.
            repaired, needs_group = mapped.reindex(columns=names, fill_value=0).to_numpy(float), True
        lots = RowGenerator.numbered(0, len(before)).uniform()
        for amount in _AMOUNTS:
            scores = self._scores(np.where(lots[:, None] < amount, repaired, before))
            yield _Candidate("map", f"Trees on the mapped table, amount {amount:g}", needs_group, scores)

    def repaired(self, own_scores: Floats | None) -> Iterator[_Candidate]:
        data, whose = self.audit.data, "the trees'" if own_scores is None else "your"
        if own_scores is None:
            # A repair must be fitted on scores of rows that the model did not learn from.
            scores: Floats = np.zeros(len(self.held))
            for rows in (self.held, *(self.training & (data.folds == fold) for fold in (1, 2))):
                scores[rows] = self._scores(data.before.values, scored=rows)
        else:
            scores = own_scores
            yield _Candidate("own", "Your score", None, scores[self.held])
        frame, roles = self._frame()
        frame = frame.drop(columns="label").assign(score=scores)
        for blind, how in ((False, "told the group"), (True, "blind")):
            with suppress(FairmapError):  # a small group has no rows to be fitted on
                fitted = ScoreRepair(**roles, score="score", blind=blind).fit(
                    frame[self.training], sample_weight=self._weights
                )
                fair = fitted.transform(frame[self.held])["score"].to_numpy(float)
                yield _Candidate("score", f"ScoreRepair of {whose} score, {how}", not blind, fair)

    @property
    def _weights(self) -> Floats:
        return self.audit.data.weights[self.training]

    def _frame(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The audited rows under plain names, and the roles that read them."""
        data = self.audit.data
        view = data.before.beside(data.carried_as("fixed"))
        names = [f"{'column' if j < len(data.before.names) else 'fixed'} {j}" for j in range(len(view.names))]
        # Groups too small to judge are not worth a fit that fails for want of them.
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
        data, fixed = self.audit.data, self.audit.data.carried_as("fixed")
        scored = self.held if scored is None else scored
        table, rows = (
            np.column_stack([values, fixed.values, data.groups * with_group]),
            self.training & ~scored & ~np.isnan(self.label),
        )
        scales = FeatureScales.learn(table, np.r_[data.before.categorical, fixed.categorical, True])
        model = MODELS["trees"].fit(
            scales, table[rows], self.label[rows].astype(int), data.weights[rows], balanced=False
        )
        return model.probabilities(table[scored], 2)[:, 1]

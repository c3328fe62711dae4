"""The audit's figures by name. The report's headline, `require` and the search all look them up here.

docs/glossary.md says what each figure means.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from fairmap.auditing.audit import Audit
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.impact import worst_ratio, worst_weighted_ratio
from fairmap.auditing.metrics.regression import strongest_r2

Figure = float | Estimate | None  # None if the figure cannot be measured, or is undefined
Figures = dict[str, float | None]


class Sense(IntEnum):
    """Whether a lower or a higher value of a metric is better."""

    LOWER = -1
    NEITHER = 0
    HIGHER = 1


@dataclass(frozen=True)
class Metric:
    """A named figure, and the function that reads it from an audit."""

    name: str
    sense: Sense
    measure: Callable[[Audit], Figure]
    judges_protection: bool = False  # if so, a requirement on this metric replaces the gate of `run`
    needs_attackers: bool = True  # if not, an audit of the user's own decisions has the figure too


def _pc(audit: Audit, *, protected_only: bool) -> Figure:
    """Return Pc, the share of mapped rows that a classifier calls privileged (equation 21 of Fair Mapping).

    If there are classifiers that were trained on the map's training rows, the lowest of their shares counts. Otherwise
    the classifier is trained out of fold on the audited rows.
    """
    if audit.mapped is not None and audit.group_models:
        rows = audit.mapped[audit.data.protected] if protected_only else audit.mapped
        return min(float(np.mean(classify(rows) == 0)) for classify in audit.group_models)
    transformation = audit.transformation
    if transformation is None:
        return None
    return transformation.pc_protected if protected_only else transformation.pc_all


def _pc_shuffled(audit: Audit) -> Figure:
    """Return the lowest share of rows that a classifier assigns to the random group to which they were mapped."""
    if audit.edited is None:
        return None
    wanted, rows = audit.edited
    return min(float(np.mean(classify(rows) == wanted)) for classify in audit.group_models)


def _bad_rate(audit: Audit, *, before: bool) -> Figure:
    """Return the bad rate among the people whom the user's model approves, before or after its repair."""
    if audit.swaps:
        return audit.swaps.bad_rate_before if before else audit.swaps.bad_rate
    return audit.own_models[0].bad_rate if audit.own_models else None


def _largest_adjustment(audit: Audit) -> Figure:
    """Return the furthest that a repair moved anyone's rank by score. It is 0 if a map changed no score."""
    if audit.swaps:
        return audit.swaps.largest_rank_change
    return 0 if audit.subjects and audit.data.tables.mapped is not None else None


def _at(path: str) -> Callable[[Audit], Any]:
    """Return the function that follows a dotted path of attributes from an audit. It gives None if any part is None."""
    return lambda audit: reduce(
        lambda part, name: None if part is None else getattr(part, name), path.split("."), audit
    )


def _with_before(name: str, sense: Sense, before: str, after: str) -> list[Metric]:
    """Return the metrics `name` of the written table and `name`_before of the original, given the path of each."""
    return [Metric(f"{name}_before", NEITHER, _at(before)), Metric(name, sense, _at(after))]


LOWER, NEITHER, HIGHER = Sense
# In each lambda, `a` is the `Audit`.
_OF_FAIRNESS = [
    *_with_before("parity_gap", LOWER, "decisions_before.parity_gap", "decisions.parity_gap"),
    *_with_before("tpr_gap", LOWER, "decisions_before.true_positive_gap", "decisions.true_positive_gap"),
    *_with_before("fpr_gap", LOWER, "decisions_before.false_positive_gap", "decisions.false_positive_gap"),
    Metric("disparate_impact", HIGHER, _at("decisions.disparate_impact")),
    Metric("impact_ratio_before", NEITHER, lambda a: worst_ratio(a.impact[0]) if a.impact else None),
    Metric("impact_ratio", HIGHER, lambda a: worst_ratio(a.impact[-1]) if a.impact else None),
    Metric(
        "impact_ratio_weighted", HIGHER, lambda a: worst_weighted_ratio(a.impact[-1]) if a.impact else None
    ),
]
#: The figures that describe one set of decisions, so that an alternative to those can be held to them too.
OF_DECISIONS = [
    *_OF_FAIRNESS,
    *_with_before("accuracy", HIGHER, "decisions_before.accuracy", "decisions.accuracy"),
    Metric("accuracy_commonest", NEITHER, _at("decisions_before.accuracy_of_commonest")),
    Metric("score_auc_before", NEITHER, lambda a: a.own_models[0].auc if a.own_models else None),
    Metric("score_auc", HIGHER, lambda a: a.own_models[-1].auc if a.own_models else None),
    Metric("bad_rate_before", NEITHER, lambda a: _bad_rate(a, before=True)),
    Metric("bad_rate", LOWER, lambda a: _bad_rate(a, before=False)),
]
_WITHOUT_ATTACKERS = [
    *OF_DECISIONS,
    Metric("largest_adjustment", LOWER, _largest_adjustment),
    # The fairness and the accuracy of a model of a numeric label.
    *_with_before("r2", HIGHER, "amounts.before.r2", "amounts.written.r2"),
    *_with_before("mean_gap", LOWER, "amounts.before.mean_gap", "amounts.written.mean_gap"),
    *_with_before("ks", LOWER, "amounts.before.ks", "amounts.written.ks"),
    Metric(
        "shift", LOWER, lambda a: None if a.shifts is None else max((s.distance for s in a.shifts), default=0)
    ),
]
_REGISTERED = [
    # Protection: how well the group can be guessed.
    Metric("chance", NEITHER, _at("data.chance")),
    Metric("ber_before", NEITHER, _at("protection.before.ber")),
    Metric("ber", HIGHER, _at("attack.ber"), judges_protection=True),
    Metric("ber_og", HIGHER, _at("attack_og.ber"), judges_protection=True),
    Metric("ber_file", HIGHER, _at("protection.whole_file.ber"), judges_protection=True),
    Metric("identified", LOWER, _at("protection.whole_file.identified"), judges_protection=True),
    Metric("r2_sensitive_before", NEITHER, lambda a: strongest_r2(a.regressions_before)),
    Metric("r2_sensitive", LOWER, lambda a: strongest_r2(a.regressions), judges_protection=True),
    Metric("lookup", LOWER, _at("lookup.best.gain")),
    Metric("lookup_deleted", NEITHER, _at("lookup.gain_deleted")),
    Metric("lookup_linked", LOWER, _at("lookup.gain_linked")),
    Metric("impossible", LOWER, _at("impossible.share")),
    Metric("sacc", LOWER, _at("attack.accuracy")),
    Metric("sacc_og", LOWER, _at("attack_og.accuracy")),
    Metric("mi", LOWER, _at("attack.mutual_information")),
    Metric("mi_og", LOWER, _at("attack_og.mutual_information")),
    # Cost: how much the rows changed.
    Metric("cells_changed", LOWER, _at("cost.all.cells_changed")),
    Metric("moved_prot", LOWER, _at("cost.protected.moved")),
    Metric("moved_priv", LOWER, _at("cost.privileged.moved")),
    Metric("fid_all", HIGHER, _at("cost.all.fidelity")),
    Metric("fid_priv", HIGHER, _at("cost.privileged.fidelity")),
    Metric("fid_prot", HIGHER, _at("cost.protected.fidelity")),
    Metric("diversity", NEITHER, _at("cost.diversity_ratio")),
    Metric("copies", LOWER, _at("cost.copies_after")),
    Metric(
        "copies_unique", LOWER, lambda a: a.real_copies.rows / a.real_copies.of if a.real_copies else None
    ),
    Metric("statistics_missed", LOWER, _at("statistics.share")),
    # Transformation: whether mapped rows pass for rows of the target group.
    Metric("pc_prot", HIGHER, lambda a: _pc(a, protected_only=True)),
    Metric("pc_all", HIGHER, lambda a: _pc(a, protected_only=False)),
    Metric("pc_shuffled", HIGHER, _pc_shuffled),
    *(replace(metric, needs_attackers=False) for metric in _WITHOUT_ATTACKERS),
    # A model that the audit trains, before and after mapping.
    *_with_before("auc", HIGHER, "ranking.auc_before", "ranking.auc"),
    Metric("rank_kept", HIGHER, _at("ranking.rank_kept")),
    Metric("flips", LOWER, _at("ranking.flips")),
    Metric("unsteady", LOWER, _at("unsteady")),
    Metric(
        "certified_gap",
        LOWER,
        lambda a: a.certificate.gap if a.certificate and a.certificate.covers_all else None,
        judges_protection=True,
    ),
]
METRICS = {metric.name: metric for metric in _REGISTERED}


def figures_of(audit: Audit, names: Iterable[str] = METRICS) -> Figures:
    """Return the named figures as plain floats, without their intervals.

    A repair that was fitted on group probabilities always looks fair by those probabilities. So its fairness is taken
    from the rows whose group is known, and is None if they are too few.
    """
    figures: Figures = {}
    is_circular = not audit.given_models and audit.probabilities and audit.probabilities.is_fitted_on_them
    for name in names:
        metric, figure = METRICS[name], None
        if is_circular and any(name == fair.name for fair in _OF_FAIRNESS) and not name.endswith("_before"):
            if audit.known_model:
                figure = metric.measure(Audit(audit.data, given_models=[audit.known_model]))
        elif audit.attackers or not metric.needs_attackers:
            figure = metric.measure(audit)
        value = figure.value if isinstance(figure, Estimate) else figure
        figures[name] = None if value is None else float(value)
    return figures

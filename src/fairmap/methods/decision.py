"""`DecisionRepair`: the most accurate decisions at one cut-off that are fair by a chosen criterion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.methods.decision_cost import REFIT_FIGURES, cost_in_words, held_out_figures, refit_figures
from fairmap.methods.decision_rows import ScoredRows
from fairmap.methods.estimator import Name
from fairmap.methods.inputs import FitInput
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.scoring import ScoreKeywordMixin, outcomes
from fairmap.methods.settings import (
    BOOLEAN,
    Constraint,
    Constraints,
    number,
    one_of,
    seed_from,
)
from fairmap.models.decisions.correction import Correcting, Fitted
from fairmap.models.decisions.problem import CRITERIA, CRITERION_NAMES, Goal, Problem
from fairmap.transport.decisions import Decider
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.schema import Schema

# The user is told if the share approved is further than this from `approve`.
_NOTABLE_SHARE = 0.03


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionRepair(ScoreKeywordMixin, MapEstimator):
    """Correct a model's score so that the decisions at one cut-off are fair, and as accurate as possible.

    By default the correction adds one number to the scores of each group, so the order within a group is kept. With
    ``blind=True`` it is a sum of step functions of the other columns. Those columns serve as proxies for the group: the
    correction does not read the group, but it is built to act on it. Decisions that are already fair are not changed.

    `transform` returns the table with the corrected score, and a column that holds 1 where that score reaches
    `cutoff_` and 0 elsewhere. The same record always gets the same decision. `explain` lists the terms of one person's
    score, and `to_sql` writes the correction as a query. Cross-validation scores the repair by its accuracy.

    Parameters
    ----------
    score : str or int
        The column that holds the model's score. It should be scored out of sample, as new people will be.
    approve : float, optional
        The share of people to approve.
    cutoff : float, optional
        The score from which a person is approved today, in place of `approve`. The share approved may then change.
        With neither, the cut-off is the score at which the favourable label has a probability of 0.5.
    lower_is_better : bool, default=False
        Whether a lower score is better, as with a risk. People are then approved up to the cut-off.
    criterion : {"parity", "opportunity", "odds"}, default="parity"
        What must be equal in all groups: the approval rate, the true-positive rate, or both the true-positive and the
        false-positive rate. The last two need a label. Fairlearn's names, such as "equalized_odds", are accepted too.
    tolerance : float, default=0.0
        The largest gap that is allowed between two groups' rates.
    min_ratio : float, optional
        The lowest impact ratio that is allowed, such as 0.8, in place of a `tolerance` for parity. The fit aims above
        it by a margin for sampling error, so that it holds for new people too.
    max_adjustment : float, optional
        The most that anyone's rank by score may move, from 0 to 1. With 0.1 and ``approve=0.8``, the lowest-scoring 10%
        of people are always declined and the highest-scoring 70% always approved, and all of those keep their scores.
        Ranks are measured among the scores that the repair was fitted on. By default there is no limit.
    group_probabilities : dict, optional
        The column with each group's probability, such as ``{"Black": "p_black", "White": "p_white"}``, in place of
        `sensitive`. The criterion is then met by the linear estimate of the groups' rates, and the correction is a sum
        of step functions of those columns, or of the other columns if `blind`. That may leave much of the true
        disparity. To measure it, let `sensitive` name a column with the true group of some rows.
    blind : bool, default=False
        If True, the group is needed only for fitting. The correction then reads every number and category that has
        no role. Name a column in `keep` to exclude it.
    monotone : dict, optional
        For a blind correction, the direction in which a numeric column may move it. With ``{"income": 1, "ltv": -1}``
        the corrected score never falls as income rises, and never rises with ltv, at a given score.
    randomise : bool, default=False
        Let each group have several cut-offs. A hash of each person's `id` or record chooses which one applies to them.
        Equalised odds can seldom be reached otherwise. Such a repair cannot be exported to SQL.
    decision_column : str, default="decision"
        The name of the column that `transform` adds.

    Attributes
    ----------
    cutoff_ : float
        The cut-off on the corrected score.
    held_out_ : dict
        What the repair achieves on rows that it was not fitted on, by cross-validation. It has ``approved``,
        ``accuracy``, ``impact_ratio``, ``parity_gap``, ``tpr_gap`` and ``fpr_gap``, each also with the suffix
        ``_before``. The suffixes ``_low`` and ``_high`` give the ends of a 95% interval. With a label, ``auc`` is the
        AUC of the unrepaired score. ``changed_on_refit`` and ``declines_changed_on_refit`` are the shares of the
        decisions, and of the declines, that change if the repair is fitted again on nine tenths of the rows.
    unmet_ : str or None
        If the criterion could not be met, a sentence that names the group and the reason. The repair then leaves the
        least gap that it could reach. A loaded map does not have this attribute.

    References
    ----------
    Hardt, Price and Srebro (2016). Equality of opportunity in supervised learning.

    Xian, Yin and Zhao (2023). Fair and optimal classification via post-processing.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairmap import DecisionRepair
    >>> table = pd.DataFrame({"sex": list("FFFFMMMM"), "points": [510, 560, 610, 660, 590, 640, 690, 740]})
    >>> repair = DecisionRepair(sensitive="sex", privileged="M", score="points", approve=0.5).fit(table)
    >>> repair.predict(table).tolist()
    [0, 0, 1, 1, 0, 0, 1, 1]
    """

    score: Name | None = None
    approve: float | None = None
    cutoff: float | None = None
    lower_is_better: bool = False
    criterion: str = "parity"
    tolerance: float = 0.0
    min_ratio: float | None = None
    max_adjustment: float | None = None
    group_probabilities: Mapping[str, Name] | None = None
    blind: bool = False
    monotone: Mapping[Name, int] | None = None
    randomise: bool = False
    decision_column: str = "decision"

    parameter_constraints: ClassVar[Constraints] = {
        "approve": number(
            "the share of people who are approved, between 0 and 1",
            lambda share: 0 < share < 1,
            "For a cut-off on the score itself, use `cutoff`.",
        ).or_none(),
        "cutoff": number("a finite number", math.isfinite).or_none(),
        "lower_is_better": BOOLEAN,
        "criterion": one_of(*CRITERION_NAMES),
        "tolerance": number("a gap between two rates from 0 to 1, such as 0.02", lambda gap: 0 <= gap <= 1),
        "min_ratio": number("over 0 and at most 1, such as 0.8", lambda ratio: 0 < ratio <= 1).or_none(),
        "max_adjustment": number(
            "a share of the ranks from 0 to 1, such as 0.1", lambda share: 0 <= share <= 1
        ).or_none(),
        "blind": BOOLEAN,
        "monotone": Constraint(
            "a dict with each column's direction, as in {'income': 1}",
            lambda directions: isinstance(directions or {}, Mapping),
        ),
        "randomise": BOOLEAN,
    }
    saved_attributes: ClassVar[tuple[str, ...]] = ("held_out_",)
    changed_roles: ClassVar[tuple[str, ...]] = ("keep", "numeric")

    __metadata_request__predict = {"sensitive_features": True}  # noqa: RUF012

    @property
    def _criterion(self) -> str:
        return CRITERION_NAMES[self.criterion]

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> Self:
        """Learn the correction from a scored table, and state its cost on held-out rows in a notice.

        Parameters
        ----------
        X, y, sample_weight, sensitive_features
            The same as for any map. Rows with a blank score or a blank group are not used.

        Returns
        -------
        self
        """
        self.check_settings()
        given = FitInput.of(X, y, sensitive_features, self.get_params())
        table, weights = given.weighted_table(sample_weight)
        sign = -1 if self.lower_is_better else 1
        cutoff = None if self.cutoff is None else sign * float(self.cutoff)
        goal = Goal(
            self._criterion, self.tolerance, self.min_ratio, self.approve, cutoff, self.max_adjustment
        )
        is_additive = self.blind or bool(self.group_probabilities)
        rows = ScoredRows.read(table, weights, given, reads_columns=self.blind)
        schema = rows.schema
        if table.header.find(self.decision_column) in schema.output_names(keep_sensitive=True):
            raise FairmapError(
                f"The table already has a column {quoted(self.decision_column)}. Give the new decisions another "
                "name, as with `decision_column=new_decision`, or leave the old ones out with `drop`."
            )
        correcting, order = rows.correcting(
            goal, sign, self.monotone or {}, is_additive=is_additive, randomise=self.randomise
        )
        with threadpool_limits(1, "blas"):
            fitted = correcting.fit()
            self.held_out_ = held_out_figures(correcting, rows.people[order], rows.known_groups()[order])
            self.held_out_ |= refit_figures(correcting, fitted, rows.people[order])
        self.unmet_ = None if fitted.is_met else self._why_unmet(correcting, fitted, schema.groups.names)
        self._give_notices(fitted, schema, correcting.problem.unmeasured)
        scorer = fitted.correction.negated() if self.lower_is_better else fitted.correction
        decider = Decider(
            scorer, sign * fitted.cutoff, self.lower_is_better, schema.columns[0].name, self.decision_column
        )
        keying = rows.keying() if self.randomise else None
        seed = str(seed_from(self.random_state))
        return self._set_fitted_map(
            FittedMap(
                schema, [], seed, keying, self._provenance(given.added), rows.profile(), decider=decider
            )
        )

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Decide each row.

        Parameters
        ----------
        X, sensitive_features
            The same as for `transform`.

        Returns
        -------
        ndarray of shape (n_rows,)
            1 for an approved row and 0 for a declined one. A row with a blank score gets NaN.
        """
        frame = self._frame(X, sensitive_features)[0]
        decisions = self.mapper().map_frame(frame, by_index=not isinstance(X, Mapping))[self.decision_column]
        return decisions.to_numpy(float if decisions.hasnans else int)

    def _accuracy(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Return the share of the decisions that agree with the outcomes, among the rows that have both."""
        decisions = self.predict(X, sensitive_features=sensitive_features)
        labels = outcomes(X, y, self.schema_.roles)
        weights = ~np.isnan(decisions + labels) * (1 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(decisions == labels, weights=weights))

    def facts(self) -> dict[str, Any]:
        figures = {
            name: round(self.held_out_[name], 4) for name in ("auc", *REFIT_FIGURES) if name in self.held_out_
        }
        facts = {"cutoff": self.cutoff_, "held_out": cost_in_words(self.held_out_, self._criterion)} | figures
        if limit := getattr(self._fitted.decider and self._fitted.decider.scorer, "limit", None):
            facts["scores_corrected"] = f"from {limit.edges[0]:.10g} to {limit.edges[-1]:.10g}"
        return facts

    def _set_fitted_map(self, fitted: FittedMap) -> Self:
        if fitted.decider is None:
            raise ValueError("A decision repair has no decider.")
        self.cutoff_ = fitted.decider.cutoff
        return super()._set_fitted_map(fitted)

    def check_settings(self) -> None:
        """Raise `FairmapError` if a keyword has an invalid value, or contradicts another."""
        super().check_settings()
        if self.approve is not None and self.cutoff is not None:
            raise FairmapError("Give either `approve` or `cutoff`, not both.")
        if self.min_ratio is not None and (self.tolerance or self._criterion != "parity"):
            raise FairmapError(
                "`min_ratio` bounds the ratio of approval rates, so it cannot be combined with `tolerance` or with "
                "another `criterion`."
            )
        if self.monotone and not self.blind:
            raise FairmapError(
                "`monotone` constrains the step functions of a blind correction, so it needs `blind=True`."
            )
        if self.randomise and (self.blind or self.group_probabilities):
            raise FairmapError(
                "`randomise=True` draws among a group's cut-offs, so it needs each row's group when it is applied."
            )

    def _why_unmet(self, correcting: Correcting, fitted: Fitted, names: Sequence[str]) -> str:
        """Name the groups that stay furthest apart, the reason, and the settings that would meet the criterion."""
        problem, approved = correcting.problem, correcting.approved(fitted.correction, fitted.cutoff)
        if problem.misses_share(approved):
            return (
                f"The repair would approve {np.average(approved, weights=problem.weights):.0%} of people, and not "
                f"{self.approve:.0%}, because too many people have the same score, or nearly the same. Use a finer "
                f"score{'' if correcting.is_additive else ', or `randomise=True`'}."
            )
        rates, gaps = problem.criterion_rates(approved)
        widest = int(gaps.argmax())
        low, high = np.nanargmin(rates[widest]), np.nanargmax(rates[widest])
        rate = {None: "approval", 1: "true-positive", 0: "false-positive"}[CRITERIA[self._criterion][widest]]
        remedies = [self._reachable_setting(problem, rates)]
        if self.max_adjustment is not None:
            reason = f"no rank may move by more than {self.max_adjustment:g}"
            remedies.append("a larger `max_adjustment`")
        elif correcting.is_additive:
            reason = (
                "the columns that the correction may read say too little about the group, or the scores near the "
                "cut-off are too close together for added points"
            )
        elif self._criterion == "odds":
            reason = "one cut-off for each group cannot equalise two rates at once"
        else:
            reason = "too many people share a score, and those get the same decision"
        if self.blind and not self.group_probabilities:
            remedies.append("`blind=False`")
        elif not (correcting.is_additive or self.randomise):
            remedies.append("`randomise=True`")
        return (
            f"No {'blind correction' if self.blind else 'cut-offs'} can meet the criterion: the {rate} rate of "
            f"{quoted(names[int(low)])} stays at {rates[widest, low]:.3f}, against {rates[widest, high]:.3f} for "
            f"{quoted(names[int(high)])}, because {reason}. To meet it, use {' or '.join(remedies)}."
        )

    def _reachable_setting(self, problem: Problem, rates: Floats) -> str:
        """Name the `tolerance` or the `min_ratio` that these rates, of shape (n_rates, n_groups), meet."""
        ratios = rates / np.fmax.reduce(rates, axis=1, keepdims=True).clip(1e-12)
        if self.min_ratio is None:
            gap = np.nanmax(np.fmax.reduce(rates, axis=1, keepdims=True) - rates)
            return f"a larger `tolerance` ({math.ceil(100 * gap) / 100:g} can be met)"
        # The fit aims above `min_ratio`, so the setting must be lower than the ratio that was reached.
        for ratio in np.arange(math.ceil(100 * self.min_ratio) - 1, 0, -1) / 100:
            if not (ratios < problem.ratios_to_aim_at(ratio)).any():
                return f"a lower `min_ratio` ({ratio:g} can be met)"
        return "a lower `min_ratio`"

    def _give_notices(self, fitted: Fitted, schema: Schema, unmeasured: Sequence[int]) -> None:
        correction = fitted.correction
        if unmeasured:
            notice(
                f"These groups are too small to measure, so they do not steer the repair or count in its figures: "
                f"{listed(schema.groups.names[g] for g in unmeasured)}. To include them, merge them with `group`."
            )
        if self.unmet_:
            notice(self.unmet_)
        elif not (
            correction.constant
            or correction.functions
            or (correction.shifts and correction.shifts.amounts.any())
        ):
            notice("One cut-off for everyone already meets the criterion, so no score is changed.")
        if self.blind and correction.functions:
            notice_columns_read(
                "The correction reads", [schema.columns[f.bins.column].name for f in correction.functions]
            )
        wanted = None if self.unmet_ else self.approve
        if wanted and abs(self.held_out_.get("approved", wanted) - wanted) > _NOTABLE_SHARE:
            notice(
                f"The repair approves about {self.held_out_['approved']:.0%} of people, and not {self.approve:.0%}. "
                "That happens where many people share a score, or where there are few rows."
            )
        notice(cost_in_words(self.held_out_, self._criterion))


DecisionRepair.expose_score(DecisionRepair._accuracy)


def notice_columns_read(subject: str, names: Sequence[str]) -> None:
    """List the columns through which a blind repair changes people's scores. `subject` begins the sentence."""
    notice(
        f"{subject} {listed(names, len(names))}. Name a column in `keep` if it must not affect decisions, as another "
        "protected attribute must not."
    )

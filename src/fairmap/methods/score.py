"""Post-process the scores of an existing model, so that decisions based on them treat the groups alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import kolmogi
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import auc_estimate
from fairmap.encoding.binning import FEW_VALUES, hides_rare_numbers, rare_numbers
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.settings import OwnBinSettings, ValueSamplerSettings
from fairmap.encoding.strata import FEWEST_ROWS, Strata
from fairmap.encoding.variables import encode
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.methods.decision_cost import REFIT_FIGURES, changes_on_refit, nine_tenths
from fairmap.methods.decision_rows import score_column
from fairmap.methods.estimator import Name
from fairmap.methods.scoring import ScoreKeywordMixin, outcomes
from fairmap.methods.settings import BOOLEAN, Constraints, one_of
from fairmap.models.chain import MOST_ROWS
from fairmap.models.fair_levels import fit_fair_levels
from fairmap.models.quantiles import fit_quantiles
from fairmap.models.schema import learn_schema
from fairmap.models.settings import FitSettings
from fairmap.models.trees import inputs_of, is_binary
from fairmap.randomness import RowGenerator, value_keys
from fairmap.table.learning import notice_telling_carried
from fairmap.table.people import RARE_BELOW, share_in_crowds
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in
from fairmap.transport.fitted_map import FittedMap, Provenance
from fairmap.transport.keying import FEW_EQUALS, CellKeys
from fairmap.transport.schema import Schema
from fairmap.transport.scores import LevelScores, MatchScores
from fairmap.transport.step import Batch, Step

# Equal scores stay equal if they are at most this share of a group, since that shifts its rate at any cut-off by under
# half a percentage point. A larger block of equal scores is spread over its ranks at random.
_LARGEST_KEPT_TIE = 0.01
# The number of levels in a blind repair. Each holds about 1.5% of the rows, so the share of rows above a cut-off can
# only be set in steps of about that size.
_BLIND_LEVELS = 64
# The temperature for choosing a level, as a fraction of the scores' variance. It blurs a score by about 3% of a
# standard deviation.
_BLIND_TEMPERATURE = 0.002
# The user is told if a blind repair surely leaves a wider gap than this between two groups' rates at some cut-off.
_NOTABLE_GAP = 0.05
# The most rows on which the decisions of a fit are compared with those of its refits.
_COMPARED_ROWS = 20_000


@dataclass(kw_only=True, eq=False, repr=False)
class ScoreRepair(ScoreKeywordMixin, BaseMap):
    """Give a model's scores the same distribution in every group, so that any cut-off treats the groups alike.

    Each score is replaced by the target distribution's quantile at the score's within-group rank. The order of two
    people in the same group and stratum is never reversed. Only a score that over 1% of a group share is split at
    random. The other columns are carried over unchanged.

    With `fixed` columns, each stratum of those columns is repaired separately. If the true label is a fixed column, the
    groups get equal score distributions within each outcome.

    Unlike in the other methods, `partial` defaults to "geometric", because a random partial repair would change the
    order of people. The ``score`` method, which cross-validation calls, gives the repaired scores' AUC.

    Parameters
    ----------
    score : str or int
        The column to repair.
    target : {"barycenter", "privileged"}, default="barycenter"
        The target distribution. The groups' barycenter changes the scores least. "privileged" leaves the scores of the
        privileged group unchanged.
    blind : bool, default=False
        If True, the map does not need the group when it is applied, and predicts the group from the other columns
        instead. The target must then be the barycenter, and the order within a group is not preserved.
    keep_ties : bool, default=False
        Give equal scores of one group the same repaired score, however many people share them. The map then draws
        nothing at random, and `to_sql` can export it, but a cut-off near such a score no longer treats groups alike.

    References
    ----------
    Chzhen, Denis, Hebiri, Oneto and Pontil (2020). Fair regression with Wasserstein barycenters.

    Xian, Yin and Zhao (2023). Fair and optimal classification via post-processing.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairmap import ScoreRepair
    >>> table = pd.DataFrame({"sex": list("FFFMMM"), "name": list("abcdef"), "p": [0.1, 0.2, 0.3, 0.5, 0.8, 0.9]})
    >>> ScoreRepair(sensitive="sex", privileged="M", score="p").fit_transform(table).to_dict("list")
    {'name': ['a', 'b', 'c', 'd', 'e', 'f'], 'p': [0.3, 0.5, 0.6, 0.3, 0.5, 0.6]}
    """

    score: Name | None = None
    target: str = "barycenter"
    blind: bool = False
    keep_ties: bool = False
    partial: str = "geometric"

    # The score is repaired by its own quantiles, so the models of exact values within a bin would go unused.
    fit_settings: ClassVar[FitSettings] = FitSettings(
        own_bins=OwnBinSettings(enabled=False),
        value_samplers=ValueSamplerSettings(enabled=False),
    )
    takes_weights: ClassVar[bool] = True
    hides_groups: ClassVar[bool] = False
    # People who share one score and one random draw can shift the rate at a cut-off by at most their share of the rows.
    harmless_crowd: ClassVar[float] = 0.02
    parameter_constraints: ClassVar[Constraints] = {
        "target": one_of(*TARGETS),
        "blind": BOOLEAN,
        "keep_ties": BOOLEAN,
    }
    changed_roles: ClassVar[tuple[str, ...]] = ("keep", "fixed", "numeric", "label")

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        """Learn a schema in which the score is the only mapped column, and return it with the encoded table.

        Columns without a role are carried. A blind repair has to read them, so it makes them fixed columns instead.
        """
        if self.blind and self.target == "privileged":
            raise FairmapError(
                "A blind repair does not know each row's group, so it cannot leave the privileged group unchanged. "
                "Leave out either `target` or `blind`."
            )
        options = {**settings, "map_label": False}
        if self.label is not None and self.label in as_list(self.fixed):
            options |= {"label": None, "favourable": None}
        roles = Roles.resolve(table.header, options)
        score = score_column(table, roles, settings["score"])
        has_role = {*roles.sensitive, *roles.carried, *roles.fixed, *roles.drop}
        others = [name for name in table.header.labels if name not in {*has_role, score}]
        predictors, carried = (others, []) if self.blind else ([], others)
        notice_telling_carried(table, roles, carried)
        roles = replace(
            roles, fixed=roles.fixed + predictors, keep=roles.keep + carried, numeric=[*roles.numeric, score]
        )
        # A score is often a formula of the other columns. Constraints are turned off, because restoring that formula
        # would undo the repair.
        schema, data = learn_schema(
            table, roles, self.fit_settings, with_rules=False, store_rows=self.store_rows
        )
        self._score_place = j = [variable.name for variable in data.variables].index(score)
        variables = list(schema.variables)
        encoder = variables[j].encoder
        if isinstance(encoder, Discretiser):
            # An extreme score is an ordinary number, not a sentinel, and must keep its place in the order.
            without_sentinels = replace(
                encoder, amount_range=encoder.support[[0, -1]], empty_gaps=np.zeros_like(encoder.empty_gaps)
            )
            variables[j] = replace(variables[j], encoder=without_sentinels)
        # Only the columns that the user fixed define strata. The predictors of a blind repair do not.
        stratifying = [replace(v, fixed=v.fixed and v.name not in predictors) for v in variables]
        return replace(schema, variables=variables), replace(data, variables=stratifying)

    def _auc(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Return the AUC of the repaired scores, among the rows that have a score and an outcome."""
        frame = self._frame(X, sensitive_features)[0]
        name = self.schema_.columns[self._score_column].name
        scores = numbers_in(Table(self.mapper().map_frame(frame), self.decimal), name, "the `score`")
        labels = outcomes(X, y, self.schema_.roles)
        rows = ~np.isnan(scores + labels)
        weights = np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, float)
        area = auc_estimate(labels[rows] == 1, scores[rows], weights[rows])
        return area.value if area else np.nan

    @property
    def _score_column(self) -> int:
        return next(
            j for j, column in enumerate(self.schema_.columns) if column.name not in self.schema_.roles.fixed
        )

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> CellKeys:
        return CellKeys.learn(schema, table)

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Return the step that repairs the score. Rows with a blank score or a blank group are not used."""
        j = self._score_place
        data, group_places = data[~np.isnan(data.values[:, j])].with_known_groups()
        if missing := [name for g, name in enumerate(data.group_names) if g not in data.groups]:
            raise FairmapError(
                f"The score is blank in every row of the group {listed(missing)}. Fill in those scores, or "
                "remove those rows."
            )
        strata, sizes = Strata.learn(data), np.bincount(data.groups)
        data = (
            data.as_effective_sample().at_most(MOST_ROWS, rng)
            if self.blind
            else data.as_repeated_rows(3 * MOST_ROWS)
        )
        scores = data.values[:, j]
        varying_fixed = [
            variable.name
            for variable, column in zip(data.variables, data.values.T, strict=True)
            if variable.fixed and np.ptp(variable.encoder.code(column))
        ]
        if len(strata) == 1 and varying_fixed:
            raise FairmapError(
                f"There are too few rows to repair the score separately by {listed(varying_fixed)}: no split on the "
                f"`fixed` columns leaves {FEWEST_ROWS} rows of every group on both sides. The smallest group, "
                f"{quoted(data.group_names[int(sizes.argmin())])}, has {sizes.min():,} rows in all. "
                "Merge small groups with `group`, or leave out `fixed`."
            )
        assigned = strata.assign(data.variables, data.values)
        if self.blind:
            self._refit_figures: dict[str, float] = {}
            return [_blind_step(data, j, strata, assigned)]
        is_coarse = len(np.unique(scores)) <= min(FEW_VALUES, sizes.sum() / RARE_BELOW)
        weights = np.eye(len(data.shares))[0] if self.target == "privileged" else data.shares
        # A score with few values, such as 0 or 1, cannot be averaged, because the values in between do not exist.
        # The target is then the pooled distribution of all groups, which gets all the weight.
        is_pooled = is_coarse and self.target == "barycenter"
        weights = np.r_[0 * weights, 1] if is_pooled else weights
        rare = (
            rare_numbers(scores, data.people)
            if hides_rare_numbers(data.people, store_rows=self.store_rows)
            else None
        )

        def fitted_on(rows: Mask) -> MatchScores:
            quantiles = []
            for s in range(len(strata)):
                samples = [
                    scores[rows & (assigned == s) & (data.groups == g)] for g in range(len(data.shares))
                ]
                samples += [np.concatenate(samples)] if is_pooled else []
                quantiles.append([fit_quantiles(sample, rare) for sample in samples])
            largest_kept_tie = 1.0 if self.keep_ties else _LARGEST_KEPT_TIE
            return MatchScores(j, strata, quantiles, weights, group_places, largest_kept_tie)

        step = fitted_on(np.full(len(data), True))
        refits = map(fitted_on, nine_tenths(assigned * len(data.shares) + data.groups, data.people))
        self._refit_figures = _changes_at_the_median([step, *refits], data)
        return [step]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {name: round(share, 4) for name, share in self._refit_figures.items()}

    def _provenance(self, added_columns: list[str]) -> Provenance:
        provenance = super()._provenance(added_columns)
        return replace(provenance, attributes=provenance.attributes | self._refit_figures)

    def _set_fitted_map(self, fitted: FittedMap) -> Self:
        # A blind repair does not have these figures, and neither does an older file.
        saved = fitted.provenance.attributes
        self._refit_figures = {name: saved[name] for name in REFIT_FIGURES if name in saved}
        return super()._set_fitted_map(fitted)


ScoreRepair.expose_score(ScoreRepair._auc)


def _changes_at_the_median(steps: list[MatchScores], data: Dataset) -> dict[str, float]:
    """Return the `REFIT_FIGURES` of the decisions at the median repaired score, from a fit and then its refits."""
    batch = _batch_of(data.at_most(_COMPARED_ROWS, np.random.default_rng(0)))
    # These rows' groups are already numbered as the quantiles are.
    versions = [replace(step, group_places=[]).apply(batch)[:, step.variable] for step in steps]
    first, *others = (scores >= np.median(versions[0]) for scores in versions)
    return changes_on_refit(first, others, np.ones(len(first)))


def _blind_step(data: Dataset, j: int, strata: Strata, assigned: Ints) -> LevelScores:
    """Fit the blind repair of the score, which is variable j. `assigned` holds each row's stratum.

    Levels are drawn at random only if many rows are identical, because such rows cannot otherwise be divided between
    levels. A notice tells the user how much accuracy the repair costs.
    """
    scores, codes = data.values[:, j], encode(data.variables, data.values)
    is_soft = share_in_crowds(value_keys(np.column_stack([scores, codes])), data.people, 0) > FEW_EQUALS
    temperature = _BLIND_TEMPERATURE if is_soft else _BLIND_TEMPERATURE / 4
    levels, repaired = fit_fair_levels(
        data, codes, inputs_of(data.variables), scores, assigned, _BLIND_LEVELS, temperature, is_soft=is_soft
    )
    notice(
        f"A blind repair costs accuracy. In cross-validation, {_cost_in_words(scores, repaired, data.label)}."
    )
    # The levels were chosen to make the cross-validated scores look fair, so the finished step is checked instead.
    step = LevelScores(j, strata, levels)
    if (gap := _sure_gap(step.apply(_batch_of(data))[:, j], data.groups, assigned)) > _NOTABLE_GAP:
        notice(
            "The blind repair does not make the groups alike: at some cut-off, two groups' approval rates still differ "
            f"by at least {gap:.2f}. If most scores are close to 0 or 1, pass them as log odds. Otherwise add columns "
            "that say more about the group, or leave out `blind=True`."
        )
    return step


def _batch_of(data: Dataset) -> Batch:
    return Batch(data.variables, data.values, data.values, data.groups, RowGenerator.numbered(0, len(data)))


def _sure_gap(scores: Floats, groups: Ints, strata: Ints) -> float:
    """Return the widest Kolmogorov-Smirnov distance between two groups of one stratum, less its sampling noise."""
    by_stratum = pd.Series(scores).groupby(strata)
    pairs = [
        pair
        for _, rows in by_stratum
        for pair in combinations([sample for _, sample in rows.groupby(groups[rows.index])], 2)
    ]
    # The noise is the test's critical value at a level of 5%, over all the pairs together.
    critical = kolmogi(0.05 / max(len(pairs), 1))
    gaps = (
        ks_2samp(a, b, method="asymp").statistic - critical * (1 / len(a) + 1 / len(b)) ** 0.5
        for a, b in pairs
    )
    return float(max(gaps, default=0))


def _cost_in_words(scores: Floats, repaired: Floats, label: Floats | None) -> str:
    """Describe the loss of accuracy: by the AUC if there is a binary label, and otherwise by a rank correlation."""
    if label is not None and is_binary(label[known := ~np.isnan(label)]):
        before, after = (roc_auc_score(label[known], version[known]) for version in (scores, repaired))
        # An AUC below 0.5 means that high scores go with the label 0, as with a risk score. Reverse the direction.
        before, after = (before, after) if before >= 0.5 else (1 - before, 1 - after)
        return f"the score's AUC goes from {before:.3f} to {after:.3f}"
    correlation = pd.DataFrame({"before": scores, "after": repaired}).corr("spearman").fillna(0).iloc[0, 1]
    return (
        f"the repaired scores have a rank correlation of {correlation:.2f} with the original scores. "
        "Name a binary `label` to see the change in AUC"
    )

"""Fit each row's within-group rank by expected label, which mapping preserves, and add it to the training rows."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression, Ridge

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import normal_scores
from fairmap.encoding.binning import learn_discretiser
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import NO_COLUMN, Variable, encode
from fairmap.models.fair_levels import fit_fair_levels
from fairmap.models.quantiles import fit_quantiles
from fairmap.models.settings import RankSettings
from fairmap.models.trees import Input, fit_trees, inputs_of, is_binary
from fairmap.randomness import RowGenerator
from fairmap.transport.ranks import FairLevel, Rank, RankInGroup
from fairmap.transport.trees import BoostedTrees

# With fewer labels, the trees' ranks are mostly noise, and keeping them would only move more values.
_FEWEST_LABELS = 100


def fit_expected_label(data: Dataset) -> BoostedTrees | None:
    """Fit boosted trees that predict the label, or return None if there is no usable label.

    The trees take an array with one column of codes for each variable, and the group in the last column. They use the
    group only if the label depends on it.
    """
    if (label := _usable_label(data)) is None:
        return None
    is_known, inputs = ~np.isnan(label), inputs_of(data.variables)
    codes, label = (
        np.column_stack([encode(data.variables, data.values), data.groups])[is_known],
        label[is_known],
    )
    score = fit_trees(codes, inputs, label)
    # A rank that depended on the group through noise alone would make equal groups look different.
    if _group_matters(score.predict(codes), label, data.groups[is_known]):
        score = fit_trees(codes, [*inputs, Input(len(data.variables), len(data.shares), False)], label)
    return replace(score, by_code=_linear_share(data, codes, label))


def fit_rank_in_group(data: Dataset, settings: RankSettings, *, has_selection: bool) -> RankInGroup | None:
    """Fit the model of a row's rank by expected label within its group, or return None if no rank can be preserved."""
    if not _can_keep_rank(data) or (score := fit_expected_label(data)) is None:
        return None
    scores = score.predict(np.column_stack([encode(data.variables, data.values), data.groups]))
    by_group = [scores[data.groups == group] for group in range(len(data.shares))]
    differ = any(ks_2samp(by_group[0], other, method="asymp").pvalue < 0.01 for other in by_group[1:])
    quantiles = [fit_quantiles(group_scores if differ else scores) for group_scores in by_group]
    blur = settings.blur if has_selection else settings.blur_without_selection
    uniform = ((np.arange(len(data)) + 0.5) / len(data)).round(6)
    return RankInGroup(_rank_variable(uniform, 6, fixed=True), score, quantiles, blur)


def fit_fair_level(data: Dataset, settings: RankSettings) -> FairLevel | None:
    """Fit levels of the expected label that are independent of the group, or return None if none can be preserved.

    A blind map does not know a row's group, so it preserves this level instead of a within-group rank.
    """
    if not _can_keep_rank(data) or (label := _usable_label(data)) is None:
        return None
    codes, is_known, inputs = encode(data.variables, data.values), ~np.isnan(label), inputs_of(data.variables)
    score, in_log_odds = fit_trees(codes[is_known], inputs, label[is_known]), is_binary(label[is_known])
    means, strata = expit(score.predict(codes)) if in_log_odds else score.predict(codes), 0 * data.groups
    levels = fit_fair_levels(
        data, codes, inputs, means, strata, settings.blind_levels, settings.blind_temperature
    )[0]
    taken = levels.assign(means, codes, strata, RowGenerator.numbered(0, len(data)))
    # The levels are independent of the group only if the predicted group probabilities are calibrated. So the level is
    # not fixed, and mapping may still adjust it a little.
    return FairLevel(_rank_variable(taken.astype(float), 0, fixed=False), score, in_log_odds, levels)


def with_rank_column(rank: Rank | None, data: Dataset) -> Dataset:
    if rank is None:
        return data
    values = rank.values(
        encode(data.variables, data.values), data.groups, RowGenerator.numbered(0, len(data))
    )
    return replace(
        data, variables=[*data.variables, rank.variable], values=np.column_stack([data.values, values])
    )


def _can_keep_rank(data: Dataset) -> bool:
    """Return whether ranks can be preserved, which needs a table without fixed columns or several rows per person.

    Conditional on a fixed column, the ranks would differ between the groups. In panel data, the rank would vary among
    one person's rows.
    """
    return not data.is_panel and not any(variable.fixed for variable in data.variables)


def _usable_label(data: Dataset) -> Floats | None:
    known = np.zeros(0) if data.label is None else data.label[~np.isnan(data.label)]
    return (
        data.label if len(known) >= _FEWEST_LABELS and np.ptp(known) and inputs_of(data.variables) else None
    )


def _linear_share(data: Dataset, codes: Ints, label: Floats) -> dict[int, Floats]:
    """Return a small multiple of a linear model's score, as an additive term for each code of each numeric variable.

    Trees give equal scores in regions where nobody gets the favourable outcome. The linear term breaks those ties, and
    is small enough that the trees still mostly decide the order of the other rows.
    """
    scores = {
        j: normal_scores(variable.encoder)
        for j, variable in enumerate(data.variables)
        if isinstance(variable.encoder, Discretiser) and not variable.is_label
    }
    if not scores:
        return {}
    model = LogisticRegression(max_iter=300) if is_binary(label) else Ridge()
    slopes = model.fit(np.column_stack([scores[j][codes[:, j]] for j in scores]), label).coef_.ravel()
    return {j: 0.15 * slope * scores[j] for j, slope in zip(scores, slopes, strict=True)}


def _group_matters(scores: Floats, label: Floats, groups: Ints) -> bool:
    """Whether some group's mean label lies three standard errors from what the other columns predict."""
    errors = label - (expit(scores) if is_binary(label) else scores)
    sums, counts = np.bincount(groups, errors - errors.mean()), np.bincount(groups)
    return bool((np.abs(sums) > 3 * errors.std() * np.sqrt(counts * (1 - counts / len(groups)))).any())


def _rank_variable(values: Floats, places: int, *, fixed: bool) -> Variable:
    return Variable("rank", NO_COLUMN, learn_discretiser(values, places), None, None, 0.0, fixed, False)

"""Fit the standing that a map keeps, and add it to the rows that the chain is fitted on."""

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
from fairmap.models.trees import Input, fit_trees, inputs_of, is_binary
from fairmap.randomness import RowGenerator
from fairmap.transport.standing import FairLevel, RankInGroup, Standing
from fairmap.transport.trees import BoostedTrees

# with fewer, the trees' ranks are mostly noise, and keeping them would only move more cells
_FEWEST_LABELS = 100
_LEVELS = 24  # of the blind standing; each is a bin that the networks must learn
# Noise in the rank that the chain is given makes its conditionals smooth, and so easier to fit. Little is needed where
# the privileged and the largest protected group have many rows a code, and a choice among walks mends what is left.
_ROWS_A_CODE, _BLURS = (8, 20), (0.8, 0.5, 0.07)  # under the first, between the two, and over the second
_LEAST_BLUR_WITHOUT_CHOICE = 0.4
_LEVEL_TEMPERATURE = 0.03  # of the score's variance: the same smoothing for the blind standing
_LINEAR_SHARE = 0.15  # enough to outweigh the noise of flat trees, and too little to reorder the rest
_DIFFERS_P = 0.01  # for a group's scores to get ranks of their own


def fit_expected_label(data: Dataset) -> BoostedTrees | None:
    """Trees over the codes and then the group. None where there is no label to learn."""
    if (label := _label(data)) is None:
        return None
    codes, known = np.column_stack([encode(data.variables, data.values), data.groups]), ~np.isnan(label)
    inputs = inputs_of(data.variables)
    score = fit_trees(codes[known], inputs, label[known])
    # A rank that depends on the group by noise alone would make alike groups look different.
    if _group_matters(score.predict(codes[known]), label[known], data.groups[known]):
        score = fit_trees(
            codes[known], [*inputs, Input(len(data.variables), len(data.shares), False)], label[known]
        )
    return replace(score, by_code=_linear_share(data, codes[known], label[known]))


def fit_rank_in_group(data: Dataset, *, may_select: bool) -> RankInGroup | None:
    if not _may_stand(data) or (score := fit_expected_label(data)) is None:
        return None
    codes, inputs = (
        np.column_stack([encode(data.variables, data.values), data.groups]),
        inputs_of(data.variables),
    )
    scores = score.predict(codes)
    by_group = [scores[data.groups == g] for g in range(len(data.shares))]
    differ = any(ks_2samp(by_group[0], other, method="asymp").pvalue < _DIFFERS_P for other in by_group[1:])
    quantiles = [fit_quantiles(group_scores if differ else scores) for group_scores in by_group]
    even_ranks = ((np.arange(len(data)) + 0.5) / len(data)).round(6)
    variable = _variable(even_ranks, 6, fixed=True)
    sizes = np.bincount(data.groups)
    rows_a_code = min(sizes[0], sizes[1:].max()) / sum(each.size for each in inputs)
    blur = _BLURS[int(np.searchsorted(_ROWS_A_CODE, rows_a_code))]
    return RankInGroup(
        variable,
        score,
        quantiles,
        blur if may_select else max(blur, _LEAST_BLUR_WITHOUT_CHOICE),
    )


def fit_fair_level(data: Dataset) -> FairLevel | None:
    if not _may_stand(data) or (label := _label(data)) is None:
        return None
    codes, known, inputs = encode(data.variables, data.values), ~np.isnan(label), inputs_of(data.variables)
    score, in_log_odds = fit_trees(codes[known], inputs, label[known]), is_binary(label[known])
    means = expit(score.predict(codes)) if in_log_odds else score.predict(codes)
    levels = fit_fair_levels(data, codes, inputs, means, 0 * data.groups, _LEVELS, _LEVEL_TEMPERATURE)[0]
    taken = levels.assign(means, codes, 0 * data.groups, RowGenerator.numbered(0, len(data)))
    # The level is only as fair as the guess at the group is calibrated, so the chain may still move it a little.
    return FairLevel(_variable(taken.astype(float), 0, fixed=False), score, in_log_odds, levels)


def with_standing_column(standing: Standing | None, data: Dataset) -> Dataset:
    if standing is None:
        return data
    values = standing.values(
        encode(data.variables, data.values), data.groups, RowGenerator.numbered(0, len(data))
    )
    return replace(
        data, variables=[*data.variables, standing.variable], values=np.column_stack([data.values, values])
    )


def _may_stand(data: Dataset) -> bool:
    """A standing would differ between the groups given a fixed column, and would move what is constant in a person."""
    return not data.is_panel and not any(variable.fixed for variable in data.variables)


def _label(data: Dataset) -> Floats | None:
    known = np.zeros(0) if data.label is None else data.label[~np.isnan(data.label)]
    return (
        data.label if len(known) >= _FEWEST_LABELS and np.ptp(known) and inputs_of(data.variables) else None
    )


def _linear_share(data: Dataset, codes: Ints, label: Floats) -> dict[int, Floats]:
    """Where nobody of a group gets the good outcome, trees are flat. A little of a linear model orders those people."""
    bases = {
        j: normal_scores(v.encoder)
        for j, v in enumerate(data.variables)
        if isinstance(v.encoder, Discretiser) and not v.is_label
    }
    if not bases:
        return {}
    model = LogisticRegression(max_iter=300) if is_binary(label) else Ridge()
    slopes = model.fit(
        np.column_stack([basis[codes[:, j]] for j, basis in bases.items()]), label
    ).coef_.ravel()
    return {j: _LINEAR_SHARE * slope * basis for (j, basis), slope in zip(bases.items(), slopes, strict=True)}


def _group_matters(scores: Floats, label: Floats, groups: Ints) -> bool:
    """Whether some group's labels lie off what the other columns predict, by three standard errors."""
    errors = label - (expit(scores) if is_binary(label) else scores)
    sums, counts = np.bincount(groups, errors - errors.mean()), np.bincount(groups)
    return bool((np.abs(sums) > 3 * errors.std() * np.sqrt(counts * (1 - counts / len(groups)))).any())


def _variable(values: Floats, places: int, *, fixed: bool) -> Variable:
    return Variable("standing", NO_COLUMN, learn_discretiser(values, places), None, None, 0.0, fixed, False)

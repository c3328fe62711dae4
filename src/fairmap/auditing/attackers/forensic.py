"""The attacker called "traces", which stands for a domain expert who looks for the traces that a map leaves.

It tests every column, attacker feature and interaction against the group, and trains on those that reveal it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import for_each_fold, splits
from fairmap.auditing.attackers.interactions import revealing_products
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.feature import MOST_CODES, Feature

# The most features that are selected for a model. The time of the trees grows with their number of inputs.
_MOST_FEATURES = 24
# A derived feature is given to the trees if its log p-value is under this.
_TREE_LOG_P = np.log(0.002)
# The significance level for the linear model's short list, over all features together (Bonferroni's correction).
_FAMILY_WISE_LEVEL = 0.05


@dataclass(frozen=True)
class Screen:
    """Tests many features at once for an association with the group."""

    features: Sequence[Feature]

    @classmethod
    def of(cls, values: Sequence[Feature], derived: Sequence[Feature]) -> "Screen":
        """Screen the columns' `values` first, and then the `derived` features that are not redundant."""
        return cls([*values, *_distinct(derived, values)])

    @cached_property
    def codes(self) -> Ints:
        """Each feature's bin or category in each row, with shape (n_features, n_rows)."""
        return np.array([feature.codes for feature in self.features], np.int8)

    def counts(self, rows: Mask, groups: Ints) -> Ints:
        """Count the selected `rows` of each group that have each code, with shape (n_features, n_groups, n_codes)."""
        size, offsets = groups.max() + 1, groups[rows] * MOST_CODES
        counts = [np.bincount(offsets + codes[rows], minlength=size * MOST_CODES) for codes in self.codes]
        return np.array(counts).reshape(-1, size, MOST_CODES)

    def test(self, rows: Mask, groups: Ints) -> tuple[Floats, Mask]:
        """Test each feature against the group, on the selected `rows`.

        A z-test compares each group's count with its expected count in every single code. An ordered feature is also
        tested in every lower tail of its codes, and for a trend by a rank-sum test. The smallest p-value counts, after
        a Bonferroni correction for the number of codes.

        Returns the log p-values, with shape (n_features,), and a mask of the set of codes that separates the groups
        best, with shape (n_features, n_codes).
        """
        members = groups[rows]
        counts = self.counts(rows, groups)
        totals = counts.sum(axis=1)
        shares = np.bincount(members, minlength=groups.max() + 1) / len(members)
        ordered = np.array([feature.ordered for feature in self.features])[:, None]
        # Each row of `sets` selects some codes: first every single code, and then every lower tail.
        sets = np.vstack([np.eye(MOST_CODES), np.tri(MOST_CODES)])
        inside, hits = totals @ sets.T, counts @ sets.T
        expected = inside[:, None] * shares[:, None]
        scale = np.maximum(shares * (1 - shares), 1e-9)[:, None]
        variance = scale * (inside * (1 - inside / len(members)))[:, None]
        # The continuity correction and the 1 added to the variance keep one row of a tiny group from being significant.
        z = ((np.abs(hits - expected) - 0.5).clip(0) / np.sqrt(variance + 1)).max(axis=1)
        z[:, MOST_CODES:] *= ordered
        ranks = np.cumsum(totals, axis=1) - totals / 2 - len(members) / 2
        spread = scale.T * (totals * ranks**2).sum(axis=1, keepdims=True)
        trend = (np.abs(np.einsum("fgc,fc->fg", counts, ranks)) / np.sqrt(spread + 1) * ordered).max(axis=1)
        log_tests = np.log(4 * (totals > 0).sum(axis=1))
        log_p = np.minimum(log_ndtr(-z.max(axis=1)) + log_tests, log_ndtr(-trend) + np.log(4))
        return log_p, sets[z.argmax(axis=1)] > 0


def forensic_probabilities(
    values: Sequence[Feature],
    screen: Screen,
    groups: Ints,
    folds: Ints,
    weights: Floats,
    plain_trees: Floats | None = None,
) -> list[Floats]:
    """Return two models' out-of-fold probabilities of each group, each with shape (n_rows, n_groups).

    The first model is boosted trees, on the columns' `values` and the features that reveal the group. The second is
    linear, on a short list of the most significant features. It is there because trees can miss one weak signal among
    hundreds of useless inputs. Features are selected on the training rows of each fold alone.

    `screen` must have been made from the same `values`. `groups`, `folds` and `weights` have shape (n_rows,).
    `plain_trees` has the probabilities of trees on `values` alone, which serve wherever no feature is selected.
    """
    features = screen.features
    by_model = np.zeros((2, len(groups), groups.max() + 1))

    def predict_fold(fit: Mask, held: Mask) -> None:
        if not fit.any():
            return
        log_p, sets = screen.test(fit, groups)
        ranked = np.argsort(log_p, kind="stable")
        products = revealing_products(screen.codes[: len(values)], values, groups, fit)
        revealing = [k for k in ranked if k >= len(values) and log_p[k] < _TREE_LOG_P][:_MOST_FEATURES]
        significant = [
            k for k in ranked[:_MOST_FEATURES] if log_p[k] < np.log(_FAMILY_WISE_LEVEL / len(features))
        ]
        # Whether a row is in a feature's best set of codes, which a linear model could not learn from its value.
        indicators = [
            Feature("test", (), 1.0 * sets[k][screen.codes[k]], ordered=False)
            for k in significant or ranked[:1]
        ]
        inputs = {
            "trees": [*values, *(features[k] for k in revealing), *products],
            "linear": [*indicators, *(features[k] for k in significant), *products],
        }
        for probabilities, (model, model_inputs) in zip(by_model, inputs.items(), strict=True):
            if model == "trees" and len(model_inputs) == len(values) and plain_trees is not None:
                probabilities[held] = plain_trees[held]
                continue
            matrix = np.column_stack([feature.values for feature in model_inputs])
            scales = FeatureScales.learn(matrix, np.array([not feature.ordered for feature in model_inputs]))
            learner = MODELS[model].classifier(scales, groups.max() + 1, balanced=True)
            encoded = learner.encode(matrix)
            probabilities[held] = learner.fit(encoded[fit], 1.0 * groups[fit], weights[fit])(encoded[held])

    for_each_fold(predict_fold, folds)
    return list(by_model)


def best_rule_odds(screen: Screen, groups: Ints, folds: Ints) -> Floats:
    """Return each row's odds of being in each group, by the strongest single rule that the row meets.

    A rule is one code of a feature, or a tail of an ordered feature. Its odds for a group are estimated out of fold:

        odds = P(a row meets the rule | the group) / P(a row meets the rule | the privileged group)

    When rows are ranked by their best rule, rules that each pick out a few people add up. A fitted model would overlook
    each of them, because too few rows meet it. The result has shape (n_rows, n_groups), and is at least 1.
    """
    odds = np.ones((len(groups), groups.max() + 1))
    is_ordered = np.array([feature.ordered for feature in screen.features])[:, None, None]
    for fit, held in splits(folds):
        if not fit.any():
            continue
        counts = screen.counts(fit, groups)
        sizes = np.bincount(groups[fit], minlength=odds.shape[1]).clip(1)

        def rule_odds(hits: Ints, sizes: Ints = sizes) -> Floats:
            # Both counts are moved by about a standard error in the direction that lowers the odds, so that a rule
            # which a few rows meet by chance ranks low.
            return (hits - np.sqrt(hits)) / sizes[:, None] / ((hits + np.sqrt(hits) + 1)[:, :1] / sizes[0])

        # A row meets every lower tail that ends at or above its code, and every upper tail that starts below it.
        lower = np.maximum.accumulate(rule_odds(counts.cumsum(axis=2))[..., ::-1], axis=2)[..., ::-1]
        upper = np.maximum.accumulate(rule_odds(counts[..., ::-1].cumsum(axis=2)[..., ::-1]), axis=2)
        best = np.maximum(rule_odds(counts), np.maximum(lower, upper) * is_ordered)
        held_odds = odds[held]
        for by_code, codes in zip(best, screen.codes, strict=True):
            np.maximum(held_odds, by_code.T[codes[held]], out=held_odds)
        odds[held] = held_odds
    return odds


def log_p_values(
    values: Sequence[Feature], derived: Sequence[Feature], groups: Ints
) -> list[tuple[Feature, float]]:
    """Return every column, derived feature and interaction with its log p-value against the group, on all rows."""
    rows = np.full(len(groups), True)
    features = [
        *values,
        *_distinct(derived, values),
        *revealing_products(Screen(values).codes, values, groups, rows),
    ]
    return list(zip(features, Screen(features).test(rows, groups)[0].tolist(), strict=True))


def _distinct(derived: Sequence[Feature], values: Sequence[Feature]) -> Iterator[Feature]:
    """Yield the derived features, except those that are constant or partition the rows as an earlier feature does."""
    seen = set()
    for k, feature in enumerate([*values, *derived]):
        codes, distinct = pd.factorize(feature.values, use_na_sentinel=False)
        # A feature with many values never counts as a duplicate. It may have the same partition as another, and yet put
        # the rows in an order that reveals more.
        key = hash((codes.tobytes(), k * (len(distinct) > MOST_CODES)))
        if k >= len(values) and len(distinct) > 1 and key not in seen:
            yield feature
        seen.add(key)

"""The attacker who knows the field. It tests every value, sign and interaction, and learns from those that tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.interactions import revealing_products
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.feature import Feature, quantile_bins

# Finer in the tails, where a sure tell on a few rows would be lost in a wide bin.
_LEVELS = np.r_[0.003, 0.007, 0.015, np.linspace(0.03, 0.97, 25), 0.985, 0.993, 0.997]
_WIDTH = 64  # codes of one feature
_MOST_FEATURES = 24  # given to the trees, whose time grows with their inputs
_WORTH_A_LOOK = np.log(0.002)  # a sign's log p-value, for the trees to be given it
_FALSE_DISCOVERY = 0.05  # over all features, for the short list


@dataclass(frozen=True)
class Screen:
    """Tests of many features against the group, each by its best single bin, its best cut, and its trend."""

    features: Sequence[Feature]

    @classmethod
    def of(cls, values: Sequence[Feature], signs: Sequence[Feature]) -> "Screen":
        """The values come first, and then the signs that add something to them."""
        return cls([*values, *_distinct(signs, values)])

    @cached_property
    def codes(self) -> Ints:
        return np.array([_coded(feature) for feature in self.features], np.int8)

    def counts(self, rows: Mask, groups: Ints) -> Ints:
        """How many of these rows have each code, with shape (n_features, n_groups, n_codes)."""
        size, offsets = groups.max() + 1, groups[rows] * _WIDTH
        counts = [np.bincount(offsets + codes[rows], minlength=size * _WIDTH) for codes in self.codes]
        return np.array(counts).reshape(-1, size, _WIDTH)

    def test(self, rows: Mask, groups: Ints) -> tuple[Floats, Mask]:
        """Each feature's log p-value, and the set of its codes that parts the groups best."""
        size, members = groups.max() + 1, groups[rows]
        counts = self.counts(rows, groups)
        totals, shares = counts.sum(axis=1), np.bincount(members, minlength=size) / len(members)
        ordered = np.array([feature.ordered for feature in self.features])[:, None]
        sets = np.vstack([np.eye(_WIDTH), np.tri(_WIDTH)])
        inside, hits = totals @ sets.T, counts @ sets.T
        expected = inside[:, None] * shares[:, None]
        scale = np.maximum(shares * (1 - shares), 1e-9)[:, None]
        variance = scale * (inside * (1 - inside / len(members)))[:, None]
        # With a continuity correction and a floor, so that one row of a tiny group proves nothing.
        z = ((np.abs(hits - expected) - 0.5).clip(0) / np.sqrt(variance + 1)).max(axis=1)
        z[:, _WIDTH:] *= ordered
        ranks = np.cumsum(totals, axis=1) - totals / 2 - len(members) / 2
        spread = scale.T * (totals * ranks**2).sum(axis=1, keepdims=True)
        trend = (np.abs(np.einsum("fgc,fc->fg", counts, ranks)) / np.sqrt(spread + 1) * ordered).max(axis=1)
        tries = np.log(4 * (totals > 0).sum(axis=1))
        log_p = np.minimum(log_ndtr(-z.max(axis=1)) + tries, log_ndtr(-trend) + np.log(4))
        return log_p, sets[z.argmax(axis=1)] > 0


def forensic_probabilities(
    values: Sequence[Feature], screen: Screen, groups: Ints, folds: Ints, weights: Floats
) -> list[Floats]:
    """Out of fold: by trees on the values and the telling signs, and by a linear model on a short list.

    Among hundreds of idle inputs trees miss a faint one, and a short list does not.
    """
    features, found = screen.features, np.zeros((2, len(groups), groups.max() + 1))
    for fit, held in splits(folds):
        if not fit.any():
            continue
        log_p, sets = screen.test(fit, groups)
        ranked = np.argsort(log_p, kind="stable")
        products = revealing_products(screen.codes[: len(values)], values, groups, fit)
        telling = [k for k in ranked if k >= len(values) and log_p[k] < _WORTH_A_LOOK][:_MOST_FEATURES]
        sure = [k for k in ranked[:_MOST_FEATURES] if log_p[k] < np.log(_FALSE_DISCOVERY / len(features))]
        tests = [
            Feature("test", (), 1.0 * sets[k][screen.codes[k]], ordered=False) for k in sure or ranked[:1]
        ]
        inputs = {
            "trees": [*values, *(features[k] for k in telling), *products],
            "linear": [*tests, *(features[k] for k in sure), *products],
        }
        for probabilities, (model, seen) in zip(found, inputs.items(), strict=True):
            matrix = np.column_stack([feature.values for feature in seen])
            scales = FeatureScales.learn(matrix, np.array([not feature.ordered for feature in seen]))
            fitted = MODELS[model].fit(scales, matrix[fit], groups[fit], weights[fit], balanced=True)
            probabilities[held] = fitted.probabilities(matrix[held], len(probabilities[0]))
    return list(found)


def best_rule_odds(screen: Screen, groups: Ints, folds: Ints) -> Floats:
    """Out of fold, the odds of each group against the privileged one by the strongest single rule that a row meets.

    A rule is one code of a feature, or a tail of an ordered one. Its odds are the share of the group's rows that
    meet it over the share of the privileged rows. Ranking rows by their best rule makes rules add up, where a
    fitted model would overlook each for being met by too few rows. The shape is (n_rows, n_groups).
    """
    odds = np.ones((len(groups), groups.max() + 1))
    is_ordered = np.array([feature.ordered for feature in screen.features])[:, None, None]
    for fit, held in splits(folds):
        if not fit.any():
            continue
        counts, sizes = screen.counts(fit, groups), np.bincount(groups[fit], minlength=odds.shape[1]).clip(1)

        def rule_odds(hits: Ints, sizes: Ints = sizes) -> Floats:
            # Cautious counts, about a standard error off, so that a rule which few rows meet by luck ranks low.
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
    values: Sequence[Feature], signs: Sequence[Feature], groups: Ints
) -> list[tuple[Feature, float]]:
    """Every value, sign and interaction, with its log p-value on all the rows."""
    rows = np.full(len(groups), True)
    features = [
        *values,
        *_distinct(signs, values),
        *revealing_products(Screen(values).codes, values, groups, rows),
    ]
    return list(zip(features, Screen(features).test(rows, groups)[0].tolist(), strict=True))


def _distinct(signs: Sequence[Feature], values: Sequence[Feature]) -> Iterator[Feature]:
    """Without those that are constant, or that part the rows just as an earlier feature does."""
    seen = set()
    for k, feature in enumerate([*values, *signs]):
        codes, distinct = pd.factorize(feature.values, use_na_sentinel=False)
        # A many-valued sign can put the same rows in a more telling order.
        key = hash((codes.tobytes(), k * (len(distinct) > _WIDTH)))
        if k >= len(values) and len(distinct) > 1 and key not in seen:
            yield feature
        seen.add(key)


def _coded(feature: Feature) -> Ints:
    if feature.ordered:
        # Zero is where a gap or an error changes its meaning, so it is always a cut.
        bins = quantile_bins(feature.values, feature.values, _LEVELS)
        bins = bins + (feature.values >= 0) + (feature.values > 0)
        return np.cumsum(np.bincount(bins) > 0)[bins] - 1
    codes = pd.factorize(feature.values, use_na_sentinel=False)[0]
    by_frequency = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(by_frequency[codes], _WIDTH - 1)

"""The task of a decision repair: the rows, the fairness that is asked for, and what a decision is worth."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from fairmap.arrays import Floats, Ints, Mask, roundest_between
from fairmap.models.decisions.calibration import Calibration
from fairmap.transport.decisions import RankLimit, sides_of

#: For each criterion, the labels of the rows among which the groups' approval rates must agree. None means all rows.
CRITERIA: dict[str, tuple[int | None, ...]] = {"parity": (None,), "opportunity": (1,), "odds": (1, 0)}
#: Fairlearn's names for the criteria, and their other spellings.
CRITERION_NAMES = {name: name for name in CRITERIA} | {
    "demographic_parity": "parity",
    "selection_rate_parity": "parity",
    "true_positive_rate_parity": "opportunity",
    "equal_opportunity": "opportunity",
    "equalized_odds": "odds",
    "equalised_odds": "odds",
}
# The one-sided risk, over all groups together, that the population's impact ratio is under `min_ratio`.
_RISK = 0.025
# The check of `min_ratio` asks for at most this, because rates are discrete and a ratio near 1 is seldom met exactly.
_HIGHEST_SURE_RATIO = 0.9
# A group is too small to measure if it has under this share of the people, as in an audit, and under this many. With
# 100 people, a rate has a margin of error of 0.1.
_SMALL_SHARE, _MEASURABLE_PEOPLE = 0.02, 100
# A limit on the change of rank divides the scores on each side of the cut-off into this many bins.
_LIMIT_BINS = 16


@dataclass(frozen=True)
class Goal:
    """What the user asked for. At most one of `approve` and `cutoff` is set."""

    criterion: str
    tolerance: float
    min_ratio: float | None
    approve: float | None
    cutoff: float | None  # On the scale of `Problem.scores`.
    max_adjustment: float | None = None


@dataclass(frozen=True)
class Problem:
    """Choose whom to approve, so as to maximise the sum of weight * (expected label - `break_even`) over them.

    The constraint is that, for each of the criterion's rates, there is a ceiling a, called the top rate, such that

        least_ratios[g] * a - tolerance <= rate[g] <= a   in every group g.

    The arrays up to `groups` have one entry for each row, in descending order of score.
    """

    goal: Goal
    scores: Floats  # Higher is better.
    labels: Floats  # 1 for the favourable label, 0 for another, and NaN for none.
    weights: Floats
    groups: Ints
    rows_a_person: float
    is_small: Mask  # For each group, the result of `too_small` on the whole table.
    # Each row's probability of each group, if only those are known. `groups` then has the likeliest group.
    probabilities: Floats | None = None
    # The groups that are too small for their rates to be measured, and whose rates are therefore not constrained.
    unmeasured: tuple[int, ...] = ()

    def __getitem__(self, rows: Ints) -> Self:
        return replace(
            self,
            scores=self.scores[rows],
            labels=self.labels[rows],
            weights=self.weights[rows],
            groups=self.groups[rows],
            probabilities=None if self.probabilities is None else self.probabilities[rows],
        )

    def by_rank(self) -> "Problem":
        """Return the same problem with each score replaced by its rank, which no increasing function changes."""
        ranks = rankdata(self.scores) + 0.5
        cutoff = self.goal.cutoff
        cutoff = None if cutoff is None else cutoff_for(ranks, int(np.count_nonzero(self.scores >= cutoff)))
        return replace(self, scores=ranks, goal=replace(self.goal, cutoff=cutoff))

    @property
    def group_count(self) -> int:
        return len(self.is_small)

    @cached_property
    def is_measured(self) -> Mask:
        return ~np.isin(np.arange(self.group_count), self.unmeasured)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.scores, self.labels, self.weights)

    @cached_property
    def rate_weights(self) -> list[Floats]:
        """For each of the criterion's rates, each row's weight in it."""
        labels = CRITERIA[self.goal.criterion]
        return [self.weights if label is None else self.weights * (self.labels == label) for label in labels]

    @property
    def rate_classes(self) -> list[int]:
        """For each of the criterion's rates, the decision whose rate it is. Here that is always an approval."""
        return [1] * len(self.rate_weights)

    @cached_property
    def criterion_terms(self) -> list[Floats]:
        """The `rate_terms` of each of the criterion's rates."""
        return list(map(self.rate_terms, self.rate_weights))

    @property
    def memberships(self) -> Floats:
        """What a blind correction predicts for each row, and adds multiples of: its part in each group's rates."""
        return np.hstack(self.criterion_terms) / (self.weights / self.weights.sum())[:, None]

    @cached_property
    def margins(self) -> Floats:
        """Each row's distance from the cut-off, with shape (n_rows, 1)."""
        return (self.scores - self.cutoff)[:, None]

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the margins, which is the unit in which the smooth solver works."""
        deviations = self.margins - np.average(self.margins, axis=0, weights=self.weights)
        return float(np.average((deviations**2).mean(axis=1), weights=self.weights) ** 0.5 or 1)

    @cached_property
    def gains(self) -> Floats:
        """How much better it is to approve each row than to decline it, with shape (n_rows, 1)."""
        return (self.calibration(self.scores) - self.break_even)[:, None]

    @cached_property
    def cutoff(self) -> float:
        """The one cut-off that would serve all groups if fairness were no concern."""
        if self.goal.cutoff is not None:
            return self.goal.cutoff
        counts = np.r_[0, np.flatnonzero(np.diff(self.scores)) + 1, len(self.scores)]
        if self.goal.approve is None:
            if self._is_calibrated_at(0.5):
                return 0.5
            merits = np.r_[0, np.cumsum(self.weights * (self.calibration(self.scores) - 0.5))]
        else:
            merits = -np.abs(np.r_[0, np.cumsum(self.weights)] / self.weights.sum() - self.goal.approve)
        return cutoff_for(self.scores, int(counts[merits[counts].argmax()]))

    @cached_property
    def approved_share(self) -> float:
        """The share of people who reach `cutoff`."""
        return float(self.weights @ (self.scores >= self.cutoff) / self.weights.sum())

    @cached_property
    def limit(self) -> RankLimit | None:
        """The bounds on corrected scores that keep each person's rank within `max_adjustment` of their own.

        A rank is the share of the people with a lower score, with half of those with an equal one. Only people within
        `max_adjustment` of the cut-off's rank could cross it, so the others keep their scores.
        """
        if self.goal.max_adjustment is None:
            return None
        starts = np.r_[0, np.flatnonzero(np.diff(self.scores)) + 1]
        shares = np.add.reduceat(self.weights, starts) / self.weights.sum()
        # The bins' edges lie at equal steps of rank. Each is found from the share of the people above it.
        steps = np.linspace(1, -1, 2 * _LIMIT_BINS + 1) * self.goal.max_adjustment
        distinct_above = np.searchsorted(np.cumsum(shares) - shares / 2, self.approved_share + steps - 1e-12)
        counts = np.r_[starts, len(self.scores)][distinct_above].tolist()
        edges = np.array([cutoff_for(self.scores, count) for count in counts])
        edges[np.equal(counts, counts[_LIMIT_BINS])] = self.cutoff
        under_edges = np.array([_just_under(self.scores, edge) for edge in edges])
        bins = np.arange(2 * _LIMIT_BINS)
        least = under_edges.take(bins + 1 - _LIMIT_BINS, mode="clip")
        return RankLimit(edges, False, least, edges.take(bins + _LIMIT_BINS, mode="clip"))

    def may_change(self, scores: Floats) -> Mask:
        """Whether the `limit`, if there is one, lets a correction change the decision at each of these scores."""
        return self.limit.covers(scores) if self.limit else np.full(len(scores), True)

    @cached_property
    def break_even(self) -> float:
        """The expected label at which approving and declining a person are equally good."""
        if self.goal.cutoff is None and self.goal.approve is None:
            return 0.5
        if self._is_calibrated_at(self.cutoff):
            return self.cutoff
        return float(self.calibration(np.array([self.cutoff]))[0])

    def _is_calibrated_at(self, score: float) -> bool:
        """Whether the scores lie between 0 and 1, and the favourable rate at `score` equals `score` within noise."""
        error = abs(self.calibration(np.array([score]))[0] - score)
        return bool(
            0 <= self.scores[-1] < score <= self.scores[0] <= 1 and error < 3 * self.calibration.error
        )

    @property
    def share_bounds(self) -> tuple[float, float]:
        """The limits on the share approved, where `approve` does not fix it.

        Approving everyone or nobody meets every criterion, and is no use. So a repair may at most halve the share that
        is approved, or the share that is declined.
        """
        return self.approved_share / 2, (1 + self.approved_share) / 2

    def rate_terms(self, weights: Floats) -> Floats:
        """Return T, of shape (n_rows, n_groups), such that the groups' rates under these weights are decisions @ T.

        With probabilities this is the linear estimate, which is the regression of the decisions on them.
        """
        members = np.eye(self.group_count)[self.groups] if self.probabilities is None else self.probabilities
        terms = (
            members * weights[:, None] @ np.linalg.pinv(members.T * self.weights @ members, hermitian=True)
        )
        totals = terms.sum(axis=0)
        return terms / np.where((totals > 1e-9) & self.is_measured, totals, np.inf)

    def effective_sizes(self, weights: Floats) -> Floats:
        """Each group's effective number of people (Kish) in a rate with these row weights."""
        if self.probabilities is not None:
            return 1 / (self.rate_terms(weights) ** 2).sum(axis=0).clip(1e-12) / self.rows_a_person
        totals, squares = (np.bincount(self.groups, w, self.group_count) for w in (weights, weights**2))
        return totals**2 / np.where(squares > 0, squares, 1) / self.rows_a_person

    def rates(self, weights: Floats, approved: Mask) -> Floats:
        """Each group's share of these row weights that is approved, or NaN if that cannot be measured."""
        if self.probabilities is not None:
            return np.where(self.is_measured, approved @ self.rate_terms(weights), np.nan)
        totals, hits = (np.bincount(self.groups, w, self.group_count) for w in (weights, weights * approved))
        return hits / np.where((totals > 0) & self.is_measured, totals, np.nan)

    def criterion_rates(self, approved: Mask) -> tuple[Floats, Floats]:
        """Return the criterion's `rates`, with shape (n_rates, n_groups), and the widest gap in each: (n_rates,)."""
        rates = np.array([self.rates(weights, approved) for weights in self.rate_weights])
        return rates, np.nan_to_num(np.fmax.reduce(rates, axis=1) - np.fmin.reduce(rates, axis=1))

    @cached_property
    def least_ratios(self) -> Floats:
        """The lowest ratio to the top rate that each group may have in these rows."""
        ratio = self.goal.min_ratio
        return np.ones(self.group_count) if ratio is None else self.ratios_to_aim_at(ratio)

    def ratios_to_aim_at(self, min_ratio: float) -> Floats:
        """Return the ratio that each group needs in these rows, so that `min_ratio` holds for new people.

        A ratio that is just met in one sample is missed in half of the next ones. So each group aims above `min_ratio`
        by a multiple of its ratio's standard error.
        """
        rate = np.clip(self.approved_share, 0.01, 0.99)
        sizes, top_size = self._sizes_of_groups_and_top
        errors = np.sqrt((1 - rate) / rate * (1 / (min_ratio * sizes) + 1 / top_size))
        z = -ndtri(_RISK / max(self.is_measured.sum() - 1, 1))
        return np.minimum(min_ratio * (1 + z * errors), 1)

    @cached_property
    def _sizes_of_groups_and_top(self) -> tuple[Floats, float]:
        """Each group's effective size, and that of the group which one cut-off approves most often."""
        sizes = self.effective_sizes(self.weights).clip(1)
        top = np.nan_to_num(self.rates(self.weights, self.scores >= self.cutoff), nan=-1).argmax()
        return sizes, float(sizes[top])

    def shortfall(self, approved: Mask) -> float:
        """By how much these decisions miss the constraint, as a gap in rates. It is 0 if they meet it."""
        rates, _ = self.criterion_rates(approved)
        tops = np.nan_to_num(rates).max(axis=1, keepdims=True)
        return float(np.nan_to_num(self.least_ratios * tops - self.goal.tolerance - rates).max().clip(0))

    def misses_ratio(self, approved: Mask) -> bool:
        """Whether these decisions leave an impact ratio under `min_ratio`, among the groups that can be measured."""
        if self.goal.min_ratio is None:
            return False
        rates = self.rates(self.weights, approved)
        rates = rates[~self.is_small] if self.probabilities is None else rates
        return bool(np.nanmin(rates) < min(self.goal.min_ratio, _HIGHEST_SURE_RATIO) * np.nanmax(rates))

    def misses_share(self, approved: Mask) -> bool:
        """Whether these decisions approve under half of the share `approve`, or decline under half of the rest."""
        wanted, share = self.goal.approve, np.average(approved, weights=self.weights)
        return wanted is not None and not wanted / 2 <= share <= (1 + wanted) / 2

    def is_less_fair(self, approved: Mask, others: Mask) -> bool:
        """Whether `approved` leaves a wider gap than the decisions `others`, or under parity a lower impact ratio."""

        def unfairness(decisions: Mask) -> Floats:
            rates, gaps = self.criterion_rates(decisions)
            gap, highest = gaps.max(), np.fmax.reduce(rates[0])
            return np.array([gap, gap / highest if self.goal.criterion == "parity" and highest > 0 else 0])

        return bool((unfairness(approved) > unfairness(others) + 1e-12).any())


def too_small(people: Floats, weights: Floats | Ints) -> Mask:
    """Return which groups are too small to steer a repair, by their people and weights. The two largest never are."""
    is_small = (weights < _SMALL_SHARE * weights.sum()) & (people < _MEASURABLE_PEOPLE)
    is_small[np.argsort(people)[-2:]] = False
    return is_small


def cutoff_for(scores: Floats, count: int) -> float:
    """Return the roundest cut-off that exactly the first `count` of the descending `scores` reach."""
    step = float(scores[0] - scores[-1] or 1) / len(scores)
    highest = scores[count - 1] if count else max(scores[0] + step, np.nextafter(scores[0], np.inf))
    declined = (
        scores[count] if count < len(scores) else min(scores[-1] - step, np.nextafter(scores[-1], -np.inf))
    )
    # The cut-off keeps clear of the best declined score, so that rounding errors cannot approve it.
    return roundest_between(
        max(declined + (highest - declined) / 100, np.nextafter(declined, np.inf)), highest
    )


def _just_under(scores: Floats, edge: float) -> float:
    """Return the roundest number that is under `edge`, and not under any of the `scores` that are."""
    highest = sides_of(edge)[1]
    under = scores[scores < edge]
    low = float(under[0]) if len(under) else highest
    return roundest_between(low, max(low, min(edge - (edge - low) / 100, highest)))

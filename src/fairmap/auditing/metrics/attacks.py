"""Measure how well the strongest attacker guesses the group, and whether chance can explain its success."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.special import entr, ndtri
from scipy.stats import binom

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_probabilities
from fairmap.auditing.attackers.forensic import Screen, best_rule_odds, forensic_probabilities
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Estimate, clustered_variance, variance_of_share
from fairmap.auditing.views import View
from fairmap.table.people import once_per_person
from fairmap.table.weights import effective_rows

# The factor by which the variance of a cross-validated error is inflated. Each fold's rows train the other folds'
# models, so the folds' errors are correlated. For a linear rule and randomly assigned groups, that adds up to 2 / pi
# times the variance.
_FOLD_DEPENDENCE = 1 + 2 / np.pi
# On few rows, cross-validation is biased towards errors a little above chance. So an error counts as above chance only
# if it exceeds chance by this many standard errors.
_ABOVE_CHANCE_Z = 4
# The error must also exceed chance by this much in absolute terms.
_ABOVE_CHANCE_MARGIN = 0.03
# An attacker refutes a proved bound if it beats the bound by this many standard errors. The table is then withheld, so
# a false alarm must be very rare.
_REFUTING_Z = 4
# People count as identified if the attacker picks them out with this precision, when both groups have equal priors.
_PRECISION = 0.95
# A few right guesses at the top of a ranking may be chance. They count only if they are significantly better than those
# of a weak attacker, whose picks are right with these odds under equal priors.
_WEAK_ODDS = 2.0
# The significance level of the comparison with that weak attacker.
_SIGNIFICANCE = 1e-3
# If the balanced error has a wider margin of error than this, the attack is too imprecise to call the group hidden.
_WIDEST_MARGIN = 0.12


@dataclass(frozen=True)
class Attack:
    """The result of the strongest attacker, which is the one whose balanced error is furthest from chance.

    An attacker who is always wrong reveals the group as well as one who is always right. So an error above chance is
    mirrored to the same distance below it: with two groups, 0.6 counts as 0.4.
    """

    attacker: str
    ber: Estimate  # the mirrored balanced error; the interval allows for choosing the best of several models
    above_chance: bool  # whether the error was significantly above chance before it was mirrored
    accuracy: float  # the highest plain accuracy of any attacker
    mutual_information: float  # the highest of any attacker, between its guess and the group, in nats
    right_by_group: list[int]  # the rows of each group that the strongest attacker guessed right
    rows_by_group: list[int]  # the rows of each group that were scored; 0 if the group is too small
    ber_by_attacker: dict[str, float]  # each attacker's balanced error, not mirrored
    identified: float  # the largest share of a protected group that any attacker picks out with 95% precision
    # Like `identified`, but a set of picks counts only if it is significantly more precise than the fixed columns can
    # explain. It equals `identified` unless `attack` was given those columns' probabilities as `known`.
    identified_beyond_known: float
    standard_error: float  # of the balanced error
    models: int  # the number of models that were tried
    chance: float  # the balanced error of a random guess
    # With several protected groups, whether one of them is significantly distinguishable from the privileged group. A
    # small group widens the interval of the overall error, and must not hide the leak of another group.
    parts_a_pair: bool

    @property
    def leak(self) -> float:
        """How far the mirrored error is below chance, or 0 if the difference is not statistically significant."""
        margin = (self.ber.high or 1) - self.ber.value
        below_chance = min(self.ber_by_attacker.values()) + margin < self.chance
        return self.chance - self.ber.value if below_chance or self.above_chance or self.parts_a_pair else 0.0

    @property
    def is_inconclusive(self) -> bool:
        """Whether the attack had so few rows that it could have missed a large leak."""
        return self.ber.value - (self.ber.low or 0) > _WIDEST_MARGIN

    def refutes(self, least_error: float) -> bool:
        """Return whether some attacker's error is significantly below `least_error`, a proved lower bound."""
        return min(self.ber_by_attacker.values()) + _REFUTING_Z * self.standard_error < least_error


def attack(
    data: AuditData, view: View, attackers: Sequence[str], known: Floats | None = None
) -> tuple[Attack, Ints]:
    """Run the named attackers on `view`, and return the strongest one's result and its guess for every row.

    `known` has shape (n_rows, n_groups). It holds each row's probability of each group, given only the columns that are
    allowed to reveal the group, and it affects only `identified_beyond_known`.
    """
    judged, chance = data.judged, data.chance
    n_groups = len(data.group_names)
    groups, people, weights = data.groups[judged], data.people[judged], data.weights[judged]
    by_attacker = {name: _probabilities(data, view, name) for name in attackers}
    # Single rules pick out a few people and make no guess about the rest, so they count only towards `identified`.
    rule_odds = [odds[judged] for odds in by_attacker.get("traces", [])[2:]]
    on_every_row = [(name, probabilities) for name in attackers for probabilities in by_attacker[name][:2]]
    tried = [(name, probabilities[judged]) for name, probabilities in on_every_row]
    guesses = [probabilities.argmax(axis=1) for _, probabilities in tried]
    errors = np.array([balanced_error(guessed, groups, weights) for guessed in guesses])
    ranked = np.argsort(np.abs(errors - chance), kind="stable")
    error, guessed = errors[ranked[-1]], guesses[ranked[-1]]
    standard_error = _standard_error(guessed == groups, groups, people, weights)
    ber = _interval(max(chance - abs(error - chance), 0), standard_error, len(tried))

    def most_identified(known: Floats | None) -> float:
        rankings = [*(probabilities for _, probabilities in tried), *rule_odds]
        return max(identified_share(ranking, groups, people, weights, known) for ranking in rankings)

    identified = most_identified(None)
    result = Attack(
        attacker=tried[ranked[-1]][0],
        ber=ber,
        above_chance=bool(error > chance + max(_ABOVE_CHANCE_Z * standard_error, _ABOVE_CHANCE_MARGIN)),
        accuracy=max(
            float(np.average(model_guesses == groups, weights=weights)) for model_guesses in guesses
        ),
        mutual_information=max(
            _mutual_information(groups, model_guesses, weights) for model_guesses in guesses
        ),
        right_by_group=np.bincount(groups, guessed == groups, n_groups).astype(int).tolist(),
        rows_by_group=np.bincount(groups, minlength=n_groups).tolist(),
        ber_by_attacker=dict.fromkeys(attackers, 0.0) | {tried[k][0]: float(errors[k]) for k in ranked},
        identified=identified,
        identified_beyond_known=identified if known is None else most_identified(known[judged]),
        standard_error=standard_error,
        models=len(tried),
        chance=chance,
        parts_a_pair=_separates_a_pair(tried[ranked[-1]][1], groups, people, weights, len(tried)),
    )
    return result, on_every_row[ranked[-1]][1].argmax(axis=1)


def strongest(attacks: Sequence[Attack]) -> Attack:
    """Combine attacks into the one with the lowest error, and widen its interval to allow for all their models.

    The accuracy, the mutual information and the identified share are each the highest of any of the attacks.
    """
    best = min(attacks, key=lambda result: result.ber.value)
    models = sum(result.models for result in attacks)
    return replace(
        best,
        ber=_interval(best.ber.value, best.standard_error, models),
        accuracy=max(result.accuracy for result in attacks),
        mutual_information=max(result.mutual_information for result in attacks),
        identified=max(result.identified for result in attacks),
        models=models,
    )


def identified_share(
    probabilities: Floats,
    groups: Ints,
    people: Ints,
    weights: Floats | None = None,
    known: Floats | None = None,
) -> float:
    """Return the largest share of a protected group that can be picked out with 95% precision.

    `probabilities` has shape (n_rows, n_groups). For each protected group, its rows and the privileged rows are ranked
    by their odds of being in that group, and the rows above a cut-off are picked. A cut-off counts if

        true positive rate / (true positive rate + false positive rate) >= 0.95

    and if a binomial test, which counts each person once, finds the picks better than a weak attacker's. `known` has
    the same shape as `probabilities`. Where it favours the group, its odds multiply those of the weak attacker.
    """
    shares = [0.0]
    weights = np.ones(len(groups)) if weights is None else weights
    for group in np.unique(groups[groups > 0]):
        rows = np.flatnonzero((groups == 0) | (groups == group))
        odds = (probabilities[rows, group] + 1e-12) / (probabilities[rows, 0] + 1e-12)
        rows, odds = rows[np.argsort(-odds, kind="stable")], np.sort(odds)[::-1]
        is_member = groups[rows] == group
        # A cut-off cannot fall between rows that have equal odds.
        cuts = np.r_[odds[1:] != odds[:-1], True]
        sides = (side * weights[rows] for side in (is_member, ~is_member))
        true_rate, false_rate = (np.cumsum(side)[cuts] / max(side.sum(), 1e-300) for side in sides)
        first = once_per_person(people[rows])
        hits, misses = (np.cumsum(side & first)[cuts] for side in (is_member, ~is_member))
        known_odds = 1 if known is None else ((known[rows, group] + 1e-12) / (known[rows, 0] + 1e-12)).clip(1)
        weak_odds = _WEAK_ODDS * known_odds * hits[-1] / misses[-1].clip(1e-12)
        weak_precision = (np.cumsum(first * weak_odds / (1 + weak_odds))[cuts] / (hits + misses)).clip(max=1)
        is_precise = true_rate >= _PRECISION * (true_rate + false_rate)
        is_significant = (
            binom.sf(hits[is_precise] - 1, (hits + misses)[is_precise], weak_precision[is_precise])
            < _SIGNIFICANCE
        )
        shares.append(float(true_rate[is_precise][is_significant].max(initial=0)))
    return max(shares)


def _probabilities(data: AuditData, view: View, attacker: str) -> list[Floats]:
    """Return the out-of-fold probabilities of each of the attacker's models, with shape (n_rows, n_groups).

    "traces" has two models, which are followed by the odds of its best single rules.
    """
    key, folds = (view.reader, view is data.before, *view.names), data.folds_for(view)
    if (attacker, key) not in data.guesses:
        if attacker == "traces" and view.names:
            screen = Screen.of(view.value_features, view.derived_features)
            (plain,) = data.guesses.get(("trees", key), [None])
            models = forensic_probabilities(
                view.value_features, screen, data.groups, folds, data.weights, plain
            )
            data.guesses[attacker, key] = [*models, best_rule_odds(screen, data.groups, folds)]
        else:
            model = "trees" if attacker == "traces" else attacker
            data.guesses[attacker, key] = [
                out_of_fold_probabilities(
                    model, view.values, view.categorical, data.groups, folds, data.weights
                )
            ]
    return data.guesses[attacker, key]


def _separates_a_pair(
    probabilities: Floats, groups: Ints, people: Ints, weights: Floats, models: int
) -> bool:
    """Return whether some protected group is distinguished from the privileged one significantly better than chance.

    `probabilities` has shape (n_rows, n_groups), and `models` is the number of models from which it was chosen. With
    one protected group the result is False, because the overall error already tests that pair.
    """
    protected = np.unique(groups[groups > 0])
    if len(protected) < 2:
        return False
    for group in protected:
        rows = (groups == 0) | (groups == group)
        guessed = np.where(probabilities[rows, group] > probabilities[rows, 0], group, 0)
        standard_error = _standard_error(guessed == groups[rows], groups[rows], people[rows], weights[rows])
        error = balanced_error(guessed, groups[rows], weights[rows])
        if (_interval(error, standard_error, models * len(protected)).high or 1) < 0.5:
            return True
    return False


def _standard_error(is_right: Mask, groups: Ints, people: Ints, weights: Floats) -> float:
    """Return the standard error of the balanced error, given which rows were guessed right.

    The guesses for one person's rows are correlated. So each group's variance is the larger of the binomial variance
    and the variance clustered by person.
    """
    variances: list[float] = []
    for rows in (groups == group for group in np.unique(groups)):
        size, right = effective_rows(weights[rows]), float(np.average(is_right[rows], weights=weights[rows]))
        clustered = clustered_variance(is_right[rows], weights[rows], people[rows])
        variances.append(max(variance_of_share(right * size, size), clustered))
    return float((_FOLD_DEPENDENCE * sum(variances)) ** 0.5 / len(variances))


def _interval(ber: float, standard_error: float, models: int) -> Estimate:
    """Return a 95% interval that holds for all the models at once, by Bonferroni's correction."""
    return Estimate.around(ber, ndtri(1 - 0.025 / models) * standard_error)


def _mutual_information(groups: Ints, guessed: Ints, weights: Floats) -> float:
    """Return H(group) + H(guess) - H(group, guess), in nats."""
    joint = coo_array((weights / weights.sum(), (groups, guessed))).toarray()
    return float(max(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum(), 0))

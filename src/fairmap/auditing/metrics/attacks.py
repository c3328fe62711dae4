"""How well the strongest attacker guesses the group, and whether luck can explain that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.special import entr, ndtri
from scipy.stats import binom

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_probabilities
from fairmap.auditing.attackers.forensic import Screen, best_rule_odds, forensic_probabilities
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.metrics.estimates import Estimate, variance_of_share
from fairmap.table.people import once_per_person
from fairmap.table.weights import effective_rows

# Each fold's rows train the other folds' models, so their errors go together. For a linear rule on groups
# drawn by lot, that raises the variance by up to 2 / pi.
_FOLD_DEPENDENCE = 1 + 2 / np.pi
# Cross-validation on few rows errs a little above chance by itself, so that counts only where it is plain.
_ABOVE_CHANCE_Z, _ABOVE_CHANCE_MARGIN = 4, 0.03
_REFUTING_Z = 4  # a table with a proof is withheld on this, so a false alarm must be very rare
_PRECISION = 0.95  # under equal priors, for a guess to count as naming someone
# A few right guesses at the top of a ranking are luck. They count once they rule out odds of 2 to 1.
_WEAK_ODDS, _LUCK = 2.0, 1e-3


@dataclass(frozen=True)
class Attack:
    """The attacker whose balanced error lies furthest from chance. One who is always wrong knows the group."""

    attacker: str
    ber: Estimate  # mirrored about chance, if it lay above; the interval allows for the choice of the strongest
    above_chance: bool  # by more than luck allows
    accuracy: float  # the highest of any attacker
    mutual_information: float  # likewise, in nats
    right_by_group: list[int]
    rows_by_group: list[int]  # 0 for one that is too small to judge
    ber_by_attacker: dict[str, float]  # not mirrored
    identified: float  # the largest share of a protected group that any of the attackers names
    identified_beyond_known: float  # the same, where what the attacker was allowed to know cannot explain it
    standard_error: float
    models: int  # that were tried
    chance: float
    # Whether some protected group is surely told from the privileged one. A small third group widens the
    # interval of the mean, and must not hide that.
    parts_a_pair: bool

    @property
    def leak(self) -> float:
        """How far the attacker is from chance; 0 where luck can explain it."""
        margin = (self.ber.high or 1) - self.ber.value
        below_chance = min(self.ber_by_attacker.values()) + margin < self.chance
        return self.chance - self.ber.value if below_chance or self.above_chance or self.parts_a_pair else 0.0

    def refutes(self, least_error: float) -> bool:
        """Whether the attacker does so much better than a proved bound on its error that luck cannot explain it."""
        return min(self.ber_by_attacker.values()) + _REFUTING_Z * self.standard_error < least_error


def attack(
    data: AuditData, view: View, attackers: Sequence[str], known: Floats | None = None
) -> tuple[Attack, Ints]:
    """The strongest attack on these columns, and its guesses.

    `known` has each row's probability of each group, by the columns that are allowed to reveal it.
    """
    judged, chance, size = data.judged, data.chance, len(data.original.group_names)
    groups, people, weights = data.groups[judged], data.original.people[judged], data.weights[judged]
    screen = (
        Screen.of(view.value_features, view.derived_features)
        if "traces" in attackers and view.names
        else None
    )
    on_every_row = [(name, found) for name in attackers for found in _probabilities(data, view, name, screen)]
    # Single rules name people without guessing everyone's group, so they count in `identified` alone.
    rule_odds = [best_rule_odds(screen, data.groups, data.folds_for(view))[judged]] if screen else []
    tried = [(name, found[judged]) for name, found in on_every_row]
    guesses = [found.argmax(axis=1) for _, found in tried]
    errors = np.array([balanced_error(guessed, groups, weights) for guessed in guesses])
    ranked = np.argsort(np.abs(errors - chance), kind="stable")
    error, guessed = errors[ranked[-1]], guesses[ranked[-1]]
    spread = _standard_error(guessed == groups, groups, people, weights)
    ber = _interval(max(chance - abs(error - chance), 0), spread, len(tried))

    def most_identified(known: Floats | None) -> float:
        rankings = [*(probabilities for _, probabilities in tried), *rule_odds]
        return max(identified_share(ranking, groups, people, weights, known) for ranking in rankings)

    identified = most_identified(None)
    found = Attack(
        attacker=tried[ranked[-1]][0],
        ber=ber,
        above_chance=bool(error > chance + max(_ABOVE_CHANCE_Z * spread, _ABOVE_CHANCE_MARGIN)),
        accuracy=max(float(np.average(each == groups, weights=weights)) for each in guesses),
        mutual_information=max(_mutual_information(groups, each, weights) for each in guesses),
        right_by_group=np.bincount(groups, guessed == groups, size).astype(int).tolist(),
        rows_by_group=np.bincount(groups, minlength=size).tolist(),
        ber_by_attacker=dict.fromkeys(attackers, 0.0) | {tried[k][0]: float(errors[k]) for k in ranked},
        identified=identified,
        identified_beyond_known=identified if known is None else most_identified(known[judged]),
        standard_error=spread,
        models=len(tried),
        chance=chance,
        parts_a_pair=_parts_a_pair(tried[ranked[-1]][1], groups, people, weights, len(tried)),
    )
    return found, on_every_row[ranked[-1]][1].argmax(axis=1)


def strongest(attacks: Sequence[Attack]) -> Attack:
    """Of several attacks, with an interval that allows for all their models."""
    best, models = min(attacks, key=lambda found: found.ber.value), sum(found.models for found in attacks)
    return replace(
        best,
        ber=_interval(best.ber.value, best.standard_error, models),
        accuracy=max(found.accuracy for found in attacks),
        mutual_information=max(found.mutual_information for found in attacks),
        identified=max(found.identified for found in attacks),
        models=models,
    )


def identified_share(
    probabilities: Floats,
    groups: Ints,
    people: Ints,
    weights: Floats | None = None,
    known: Floats | None = None,
) -> float:
    """The largest share of a protected group that is told from the privileged one with 95% precision.

    With `known` probabilities, the guesses must also be surely better than those alone would make them.
    """
    shares, weights = [0.0], np.ones(len(groups)) if weights is None else weights
    for group in np.unique(groups[groups > 0]):
        rows = np.flatnonzero((groups == 0) | (groups == group))
        odds = (probabilities[rows, group] + 1e-12) / (probabilities[rows, 0] + 1e-12)
        rows, odds = rows[np.argsort(-odds, kind="stable")], np.sort(odds)[::-1]
        is_member, cuts = groups[rows] == group, np.r_[odds[1:] != odds[:-1], True]
        sides = (side * weights[rows] for side in (is_member, ~is_member))
        named, mistaken = (np.cumsum(side)[cuts] / max(side.sum(), 1e-300) for side in sides)
        first = once_per_person(people[rows])
        hits, misses = (np.cumsum(side & first)[cuts] for side in (is_member, ~is_member))
        known_odds = 1 if known is None else ((known[rows, group] + 1e-12) / (known[rows, 0] + 1e-12)).clip(1)
        lucky_odds = _WEAK_ODDS * known_odds * hits[-1] / misses[-1].clip(1e-12)
        by_luck = (np.cumsum(first * lucky_odds / (1 + lucky_odds))[cuts] / (hits + misses)).clip(max=1)
        is_precise = named >= _PRECISION * (named + mistaken)
        is_sure = binom.sf(hits[is_precise] - 1, (hits + misses)[is_precise], by_luck[is_precise]) < _LUCK
        shares.append(float(named[is_precise][is_sure].max(initial=0)))
    return max(shares)


def _probabilities(data: AuditData, view: View, attacker: str, screen: Screen | None) -> list[Floats]:
    if attacker == "traces" and screen:
        return forensic_probabilities(
            view.value_features, screen, data.groups, data.folds_for(view), data.weights
        )
    model = "trees" if attacker == "traces" else attacker
    return [
        out_of_fold_probabilities(
            model, view.values, view.categorical, data.groups, data.folds_for(view), data.weights
        )
    ]


def _parts_a_pair(probabilities: Floats, groups: Ints, people: Ints, weights: Floats, models: int) -> bool:
    protected = np.unique(groups[groups > 0])
    for group in protected if len(protected) > 1 else []:
        rows = (groups == 0) | (groups == group)
        guessed = np.where(probabilities[rows, group] > probabilities[rows, 0], group, 0)
        spread = _standard_error(guessed == groups[rows], groups[rows], people[rows], weights[rows])
        if (
            _interval(
                balanced_error(guessed, groups[rows], weights[rows]), spread, models * len(protected)
            ).high
            or 1
        ) < 0.5:
            return True
    return False


def _standard_error(is_right: Mask, groups: Ints, people: Ints, weights: Floats) -> float:
    """Of the balanced error. A person's rows are right or wrong together."""
    variances: list[float] = []
    for rows in (groups == group for group in np.unique(groups)):
        shares, size = weights[rows] / weights[rows].sum(), effective_rows(weights[rows])
        by_person = np.bincount(
            people[rows], shares * (is_right[rows] - (right := float(shares @ is_right[rows])))
        )
        variances.append(max(variance_of_share(right * size, size), float(by_person @ by_person)))
    return float((_FOLD_DEPENDENCE * sum(variances)) ** 0.5 / len(variances))


def _interval(ber: float, standard_error: float, models: int) -> Estimate:
    """At 95% for all the models at once, by Bonferroni's bound."""
    return Estimate.around(ber, ndtri(1 - 0.025 / models) * standard_error)


def _mutual_information(groups: Ints, guessed: Ints, weights: Floats) -> float:
    joint = coo_array((weights / weights.sum(), (groups, guessed))).toarray()
    return float(max(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum(), 0))

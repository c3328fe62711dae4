"""How well the group can be guessed, and through which columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import mutual_info_score

from fairmap.arrays import Floats, Ints, differs
from fairmap.auditing.attackers.guessing import balanced_error, guesses, guesses_by_count
from fairmap.auditing.attackers.traces import TRACES
from fairmap.auditing.data import Subject, View
from fairmap.auditing.metrics.estimates import Z95, Estimate, variance_of_share
from fairmap.randomness import value_keys

_Z_STRICT = 3.0  # a table is withheld on this interval, so a false alarm must be very rare


@dataclass(frozen=True)
class Attack:
    """The attacker whose balanced error lies furthest from chance. One who is always wrong knows the group."""

    attacker: str
    ber: Estimate  # mirrored about chance, if it lay above
    above_chance: bool  # by more than luck allows
    accuracy: float
    mutual_information: float  # in nats
    right_by_group: list[int]
    ber_by_attacker: dict[str, float]  # not mirrored


@dataclass(frozen=True)
class Leak:
    """What one column gives away by itself."""

    column: str
    role: str
    before: float | None
    after: float | None
    through: str  # "value", or a trace


@dataclass(frozen=True)
class Protection:
    chance: float
    before: Attack
    after: Attack | None  # the paper's `rc` view: the table as mapped
    after_og: Attack | None  # with the privileged rows as they were
    gain: Estimate | None  # in balanced error, paired by row, within three standard errors
    whole_file: Attack  # with the carried columns and the row order
    columns: list[Leak]
    carried: list[Leak]
    twins: int  # rows with an exact copy in another group
    collapsed: bool  # far fewer different rows are left


def measure_protection(subject: Subject, attackers: Sequence[str]) -> Protection:
    before, guessed_before = attack(subject, subject.before, attackers)
    after = after_og = gain = None
    if subject.after is not None:
        after, guessed_after = attack(subject, subject.after, attackers)
        gain = _gain(subject.groups, guessed_before, guessed_after, after.ber.value - before.ber.value)
    if subject.after is not None and subject.paired:
        moved = differs(subject.before.values, subject.after.values)[~subject.protected].any()
        mixed = subject.before.with_rows(subject.protected, subject.after)
        after_og = attack(subject, mixed, attackers)[0] if moved else after

    written, last, whole_file = subject.after or subject.before, after or before, after or before
    if subject.carried.names:
        wider = [name for name in attackers if name != "trees" or "traces" not in attackers]
        # Among many idle columns a model can miss what the few carried ones show.
        seen = ((written.beside(subject.carried), wider), (subject.carried, attackers[:2]))
        whole_file = min(last, *(attack(subject, *own)[0] for own in seen), key=lambda found: found.ber.value)
    alone = {name: _alone(subject, subject.before, j) for j, name in enumerate(subject.before.names)}
    now = {name: _alone(subject, written, j) for j, name in enumerate(written.names)} if after else {}
    was, is_now = ({name: ber for name, (ber, _) in found.items()} for found in (alone, now))
    columns = [
        Leak(name, "mapped", was.get(name), is_now.get(name), how) for name, (_, how) in (alone | now).items()
    ]
    carried = [
        Leak(name, role, None, *_alone(subject, subject.carried, j))
        for j, (name, role) in enumerate(zip(subject.carried.names, subject.roles, strict=True))
    ]
    columns.sort(key=lambda leak: min(ber for ber in (leak.before, leak.after) if ber is not None))
    distinct = [len(np.unique(value_keys(view.values))) for view in (subject.before, written)]
    return Protection(
        chance(subject.groups),
        before,
        after,
        after_og,
        gain,
        whole_file,
        columns,
        carried,
        _twins(subject, written),
        distinct[0] > 1 and distinct[1] <= max(distinct[0] / 10, 1),
    )


def chance(groups: Ints) -> float:
    return 1 - 1 / len(np.unique(groups))


def attack(subject: Subject, view: View, attackers: Sequence[str]) -> tuple[Attack, Ints]:
    groups, ideal = subject.groups, chance(subject.groups)
    guessed = {name: _guess(name, view, groups, subject.folds) for name in attackers}
    errors = {name: balanced_error(guess, groups) for name, guess in guessed.items()}
    best = max(errors, key=lambda name: abs(errors[name] - ideal))
    sizes = np.bincount(groups)
    right = np.bincount(groups, guessed[best] == groups).astype(int)
    spread = sum(variance_of_share(*pair) for pair in zip(right, sizes, strict=True) if pair[1]) ** 0.5 * (
        1 - ideal
    )
    found = Attack(
        attacker=best,
        ber=Estimate.around(max(ideal - abs(errors[best] - ideal), 0), Z95 * spread),
        above_chance=bool(errors[best] > ideal + max(4 * spread, 0.03)),
        accuracy=float(np.mean(guessed[best] == groups)),
        mutual_information=float(mutual_info_score(groups, guessed[best])),
        right_by_group=right.tolist(),
        ber_by_attacker=errors,
    )
    return found, guessed[best]


def _guess(attacker: str, view: View, groups: Ints, folds: Ints) -> Ints:
    if attacker != "traces":
        return guesses(attacker, view.values, view.categorical, groups, folds)
    # A category's spelling and count say no more than the category does, unless it is rare.
    marks = np.hstack([view.traces[:, :, 0], *view.traces[:, ~view.categorical, 1:].transpose(2, 0, 1)])
    spelled = [j for j in np.flatnonzero(view.categorical).tolist() if _spelled_variously(view, j)]
    values = np.column_stack([view.values, marks, view.traces[:, spelled, 1], view.repeats])
    categorical = np.r_[view.categorical, np.zeros(values.shape[1] - len(view.names), bool)]
    return guesses("trees", values, categorical, groups, folds)


def _spelled_variously(view: View, j: int) -> bool:
    pairs = value_keys(np.column_stack([view.values[:, j], view.traces[:, j, 1]]))
    return len(np.unique(pairs)) > len(np.unique(view.values[:, j]))


def _gain(groups: Ints, before: Ints, after: Ints, value: float) -> Estimate:
    changes = (before == groups).astype(float) - (after == groups)
    parts = [changes[groups == g] for g in np.unique(groups)]
    spread = sum((part.var() + 1 / len(part)) / len(part) for part in parts) ** 0.5 / len(parts)
    return Estimate.around(value, _Z_STRICT * spread, least=-1)


def _alone(subject: Subject, view: View, j: int) -> tuple[float, str]:
    def error(column: Floats, *, categorical: bool = False) -> float:
        guessed = guesses_by_count(column, subject.groups, subject.folds, categorical=categorical)
        return min(balanced_error(guessed, subject.groups), chance(subject.groups))

    by_value = error(view.values[:, j], categorical=bool(view.categorical[j]))
    by_trace, trace = min((error(view.traces[:, j, k]), trace) for k, trace in enumerate(TRACES))
    return (by_trace, trace) if by_trace < by_value - 1 / len(subject.groups) ** 0.5 else (by_value, "value")


def _twins(subject: Subject, view: View) -> int:
    rows = np.unique(value_keys(view.values), return_inverse=True)[1]
    pairs = np.unique(rows * len(subject.group_names) + subject.groups)
    return int((np.bincount(pairs // len(subject.group_names)) > 1)[rows].sum())

"""How well the group can be guessed, from the mapped columns and from the whole file, and through which columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairmap.arrays import Ints, differs
from fairmap.auditing.attackers.cross_validation import predictions_by_count
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.metrics.attacks import Attack, attack, strongest
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.randomness import value_keys

_Z_STRICT = 3.5  # a table is withheld on this interval, so a false alarm must be very rare


@dataclass(frozen=True)
class Leak:
    """What one column gives away by itself."""

    column: str
    role: str
    before: float | None
    after: float | None
    through: str  # "value", or a kind of sign


@dataclass(frozen=True)
class Protection:
    chance: float
    before: Attack
    after: Attack | None  # the `rc` view of Fair Mapping: the table as mapped
    after_og: Attack | None  # with the privileged rows as they were
    gain: Estimate | None  # in balanced error, paired by row, within `_Z_STRICT` standard errors
    whole_file: Attack  # with the carried columns and the row order
    columns: list[Leak]
    carried: list[Leak]
    twins: int  # rows with an exact copy in another group
    collapsed: bool  # far fewer different rows are left


class ColumnAttacks(NamedTuple):
    """The two views of Fair Mapping."""

    rc: Attack  # the columns as they are written
    guesses: Ints  # of that attack
    og: Attack | None  # with the privileged rows as they were


def attack_columns(data: AuditData, attackers: Sequence[str]) -> ColumnAttacks:
    rc, guesses = attack(data, data.written, attackers)
    if data.after_og is None:
        return ColumnAttacks(rc, guesses, None)
    privileged_moved = differs(data.before.values, data.written.values)[~data.protected].any()
    return ColumnAttacks(rc, guesses, attack(data, data.after_og, attackers)[0] if privileged_moved else rc)


def measure_protection(
    data: AuditData,
    attackers: Sequence[str],
    written: ColumnAttacks,
    file: AuditData,
    exposure: Exposure | None,
) -> Protection:
    """`file` holds the rows of the written file, and `exposure` what has been found in it already."""
    before, after, gain = written.rc, None, None
    if data.after is not None:
        (before, guesses), after = attack(data, data.before, attackers), written.rc
        gain = _gain(data, guesses, written.guesses, after.ber.value - before.ber.value)

    alone = {name: _alone(data, data.before, name) for name in data.before.names}
    now = {name: _alone(data, data.written, name) for name in data.written.names} if after else {}
    was, is_now = ({name: ber for name, (ber, _) in found.items()} for found in (alone, now))
    columns = [
        Leak(name, "mapped", was.get(name), is_now.get(name), how) for name, (_, how) in (alone | now).items()
    ]
    columns.sort(key=lambda leak: min(ber for ber in (leak.before, leak.after) if ber is not None))
    carried = [Leak(name, role, None, *_alone(file, file.carried, name)) for name, role in file.roles.items()]
    distinct = [len(np.unique(value_keys(view.values))) for view in (data.before, data.written)]
    collapsed = distinct[0] > 1 and distinct[1] <= max(distinct[0] / 10, 1)
    return Protection(
        data.chance,
        before,
        after,
        written.og,
        gain,
        _attack_file(file, attackers, written.rc if file is data else None, exposure),
        columns,
        carried,
        _twins(data),
        collapsed,
    )


def _attack_file(
    file: AuditData, attackers: Sequence[str], on_columns: Attack | None, exposure: Exposure | None
) -> Attack:
    """The strongest attack on the whole file, counting those that were already made on parts of it."""
    whole, attacks, covered = file.written.beside(file.carried), [], None
    if on_columns:
        attacks, covered = [on_columns], file.written.names
    if exposure:
        attacks, covered = [*attacks, exposure.attack], exposure.columns
    if covered is None or set(covered) != set(whole.names):
        # "traces" has trees on the values too.
        attacks.append(
            attack(file, whole, [a for a in attackers if a != "trees" or "traces" not in attackers])[0]
        )
        if file.carried.names:  # among many idle columns a model can miss what the few carried ones show
            attacks.append(
                attack(file, file.carried, [a for a in attackers if a != "traces"] or attackers)[0]
            )
    return strongest(attacks)


def _gain(data: AuditData, before: Ints, after: Ints, value: float) -> Estimate:
    changes, variances = (before == data.groups).astype(float) - (after == data.groups), []
    for rows in (data.groups == group for group in np.unique(data.groups[data.judged])):
        shares = data.weights[rows] / data.weights[rows].sum()
        by_person = np.bincount(data.original.people[rows], shares * (changes[rows] - shares @ changes[rows]))
        variances.append(by_person @ by_person + 1 / rows.sum() ** 2)
    return Estimate.around(value, _Z_STRICT * sum(variances) ** 0.5 / len(variances), least=-1)


def _alone(data: AuditData, view: View, name: str) -> tuple[float, str]:
    def error(sign: Feature) -> float:
        guessed = predictions_by_count(
            sign.values, data.groups, data.folds_for(view), data.weights, categorical=not sign.ordered
        )
        return min(data.balanced_error(guessed), data.chance)

    by_value = error(view.value_features[view.names.index(name)])
    signs = [sign for sign in view.reader.within([name]) if differs(sign.values[1:], sign.values[:-1]).any()]
    by_sign, kind = min(
        ((error(sign), sign.kind) for sign in signs), key=lambda found: found[0], default=(1, "")
    )
    # The best of many signs is a little lucky.
    return (by_sign, kind) if by_sign < by_value - 1 / len(data.groups) ** 0.5 else (by_value, "value")


def _twins(data: AuditData) -> int:
    rows, size = np.unique(value_keys(data.written.values), return_inverse=True)[1], data.groups.max() + 1
    pairs = np.unique(rows * size + data.groups)
    return int((np.bincount(pairs // size) > 1)[rows].sum())

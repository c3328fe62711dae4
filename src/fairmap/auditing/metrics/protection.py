"""Measure how well the group can be guessed: from the mapped columns, from the whole file, and from each column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import differs
from fairmap.auditing.attackers.cross_validation import predictions_by_count
from fairmap.auditing.data import AuditData
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.metrics.attacks import Attack, attack, strongest
from fairmap.auditing.metrics.estimates import Estimate, balanced_gain
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.views import View
from fairmap.randomness import value_keys

# The half-width of the interval of `Protection.gain`, in standard errors. An audit fails a table whose interval lies
# wholly below zero, so a false alarm must be very rare.
_Z_STRICT = 3.5


@dataclass(frozen=True)
class Leak:
    """How much one column reveals about the group by itself."""

    column: str
    role: str  # "mapped", or the role of a carried column
    before: float | None  # the balanced error of a guess from the original column
    after: float | None  # the balanced error of a guess from the written column
    through: str  # what reveals most: "value", or the kind of an attacker feature


@dataclass(frozen=True)
class Protection:
    """The results of all the attacks on a table."""

    chance: float  # the balanced error of a random guess
    before: Attack  # on the original columns
    after: Attack | None  # on the mapped columns, which is the "rc" view of Fair Mapping
    after_og: Attack | None  # on mapped protected rows and original privileged rows, which is its "og" view
    # The balanced error after mapping minus that before. The interval is paired by row, and `_Z_STRICT` sets its width.
    gain: Estimate | None
    whole_file: Attack  # on the written columns together with the carried columns and the row order
    columns: list[Leak]  # each mapped column, with the most revealing first
    carried: list[Leak]
    twins: int  # the written rows that equal a row of another group
    collapsed: bool  # whether mapping left only one distinct row, or at most a tenth as many as before
    # If some columns are fixed: the attack on those alone, and on those together with the mapped columns.
    by_fixed: Attack | None = None
    with_fixed: Attack | None = None


def measure_protection(
    data: AuditData, attackers: Sequence[str], file: AuditData, exposure: Exposure | None, og: Attack | None
) -> Protection:
    """Attack the original and the mapped columns, each single column and the whole file, and collect the results.

    `file` has the rows of the whole written file, and is `data` itself unless that has only held-out rows. `exposure`
    has the gate's attack on the file, and `og` the attack on that view, if they were made.
    """
    # "traces" already trains trees on the values, so only the main attack has a separate figure for plain trees.
    shorter_panel = [name for name in attackers if name != "trees" or "traces" not in attackers]
    before, guesses = attack(data, data.before, shorter_panel if data.after else attackers)
    after, gain = None, None
    if data.after is not None:
        after, guesses_after = attack(data, data.after, attackers)
        rows, groups = data.judged, data.groups[data.judged]
        _, error = balanced_gain(
            guesses[rows] == groups,
            guesses_after[rows] == groups,
            groups,
            data.people[rows],
            data.weights[rows],
        )
        gain = Estimate.around(after.ber.value - before.ber.value, _Z_STRICT * error, least=-1)

    leaks_before = {name: _column_leak(data, data.before, name) for name in data.before.names}
    leaks_after = (
        {name: _column_leak(data, data.written, name) for name in data.written.names} if after else {}
    )
    ber_before = {name: ber for name, (ber, _) in leaks_before.items()}
    ber_after = {name: ber for name, (ber, _) in leaks_after.items()}
    columns = [
        Leak(name, "mapped", ber_before.get(name), ber_after.get(name), through)
        for name, (_, through) in (leaks_before | leaks_after).items()
    ]
    columns.sort(key=lambda leak: min(ber for ber in (leak.before, leak.after) if ber is not None))
    carried = [
        Leak(name, role, None, *_column_leak(file, file.carried, name)) for name, role in file.roles.items()
    ]
    distinct = [len(np.unique(value_keys(view.values))) for view in (data.before, data.written)]
    collapsed = distinct[0] > 1 and distinct[1] <= max(distinct[0] / 10, 1)
    fixed = data.carried_as("fixed")
    on_fixed = [
        attack(data, view, attackers)[0]
        for view in (fixed, data.written.beside(fixed))
        if after and fixed.names
    ]
    return Protection(
        data.chance,
        before,
        after,
        og,
        gain,
        _attack_file(file, attackers, shorter_panel, (after or before) if file is data else None, exposure),
        columns,
        carried,
        _twins(data),
        collapsed,
        *on_fixed,
    )


def _attack_file(
    file: AuditData,
    attackers: Sequence[str],
    shorter_panel: Sequence[str],
    on_columns: Attack | None,
    exposure: Exposure | None,
) -> Attack:
    """Return the strongest attack on the whole file.

    The attacks that were already made on parts of it, `on_columns` and that of `exposure`, count too. A new attack is
    made only if they did not cover every column.
    """
    whole = file.written.beside(file.carried)
    attacks, covered = [], None
    if on_columns:
        attacks, covered = [on_columns], file.written.names
    if exposure:
        attacks, covered = [*attacks, exposure.attack], exposure.columns
    if covered is None or set(covered) != set(whole.names):
        attacks.append(attack(file, whole, shorter_panel)[0])
        if file.carried.names:
            # Among many uninformative columns, a model can miss what the few carried ones reveal.
            panel = [name for name in attackers if name != "traces"]
            attacks.append(attack(file, file.carried, panel or attackers)[0])
    return strongest(attacks)


def _column_leak(data: AuditData, view: View, name: str) -> tuple[float, str]:
    """Return the lowest balanced error of a guess from one column, and the kind of feature that reaches it.

    The column's value and each of its attacker features are tried separately. The kind is "value" for the value.
    """

    def error(feature: Feature) -> float:
        guessed = predictions_by_count(feature, data.groups, data.folds_for(view), data.weights)
        return min(data.balanced_error(guessed), data.chance)

    by_value = error(view.value_features[view.names.index(name)])
    varying = [
        feature
        for feature in view.reader.within([name])
        if differs(feature.values[1:], feature.values[:-1]).any()
    ]
    by_feature, kind = min(
        ((error(feature), feature.kind) for feature in varying), key=lambda pair: pair[0], default=(1, "")
    )
    # The best of many features looks a little better than it is, so it must beat the value by 1 / sqrt(n_rows).
    if by_feature < by_value - 1 / len(data.groups) ** 0.5:
        return by_feature, kind
    return by_value, "value"


def _twins(data: AuditData) -> int:
    """Count the written rows that equal a row of another group."""
    rows = np.unique(value_keys(data.written.values), return_inverse=True)[1]
    size = data.groups.max() + 1
    pairs = np.unique(rows * size + data.groups)
    return int((np.bincount(pairs // size) > 1)[rows].sum())

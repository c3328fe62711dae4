"""The limits that the verdict holds an audit's figures to, each with the test that applies it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.estimates import Z95, Estimate
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.metrics.protection import Protection
from fairmap.report.numbers import number, percent

#: A file fails if an attacker's balanced error is more than this below chance, or below what fixed columns allow.
MOST_LEAK = 0.05
#: A balanced error that is more than this below chance is reported as a leak, even if the table passes the gate.
SLIGHT_LEAK = 0.03
#: A file fails if an attacker picks out more than this share of a protected group with 95% precision.
MOST_IDENTIFIED = 0.02
#: A file fails if the share of protected rows that break a learned rule exceeds that of real rows by more than this. It
#: is below `MOST_IDENTIFIED` because a tree knows a rule less well than an expert does, and finds only about three
#: quarters of the rows that the expert would pick out.
MOST_BROKEN = 0.75 * MOST_IDENTIFIED
#: A file fails if a regressor explains more than this share of a continuous attribute, and chance cannot explain it.
MOST_R2 = 0.02
#: The four-fifths rule: a favourable rate under this share of the highest category's rate indicates adverse impact.
FOUR_FIFTHS = 0.8
# A look-up, or one column by itself, reveals the group only if it beats chance by this many standard errors.
_SURE_Z = 3
# Mapped columns add to what the fixed ones reveal only if the balanced error surely falls by more than this.
_LEAST_ADDED = 0.02


class Breach(NamedTuple):
    """One limit of the gate that a file exceeds."""

    sentence: str  # gives the figure and its limit
    reason: str  # completes the sentence "The sequential map ..."
    title: str  # the report's title, for when no attacker guesses the group from the whole file


def breaches(exposure: Exposure, held_out: Attack | None = None) -> list[Breach]:
    """Return the limits of the gate that the file exceeds or, if there are none, those that `held_out` rows do.

    A map can look better than it is on the rows that it was fitted on. But the held-out rows are fewer and their
    figures noisier, so they count only if they are clearly over a limit.
    """
    if (in_file := list(_breaches(exposure, "the file"))) or held_out is None:
        return in_file
    is_clear = (
        held_out.chance - (held_out.ber.high or 1) > exposure.allowed_leak + MOST_LEAK
        or held_out.identified > exposure.allowed_identified + 2 * MOST_IDENTIFIED
    )
    in_held_out = _breaches(replace(exposure, attack=held_out), "held-out rows") if is_clear else ()
    return [breach._replace(reason="did not hide the group in held-out rows") for breach in in_held_out]


def _breaches(exposure: Exposure, rows: str) -> Iterator[Breach]:
    """Yield each limit that `exposure` exceeds. `rows` names what was attacked, such as "the file"."""
    clause = attack_in_short(exposure.attack)
    by_attacker = f"did not hide the group ({clause})", f"The group can be inferred in {rows}: {clause}"
    if exposure.leak > MOST_LEAK:
        yield Breach(
            f"An attacker's balanced error on {rows} is {number(exposure.attack.ber)}, and must be within "
            f"{MOST_LEAK:g} of {number(exposure.allowed_ber)}.",
            *by_attacker,
        )
    if exposure.identified > MOST_IDENTIFIED:
        yield Breach(
            f"An attacker picks out {percent(exposure.identified)} of a protected group with 95% precision, and the "
            f"limit is {MOST_IDENTIFIED:.0%}.",
            *by_attacker,
        )
    if explains_too_much(exposure.r2, exposure.allowed_r2):
        yield Breach(
            f"A regressor's R² for the continuous attribute is {number(exposure.r2)}, and the limit is "
            f"{exposure.allowed_r2 + MOST_R2:.3g}.",
            f"did not hide the continuous attribute (a regressor's R² was {number(exposure.r2)})",
            "The file still reveals the continuous attribute",
        )
    if (rule := exposure.broken_rule) and rule.share - rule.real_share > MOST_BROKEN:
        yield Breach(
            f"{percent(rule.share)} of the protected rows, and only {percent(rule.real_share)} of real rows, break "
            f"the rule that {rule.rule}.",
            f"made some protected rows recognisable (they break the rule that {rule.rule})",
            "Some protected rows break a rule that real rows follow",
        )


def gives_away(attack: Attack) -> bool:
    """Whether the attack does better than the limits of the gate allow."""
    return attack.leak > MOST_LEAK or attack.identified > MOST_IDENTIFIED


def attack_in_short(attack: Attack) -> str:
    """Describe a successful attack in one clause, by its accuracy or else by the people that it picks out."""
    if attack.leak <= MOST_LEAK and attack.identified > MOST_IDENTIFIED:
        return f"an attacker picks out {percent(attack.identified)} of a protected group"
    clause = f"an attacker is right {percent(1 - attack.ber.value)} of the time"
    if attack.chance != 0.5:  # with two groups, readers know what chance is
        clause += f", where chance is {percent(1 - attack.chance)}"
    return clause


def explains_too_much(r2: Estimate | None, allowed: float = 0) -> bool:
    """Whether `r2` exceeds what is `allowed` by more than `MOST_R2`, and its whole interval lies above that."""
    return r2 is not None and r2.value > allowed + MOST_R2 and (r2.low or 0) > allowed


def works(gain: Estimate | None) -> bool:
    """Whether a look-up adds enough accuracy to count as revealing the group, and more than chance explains."""
    if gain is None or gain.low is None:
        return False
    return gain.value > max(MOST_LEAK, _SURE_Z * (gain.value - gain.low) / Z95)


def is_revealing(ber: float | None, protection: Protection) -> bool:
    """Whether `ber`, the balanced error from one column alone, is low enough to say that the column reveals the group.

    It must be below chance by more than half of `SLIGHT_LEAK`, and by more than noise explains. For k groups with n_g
    rows each, the standard error is at most sqrt(sum(0.25 / n_g)) / k.
    """
    rows = np.array([rows for rows in protection.before.rows_by_group if rows])
    noise = _SURE_Z * np.sqrt((0.25 / rows).sum()) / len(rows)
    return ber is not None and protection.chance - ber > max(SLIGHT_LEAK / 2, noise)


def adds_to_fixed(protection: Protection) -> bool:
    """Whether the mapped columns clearly reveal more than the fixed columns do by themselves."""
    alone, together = protection.by_fixed, protection.with_fixed
    if not (alone and together):
        return False
    # The share that is picked out varies much between attacks, so it counts only if it doubles.
    picks_out_more = together.identified > 2 * alone.identified + 2 * MOST_IDENTIFIED
    return together.ber.value + 2 * together.standard_error + _LEAST_ADDED < alone.ber.value or picks_out_more

"""The verdict: the one place where an audit's figures become a conclusion.

The title, the short answers, the exit status and the decision of `run` to write a table all read the same `Verdict`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.estimates import Estimate, without_rounding_error
from fairmap.auditing.metrics.impact import ImpactTable, worst_ratio
from fairmap.auditing.metrics.lookup import LookUp
from fairmap.auditing.metrics.protection import Leak, Protection
from fairmap.auditing.metrics.regression import strongest_r2
from fairmap.messages import quoted
from fairmap.report import limits
from fairmap.report.context import Context
from fairmap.report.flags import Flag, raised_flags
from fairmap.report.limits import FOUR_FIFTHS, MOST_LEAK, SLIGHT_LEAK, Breach, attack_in_short, gives_away
from fairmap.report.numbers import at_most, percent, points
from fairmap.report.requirements import is_on_protection

Level = Literal["pass", "caution", "fail"]
# `run` withholds a collapsed table unless it still has this many distinct rows.
_USABLE_ROWS = 100
# A small category's failure is mentioned only under this p-value. It is strict, because there may be many of them.
_SMALL_CATEGORY_P = 0.01
# The groups' predictions of an amount are alike if no two groups are further apart than this KS distance.
_ALIKE_KS = 0.05
# The groups' classes are alike if no class's rate differs by more than this between two groups. It is the same limit,
# since a KS distance is the widest gap in the rate of predictions up to some amount.
_ALIKE_GAP = _ALIKE_KS


class Inference(StrEnum):
    """The answers to the question "Can the group be inferred?"."""

    YES = "Yes"
    FROM_FILE = "Yes, from the whole file"
    SOME_ROWS = "Yes, for some rows"
    BY_LOOKUP = "Yes, by someone who knows the person"
    SLIGHTLY = "Only slightly"
    UNKNOWN = "Too few rows to say"
    NOT_FOUND = "Not by these attackers"
    PROVED = "No, by proof"

    @property
    def level(self) -> Level:
        if self in (Inference.NOT_FOUND, Inference.PROVED):
            return "pass"
        return "fail" if self in (Inference.YES, Inference.FROM_FILE, Inference.SOME_ROWS) else "caution"


@dataclass(frozen=True)
class Verdict:
    """The conclusion of an audit."""

    title: str
    level: Level  # how good the news in the title is; always "fail" if there are failures
    flags: list[Flag]
    failures: list[Flag]  # the flags that are reasons not to publish
    exit_status: int  # 1 if a requirement is not met, or if `run` withholds the table
    inference: Inference | None  # None unless attackers were trained
    fairness: str  # the short answer to the question "Are decisions fair?"
    proved_gap: (
        float | None
    )  # the certified bound on any model's parity gap, if it justifies calling the group hidden
    revealing: list[Leak]  # the file's unmapped columns that reveal the group, starting with the worst

    def has(self, kind: str) -> bool:
        return any(flag.kind == kind for flag in self.flags)


def is_about_rows(findings: Findings) -> bool:
    """Whether the title says if the rows reveal the group, and not if the user's decisions are fair."""
    return bool(findings.protection and (findings.protection.after or not findings.own_decisions))


def judge(findings: Findings, context: Context) -> Verdict:
    """Draw the conclusion from an audit's findings. This is a pure function."""
    protection, exposure = findings.protection, findings.exposure
    held_out = protection.after if protection and context.held_out else None
    breached = limits.breaches(exposure, held_out) if exposure else []
    gap = None if breached else _proved_gap(findings, context)
    flags = raised_flags(findings, context, breached, is_proved=gap is not None)
    kinds = {flag.kind for flag in flags}
    failures = [flag for flag in flags if flag.kind in _failing_kinds(context)]

    level, fairness, title = _fairness(findings)
    inference, revealing = None, []
    if protection:
        revealing = _revealing_carried(protection, context)
        inference, conclusion = _inference(findings, protection, context, kinds, breached, gap, revealing)
        if is_about_rows(findings):
            level, title = inference.level, conclusion
    if "collapse" in kinds:
        level, title = "fail", "The mapped table has collapsed: its rows are nearly all alike"
    elif "unrelated" in kinds and gap is None:
        level, title = "fail", "The two tables' rows do not seem to correspond"
    if findings.impossible and "unrealistic" in kinds:
        title += f". {percent(findings.impossible.share)} of the protected rows could not be real"
        level = "caution" if level == "pass" else level
    if "requirement" in kinds and level != "fail":
        title += ". A requirement is not met"
    exit_status = int(bool(failures) if context.published else "requirement" in kinds)
    return Verdict(
        title,
        "fail" if failures else level,
        flags,
        failures,
        exit_status,
        inference,
        fairness,
        gap,
        revealing,
    )


def _failing_kinds(context: Context) -> set[str]:
    """Return the kinds of flag that are reasons not to publish.

    "worse" counts only if nothing else says how much protection is enough, as the gate or a requirement would.
    """
    kinds = {"requirement", "leak", "refuted", "unchecked"}
    if context.publication and context.publication.distinct_rows < _USABLE_ROWS:
        kinds.add("collapse")
    if not context.published and not any(map(is_on_protection, context.requirements)):
        kinds.add("worse")
    return kinds


def _proved_gap(findings: Findings, context: Context) -> float | None:
    """Return the certified bound if it covers the whole table, and keeps an attacker within `MOST_LEAK` of chance.

    A gap of g lets an attacker's balanced error be g / 2 below chance.
    """
    gap = findings.headline["certified_gap"]
    covers_the_table = context.published or not (findings.protection and findings.protection.carried)
    return gap if covers_the_table and gap is not None and gap <= 2 * MOST_LEAK else None


def _revealing_carried(protection: Protection, context: Context) -> list[Leak]:
    """Return the file's unmapped columns that reveal the group. The order of the rows counts as such a column."""
    return [
        leak
        for leak in sorted(protection.carried, key=lambda leak: leak.after or 0)
        if limits.is_revealing(leak.after, protection) or (leak.role == "order" and context.order_reveals)
    ]


def _inference(
    findings: Findings,
    protection: Protection,
    context: Context,
    kinds: set[str],
    breached: list[Breach],
    gap: float | None,
    revealing: list[Leak],
) -> tuple[Inference, str]:
    """Say whether the group can be inferred, and give the title that says by whom. The first case that applies wins."""
    mapped, file, r2 = protection.after, protection.whole_file, strongest_r2(findings.regressions)
    by_lookup = _safe_only_from(findings.lookup) if mapped else None
    if gap is not None and "worse" not in kinds:
        bound = f"no model's parity gap exceeds {at_most(gap)}" if gap else "rows were assigned at random"
        return by_lookup or (Inference.PROVED, f"The group is provably hidden: {bound}")
    if limits.explains_too_much(r2):
        source = "mapped columns still reveal" if mapped else "table reveals"
        return (
            Inference.YES,
            f"The {source} the continuous attribute: a regressor explains {percent(r2)} of its variance",
        )
    if "worse" in kinds:
        return Inference.YES, "The mapped table leaks more than the original"
    if mapped and mapped.above_chance:
        inference = (
            Inference.YES if breached or gives_away(mapped) or gives_away(file) else Inference.SLIGHTLY
        )
        return inference, "An attacker is wrong too often to be guessing at random"
    if "refuted" in kinds:
        return Inference.YES, "The written rows reveal the group in a way that the proof does not cover"
    if breached and not gives_away(file):
        return Inference.SOME_ROWS, breached[0].title
    if context.graph and protection.by_fixed and protection.by_fixed.leak > SLIGHT_LEAK and not breached:
        amount = "add to that" if limits.adds_to_fixed(protection) else "add nothing clear to that"
        title = f"The columns that the graph leaves unchanged reveal the group, and the mapped ones {amount}"
        return Inference.FROM_FILE, title
    if gives_away(file) or (revealing and file.leak):
        return _what_gives_it_away(
            findings, protection, context, [] if breached else revealing, passed=not breached
        )
    if by_lookup and "unchecked" not in kinds:
        return by_lookup
    if "unchecked" in kinds or (file.is_inconclusive and file.leak <= SLIGHT_LEAK):
        return Inference.UNKNOWN, "There are too few rows to say whether the group is hidden"
    if mapped and gives_away(mapped):
        return (
            Inference.SLIGHTLY,
            "The group is mostly hidden in this file, but the map hides it less well in new rows",
        )
    if file.leak > SLIGHT_LEAK:
        return (
            Inference.SLIGHTLY,
            "The group is mostly hidden, but an attacker does slightly better than chance",
        )
    return (
        Inference.NOT_FOUND,
        "The group is hidden from these attackers" if mapped else "No attacker found the group",
    )


def _what_gives_it_away(
    findings: Findings, protection: Protection, context: Context, revealing: list[Leak], *, passed: bool
) -> tuple[Inference, str]:
    """Name the part of the file that reveals the group. `passed` says that the file breached no limit of the gate."""
    columns, file = protection.after or protection.before, protection.whole_file
    # Blame an unmapped column if the other columns hide the group, or if mapped ones reveal clearly less than the file.
    reveal_less = protection.after and file.ber.value < columns.ber.value - SLIGHT_LEAK
    if revealing and (not gives_away(columns) or reveal_less):
        return Inference.FROM_FILE, f"{what_reveals(revealing[0], context)}: {attack_in_short(file)}"
    if not protection.after:
        return Inference.YES, "The table gives the group away"
    if findings.exposure and passed:
        source = "With the columns that were kept or fixed, the file gives"
    else:
        source = "The mapped columns still give" if gives_away(columns) else "The file still gives"
    inference = Inference.YES if gives_away(columns) or not protection.carried else Inference.FROM_FILE
    return inference, f"{source} the group away: {attack_in_short(file)}"


def what_reveals(leak: Leak, context: Context) -> str:
    """Say in one clause which unmapped column reveals the group."""
    if leak.role == "order":
        return "The order of the rows reveals the group"
    if leak.role == "label" and not context.labels_changed:
        return f"The true labels in {quoted(leak.column)} reveal the group"
    return f"The {leak.role} column {quoted(leak.column)} reveals the group"


def _safe_only_from(lookup: LookUp | None) -> tuple[Inference, str] | None:
    """Say whom the table is safe from, or return None unless the look-up attacker learns the group."""
    if lookup and limits.works(lookup.best.gain):
        return Inference.BY_LOOKUP, (
            "Safe only from readers who know nobody in the table: looking a person up makes a guess of their group "
            f"{points(lookup.best.gain)} more accurate"
        )
    if lookup and lookup.gain_linked and limits.works(lookup.gain_linked):
        return Inference.BY_LOOKUP, (
            f"Safe only from readers who do not know a person's {quoted(lookup.link)}: with it and a few facts, a "
            f"guess of their group is {points(lookup.gain_linked)} more accurate"
        )
    return None


def _fairness(findings: Findings) -> tuple[Level, str, str]:
    """Return the level, the short answer and the title for the fairness of the decisions."""
    if amounts := findings.regression:
        # The audit's own model only illustrates the table, so its answer needs no word on the margin of error.
        ks = amounts.written.ks_with_interval if amounts.score else Estimate(amounts.written.ks, None, None)
        return _alike("The groups' predictions", ks, _ALIKE_KS)
    if findings.classes and (gap := findings.own_decisions[-1].rates.parity_gap):
        return _alike("The groups' shares of the classes", gap, _ALIKE_GAP)
    if (checked := findings.probabilities) and checked.is_fitted_on_them:
        level, outcome = _against_four_fifths(checked.known_impact)
        title = f"In the rows whose group is known, your decisions {outcome}"
        if not outcome:
            title = "The repair was fitted on these probabilities, so they cannot show whether its decisions are fair"
        return level, title, title
    level, outcome = _against_four_fifths(findings.decision_tables[-1] if findings.decision_tables else [])
    if not outcome:
        return level, "Not measured", "Your decisions cannot be compared between groups"
    return level, f"They {outcome}", f"Your decisions {outcome}"


def _alike(subject: str, distance: Estimate, limit: float) -> tuple[Level, str, str]:
    """Return the level, the short answer and the title for groups that are alike if `distance` is within `limit`."""
    is_unsure = distance.low is not None and distance.low <= limit < (distance.high or 0)
    caveat = ", though perhaps only slightly" if is_unsure else ""
    if without_rounding_error(distance.value) > limit:
        return "fail", f"{subject} differ{caveat}", f"{subject} differ{caveat}"
    answer = f"{subject} are alike" + (", as far as these rows can show" if is_unsure else "")
    return "caution" if is_unsure else "pass", answer, answer


def _against_four_fifths(tables: Sequence[ImpactTable]) -> tuple[Level, str]:
    """Say whether decisions pass the four-fifths rule, as the end of a sentence. It is empty if there is no ratio.

    The worst ratio normally ignores small categories, so one that clearly fails is mentioned as an exception.
    """
    if not (ratio := worst_ratio(tables)):
        return "caution", ""
    is_unsure = ratio.low is not None and ratio.low < FOUR_FIFTHS < (ratio.high or 1)
    caveat = ", but within the margin of error" if is_unsure else ""
    if ratio.value < FOUR_FIFTHS:
        return "fail", "fail the four-fifths rule" + caveat
    small = (category for table in tables for category in table.categories if category.small)
    if any(c.ratio and c.ratio.value < FOUR_FIFTHS and (c.p_value or 0) < _SMALL_CATEGORY_P for c in small):
        return "caution", "pass the four-fifths rule, except for a small category"
    return "caution" if is_unsure else "pass", "pass the four-fifths rule" + caveat

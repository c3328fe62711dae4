"""The warnings of a report. `verdict.judge` raises them, and decides which of them are failures."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairmap.auditing.data import FEWEST_JUDGED_ROWS
from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.protection import Protection
from fairmap.messages import listed, quoted
from fairmap.report.context import Context
from fairmap.report.limits import Breach
from fairmap.report.numbers import number, of, percent, with_interval
from fairmap.report.requirements import unmet

# The mapped table has collapsed if its protected rows keep less than this share of the original diversity.
_COLLAPSE = 0.5
# The two tables seem unrelated if the mean change is over this share of the change between randomly paired rows.
_UNRELATED = 0.9
# The table is unrealistic if more than this share of its protected rows break a rule that real rows follow.
_UNREALISTIC = 0.1
# A score is flagged if its AUC is surely under the first number, or has surely fallen by the second since the fit.
_WEAKEST_AUC, _AUC_FALL = 0.56, 0.05
# A repair is flagged if it surely raises the bad rate among approvals, and by more than this share of that rate.
_COSTLY_RISE = 0.25
# A repair is flagged if more than this share of its declines become approvals when it is fitted again on similar rows.
_UNSTABLE_DECLINES = 0.15


@dataclass(frozen=True)
class Flag:
    """One warning. docs/report.md lists the values of `kind`."""

    kind: str
    text: str


def raised_flags(
    findings: Findings, context: Context, breached: list[Breach], *, is_proved: bool
) -> list[Flag]:
    """Return every flag that the findings raise, starting with unmet requirements and leaks.

    `breached` has the limits of the gate that the table exceeds, and `is_proved` says that a proof covers it.
    """
    raised = [*_of_decisions(findings, context), *_of_repair(findings, context)]
    if protection := findings.protection:
        raised += _of_protection(findings, protection, breached, is_proved=is_proved)
        raised += _of_usefulness(findings, protection, context)
    failures = unmet(findings.headline, context.requirements)
    failures += ["the repair's criterion"] if context.misses_criterion else []
    if context.requirements and {"collapse", "unrelated"} & {kind for kind, _ in raised}:
        failures.append(
            "a mapped table that has collapsed, or is unrelated to the original, meets no requirement"
        )
    return [
        *(Flag("requirement", f"Not met: {failure}.") for failure in failures),
        *(Flag(*flag) for flag in raised),
    ]


def _of_decisions(findings: Findings, context: Context) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of a flag for a score that has stopped predicting."""
    auc, fitted = findings.own_decisions[0].auc if findings.own_decisions else None, context.method.get("auc")
    # Without a figure from the fit, only a score that is hardly better than chance can be recognised.
    if auc and auc.high and auc.high < (_WEAKEST_AUC if fitted is None else fitted - _AUC_FALL):
        then = "0.5 is chance" if fitted is None else f"it was {number(fitted)} when the repair was fitted"
        text = f"The score predicts these outcomes poorly: its AUC is {with_interval(auc)}, and {then}."
        yield "weak score", f"{text} Check the label, and whether the model needs training again."
    if (amounts := findings.amounts) and amounts.score and (amounts.before.r2 or 0) < 0:
        text = f"The score predicts {quoted(context.label)} worse than the label's mean does"
        yield (
            "weak score",
            f"{text}: its R² is {number(amounts.before.r2)}. Check that both are in the same units.",
        )


def _of_repair(findings: Findings, context: Context) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each flag about what a repair of the user's decisions costs."""
    if not (swaps := findings.swaps):
        return
    gained, lost = swaps.everyone.newly_approved.bad_rate, swaps.everyone.newly_declined.bad_rate
    before, after = swaps.bad_rate_before, swaps.bad_rate
    if swaps.lacks_outcomes:
        text = "Few of the people whom the repair newly approves have a known outcome"
        yield "unknown outcomes", f"{text}, so the bad rate after the repair cannot be measured."
    elif gained and before and after:
        # The people who are approved either way are in both rates, so only the swapped ones show that a rise is real.
        is_sure = (gained.low or 0) > ((lost or before).high or 0)
        if is_sure and after.value > (1 + _COSTLY_RISE) * before.value:
            text = (
                f"The repair raises the bad rate among approvals from {percent(before)} to {percent(after)}."
            )
            yield "costly repair", f"{text} Of the newly approved, {percent(gained)} have a bad outcome."
    if (turned := context.method.get("declines_changed_on_refit") or 0) > _UNSTABLE_DECLINES:
        yield (
            "unstable repair",
            f"{percent(turned)} of the repair's declines change when it is fitted again on similar rows.",
        )


def _of_protection(
    findings: Findings, protection: Protection, breached: list[Breach], *, is_proved: bool
) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each flag about how well the group is hidden."""
    exposure, n_rows = findings.exposure, sum(findings.rows)
    if breached:
        yield "leak", " ".join(breach.sentence for breach in breached)
    elif exposure and exposure.attack.is_inconclusive and not findings.certificate:
        text = "A group has too few people for the attackers to check the table. Their balanced error is"
        yield (
            "unchecked",
            f"{text} {with_interval(exposure.attack.ber)}. The default method needs no such check.",
        )
    if findings.certificate and findings.certificate.is_refuted:
        yield "refuted", findings.certificate.statement
    if protection.gain and (protection.gain.high or 0) < 0:
        text = "The mapped columns reveal the group more than the original columns do"
        yield "worse", f"{text}: the repair leaves traces that an attacker can recognise."
    if (protection.after or protection.before).above_chance and not is_proved:
        cause = f"{of(protection.twins, n_rows)} rows have an exact twin in another group"
        # Identical rows in different groups can explain an error above chance only if they are common.
        if protection.twins < n_rows / 100:
            cause = "rows have near twins in another group, as when a map is audited on its own training rows"
        text = "An attacker is wrong more often than chance. That leaks as much as being right, because its guesses"
        yield "above chance", f"{text} can be reversed. The likely cause is that {cause}."
    if small := [
        name for name, rows in zip(findings.groups, findings.rows, strict=True) if rows < FEWEST_JUDGED_ROWS
    ]:
        text = f"These groups have under {FEWEST_JUDGED_ROWS} audited rows, which is too few for reliable figures"
        yield "small group", f"{text}: {listed(small)}."


def _of_usefulness(findings: Findings, protection: Protection, context: Context) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each flag about whether the table, and the audit's model of it, are of use."""
    cost, fairness, impossible = findings.cost, findings.fairness, findings.impossible
    if impossible and impossible.share > _UNREALISTIC:
        text = f"{percent(impossible.share)} of the protected rows could not be real."
        yield "unrealistic", f"{text} The rule that they break most often is that {impossible.rules[0].rule}."
    # A handful of rows may be alike by chance.
    diversity = cost.diversity_ratio if cost and cost.protected.rows >= FEWEST_JUDGED_ROWS else None
    if protection.collapsed or (diversity is not None and diversity < _COLLAPSE):
        text = "The mapped rows have collapsed: they are nearly all alike"
        yield "collapse", f"{text}, so the table's information is lost along with the group."
    elif cost and cost.all.moved.value > _UNRELATED * cost.moved_if_shuffled > 0 and not context.published:
        text = "The mapped rows are no closer to their originals than to random rows."
        yield "unrelated", f"{text} If the rows were shuffled, the audit needs an id column that pairs them."
    if fairness and any(
        rates.all_alike for rates in (fairness.baseline, *(case.rates for case in fairness.use_cases))
    ):
        yield (
            "uniform",
            "A model gives everyone the same decision, so its parity gap of 0 is no evidence of fairness.",
        )
    if findings.shifts:
        largest, names = (
            findings.shifts[0],
            listed(dict.fromkeys(shift.column for shift in findings.shifts), 6),
        )
        text = (
            f"The distribution of {names} has shifted since the map was fitted. The largest shift is in "
            f"{quoted(largest.column)} for the group {quoted(largest.group)}, where the {largest.what} went from "
            f"{largest.before} to {largest.after}. Check the column's units, or fit the map again."
        )
        yield "shift", text
    if fairness and (copies := fairness.near_copies_of_label):
        yield (
            "label copy",
            f"These columns nearly repeat the label, which inflates a model's accuracy: {listed(copies)}.",
        )

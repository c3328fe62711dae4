"""The three questions that a reader asks first, each answered in a few plain words and a sentence or two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.exposure import MOST_IDENTIFIED, MOST_LEAK
from fairmap.auditing.metrics.impact import worst_category
from fairmap.messages import listed, quoted
from fairmap.report.flags import proved_gap
from fairmap.report.impact import FOUR_FIFTHS, against_four_fifths, decision_tables
from fairmap.report.numbers import amount, number, percent, with_interval
from fairmap.report.record import ReportContent
from fairmap.report.verdict import SLIGHT, is_inconclusive

_ALIKE_KS = 0.05  # between two groups' predictions


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    detail: str


def answers(record: ReportContent) -> list[Answer]:
    parts = {"Can the group be told?": _group, "Are decisions fair?": _decisions, "What did it cost?": _cost}
    found = {question: list(part(record)) for question, part in parts.items()}
    return [Answer(question, short, " ".join(detail)) for question, (short, *detail) in found.items()]


def _group(record: ReportContent) -> Iterator[str]:
    protection = record.findings.protection
    file, mapped = protection.whole_file, protection.after
    if (gap := proved_gap(record)) is not None:
        yield "No, by proof"
        yield f"No model that is given a row tells two groups apart more than {percent((1 + gap) / 2)} of the time."
        return
    if file.leak > MOST_LEAK or file.identified > MOST_IDENTIFIED:
        yield (
            "Yes"
            if not mapped or mapped.leak > MOST_LEAK or not protection.carried
            else "Yes, from the whole file"
        )
    elif file.leak > SLIGHT:
        yield "Faintly"
    else:
        yield ("Too few rows to say" if is_inconclusive(file) else "Not by these attackers")
    yield (
        f"The best attacker guesses {listed(record.context.sensitive)} right {percent(1 - file.ber.value)} of the "
        f"time from the whole file, where chance is {percent(1 - file.chance)}."
    )
    if mapped:
        yield (
            f"From the mapped columns it is {percent(1 - mapped.ber.value)}, and from the original ones it was "
            f"{percent(1 - protection.before.ber.value)}."
        )


def _decisions(record: ReportContent) -> Iterator[str]:
    findings, figures = record.findings, record.findings.headline
    if (found := findings.amounts) and not findings.own_decisions:
        yield "The groups' predictions " + ("are alike" if found.written.ks <= _ALIKE_KS else "differ")
        yield f"A model's mean prediction of {quoted(record.context.label)} differs by {amount(found.written.mean_gap)}"
        yield f"between groups, and their distributions by {number(found.written.ks)} (0 is alike, 1 is apart)."
        if found.after:
            yield f"Before mapping those were {amount(found.before.mean_gap)} and {number(found.before.ks)}."
        return
    if not (versions := decision_tables(findings)):
        yield "Not measured"
        yield "Name your model's column with --score or --decision, or an outcome with --label and --favourable."
        return
    if not (worst := worst_category(versions[-1])) or not (ratio := worst[1].ratio):
        yield "Not measured"
        if unrated := [name for table in versions[-1] for name in table.unrated]:
            yield f"Nobody in {listed(unrated, 4)} has a decision."
        elif all(len(table.categories) < 2 for table in versions[-1]):
            yield "Only one group has decisions."
        else:
            yield "The model gives nobody the favourable decision. Set its cut-off with --approve."
        return
    yield f"They {against_four_fifths(ratio, versions[-1])}"
    approved = findings.own_decisions[-1].approved if findings.own_decisions else record.context.approved
    yield (
        f"By {worst[0].subject}{f', with {approved:.0%} approved' if approved else ''}, {quoted(worst[1].category)} "
        f"gets the favourable decision {number(ratio, 2)} times as often as {quoted(worst[0].highest)}."
    )
    if len(versions) > 1:
        yield f"Before mapping the worst ratio was {number(figures['impact_ratio_before'], 2)}."
    if not approved:
        yield "The ratio depends on the cut-off: give yours with --approve."


def _cost(record: ReportContent) -> Iterator[str]:
    findings, figures = record.findings, record.findings.headline
    if not findings.cost:
        yield "Not measured" if findings.protection.after else "Nothing was repaired"
        fair = [
            a for a in findings.alternatives or [] if a.impact_ratio and a.impact_ratio.value >= FOUR_FIFTHS
        ]
        if fair:
            yield from _best_alternative(max(fair, key=lambda each: each.auc), findings.alternatives or [])
            return
        if figures["score_auc"] is not None:
            yield f"Your score's AUC is {number(figures['score_auc'])}."
        if findings.alternatives:
            yield "No alternative that was tried is within four fifths."
        elif not findings.protection.after:
            yield "Give a mapped table as well, to see what it gained and cost."
        return
    changed = f"{percent(findings.cost.all.cells_changed)} of the cells changed"
    measures = {
        "score_auc": "Your score's AUC",
        "auc": "A retrained model's AUC",
        "r2": "A retrained model's R²",
    }
    if len(findings.own_decisions) < 2:
        del measures["score_auc"]
    for name, words in measures.items():
        if (before := figures[f"{name}_before"]) is not None and (after := figures[name]) is not None:
            yield f"{'R²' if name == 'r2' else 'AUC'} {after - before:+.3f}, and {changed}"
            yield f"{words} goes from {number(before)} to {number(after)}."
            break
    else:
        yield changed
    yield f"{percent(findings.cost.protected.cells_changed)} of the protected rows' cells changed."
    if figures["accuracy"] is not None and len(findings.own_decisions) != 1:
        yield (
            f"Accuracy goes from {percent(figures['accuracy_before'])} to {percent(figures['accuracy'])}; "
            f"always giving the commonest answer scores {percent(figures['accuracy_commonest'])}."
        )


def _best_alternative(best: Alternative, alternatives: Sequence[Alternative]) -> Iterator[str]:
    """All the figures come from the same held-out rows."""
    if best.kind == "own":
        yield f"No alternative within four fifths beats your score's AUC of {number(best.auc)}, on a third of the rows."
        return
    yield f"On a third of the rows, the best model within four fifths has an AUC of {number(best.auc)}: {best.name}."
    if own := next((alternative for alternative in alternatives if alternative.kind == "own"), None):
        yield f"Your score has {number(own.auc)} on the same rows, a difference of {with_interval(best.auc_gain)}."
    if best.needs_group is not None:
        yield f"That model {'needs' if best.needs_group else 'does not need'} each person's group in order to decide."

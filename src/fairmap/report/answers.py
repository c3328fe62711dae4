"""The questions at the top of a report, each with the verdict's short answer and a few sentences of detail."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairmap.auditing.metrics.impact import worst_category
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.regression import strongest_r2
from fairmap.messages import listed, quoted
from fairmap.report.classes import widest_gaps
from fairmap.report.numbers import amount, impact_ratio, number, percent, points
from fairmap.report.paragraphs import best_alternative
from fairmap.report.record import Record


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    detail: str


def answers(record: Record) -> list[Answer]:
    """Return the answers on protection, on fairness and on cost. Without attackers, there is only the second."""
    fairness = Answer("Are decisions fair?", record.verdict.fairness, on_decisions(record))
    if not (protection := record.findings.protection):
        return [fairness]
    cost, *detail = _cost(record, protection)
    return [
        Answer(
            "Can the group be inferred?", str(record.verdict.inference), " ".join(_group(record, protection))
        ),
        fairness,
        Answer("What did the repair cost?", cost, " ".join(detail)),
    ]


def on_decisions(record: Record) -> str:
    return " ".join(_decisions(record))


def _group(record: Record, protection: Protection) -> Iterator[str]:
    """Say how well the group can be inferred: from the proof if there is one, or else from the best attacker."""
    file, mapped, lookup = protection.whole_file, protection.after, record.findings.lookup
    if (gap := record.verdict.proved_gap) is not None:
        yield (
            "Given one row, no model can be expected to choose correctly between two groups more than "
            f"{percent((1 + gap) / 2)} of the time."
        )
    else:
        yield (
            f"From the whole file, the best attacker guesses {listed(record.context.sensitive)} correctly "
            f"{percent(1 - file.ber.value)} of the time. Random guessing scores {percent(1 - file.chance)}."
        )
        if r2 := strongest_r2(record.findings.regressions):
            yield f"A regressor explains {percent(r2)} of the continuous attribute's variance."
        if mapped:
            yield (
                f"The best attacker scores {percent(1 - mapped.ber.value)} on the mapped columns, and "
                f"{percent(1 - protection.before.ber.value)} on the original columns."
            )
    if lookup and mapped:
        yield (
            f"Looking a person up adds {points(lookup.best.gain)} of accuracy, against "
            f"{points(lookup.gain_deleted)} if the column were only deleted."
        )


def _decisions(record: Record) -> Iterator[str]:
    """Give the worst impact ratio, or the widest gap between the groups' predictions or classes."""
    findings, versions = record.findings, record.findings.decision_tables
    if amounts := findings.regression:
        whose, repair = ("Your", "the repair") if amounts.score else ("A", "mapping")
        yield (
            f"{whose} model's mean prediction of {quoted(record.context.label)} differs between groups by up to "
            f"{amount(amounts.written.mean_gap)}. The Kolmogorov-Smirnov distance between the groups' predictions "
            f"is up to {number(amounts.written.ks)}, where 0 means identical and 1 means no overlap."
        )
        if amounts.after:
            yield (
                f"Before {repair}, the difference was {amount(amounts.before.mean_gap)} and the distance was "
                f"{number(amounts.before.ks)}."
            )
        if amounts.score and amounts.label.groups[1:]:
            yield f"The groups' mean labels differ by up to {amount(amounts.label.mean_gap)}."
    elif findings.classes:
        yield from widest_gaps(findings)
    elif findings.probabilities and not versions:
        yield "The probabilities cannot tell the groups apart: they hardly vary, or one follows from the others."
    elif not versions:
        yield "The audit was given no decisions, and no favourable outcome."
    elif findings.probabilities and findings.probabilities.is_fitted_on_them:
        yield "The estimates from the group probabilities show only that the fit worked."
    elif unrated := [name for table in versions[-1] for name in table.unrated]:
        yield f"Nobody in {listed(unrated, 4)} has a decision."
    elif all(len(table.categories) < 2 for table in versions[-1]):
        yield "Only one group has decisions, so there is nothing to compare."
    else:
        yield from _worst_ratio(record)


def _worst_ratio(record: Record) -> Iterator[str]:
    """Say which category fares worst under the decisions, and at which cut-off."""
    findings, versions = record.findings, record.findings.decision_tables
    if not (worst := worst_category(versions[-1])) or not (ratio := worst[1].ratio):
        yield "The model gives nobody the favourable decision."
        return
    if findings.probabilities:
        yield "These are linear estimates from group probabilities."
    worst_table, category = worst
    approved = findings.own_decisions[-1].approved if findings.own_decisions else record.context.approved
    cut_off = f" (with {approved:.0%} of people approved)" if approved else ""
    yield (
        f"In the decisions by {worst_table.subject}{cut_off}, {quoted(category.category)} gets the "
        f"favourable decision {impact_ratio(ratio.value)} times as often as {quoted(worst_table.highest)}."
    )
    if len(versions) > 1:
        yield f"Before the repair, the worst ratio was {number(findings.headline['impact_ratio_before'], 2)}."
    if not approved:
        yield "The ratio depends on the cut-off."


def _cost(record: Record, protection: Protection) -> Iterator[str]:
    """Yield a short answer on what the repair cost, in changed values and in a model's quality, and then its detail."""
    findings, figures = record.findings, record.findings.headline
    if not findings.cost:
        yield "Not measured" if protection.after else "Nothing was repaired"
        if findings.alternatives:
            yield from best_alternative(record)
            return
        if figures["score_auc"] is not None:
            yield f"Your score's AUC is {number(figures['score_auc'])}."
        if not protection.after:
            yield "The audit was given no mapped table to compare."
        return
    changed = f"{percent(findings.cost.all.cells_changed)} of the values changed"
    measures = {
        "score_auc": "Your score's AUC",
        "auc": "A retrained model's AUC",
        "r2": "Your score's R²" if findings.amounts and findings.amounts.score else "A retrained model's R²",
    }
    if (
        len(findings.own_decisions) < 2
    ):  # the mapped table has no new scores to compare with the original ones
        del measures["score_auc"]
    for name, description in measures.items():
        if (before := figures[f"{name}_before"]) is not None and (after := figures[name]) is not None:
            yield f"{'R²' if name == 'r2' else 'AUC'} {after - before:+.3f}, and {changed}"
            yield f"{description} goes from {number(before)} to {number(after)}."
            break
    else:
        yield changed
    yield f"{percent(findings.cost.protected.cells_changed)} of the values in protected rows changed."
    if figures["statistics_missed"] is not None:
        yield f"{percent(figures['statistics_missed'])} of an analyst's statistics left their intervals."
    if figures["accuracy"] is not None and len(findings.own_decisions) != 1:
        yield (
            f"Accuracy goes from {percent(figures['accuracy_before'])} to {percent(figures['accuracy'])}. "
            f"Always predicting the most common label scores {percent(figures['accuracy_commonest'])}."
        )

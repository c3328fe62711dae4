"""The findings in plain words."""

from collections.abc import Iterator

import numpy as np

from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.exposure import MOST_IDENTIFIED, MOST_LEAK
from fairmap.auditing.metrics.impact import ImpactTable, worst_ratio
from fairmap.auditing.metrics.protection import Leak
from fairmap.auditing.preparation import FEWEST_JUDGED_ROWS
from fairmap.messages import listed, quoted
from fairmap.report.flags import flags, proved_gap
from fairmap.report.impact import against_four_fifths, decision_tables
from fairmap.report.numbers import at_most, number, of, percent
from fairmap.report.record import ReportContent

SLIGHT = 0.03  # in balanced error
_WIDEST_MARGIN = 0.12  # of a balanced error, for "hidden" to mean anything
_REMEDIES = {
    "label": "map the label, as `run` does by default and --map-label elsewhere, or name it with --drop instead",
    "kept": "map it, or leave it out with --drop",
    "fixed": "the columns mapped given it share its leak, so free it if it need not stay",
    "weight": "publish the table without it, or coarsen it",
    "id": "give the rows new random ids, or leave it out if the groups differ in their rows a person",
    "sensitive": "leave it out of the file",
    "order": "shuffle the rows",
}


def title(record: ReportContent) -> str:
    protection, kinds = record.findings.protection, {flag.kind for flag in flags(record)}
    mapped, file = protection.after, protection.whole_file
    if mapped is None and record.findings.own_decisions:
        tables = next(reversed(decision_tables(record.findings)), list[ImpactTable]())
        if ratio := worst_ratio(tables):
            return f"Your decisions {against_four_fifths(ratio, tables)}"
        return "Your decisions cannot be compared between groups"
    if mapped is None:
        return (
            "The table gives the group away"
            if file.leak > SLIGHT or file.identified > MOST_IDENTIFIED
            else "No attacker found the group"
        )
    if (gap := proved_gap(record)) is not None and not kinds & {"leak", "collapse"}:
        bound = f"no model's gap between groups exceeds {at_most(gap)}" if gap else "rows were dealt by lot"
        return f"The group is provably hidden: {bound}"
    if "unrelated" in kinds:
        return "The two tables' rows do not seem to correspond"
    if "collapse" in kinds:
        return "The mapped table has lost its content"
    if "worse" in kinds:
        return "The mapped table leaks more than the original"
    if mapped.above_chance:
        return "An attacker is wrong too often to be guessing at random"
    carried = sorted(_telling_carried(record), key=lambda leak: leak.after or 0)
    if "leak" in kinds and not _gives_away(file):
        if record.findings.exposure and record.findings.exposure.broken_rule:
            return "Some protected rows break a rule that real rows keep"
        return f"Held-out rows give the group away: {attack_in_short(mapped)}"
    if _gives_away(file) or (carried and file.leak):
        # The file's leak is named first, however faint that of the mapped columns is.
        if (
            "leak" not in kinds
            and carried
            and (not _gives_away(mapped) or file.ber.value < mapped.ber.value - SLIGHT)
        ):
            return f"{_reveals(carried[0], record)}: {attack_in_short(file)}"
        if record.findings.exposure and "leak" not in kinds:
            return f"With the columns that were kept or fixed, the file gives the group away: {attack_in_short(file)}"
        source = "The mapped columns still give" if _gives_away(mapped) else "The file still gives"
        return f"{source} the group away: {attack_in_short(file)}"
    if _gives_away(mapped):
        return "The group is mostly hidden in this file, but the map hides it less well in new rows"
    if file.leak > SLIGHT:
        return "The group is mostly hidden; a faint trace remains"
    if is_inconclusive(file):
        return "Too few rows to tell whether the group is hidden"
    return "The group is hidden from these attackers"


def verdict(record: ReportContent) -> list[str]:
    parts = (_certificate, _protection, _cost, _decisions, _remaining_leaks, _limits)
    return [text for part in parts if (text := " ".join(part(record)))]


def is_inconclusive(attack: Attack) -> bool:
    """Whether it had so few rows that a large leak could have escaped it."""
    return attack.ber.value - (attack.ber.low or 0) > _WIDEST_MARGIN


def _gives_away(attack: Attack) -> bool:
    return attack.leak > MOST_LEAK or attack.identified > MOST_IDENTIFIED


def attack_in_short(attack: Attack) -> str:
    if attack.leak <= MOST_LEAK and attack.identified > MOST_IDENTIFIED:
        return f"an attacker names {percent(attack.identified)} of a protected group"
    return (
        f"an attacker is right {percent(1 - attack.ber.value)} of the time"
        + f", where chance is {percent(1 - attack.chance)}" * (attack.chance != 0.5)
    )


def _is_telling(ber: float | None, record: ReportContent) -> bool:
    """For one column by itself: about three standard errors from chance."""
    rows = np.array([rows for rows in record.findings.protection.before.rows_by_group if rows])
    noise = 3 * np.sqrt((0.25 / rows).sum()) / len(rows)
    return ber is not None and record.findings.protection.chance - ber > max(SLIGHT / 2, noise)


def _telling_carried(record: ReportContent) -> list[Leak]:
    return [
        leak
        for leak in record.findings.protection.carried
        if _is_telling(leak.after, record) or (leak.role == "order" and record.context.order_reveals)
    ]


def _reveals(leak: Leak, record: ReportContent) -> str:
    if leak.role == "order":
        return "The order of the rows reveals the group"
    if leak.role == "label" and not record.context.labels_changed:
        return f"The true labels in {quoted(leak.column)} reveal the group"
    return f"The {leak.role} column {quoted(leak.column)} reveals the group"


def _certificate(record: ReportContent) -> Iterator[str]:
    certificate, attack = record.findings.certificate, record.findings.protection.after
    if certificate:
        yield certificate.statement
    if certificate and certificate.gap is not None and attack and attack.leak > certificate.gap / 2:
        yield "The attacker does better on this file than the proof allows on average, " + (
            "since it is mirrored: one who is told other people's groups in this file does worse than chance, as a "
            "cell holds a fixed number of each group."
            if attack.above_chance
            else "by no more than luck explains."
        )


def _protection(record: ReportContent) -> Iterator[str]:
    protection = record.findings.protection
    before, after = protection.before, protection.after
    yield (
        f"From the original columns, the best attacker guesses {listed(record.context.sensitive)} right "
        f"{percent(1 - before.ber.value)} of the time, with every group counted equally."
    )
    if after and after.above_chance:
        right, mirrored = (
            percent(1 - ber) for ber in (after.ber_by_attacker[after.attacker], after.ber.value)
        )
        yield f"From the mapped columns, it is right only {right} of the time, which counts as {mirrored}."
    elif after:
        yield f"From the mapped columns, it is right {percent(1 - after.ber.value)} of the time."
    yield f"Guessing at random gives {percent(1 - protection.chance)}."


def _cost(record: ReportContent) -> Iterator[str]:
    if cost := record.findings.cost:
        yield (
            f"Mapping changed {percent(cost.protected.cells_changed)} of the protected rows' cells, and "
            f"{percent(cost.privileged.cells_changed)} of those of {quoted(record.findings.groups[0])}."
        )
    elif record.findings.protection.after:
        yield "The two tables have different columns, so only protection is measured."


def _decisions(record: ReportContent) -> Iterator[str]:
    findings, context, figures = record.findings, record.context, record.findings.headline
    if findings.labels is None:
        if context.label and not findings.amounts:
            yield "Name the good outcome with --favourable to measure the fairness of decisions."
        return
    first, *others = findings.labels.groups
    others = [group for group in others if group.rows >= FEWEST_JUDGED_ROWS] or others
    lowest = min(others, key=lambda group: 1 if group.rate is None else group.rate)
    shares = [
        (percent(each.rate) if context.settings.get("weight") else of(each.favoured, each.rows))
        + f" in {quoted(each.group)}"
        for each in (lowest, first)
    ]
    yield (
        f"In the original labels, {quoted(context.favourable)} goes to {' and '.join(shares)}: the first rate over "
        f"the second is {number(lowest.disparate_impact, 2)}."
    )
    gap, accuracy = (percent(figures[name]) for name in ("parity_gap_before", "accuracy_before"))
    model = "Your model" if findings.own_decisions else "A model of the original table"
    yield f"{model} decides with a gap of {gap} between groups, at {accuracy} accuracy."
    yield f"Always giving the commonest answer scores {percent(figures['accuracy_commonest'])}."
    if findings.cost:
        gap, accuracy = (percent(figures[name]) for name in ("parity_gap", "accuracy"))
        if len(findings.own_decisions) != 1:
            yield f"Given the mapped rows, the model's gap is {gap}, at {accuracy} accuracy."
        changed = context.labels_changed
        yield f"{percent(changed)} of the labels were changed." if changed else "The labels are unchanged."
        yield "Accuracy is agreement with the original labels, so it also falls where those were unfair."


def _remaining_leaks(record: ReportContent) -> Iterator[str]:
    protection, context, impossible = record.findings.protection, record.context, record.findings.impossible
    telling = (
        leak
        for leak in protection.columns
        if _is_telling(leak.after if protection.after else leak.before, record)
    )
    if columns := sorted(telling, key=lambda leak: leak.after or 0)[:5]:
        names = (
            quoted(c.column) + (f" (by its {c.through})" if c.through != "value" else "") for c in columns
        )
        yield f"The group {'still ' * bool(protection.after)}shows most in {', '.join(names)}."
    if impossible and impossible.rules:
        yield (
            f"{percent(impossible.share)} of the mapped protected rows could not be real. The rule that most of "
            f"them break: {impossible.rules[0].rule}."
        )
    file = protection.whole_file
    yield (
        f"From the whole file{', with the rows that the map was fitted on' * context.held_out}, the attacker is "
        f"right {percent(1 - file.ber.value)} of the time, and names "
        + (f"{percent(file.identified)} of a protected group" if file.identified else "nobody")
        + " with confidence."
    )
    for leak in _telling_carried(record):
        yield f"{_reveals(leak, record)}: {_REMEDIES[leak.role]}."
    if context.shuffled:
        yield "The order of the rows could have revealed the group, so they were shuffled."
    if any(flag.kind == "leak" for flag in flags(record)):
        yield from _ways_to_publish(record)


def _ways_to_publish(record: ReportContent) -> Iterator[str]:
    context, protection = record.context, record.findings.protection
    if record.findings.certificate:
        roles = [f"--{role}" for role in ("id", "keep", "fixed") if context.settings.get(role)]
        if roles:
            yield f"The proof would cover the mapped columns without {' and '.join(roles)}."
        return
    if context.passes_without:
        yield f"With {listed(context.passes_without)} left out by --drop, a new map passed the audit."
    else:
        error = (protection.after or protection.whole_file).ber.value
        yield (
            "No columns were found whose removal would pass. To publish the table as it is, say how much "
            f"protection is enough, as in --require 'ber>={max(error - 0.05, 0):.2f}'."
        )
    yield "Without --no-fallback, exact matching keeps every column, and changes privileged rows too."


def _limits(record: ReportContent) -> Iterator[str]:
    findings, context, rows = record.findings, record.context, sum(record.findings.rows)
    if findings.certificate and findings.cost:
        yield "This is not anonymisation: every mapped row is a real privileged person's row."
    elif findings.cost:
        yield f"This is not anonymisation: {of(findings.cost.all.untouched, rows)} audited rows are verbatim."
    elif findings.protection.after:
        yield "This is not anonymisation."
    sample = f"a sample of {of(rows, context.offered_rows)}" if rows < context.offered_rows else f"{rows:,}"
    yield f"The figures come from {sample} rows{' that the map was not fitted on' * context.held_out}."
    if findings.protection.after and not context.held_out and not context.published:
        yield "They are possibly in sample: the map may have been fitted on these rows."
    if context.settings.get("weight"):
        yield "They are weighted, and intervals use the effective number of rows."
    if proved_gap(record) is None:
        yield "Attackers give evidence and no proof."
    yield "Nothing here is a legal verdict."

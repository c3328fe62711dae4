"""The findings in plain words, and the flags that a reader must not miss."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairmap.auditing.metrics.protection import Attack, Leak, Protection
from fairmap.messages import listed, quoted
from fairmap.report.gates import headline, unmet
from fairmap.report.numbers import number, of, percent
from fairmap.report.record import Record

_FEW_ROWS = 30
_COLLAPSE = 0.5  # of the original diversity
_SLIGHT = 0.03  # in balanced error
_REMEDIES = {
    "label": "map it with --map-label, or name it with --drop instead",
    "kept": "map it, or leave it out with --drop",
    "fixed": "the columns mapped given it share its leak, so free it if it need not stay",
    "id": "give the rows new random ids",
    "sensitive": "leave it out of the file",
    "order": "shuffle the rows",
}


@dataclass(frozen=True)
class Flag:
    kind: str
    text: str


def title(record: Record) -> str:
    protection, kinds = record.findings.protection, {flag.kind for flag in flags(record)}
    if protection.after is None:
        return (
            "The table gives the group away"
            if _leaks(protection.before, protection)
            else "No attacker found the group"
        )
    if "unrelated" in kinds:
        return "The two tables' rows do not seem to correspond"
    if "collapse" in kinds:
        return "The mapped table has lost its content"
    if "worse" in kinds:
        return "The mapped table leaks more than the original"
    if protection.after.above_chance:
        return "An attacker is wrong too often to be guessing at random"
    if _leaks(protection.after, protection):
        if (
            protection.chance - protection.after.ber.value
            < 2 * _SLIGHT
            < protection.chance - protection.before.ber.value
        ):
            return "The group is mostly hidden; a faint trace remains"
        return "The mapped columns still give the group away"
    if protection.chance - (protection.after.ber.low or 0) > 4 * _SLIGHT:
        return "Too few rows to tell whether the group is hidden"
    if _leaks(protection.whole_file, protection):
        return "The mapped columns hide the group; what is carried with them does not"
    return "The group is hidden from these attackers"


def verdict(record: Record) -> list[str]:
    parts = (_protection, _cost, _decisions, _remaining_leaks, _limits)
    return [text for part in parts if (text := " ".join(part(record)))]


def _leaks(attack: Attack, protection: Protection) -> bool:
    return protection.chance - attack.ber.value > _SLIGHT and (attack.ber.high or 1) < protection.chance


def _protection(record: Record) -> Iterator[str]:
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


def _cost(record: Record) -> Iterator[str]:
    if cost := record.findings.cost:
        yield (
            f"The map changed {percent(cost.protected.cells_changed)} of the protected rows' cells, and "
            f"{percent(cost.privileged.cells_changed)} of those of {quoted(record.findings.groups[0])}."
        )
    elif record.findings.protection.after:
        yield "The two tables have different columns, so only protection is measured."


def _decisions(record: Record) -> Iterator[str]:
    findings, context, figures = record.findings, record.context, headline(record.findings)
    if findings.labels is None:
        if context.label:
            yield "Name the good outcome with --favourable to measure the fairness of decisions."
        return
    first, *others = findings.labels.groups
    lowest = min(others, key=lambda group: 1 if group.rate is None else group.rate)
    yield (
        f"In the original labels, {quoted(context.favourable)} goes to {of(lowest.favoured, lowest.rows)} in "
        f"{quoted(lowest.group)} and {of(first.favoured, first.rows)} in {quoted(first.group)}: the first "
        f"rate over the second is {number(lowest.disparate_impact, 2)}."
    )
    gap, accuracy = (percent(figures[name]) for name in ("parity_gap_before", "accuracy_before"))
    yield f"A model of the original table decides with a gap of {gap} between groups, at {accuracy} accuracy."
    if findings.cost:
        gap, accuracy = (percent(figures[name]) for name in ("parity_gap", "accuracy"))
        yield f"Given the mapped rows, its gap is {gap}, at {accuracy} accuracy."
        changed = context.labels_changed
        yield f"{percent(changed)} of the labels were changed." if changed else "The labels are unchanged."
        yield "Accuracy is agreement with the original labels, so it also falls where those were unfair."


def _remaining_leaks(record: Record) -> Iterator[str]:
    protection, context = record.findings.protection, record.context
    noise = max(_SLIGHT / 2, 1.5 / sum(record.findings.rows) ** 0.5)

    def telling(leak: Leak) -> bool:
        ber = leak.after if protection.after or leak.role != "mapped" else leak.before
        return ber is not None and protection.chance - ber > noise

    if columns := sorted(filter(telling, protection.columns), key=lambda leak: leak.after or 0)[:5]:
        names = (
            quoted(c.column) + (f" (by its {c.through})" if c.through != "value" else "") for c in columns
        )
        yield f"The columns that {'still ' * bool(protection.after)}leak most are {', '.join(names)}."
    if protection.carried:
        yield f"From the whole file, the attacker is right {percent(1 - protection.whole_file.ber.value)} of the time."
    for leak in protection.carried:
        if telling(leak) or (leak.role == "order" and context.order_reveals):
            name = (
                "The order of the rows"
                if leak.role == "order"
                else f"The {leak.role} column {quoted(leak.column)}"
            )
            yield f"{name} reveals the group: {_REMEDIES[leak.role]}."
    if context.shuffled:
        yield "The order of the rows revealed the group, so they were shuffled."


def _limits(record: Record) -> Iterator[str]:
    findings, context, rows = record.findings, record.context, sum(record.findings.rows)
    if findings.cost:
        yield f"This is not anonymisation: {of(findings.cost.all.untouched, rows)} audited rows are verbatim."
    elif findings.protection.after:
        yield "This is not anonymisation."
    sample = f"a sample of {of(rows, context.offered_rows)}" if rows < context.offered_rows else f"{rows:,}"
    yield f"The figures come from {sample} rows{' that the map was not fitted on' * context.held_out}."
    if findings.protection.after and not context.held_out:
        yield "They are possibly in sample: the map may have been fitted on these rows."
    yield "Attackers give evidence and no proof, and nothing here is a legal verdict."


def flags(record: Record) -> list[Flag]:
    findings, found = record.findings, []
    protection, cost, fairness = findings.protection, findings.cost, findings.fairness
    found += [
        Flag("requirement", f"Not met: {failure}.")
        for failure in unmet(findings, record.context.requirements)
    ]
    if protection.gain and (protection.gain.high or 0) < 0:
        found.append(
            Flag("worse", "The mapped columns leak more than the original ones: the map marks its rows.")
        )
    if protection.collapsed or (
        cost and cost.diversity_ratio is not None and cost.diversity_ratio < _COLLAPSE
    ):
        found.append(
            Flag("collapse", "Collapse: the mapped rows are nearly all alike, so they hide everything.")
        )
    elif cost and cost.all.moved.value > 0.9 * cost.moved_if_shuffled > 0:
        found.append(
            Flag(
                "unrelated",
                "Mapped rows are no closer to their originals than to others. If they were shuffled, pair "
                "them with --id.",
            )
        )
    if record.context.requirements and {"collapse", "unrelated"} & {flag.kind for flag in found}:
        found.append(Flag("requirement", "Not met: a table that has lost its content meets no requirement."))
    if fairness and any(
        r.all_alike for r in (fairness.baseline, *(case.rates for case in fairness.use_cases))
    ):
        found.append(
            Flag(
                "uniform",
                "Collapse: a model gives everyone the same decision, so its gap of 0 means nothing.",
            )
        )
    if (protection.after or protection.before).above_chance:
        twins = of(protection.twins, sum(findings.rows))
        cause = f"{twins} rows have an exact twin in another group"
        if protection.twins < sum(findings.rows) / 100:
            cause = "rows have near twins in another group, as when a map is audited on its own training rows"
        found.append(
            Flag(
                "above chance", f"An attacker is wrong more often than chance, which leaks as much: {cause}."
            )
        )
    if small := [name for name, rows in zip(findings.groups, findings.rows, strict=True) if rows < _FEW_ROWS]:
        found.append(
            Flag("small group", f"Too small to judge, with under {_FEW_ROWS} audited rows: {listed(small)}.")
        )
    if fairness and fairness.near_copies_of_label:
        names = listed(fairness.near_copies_of_label)
        found.append(
            Flag("label copy", f"Near-copies of the label, which flatter a model's accuracy: {names}.")
        )
    return found

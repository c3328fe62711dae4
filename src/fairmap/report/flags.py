"""What a reader must not miss, and which of that stops a table from being published."""

from dataclasses import dataclass, replace

from fairmap.auditing.metrics.exposure import MOST_IDENTIFIED, MOST_LEAK, Exposure
from fairmap.auditing.preparation import FEWEST_JUDGED_ROWS
from fairmap.messages import listed, quoted
from fairmap.report.gates import is_on_protection, unmet
from fairmap.report.numbers import number, of, percent
from fairmap.report.record import ReportContent

_COLLAPSE = 0.5  # of the original diversity


@dataclass(frozen=True)
class Flag:
    kind: str
    text: str


def objections(record: ReportContent) -> list[Flag]:
    """What `run` publishes is judged by its gate alone. An audit objects to a repair that made things worse,
    unless a requirement on protection says what is enough."""
    is_settled = record.context.published or any(map(is_on_protection, record.context.requirements))
    return [
        flag
        for flag in flags(record)
        if flag.kind in ("requirement", "leak", "refuted") or (flag.kind == "worse" and not is_settled)
    ]


def proved_gap(record: ReportContent) -> float | None:
    """The certified bound, where it covers the whole table and is tight enough to call the group hidden."""
    gap = record.findings.headline["certified_gap"]
    covers_the_table = record.context.published or not record.findings.protection.carried
    return gap if covers_the_table and gap is not None and gap <= 2 * MOST_LEAK else None


def _exposed(exposure: Exposure, rows: str) -> str:
    found = []
    if exposure.leak > MOST_LEAK:
        found.append(
            f"An attacker's balanced error on {rows} is {number(exposure.attack.ber.value)}, and must be within "
            f"{MOST_LEAK:g} of {number(exposure.allowed_ber)}."
        )
    if exposure.identified > MOST_IDENTIFIED:
        found.append(
            f"An attacker names {percent(exposure.identified)} of a protected group with confidence, and the limit "
            f"is {MOST_IDENTIFIED:.0%}."
        )
    if rule := exposure.broken_rule:
        found.append(
            f"{percent(rule.share)} of the protected rows, and only {percent(rule.real_share)} of real rows, break "
            f"the rule that {rule.rule}."
        )
    return " ".join(found)


def flags(record: ReportContent) -> list[Flag]:
    findings, found = record.findings, []
    protection, cost, fairness = findings.protection, findings.cost, findings.fairness
    found += [
        Flag("requirement", f"Not met: {failure}.")
        for failure in unmet(findings, record.context.requirements)
    ]
    if findings.exposure and findings.exposure.is_excessive:
        found.append(Flag("leak", _exposed(findings.exposure, "the file")))
    elif (
        record.context.held_out
        and findings.exposure
        and protection.after
        and findings.exposure.is_overruled_by(protection.after)
    ):
        found.append(
            Flag("leak", _exposed(replace(findings.exposure, attack=protection.after), "held-out rows"))
        )
    if findings.certificate and findings.certificate.is_refuted:
        found.append(Flag("refuted", findings.certificate.statement))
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
    if (protection.after or protection.before).above_chance and proved_gap(record) is None:
        twins = of(protection.twins, sum(findings.rows))
        cause = f"{twins} rows have an exact twin in another group"
        if protection.twins < sum(findings.rows) / 100:
            cause = "rows have near twins in another group, as when a map is audited on its own training rows"
        found.append(
            Flag(
                "above chance", f"An attacker is wrong more often than chance, which leaks as much: {cause}."
            )
        )
    if small := [
        name for name, rows in zip(findings.groups, findings.rows, strict=True) if rows < FEWEST_JUDGED_ROWS
    ]:
        found.append(
            Flag(
                "small group",
                f"Too small to judge, with under {FEWEST_JUDGED_ROWS} audited rows: {listed(small)}.",
            )
        )
    if findings.shifts:
        first, names = findings.shifts[0], listed(dict.fromkeys(shift.column for shift in findings.shifts), 6)
        found.append(
            Flag(
                "shift",
                f"The table has shifted since the map was fitted, in {names}. Most of all, the {first.what} of "
                f"{quoted(first.column)} in {quoted(first.group)} went from {first.before} to {first.after}. Check "
                "the units, or fit again.",
            )
        )
    if fairness and fairness.near_copies_of_label:
        names = listed(fairness.near_copies_of_label)
        found.append(
            Flag("label copy", f"Near-copies of the label, which flatter a model's accuracy: {names}.")
        )
    return found

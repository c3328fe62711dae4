"""What a report says about the user's own decisions, whether or not attackers were trained too."""

from collections.abc import Iterator, Sequence

from fairmap.auditing.findings import Alternative, DecisionFindings
from fairmap.auditing.metrics.impact import ImpactTable, worst_category, worst_ratio
from fairmap.messages import listed, quoted
from fairmap.report.grid import Grid
from fairmap.report.impact import FOUR_FIFTHS, against_four_fifths, decision_tables
from fairmap.report.numbers import number, with_interval
from fairmap.report.record import DecisionContent


def title(record: DecisionContent) -> str:
    """Return the one-line conclusion about the user's decisions."""
    tables = next(reversed(decision_tables(record.findings)), list[ImpactTable]())
    if ratio := worst_ratio(tables):
        return f"Your decisions {against_four_fifths(ratio, tables)}"
    return "Your decisions cannot be compared between groups"


def are_they_fair(record: DecisionContent) -> Iterator[str]:
    """Yield a short answer by the four-fifths rule, and then the sentences of its detail."""
    findings = record.findings
    if not (versions := decision_tables(findings)):
        yield "Not measured"
        yield "Name your model's column with --score or --decision, or an outcome with --label and --favourable."
        return
    if not (worst := worst_category(versions[-1])) or not (ratio := worst[1].ratio):
        yield "Not measured"
        if unrated := [name for table in versions[-1] for name in table.unrated]:
            yield f"Nobody in {listed(unrated, 4)} has a decision."
        elif all(len(table.categories) < 2 for table in versions[-1]):
            yield "Only one group has decisions, so there is nothing to compare."
        else:
            yield "The model gives nobody the favourable decision. Set its cut-off with --approve."
        return
    yield f"They {against_four_fifths(ratio, versions[-1])}"
    worst_table, category = worst
    approved = findings.own_decisions[-1].approved if findings.own_decisions else record.context.approved
    cut_off = f" (with {approved:.0%} of people approved)" if approved else ""
    yield (
        f"In the decisions by {worst_table.subject}{cut_off}, {quoted(category.category)} gets the "
        f"favourable decision {number(ratio, 2)} times as often as {quoted(worst_table.highest)}."
    )
    if len(versions) > 1:
        yield f"Before mapping, the worst ratio was {number(findings.headline['impact_ratio_before'], 2)}."
    if not approved:
        yield "The ratio depends on the cut-off. Pass the share of people that you approve with --approve."


def best_alternative(findings: DecisionFindings) -> Iterator[str]:
    """Yield sentences that compare the most accurate fair alternative with the user's score, if any were tried."""
    alternatives = findings.alternatives or []
    fair = [model for model in alternatives if model.impact_ratio and model.impact_ratio.value >= FOUR_FIFTHS]
    if fair:
        yield from _compared(max(fair, key=lambda model: model.auc), alternatives)
    elif alternatives:
        yield "None of the alternative models that were tried passes the four-fifths rule."


def _compared(best: Alternative, alternatives: Sequence[Alternative]) -> Iterator[str]:
    """Compare the best fair alternative with the user's score. Both AUCs come from the same held-out rows."""
    if best.kind == "own":
        yield (
            "On a held-out third of the rows, no alternative that passes the four-fifths rule beats your "
            f"score's AUC of {number(best.auc)}."
        )
        return
    yield (
        "On a held-out third of the rows, the best model that passes the four-fifths rule has an AUC of "
        f"{number(best.auc)}: {best.name}."
    )
    user_score = next((alternative for alternative in alternatives if alternative.kind == "own"), None)
    if user_score:
        yield (
            f"Your score has {number(user_score.auc)} on the same rows, a difference of "
            f"{with_interval(best.auc_gain)}."
        )
    if best.needs_group is not None:
        yield f"That model {'needs' if best.needs_group else 'does not need'} each person's group in order to decide."


def summary(findings: DecisionFindings) -> Grid:
    """Return the table of the user's model's main figures, with their 95% intervals."""
    rates = findings.own_decisions[0].rates
    estimates = {
        "worst impact ratio": worst_ratio(next(iter(decision_tables(findings)), [])),
        "parity gap": rates.parity_gap,
        "true-positive rate gap": rates.true_positive_gap,
        "false-positive rate gap": rates.false_positive_gap,
        f"accuracy (the most common label scores {number(rates.accuracy_of_commonest)})": rates.accuracy,
    }
    rows = [
        [f"Your model's {name}", with_interval(estimate)] for name, estimate in estimates.items() if estimate
    ]
    if (auc := findings.headline["score_auc"]) is not None:
        rows.append(["Your model's AUC", number(auc)])
    note = "A gap is the highest group's rate minus the lowest group's. Brackets show 95% intervals."
    return Grid("", ["", "Value"], rows, note=note)


def verdict(record: DecisionContent) -> list[str]:
    """Return the paragraphs that end a report without attackers: what it covers, and how to get what it left out."""
    findings, context = record.findings, record.context
    scope = [f"The figures count all {context.table_rows:,} rows."]
    if context.settings.get("weight"):
        scope.append("They are weighted, and their intervals use the effective sample size.")
    more = [
        "To see how well the other columns reveal the group, pass --attackers fast (attackers='fast' in Python)."
    ]
    if findings.alternatives is None:
        needs = "" if context.favourable is not None else "name the label and its favourable value, and "
        option = "--alternatives (alternatives=True in Python)"
        more.insert(0, f"To search for less discriminatory alternatives, {needs}pass {option}.")
    paragraphs = best_alternative(findings), more, [*scope, "Nothing here is a legal verdict."]
    return [text for sentences in paragraphs if (text := " ".join(sentences))]

"""What a report says about a model that chooses among several classes, such as grades."""

from collections.abc import Iterator, Mapping

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.decisions import Rates
from fairmap.messages import quoted
from fairmap.report.grid import Grid
from fairmap.report.numbers import in_brackets, percent

# For each comparison: the field of a group's rate, the field of the gap in that rate, and the table's caption.
_COMPARISONS = (
    ("rate", "parity_gap", "Parity: the share of each group that gets each class"),
    (
        "true_positive_rate",
        "true_positive_gap",
        "Equal opportunity: the share of each true class that is given it",
    ),
)


def widest_gaps(findings: Findings) -> Iterator[str]:
    """Name the class and the two groups that are furthest from parity, and those furthest from equal opportunity."""
    overall = findings.own_decisions[-1].rates
    if not overall.parity_gap:
        yield "Some group has no decisions, or the groups cannot be told apart, so the gaps are undefined."
        return
    name, ends = _widest(findings.classes, "rate", "parity_gap")
    yield f"The widest gap is in the class {name}, which goes to {ends}."
    if overall.true_positive_gap:
        name, ends = _widest(findings.classes, "true_positive_rate", "true_positive_gap")
        yield f"Among the people whose true class is {name}, the model gives that class to {ends}."
    elif overall.accuracy:
        yield "In some group, nobody has one of the classes as their label, so equal opportunity cannot be measured."
    if findings.probabilities:
        yield "These are linear estimates from group probabilities."


def _widest(classes: Mapping[str, Rates], rate: str, gap: str) -> tuple[str, str]:
    """Return the class with the widest `gap`, and the groups with its highest and lowest `rate`, in words."""
    gaps = {name: getattr(rates, gap).value for name, rates in classes.items() if getattr(rates, gap)}
    name = max(gaps, key=gaps.__getitem__)
    shares = [(getattr(group, rate), group.group) for group in classes[name].groups]
    shares = sorted(pair for pair in shares if pair[0] is not None)
    return quoted(name), " and ".join(
        f"{percent(share)} of {quoted(group)}" for share, group in (shares[-1], shares[0])
    )


def class_grids(findings: Findings) -> Iterator[Grid]:
    """Yield the tables of each class's rates by group, for each version of the user's decisions that has classes."""
    for model in (model for model in findings.own_decisions if model.classes):
        classes = list(model.classes.values())
        for rate, gap, caption in _COMPARISONS[: 2 if model.rates.accuracy else 1]:
            rows = [
                [
                    group.group,
                    f"{group.rows:,}",
                    *(percent(getattr(rates.groups[g], rate)) for rates in classes),
                ]
                for g, group in enumerate(classes[0].groups)
                if group.rows
            ]
            rows.append(["Widest gap", "", *(in_brackets(getattr(rates, gap), percent) for rates in classes)])
            yield Grid(f"{caption}, by {model.subject}", ["Group", "Rows", *model.classes], rows)

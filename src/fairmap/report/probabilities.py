"""What a report adds when the groups are known only as probabilities."""

from collections.abc import Iterator, Sequence

from fairmap.auditing.findings import Alternative, Findings
from fairmap.auditing.metrics.known_groups import FEWEST_KNOWN
from fairmap.messages import listed
from fairmap.report.advice import Advice
from fairmap.report.grid import Grid
from fairmap.report.numbers import number, with_interval

ASSUMPTIONS = (
    "The linear estimate assumes that, among people of the same true group, the probabilities say nothing more about "
    "the decision. The weighted estimate assumes that, among people with the same probabilities, the true group says "
    "nothing more, and it usually understates a disparity."
)


def what_is_known(findings: Findings) -> Iterator[str]:
    """Yield sentences on how far the probabilities can be trusted, or nothing if the groups are known."""
    if not (checked := findings.probabilities):
        return
    yield "The groups are estimated, so the true rates are not known."
    categories = (category for table in findings.adverse_impact for category in table.categories)
    if clipped := {c.category for c in categories if c.rate in (0, 1) and 0 < (c.rate_weighted or 0) < 1}:
        yield (
            f"For {listed(sorted(clipped))}, the linear estimate of a rate lies outside 0 to 100%, and is shown at the "
            "nearer end. Do not rely on it: the probabilities are too weak or are not calibrated."
        )
    if checked.is_fitted_on_them:
        yield (
            "The repair was fitted on these same probabilities. Both estimates then look fair even if much of the true "
            "disparity remains, so they show only that the fit worked."
        )
        yield (
            "The headline and any requirement therefore use the rows whose group is known."
            if checked.known_impact
            else "Only rows whose group is known can show whether the repair succeeded, so no requirement is met."
        )
    else:
        yield (
            "The headline uses the linear estimate. It cannot vouch for decisions that were tuned on these "
            "probabilities."
        )
    if not checked.checks:
        yield Advice(
            f"To check the probabilities, name a column with the true group of at least {2 * FEWEST_KNOWN} rows "
            "with --sensitive."
        )
        return
    if wrong := [check.group for check in checked.checks if not check.is_calibrated]:
        yield (
            f"On the {checked.known_rows:,} rows whose group is known, the probabilities of {listed(wrong)} are "
            "not calibrated, which biases both estimates."
        )
    else:
        yield f"On the {checked.known_rows:,} rows whose group is known, the probabilities appear calibrated."
    if wrong := [check.group for check in checked.checks if not check.brackets]:
        yield (
            f"For {listed(wrong)}, a covariance has the wrong sign, so the true gap need not lie between the two "
            "estimates."
        )
    else:
        yield "No covariance clearly has the wrong sign, so the true gap is likely to lie between the two estimates."


def what_alternatives_leave_open(alternatives: Sequence[Alternative]) -> Iterator[str]:
    """Yield sentences on what a comparison of alternatives cannot show, or nothing if the groups are known."""
    if not (judges := {alternative.judged_by for alternative in alternatives} - {None}):
        return
    yield (
        "The groups are known only as probabilities, so the alternatives that need each person's true group were not "
        "tried. The ratios of the models that were not fitted on the probabilities are linear estimates."
    )
    if "known rows" in judges:
        yield (
            "A repair looks fair by the probabilities that it was fitted on, so the repairs are judged by the held-out "
            "rows whose group is known."
        )
    if "nothing" in judges:
        yield (
            "A repair looks fair by the probabilities that it was fitted on, and too few rows have a known group to "
            "check it. So the repairs' accuracy is known but their fairness is not, and none of them is recommended."
        )


def check_grids(findings: Findings) -> Iterator[Grid]:
    """Yield the table of the checks on the rows whose group is known, if there are any."""
    if findings.probabilities and (checks := findings.probabilities.checks):
        yield Grid(
            "The probabilities, on the rows whose group is known",
            [
                "Group",
                "Rows",
                "Mean probability",
                "True share",
                "Slope",
                "Gap",
                "Cov. given probability",
                "Cov. given group",
            ],
            [
                [
                    check.group,
                    f"{check.rows:,}",
                    number(check.mean_probability),
                    number(check.share),
                    with_interval(check.slope, 2),
                    number(check.gap),
                    *(number(covariance, 4) for covariance in (check.given_probability, check.given_group)),
                ]
                for check in checks
            ],
            note="Calibrated probabilities have a mean equal to the true share, and true membership has a slope of 1 "
            "on them. The gap is the group's rate less everyone else's. The covariances are of the decision with true "
            "membership, given the probability, and with the probability, given true membership. If both have the sign "
            "of the gap, the two estimates bracket it.",
        )

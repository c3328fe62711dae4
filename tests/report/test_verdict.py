"""The verdict is a pure function of the findings, so these tests write the findings by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairmap.auditing.certificate import Certificate
from fairmap.auditing.findings import Findings, OwnDecisions
from fairmap.auditing.metrics.amounts import AmountGaps, Amounts
from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.decisions import rates
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.metrics.impact import Breakdown, impact_tables, worst_ratio
from fairmap.auditing.metrics.impossible import Impossible, RuleCount
from fairmap.auditing.metrics.lookup import LookUp, Search
from fairmap.auditing.metrics.protection import Leak, Protection
from fairmap.auditing.metrics.regression import Regression
from fairmap.auditing.metrics.swaps import GroupSwaps, Swapped, SwapSet
from fairmap.auditing.registry import METRICS
from fairmap.report.context import Context, Publication
from fairmap.report.result import Report
from fairmap.report.verdict import Inference, judge

YES, FROM_FILE, SOME_ROWS, BY_LOOKUP, SLIGHTLY, UNKNOWN, NOT_FOUND, PROVED = Inference


def attack(ber=0.5, identified=0.0, error=0.005):
    """An attacker of two groups. An error over 0.5 is mirrored."""
    return Attack(
        attacker="trees",
        ber=Estimate.around(min(ber, 1 - ber), 2 * error),
        above_chance=ber > 0.5 + max(4 * error, 0.03),
        accuracy=1 - ber,
        mutual_information=0.0,
        right_by_group=[1000, 1000],
        rows_by_group=[2000, 2000],
        ber_by_attacker={"trees": ber},
        identified=identified,
        identified_beyond_known=identified,
        standard_error=error,
        models=1,
        chance=0.5,
        parts_a_pair=False,
    )


def case(
    ber=0.5,
    identified=0.0,
    error=0.005,
    *,
    command="run",
    held_out=None,
    kept=None,
    allowed_leak=0.0,
    broken=0.0,
    r2=None,
    lookup=None,
    linked=None,
    gap=None,
    refuted=False,
    gain=0.2,
    collapsed=False,
    distinct=4000,
    impossible=0.0,
    require=(),
):
    """The findings and the context of a mapped table. `command` is "run", "audit", or "raw" for no mapped table."""
    columns = attack(ber, identified, error)
    file = columns if kept is None or kept > ber else attack(kept, identified, error)
    is_mapped, is_run = command != "raw", command == "run"
    rule = RuleCount("'a' follows from 'b'", ["a", "b"], 50, broken, 0.0)
    explained = None if r2 is None else Estimate.around(r2, 0.01)
    certificate = (
        None if gap is None and not refuted else Certificate(None if refuted else gap, "Proof.", refuted)
    )
    gains = [None if value is None else Estimate.around(value, 0.02, least=-1) for value in (lookup, linked)]
    findings = Findings(
        headline=dict.fromkeys(METRICS)
        | {"chance": 0.5, "ber": ber, "certified_gap": None if refuted else gap},
        groups=["a", "b"],
        rows=[2000, 2000],
        protection=Protection(
            chance=0.5,
            before=attack(0.3) if is_mapped else columns,
            after=(held_out or columns) if is_mapped else None,
            after_og=None,
            gain=Estimate.around(gain, 0.02, least=-1) if is_mapped else None,
            whole_file=file,
            columns=[Leak("x", "mapped", 0.3, ber, "value")],
            carried=[] if kept is None else [Leak("town", "kept", None, kept, "value")],
            twins=0,
            collapsed=collapsed and is_mapped,
        ),
        exposure=Exposure(["x"], columns, allowed_leak, 0.0, gap == 0, rule if broken else None, explained)
        if is_run
        else None,
        regressions_before=[Regression("age", {"whole range": explained})] if explained else [],
        regressions=[Regression("age", {"whole range": explained})] if explained else [],
        lookup=gains[0] and LookUp([Search(["x"], 0.6, gains[0], gains[0], gains[1])], "id"),
        certificate=certificate,
        impossible=Impossible(impossible, [replace(rule, share=impossible)] if impossible else []),
    )
    context = Context(
        ["sex"], None, None, 4000, 4000, held_out is not None, is_run, requirements=list(require)
    )
    publication = Publication("sequential", 4000, 2000, 2000, 0, 4000, distinct) if is_run else None
    return findings, replace(context, publication=publication)


# The keywords of `case`, the answer to "Can the group be inferred?", and the kinds of the failures.
CASES = [
    ({}, NOT_FOUND, []),
    ({"ber": 0.471}, NOT_FOUND, []),
    ({"ber": 0.469}, SLIGHTLY, []),
    ({"ber": 0.451}, SLIGHTLY, []),
    ({"ber": 0.449}, YES, ["leak"]),
    ({"ber": 0.449, "command": "audit"}, YES, []),
    ({"ber": 0.44, "error": 0.029}, YES, ["leak"]),
    ({"ber": 0.44, "error": 0.031}, NOT_FOUND, []),
    ({"ber": 0.529}, NOT_FOUND, []),
    ({"ber": 0.531}, SLIGHTLY, []),
    ({"ber": 0.551}, YES, ["leak"]),
    ({"identified": 0.02}, NOT_FOUND, []),
    ({"identified": 0.021}, YES, ["leak"]),
    ({"broken": 0.0149}, NOT_FOUND, []),
    ({"broken": 0.0151}, SOME_ROWS, ["leak"]),
    ({"r2": 0.019}, NOT_FOUND, []),
    ({"r2": 0.021}, YES, ["leak"]),
    ({"error": 0.059}, NOT_FOUND, []),
    ({"error": 0.061}, UNKNOWN, ["unchecked"]),
    ({"error": 0.061, "command": "audit"}, UNKNOWN, []),
    ({"error": 0.061, "gap": 0.0}, PROVED, []),
    # What the fixed columns reveal by themselves is allowed, but the answer is still yes.
    ({"ber": 0.351, "allowed_leak": 0.1}, YES, []),
    ({"ber": 0.349, "allowed_leak": 0.1}, YES, ["leak"]),
    # Held-out rows fail a file only if their whole interval is over the limit.
    ({"held_out": attack(0.441)}, SLIGHTLY, []),
    ({"held_out": attack(0.439)}, SOME_ROWS, ["leak"]),
    ({"held_out": attack(identified=0.04)}, SLIGHTLY, []),
    ({"held_out": attack(identified=0.041)}, SOME_ROWS, ["leak"]),
    ({"kept": 0.48}, NOT_FOUND, []),
    ({"kept": 0.47}, FROM_FILE, []),
    ({"lookup": 0.049}, NOT_FOUND, []),
    ({"lookup": 0.051}, BY_LOOKUP, []),
    ({"lookup": 0.0, "linked": 0.049}, NOT_FOUND, []),
    ({"lookup": 0.0, "linked": 0.051}, BY_LOOKUP, []),
    ({"lookup": 0.051, "gap": 0.0}, BY_LOOKUP, []),
    ({"gap": 0.1}, PROVED, []),
    ({"gap": 0.101}, NOT_FOUND, []),
    ({"gap": 0.0, "kept": 0.5, "command": "audit"}, NOT_FOUND, []),
    # Under a proof, an attacker must beat chance by four standard errors.
    ({"gap": 0.0, "ber": 0.43, "error": 0.018}, PROVED, []),
    ({"gap": 0.0, "ber": 0.43, "error": 0.017}, YES, ["leak"]),
    ({"refuted": True}, YES, ["refuted"]),
    ({"gain": -0.019, "command": "audit"}, NOT_FOUND, []),
    ({"gain": -0.021, "command": "audit"}, YES, ["worse"]),
    ({"gain": -0.021, "command": "audit", "require": ["ber>=0.4"]}, YES, []),
    ({"collapsed": True, "distinct": 100}, NOT_FOUND, []),
    ({"collapsed": True, "distinct": 99}, NOT_FOUND, ["collapse"]),
    ({"collapsed": True, "require": ["ber>=0.4"]}, NOT_FOUND, ["requirement"]),
    ({"require": ["ber>=0.5"]}, NOT_FOUND, []),
    ({"require": ["ber>0.5"]}, NOT_FOUND, ["requirement"]),
    ({"require": ["auc>=0"]}, NOT_FOUND, ["requirement"]),
    ({"command": "raw"}, NOT_FOUND, []),
    ({"command": "raw", "ber": 0.451}, SLIGHTLY, []),
    ({"command": "raw", "ber": 0.449}, YES, []),
    ({"command": "raw", "kept": 0.3}, FROM_FILE, []),
    ({"command": "raw", "error": 0.061}, UNKNOWN, []),
]


@pytest.mark.parametrize(("keywords", "inference", "failures"), CASES, ids=[str(k)[:70] for k, *_ in CASES])
def test_each_side_of_each_limit(keywords, inference, failures):
    verdict = judge(*case(**keywords))
    assert (verdict.inference, [flag.kind for flag in verdict.failures]) == (inference, failures)


@pytest.mark.parametrize(("share", "is_flagged"), [(0.1, False), (0.101, True)])
def test_impossible_rows_reach_the_title(share, is_flagged):
    verdict = judge(*case(impossible=share))
    assert verdict.has("unrealistic") == ("could not be real" in verdict.title) == is_flagged
    assert not verdict.failures


def decided(favoured, people, require=()):
    """The findings on decisions that approve half of a large group, and `favoured` of the `people` in another."""
    groups = np.repeat([0, 1], [100_000, people])
    decisions = np.r_[np.arange(100_000) % 2, np.arange(people) < favoured].astype(float)
    breakdown = Breakdown(["sex"], ["a", "b"], groups, np.arange(len(groups)))
    tables = impact_tables("'score'", decisions, None, [breakdown], np.ones(len(groups)))
    findings = Findings(
        headline=dict.fromkeys(METRICS) | {"impact_ratio": worst_ratio(tables).value},
        groups=["a", "b"],
        rows=[100_000, people],
        own_decisions=[OwnDecisions("'score'", 0.5, rates(decisions == 1, None, groups, "ab"), None)],
        adverse_impact=tables,
    )
    return findings, Context(["sex"], None, None, len(groups), len(groups), requirements=list(require))


@pytest.mark.parametrize(
    ("favoured", "level", "ending"),
    [
        (4200, "pass", "pass the four-fifths rule"),
        (4000, "caution", "pass the four-fifths rule, but within the margin of error"),
        (3999, "fail", "fail the four-fifths rule, but within the margin of error"),
        (3800, "fail", "fail the four-fifths rule"),
    ],
)
def test_each_side_of_four_fifths(favoured, level, ending):
    verdict = judge(*decided(favoured, 10_000, ["impact_ratio>=0.8"]))
    assert (verdict.level, verdict.title, verdict.fairness) == (
        level,
        f"Your decisions {ending}",
        f"They {ending}",
    )
    assert verdict.exit_status == (level == "fail")


def test_a_stricter_requirement_reaches_the_title():
    verdict = judge(*decided(4200, 10_000, ["impact_ratio>=0.9"]))
    assert verdict.title == "Your decisions pass the four-fifths rule. A requirement is not met"


DISTANCES = [
    (0.04, 0.009, "pass", "are alike"),
    (0.05, 0.01, "caution", "are alike, as far as these rows can show"),
    (0.051, 0.01, "fail", "differ, though perhaps only slightly"),
    (0.061, 0.01, "fail", "differ"),
]


def predicted(ks, r2=0.5, *, by_median=True):
    """The findings on predictions of an amount, whose split at the median passes the four-fifths rule."""
    findings, context = decided(4200, 10_000)
    gaps = AmountGaps(r2, 1.0, ks.value, ks, [])
    own = [replace(findings.own_decisions[0], by_median=by_median)]
    return replace(findings, own_decisions=own, amounts=Amounts(gaps, None, gaps, None, "score")), context


@pytest.mark.parametrize(("distance", "margin", "level", "ending"), DISTANCES)
def test_each_side_of_the_limit_for_amounts_and_classes(distance, margin, level, ending):
    estimate = Estimate.around(distance, margin)
    verdict = judge(*predicted(estimate))
    assert (verdict.level, verdict.title) == (level, f"The groups' predictions {ending}")

    findings, context = decided(4200, 10_000)
    widest = replace(findings.own_decisions[0].rates, parity_gap=estimate)
    own = [OwnDecisions("'grade'", None, widest, None, dict.fromkeys("ABC", widest))]
    verdict = judge(replace(findings, own_decisions=own, adverse_impact=[]), context)
    assert (verdict.level, verdict.title) == (level, f"The groups' shares of the classes {ending}")


def test_predictions_with_a_cut_off_are_judged_as_decisions():
    verdict = judge(*predicted(Estimate.around(0.3, 0.01), by_median=False))
    assert verdict.title == "Your decisions pass the four-fifths rule"


@pytest.mark.parametrize(("r2", "is_flagged"), [(0.001, False), (-0.001, True)])
def test_predictions_that_are_worse_than_the_mean_are_flagged(r2, is_flagged):
    assert judge(*predicted(Estimate.around(0.3, 0.01), r2)).has("weak score") == is_flagged


@pytest.mark.parametrize(
    ("bad_rate", "margin", "turned", "kinds"),
    [
        (0.0499, 0.01, 0.15, []),
        (0.0501, 0.01, None, ["costly repair"]),
        (0.0501, 0.11, None, []),
        (0.04, 0.01, 0.151, ["unstable repair"]),
        (None, 0.01, None, ["unknown outcomes"]),
    ],
)
def test_each_side_of_the_limits_for_a_repair(bad_rate, margin, turned, kinds):
    findings, context = decided(4200, 10_000)
    gained, lost = (Swapped(500, bad_rate=Estimate.around(rate, margin)) for rate in (0.25, 0.05))
    before, after = (rate and Estimate.around(rate, 0.005) for rate in (0.04, bad_rate))
    swaps = SwapSet(GroupSwaps("Everyone", 9000, gained, lost), [], not bad_rate, before, after, 0.1, 0.1, [])
    method = {"declines_changed_on_refit": turned}
    verdict = judge(replace(findings, swaps=swaps), replace(context, method=method))
    assert ([flag.kind for flag in verdict.flags], verdict.exit_status) == (kinds, 0)


errors = st.floats(0.3, 0.6)
rarely = st.sampled_from([False, False, False, True])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.fixed_dictionaries(
        {"ber": st.just(0.5) | errors, "command": st.sampled_from(["run", "audit", "raw"])},
        optional={
            "identified": st.floats(0, 0.03),
            "error": st.floats(0.001, 0.07),
            "held_out": st.builds(attack, errors, st.floats(0, 0.05)),
            "kept": errors,
            "broken": st.floats(0, 0.02),
            "r2": st.floats(0, 0.03),
            "lookup": st.floats(0, 0.07),
            "gap": st.sampled_from([0.0, 0.05, 0.3]),
            "refuted": rarely,
            "gain": st.floats(-0.04, 0.3),
            "collapsed": rarely,
            "distinct": st.sampled_from([50, 4000]),
            "impossible": st.floats(0, 0.15),
            "require": st.just(["ber>=0.47"]),
        },
    )
)
def test_the_title_the_status_the_flags_and_the_json_agree(keywords):
    report = Report(*case(**keywords))
    verdict, content = report.verdict, report.to_dict()
    title, answer, kinds = (
        content["title"],
        content["answers"][0]["short"],
        {f["kind"] for f in content["flags"]},
    )
    assert report.to_text().split()[:3] == title.split()[:3]
    assert set(report.failures) <= {flag["text"] for flag in content["flags"]}
    assert verdict.exit_status == (
        bool(report.failures) if keywords["command"] == "run" else "requirement" in kinds
    )

    says_hidden = title.startswith(("The group is hidden", "The group is provably", "No attacker found"))
    if "collapse" not in kinds:
        assert says_hidden == answer.startswith(("No,", "Not by"))
        assert title.startswith("Safe only") == (answer == BY_LOOKUP)
        assert "mostly hidden" not in title or answer == SLIGHTLY
    if kinds & {"leak", "refuted", "worse"}:
        assert answer.startswith("Yes")
    if verdict.exit_status or report.failures:
        assert verdict.level == "fail"
        assert not says_hidden or "requirement is not met" in title
        assert "which passed the audit" not in (content["way_and_cost"] or "")
    if verdict.level == "pass":
        assert says_hidden
        assert not kinds & {"leak", "refuted", "worse", "unchecked", "collapse", "requirement", "unrealistic"}

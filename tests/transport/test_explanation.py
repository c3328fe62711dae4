import numpy as np
import pandas as pd
import pytest
from support import (
    ADVERSARIAL,
    CLASSICAL,
    ONTO_B,
    SCORED,
    applicants,
    fairmap,
    quick_map,
    read_text,
    two_groups,
)

from fairmap import DecisionRepair, FairmapError, SequentialMap


@pytest.mark.parametrize(
    "how",
    [{}, {"blind": True}, {"criterion": "odds", "randomise": True}, {"blind": True, "max_adjustment": 0.2}],
)
def test_the_terms_add_up_to_the_corrected_score(how):
    table = applicants()
    fitted = DecisionRepair(**SCORED, approve=0.6, **how).fit(table)
    mapped = fitted.transform(table)
    for row in range(20):
        explanation = fitted.explain(table.iloc[row])
        assert sum(explanation.terms.values()) == pytest.approx(mapped["score"][row], abs=1e-10)
        assert explanation.terms["score"] == table["score"][row]
        assert (explanation.score, explanation.decision) == (mapped["score"][row], mapped["decision"][row])
        assert ("Approved" if explanation.decision else "Declined") in explanation.to_text()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_decline_names_who_decided_and_ranks_the_points_lost(sign):
    table = applicants().assign(score=lambda rows: sign * rows["score"])
    fitted = DecisionRepair(**SCORED, approve=0.6, blind=True, lower_is_better=sign < 0).fit(table)
    alone, decisions = sign * table["score"] >= sign * fitted.cutoff_, fitted.predict(table) == 1
    for (by_model, approved), rows in table.groupby([alone, decisions]):
        explanation = fitted.explain(rows.iloc[0])
        assert explanation.decided_by == ("model" if by_model == approved else "correction")
        assert f"alone would be {'approved' if by_model else 'declined'}" in explanation.to_text()
        assert bool(explanation.reasons) != approved

    # The correction takes points for a high income, although people with one repay more often.
    record = table[~decisions].nlargest(1, "income")
    reasons = {reason.column: reason for reason in fitted.explain(record).reasons}
    own = fitted.transform(record)["score"].item()
    for name, reason in reasons.items():
        varied = pd.concat([record] * len(table), ignore_index=True).assign(**{name: table[name]})
        assert reason.points_lost == pytest.approx((sign * (fitted.transform(varied)["score"] - own)).max())
    lost = [reason.points_lost for reason in reasons.values()]
    assert lost == sorted(lost, reverse=True)
    assert reasons["income"].against_outcome


def test_a_reason_that_agrees_with_the_outcome_is_not_marked():
    table, rng = applicants(), np.random.default_rng(1)
    # Savers repay more often, and are commoner in the group that is approved less often.
    table["saver"] = rng.random(len(table)) < 0.05 + 0.4 * (table["group"] == "g1") + 0.5 * table["repaid"]
    fitted = DecisionRepair(**SCORED, approve=0.6, blind=True).fit(table)
    record = table[~table["saver"]].nsmallest(1, "score")
    (reason,) = (reason for reason in fitted.explain(record).reasons if reason.column == "saver")
    assert not reason.against_outcome
    limited = DecisionRepair(**SCORED, approve=0.6, blind=True, max_adjustment=0.1).fit(table).explain(record)
    assert (limited.decided_by, limited.reasons, limited.score) == ("model", [], record["score"].item())


@pytest.mark.parametrize("method", [*CLASSICAL, "score", ADVERSARIAL[1]])
def test_every_map_lists_the_changes_that_apply_makes(method, in_folder):
    applicants(500).round(3).to_csv("in.csv", index=False)
    settings = {"score": "score"} if method == "score" else {}
    fitted = quick_map(method, sensitive="group", privileged="g0", **settings).fit(
        before := read_text("in.csv")
    )
    fitted.save("m.fairmap")
    fairmap("apply", "m.fairmap", "in.csv", "-o", "out.csv")
    after = read_text("out.csv")
    for row in before.index[before["group"] == "g1"][:2]:
        differing = [name for name in after if after[name][row] != before[name][row]]
        changes = fitted.explain(before.iloc[[row]]).changes
        assert [(c.column, c.before, c.after) for c in changes] == [
            (n, before[n][row], after[n][row]) for n in differing
        ]
        printed = fairmap("explain", "m.fairmap", "in.csv", "--row", row + 1).stdout
        assert all(f"-> {after[name][row] or '(blank)'}" in printed for name in differing)
    assert "has 500" in fairmap("explain", "m.fairmap", "in.csv", "--row", 501, status=2).stderr


def test_the_drivers_are_the_columns_that_the_change_depends_on():
    rng = np.random.default_rng(0)

    def staff(senior_bonus):
        senior = rng.random(3000) < 0.4
        return {
            "senior": senior,
            "noise": rng.random(3000).round(2),
            "pay": rng.normal(50 + senior_bonus * senior, 5).round(),
        }

    fitted = SequentialMap(**ONTO_B).fit(two_groups(staff(0), staff(15)))
    (change,) = fitted.explain({"group": "A", "senior": True, "noise": 0.5, "pay": 50}).changes
    assert (change.column, change.before, sorted(change.drivers)) == ("pay", "50", ["group", "senior"])
    assert float(change.after) == pytest.approx(65, abs=3)
    assert "as it is" in fitted.explain({"group": "B", "senior": True, "noise": 0.5, "pay": 50}).to_text()
    with pytest.raises(FairmapError, match="one record"):
        fitted.explain(pd.DataFrame({"pay": [1, 2]}))

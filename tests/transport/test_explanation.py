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


@pytest.mark.parametrize("how", [{}, {"blind": True}, {"criterion": "odds", "randomise": True}])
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

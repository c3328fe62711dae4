"""The loop that draws candidates for a row, and the model of it that fitting uses."""

import numpy as np
import pandas as pd
import pytest

from fairmap.models.selection import acceptance_chances
from fairmap.transport import candidates
from fairmap.transport.chain_steps import RankKeepingChain


def test_the_chances_of_acceptance_are_those_of_a_simulation():
    rng, scores = np.random.default_rng(0), np.log([0.6, 0.1, 0.3])
    counts = np.zeros(3)
    for shift in range(30_000):
        order = np.roll(np.arange(3), shift)
        is_accepted = np.log(rng.random(3)) <= scores[order]
        counts[order[is_accepted.argmax()] if is_accepted.any() else 0] += 1
    assert acceptance_chances(scores[:, None])[:, 0] == pytest.approx(counts / counts.sum(), abs=0.01)


def test_drawing_several_candidates_in_one_pass_changes_no_row(loan_map, new_loans, monkeypatch):
    together = loan_map.transform(new_loans[:300])
    monkeypatch.setattr(candidates, "_ROWS_A_PASS", 1)
    pd.testing.assert_frame_equal(loan_map.transform(new_loans[:300]), together)


def test_most_rows_stop_at_an_early_candidate(loan_map, new_loans, monkeypatch):
    drawn, draw = [], RankKeepingChain.along_chain
    monkeypatch.setattr(candidates, "_ROWS_A_PASS", 1)
    monkeypatch.setattr(
        RankKeepingChain, "along_chain", lambda *args: drawn.append(len(args[2])) or draw(*args)
    )
    women = new_loans.query("sex == 'female'")[:500]
    loan_map.transform(women)
    assert 1.2 < sum(drawn) / len(women) < loan_map.fitted_map_.attempts / 2

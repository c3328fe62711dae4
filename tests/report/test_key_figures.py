"""The large figures at the top of a page agree with its title."""

import numpy as np
import pandas as pd

from fairmap import audit
from fairmap.report.key_figures import key_figures


def decided(approved_a, approved_b):
    approved = np.r_[np.arange(1000) < approved_a, np.arange(1000) < approved_b]
    return pd.DataFrame(
        {"sex": np.repeat(["a", "b"], 1000), "x": np.arange(2000) % 7, "d": approved.astype(int)}
    )


def test_a_ratio_that_just_fails_does_not_read_as_four_fifths():
    report = audit(decided(799, 999), sensitive="sex", decision="d")
    assert "fail" in report.verdict.title
    assert key_figures(report)[0].value == "0.7998"


def test_an_audit_of_decisions_opens_with_them_even_if_attackers_were_trained():
    report = audit(decided(450, 500), sensitive="sex", decision="d", attackers="linear")
    assert [figure.value for figure in key_figures(report)[:2]] == ["0.90", "5.0%"]
    assert "0.90 times as often" in " ".join(report.summary().split())
    assert len(report.summary().splitlines()) <= 24

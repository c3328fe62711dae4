import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import LOAN_ROLES, LOAN_WORDS, ONTO_B, fairmap, read_text, two_groups

from fairmap import CertifiedMap, FairmapError, audit, load
from fairmap.auditing.certificate import Release
from fairmap.table import sampling
from fairmap.transport.cells import DrawFromCells

pytestmark = pytest.mark.slow


def normals(rng, rows):
    return two_groups(rng.normal(1, 1, rows).round(6), rng.normal(0, 1, rows).round(6))


def true_gap(fitted, edges):
    """The total variation between the two normals' cells, by a fine grid of their probabilities."""
    tree, middles = fitted.fitted_map_.steps[0].tree, (edges[:-1] + edges[1:]) / 2
    masses = np.r_[np.diff(norm.cdf(edges)), np.diff(norm.cdf(edges, 1))]
    cells = tree.masses(
        fitted.schema_.variables, np.tile(middles, 2)[:, None], np.repeat([0, 1], len(middles)), masses
    )
    return np.abs(cells[0] - cells[1]).sum() / 2


def test_the_bound_holds_for_held_out_people_and_not_for_the_training_rows():
    edges, held, fitted_on = np.linspace(-6, 7, 1500), [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        training = normals(rng, 150)
        fitted = CertifiedMap(**ONTO_B, cells=30).fit(training)
        truth, groups = true_gap(fitted, edges), (training["group"] == "A").to_numpy(int)
        held.append(truth <= fitted.certify(normals(rng, 4000)).gap < truth + 0.08)
        # The same formula, on the rows that the tree was grown on.
        masses = fitted.fitted_map_.steps[0].tree.masses(
            fitted.schema_.variables, training[["x"]].to_numpy(), groups, np.ones(300)
        )
        flattered = Release([], None, 1, "random", False).certify_new_rows(
            masses, groups, np.arange(300), were_fitted=False
        )
        fitted_on.append(truth <= flattered.gap)
        assert fitted.certify(training).gap is None
    assert np.mean(held) >= 0.95 > 0.5 > np.mean(fitted_on)


def test_the_bound_counts_people_and_the_amount():
    rng = np.random.default_rng(0)
    training, new = (normals(rng, rows).reset_index(names="person") for rows in (100, 500))
    fitted = CertifiedMap(**ONTO_B, drop="person", cells=1).fit(training)
    new["person"] = [f"person {k}" for k in range(1000)]
    margin = np.sqrt(np.log(20) / 500)
    assert fitted.certify(new).gap == pytest.approx(margin)
    assert fitted.certify(pd.concat([new] * 3)).gap == pytest.approx(margin, rel=0.01)
    assert fitted.adjusted(amount=0.8).certify(new).gap == pytest.approx(0.8 * margin + 0.2)
    assert fitted.adjusted(amount=0.8, partial="geometric").certify(new).gap is None


def test_every_row_is_a_real_privileged_row(loans, new_loans, tmp_path):
    table = loans[:1500].assign(pet=["dog", "cat"] * 745 + [f"snake {k}" for k in range(10)])
    new = new_loans[:500].assign(
        pet="iguana", income=lambda t: t["income"].mask(t.index == 0, 3 * table["income"].max())
    )
    fitted = CertifiedMap(**LOAN_ROLES, map_label=True, allow_drift=True, random_state=0).fit(table)
    with pytest.raises(FairmapError, match="store_rows"):
        fitted.save(tmp_path / "map")
    fitted.set_params(store_rows=True).save(tmp_path / "map")
    real = set(table[table["sex"] == "male"].drop(columns="sex").astype(str).itertuples(index=False))
    for rows in (table, new):
        mapped = load(tmp_path / "map").adjusted(allow_drift=True).transform(rows)
        assert set(mapped.astype(str).itertuples(index=False)) <= real
    assert fitted.cells_ == round((table["sex"] != "male").sum() / 10)


def test_equal_rows_are_shared_between_cells():
    rng = np.random.default_rng(0)
    table = two_groups(rng.binomial(2, 0.9, 3000), rng.binomial(2, 0.3, 3000))
    fitted = CertifiedMap(**ONTO_B).fit(table)
    assert fitted.certify_chunks([table], is_shuffled=True).gap < 1e-3
    assert fitted.transform(table)["x"][:3000].mean() == pytest.approx(0.6, abs=0.05)


def test_run_certifies_the_whole_file_and_nothing_else(loans, in_folder, monkeypatch):
    loans[:900].to_csv("in.csv", index=False)
    words = [
        "run",
        "in.csv",
        *LOAN_WORDS,
        "--method",
        "certified",
        "--store-rows",
        "--attackers",
        "linear",
        "--seed",
        0,
        "--force",
        "-o",
        "out",
    ]

    def gap(*more, status=0):
        fairmap(*words, *more, status=status)
        return json.loads((in_folder / "out/report.json").read_text())["headline"]["certified_gap"]

    whole = gap("--require", "certified_gap<=0.03")
    assert len(read_text("out/mapped.csv")) == 900
    assert gap("--keep-label", "--require", "certified_gap<=0.03", status=1) is None
    assert gap("--keep-order") is None
    # A tree that was grown on a sample is counted on the whole file, where it is less even.
    monkeypatch.setattr(sampling, "MOST_ROWS", 300)
    assert gap() > 2 * whole


def test_an_audit_gives_the_bound_only_for_the_maps_own_rows(loans, new_loans):
    fitted, new = CertifiedMap(**LOAN_ROLES, cells=4, random_state=0).fit(loans[:1500]), new_loans[:700]
    report = audit(new, fitted.transform(new), fitted_map=fitted, attackers="linear")
    assert report.headline["certified_gap"] == fitted.certify(new).gap
    assert "95% confidence" in report.to_dict()["verdict"][0]
    assert (
        audit(new, new.drop(columns="sex"), fitted_map=fitted, attackers="linear").headline["certified_gap"]
        is None
    )


@pytest.mark.parametrize(
    "spellings",
    [(-0.0, 0.0), ("0.10000000000000000555", "0.1"), (Decimal("1.50"), Decimal("1.5")), (None, np.nan)],
    ids=repr,
)
def test_a_cell_whose_value_stays_keeps_nothing_else(spellings):
    other = "2" if isinstance(spellings[0], str) else type(spellings[1])(2)
    table = pd.DataFrame({"group": ["A", "B"] * 100, "y": np.arange(200) % 7})
    table["x"] = pd.Series([*spellings, other, other] * 50, dtype=None if spellings[0] == 0 else object)
    mapped = CertifiedMap(**ONTO_B).fit_transform(table)["x"].map(repr)
    assert set(mapped[::2]) == set(mapped[1::2])
    assert mapped.nunique() == 2


def test_a_file_that_an_attacker_reads_is_not_certified(in_folder, monkeypatch):
    monkeypatch.setattr(DrawFromCells, "apply", lambda self, batch: batch.values.copy())
    normals(np.random.default_rng(0), 500).to_csv("in.csv", index=False)
    words = [
        "--sensitive",
        "group",
        "--method",
        "certified",
        "--store-rows",
        "--attackers",
        "linear",
        "-o",
        "out",
    ]
    assert "the proof rules out" in fairmap("run", "in.csv", *words, status=1).stderr
    assert not (in_folder / "out/mapped.csv").exists()


def test_rows_that_repeat_cannot_be_shown_to_be_new():
    rng = np.random.default_rng(0)
    table, new = (two_groups(rng.binomial(9, 0.6, 900), rng.binomial(9, 0.4, 900)) for _ in range(2))
    fitted = CertifiedMap(**ONTO_B, cells=4).fit(table)
    assert "held_out=True" in fitted.certify(table[::2]).statement
    assert fitted.certify(new, held_out=True).gap < 0.15
    assert fitted.certify(table, held_out=True).gap is None


def test_the_statement_says_what_is_not_covered():
    rng = np.random.default_rng(0)
    table, new = (normals(rng, 400).assign(w=rng.lognormal(size=800)) for _ in range(2))
    assert CertifiedMap(**ONTO_B, weight="w").fit(table).certify(new).gap is None
    table.loc[:17, "group"] = list("CDE") * 6
    fitted = CertifiedMap(**ONTO_B, drop="w").fit(table)
    assert "none of them is covered" in fitted.certify_chunks([table], is_shuffled=True).statement
    assert fitted.adjusted(keep_sensitive=True).certify(new).gap is None

"""The graph orders the rules, and keeps a row consistent where it must undo a move."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, quick_map

from fairmap.encoding.binning import learn_discretiser
from fairmap.randomness import RowGenerator
from fairmap.rules.computed import Computed, Tabulated
from fairmap.rules.functions import SUM, Formula, Lookup
from fairmap.rules.graph import RuleGraph

# The columns are a, b, total = a + b, which may be from 0 to 100, the band of a, and double = 2 * total.
RULES = [
    Computed(2, Formula(SUM, [0, 1], np.ones(2), 0.0), learn_discretiser(np.arange(101.0), 0)),
    Tabulated(3, Lookup([0], np.array([0.0, 50]), np.array([0.0, 1]))),
    Computed(4, Formula(SUM, [2], np.array([2.0]), 0.0), learn_discretiser(np.arange(999.0), 0)),
]
BEFORE = np.array([[10.0, 20, 30, 0, 60]])


@pytest.mark.parametrize("rules", list(permutations(RULES)))
def test_rules_are_applied_in_the_order_of_their_dependence(rules):
    moved = np.array([[70.0, 20, 30, 0, 60]])
    after, failed = RuleGraph.sorted(rules).unfold(BEFORE, moved, RowGenerator.numbered(0, 1))
    assert (after.tolist(), failed.tolist()) == ([[70, 20, 90, 1, 180]], [False])


def test_undoing_a_value_recomputes_what_depends_on_it():
    moved = np.array([[90.0, 20, 30, 0, 60]])
    after, failed = RuleGraph.sorted(RULES).unfold(BEFORE, moved, RowGenerator.numbered(0, 1))
    assert (after.tolist(), failed.tolist()) == (BEFORE.tolist(), [True])


def test_the_order_of_the_columns_does_not_change_which_one_is_derived():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"net": rng.integers(0, 900, 900), "tax": rng.integers(0, 700, 900)})
    table = table.assign(gross=table["net"] + table["tax"], group=list("AB") * 450)
    for columns in permutations(["net", "tax", "gross"]):
        schema = quick_map("dirm", **ONTO_B).fit(table[[*columns, "group"]]).schema_
        assert {variable.name for variable in schema.variables} == {"net", "tax"}


def test_rows_that_no_candidate_could_map_are_counted(caplog):
    """In group B a large x goes with a small y. Mapped one by one, A's large x and y have too large a sum."""
    rng = np.random.default_rng(0)
    x, noise = rng.integers(0, 500, 2000), rng.integers(0, 200, 2000)
    is_a = np.arange(2000) % 2 == 0
    table = pd.DataFrame({"x": x, "y": np.where(is_a, x // 2, 500 - x) + noise})
    table = table.assign(total=table["x"] + table["y"], group=np.where(is_a, "A", "B"))
    fitted = quick_map("dirm-om", **ONTO_B).fit(table)
    assert {variable.name for variable in fitted.schema_.variables} == {"x", "y"}
    mapped = fitted.transform(table)
    assert mapped["total"].equals(mapped["x"] + mapped["y"])
    count = int(caplog.text.partition("For ")[2].split()[0].replace(",", ""))
    assert "found no version that keeps all the rules" in caplog.text
    assert 100 < (mapped == table[mapped.columns]).all(axis=1)[is_a].sum() <= count + 5

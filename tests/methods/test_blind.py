from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, attack, changed, two_groups

from fairmap import BlindMap
from fairmap.transport.table_mapper import TableMapper

CELLS = pd.DataFrame([(colour, size) for colour in "rgb" for size in "st"], columns=["colour", "size"])
LAWS = {"A": [0.4, 0.25, 0.15, 0.1, 0.06, 0.04], "B": [0.05, 0.1, 0.1, 0.2, 0.25, 0.3]}


def drawn(distributions, rows, seed):
    rng = np.random.default_rng(seed)
    parts = [
        CELLS.iloc[rng.choice(6, rows, p=distribution)].assign(group=name)
        for name, distribution in distributions.items()
    ]
    return pd.concat(parts, ignore_index=True)


def kernel(fitted, repeats=5000):
    """Where each of the six rows goes."""
    rows = CELLS.loc[CELLS.index.repeat(repeats)].reset_index(drop=True)
    mapped = fitted.transform(rows)
    places = pd.MultiIndex.from_frame(CELLS).get_indexer(pd.MultiIndex.from_frame(mapped))
    return np.array([np.bincount(own, minlength=6) for own in places.reshape(6, -1)]) / repeats


def test_known_laws_come_out_equal():
    moves = kernel(BlindMap(**ONTO_B).fit(drawn(LAWS, 15_000, 0)))
    assert LAWS["A"] @ moves == pytest.approx(LAWS["B"] @ moves, abs=0.015)
    assert (moves[3:] == np.eye(6)[3:]).all()
    assert not moves[:, :3].any()


def test_five_groups_come_out_equal():
    distributions = dict(zip("ABCDE", np.random.default_rng(1).dirichlet([2] * 6, 5), strict=True))
    moves = kernel(BlindMap(**ONTO_B, margin=0).fit(drawn(distributions, 8000, 0)))
    before = np.array(list(distributions.values()))
    assert np.ptp(before, axis=0).max() > 0.2
    assert np.ptp(before @ moves, axis=0).max() < 0.035


def test_a_row_at_the_bound_ends_like_any_other():
    rng = np.random.default_rng(0)
    table = two_groups(rng.normal(0, 1, 4000).round(2), rng.normal(1.5, 1, 4000).round(2))
    fitted = BlindMap(**ONTO_B).fit(table)
    walk = fitted.fitted_map_.steps[0]
    joins = [replace(join, chain=replace(join.chain, most_steps=3)) for join in walk.joins]
    bounded = TableMapper(replace(fitted.fitted_map_, steps=[replace(walk, joins=joins)]))
    assert attack(bounded.map_frame(table), table["group"], recurrence=True) > 0.47


def test_new_rows_hide_their_group_and_most_privileged_ones_stay(loans, new_loans):
    mapped = (
        BlindMap(sensitive="sex", privileged="male", random_state=0)
        .fit(loans)
        .transform(new_loans.drop(columns="sex"))
    )
    assert attack(mapped, new_loans["sex"], recurrence=True) > 0.46
    assert changed(new_loans, mapped)[new_loans["sex"] == "male"].any(axis=1).mean() < 0.3


def test_groups_drawn_by_lot_are_left_alone(loans):
    table = loans.assign(group=np.random.default_rng(0).choice(list("AB"), len(loans)))
    assert changed(table, BlindMap(**ONTO_B).fit_transform(table)).mean(axis=None) < 0.01

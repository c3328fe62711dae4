import numpy as np
import pandas as pd
import pytest

from fairmap.models.calibration import calibrated
from fairmap.models.chain import groups_differ
from fairmap.models.coded_rows import CodedRows
from fairmap.models.schema import learn_schema
from fairmap.models.settings import FitSettings
from fairmap.randomness import RowGenerator
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.chain import Chain
from fairmap.transport.network_conditional import NetworkConditional


def gaps_after_calibrating(shift):
    """A chain that knows of no difference between the groups is calibrated, and the rows are walked along it."""
    rng = np.random.default_rng(0)
    groups = np.arange(4000) % 2
    table = Table(pd.DataFrame(rng.random((4000, 8)) < 0.5 + shift * groups[:, None]).assign(group=groups))
    data = learn_schema(
        table, Roles.resolve(table.header, {"sensitive": "group", "privileged": 0}), FitSettings()
    )[1]
    rows = CodedRows.of(data, rng)
    seen = np.arange(data.variables[0].encoder.size) < 2
    offsets = np.tile(np.where(seen, 0.0, -600), (2, 1))
    chain = Chain([NetworkConditional(j, {}, None, None, False, offsets, {}, seen, []) for j in range(8)])
    mapped = calibrated(chain, rows, rng).onto_privileged(
        data.variables, rows.codes, groups, RowGenerator.numbered(0, 4000)
    )
    return mapped[groups == 1].mean(axis=0) - mapped[groups == 0].mean(axis=0), np.mean(mapped != rows.codes)


def test_a_gap_that_the_chain_missed_is_closed_with_little_change():
    gaps, changed = gaps_after_calibrating(0.1)
    assert gaps == pytest.approx(0, abs=0.02)
    assert changed == pytest.approx(0.05, abs=0.01)


def test_a_gap_that_is_only_noise_is_left():
    assert gaps_after_calibrating(0)[1] == 0


def test_evidence_must_outweigh_the_number_of_variables():
    assert not groups_differ(np.r_[4.0, np.zeros(200)])
    assert groups_differ(np.r_[14.0, np.zeros(200)])
    assert groups_differ(np.full(20, 1.6))

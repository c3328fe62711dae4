"""Keywords are checked by the constraints that their classes declare."""

from dataclasses import dataclass
from typing import ClassVar

import pytest

from fairmap import FairmapError, PopulationMatching, QuantileRepair
from fairmap.methods.registry import METHODS, make_map
from fairmap.methods.settings import number

CLASSES = [*dict.fromkeys(cls for cls, _ in METHODS.values()), PopulationMatching]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_every_keyword_with_a_default_has_a_constraint_that_the_default_meets(cls):
    defaults = cls().get_params()
    with_default = {name for name, value in defaults.items() if value is not None} - {"decision_column"}
    assert with_default <= set(cls.parameter_constraints) <= set(defaults)
    cls().check_settings()


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("sequential", {"amount": 2}, "`amount` must be a number from 0 to 1, not '2'."),
        ("sequential", {"keep_sensitive": "yes"}, "`keep_sensitive` must be true or false, not 'yes'."),
        ("dirm", {"variant": "old"}, "`variant` must be one of 'default', 'paper', not 'old'."),
        ("certified", {"cells": 0.5}, "`cells` must be a whole number of at least 1, not '0.5'."),
        ("blind", {"margin": float("nan")}, "`margin` must be a finite number of at least 0, not 'nan'."),
    ],
)
def test_an_invalid_value_is_named_with_the_valid_ones(method, settings, message):
    with pytest.raises(FairmapError) as error:
        make_map(method, **settings)
    assert str(error.value) == message


@pytest.mark.parametrize("settings", [{"amount": 0.5}, {"partial": "geometric"}, {"fixed": "area"}])
def test_a_decision_repair_has_no_keywords_for_moving_rows(settings):
    with pytest.raises(FairmapError, match="The method 'decision' has no setting"):
        make_map("decision", **settings)


def test_a_subclass_declares_its_own_keywords_and_inherits_the_others():
    @dataclass(kw_only=True, eq=False, repr=False)
    class Shifted(QuantileRepair):
        shift: float = 1.0

        parameter_constraints: ClassVar = {"shift": number("under 5", lambda shift: shift < 5)}

    Shifted(shift=-3).check_settings()
    with pytest.raises(FairmapError, match="`shift` must be under 5"):
        Shifted(shift=7).check_settings()
    with pytest.raises(FairmapError, match="`amount` must be"):
        Shifted(amount=7).check_settings()
    assert "shift" not in QuantileRepair.parameter_constraints

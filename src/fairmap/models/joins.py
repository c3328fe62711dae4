"""Fit the blind map's joins, each of which makes one more group equal to those before it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import decode, encode
from fairmap.models.chain import fit_chain
from fairmap.models.settings import FitSettings
from fairmap.randomness import RowGenerator
from fairmap.transport.chain_steps import Join

_HELD_OUT = 0.15  # of the rows, which only have one slope to settle
_FEWEST_TO_SPARE = 6000  # rows; a shorter table's chain is fitted again on all of them
_SLOPE_DEVIATION, _SLOPE_BOUNDS = 0.25, (0.2, 2)  # a normal prior around 1, which a calibrated chain has
_LARGEST_LOG_RATIO = 8  # so that one row with an excluded pair cannot set the slope


def fit_joins(data: Dataset, margin: float, settings: FitSettings, rng: np.random.Generator) -> list[Join]:
    """The largest protected group first."""
    variables, groups, joins = data.variables, data.groups, []
    waiting = (1 + np.argsort(-data.shares[1:], kind="stable")).tolist()
    while waiting:
        group = waiting.pop(0)
        rows = ~np.isin(groups, waiting)
        sides = (groups[rows] == group).astype(int)
        joins.append(_fit_join(replace(data[rows], groups=sides, shares=np.full(2, 0.5)), settings, rng))
        if waiting:
            row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(groups))
            codes = joins[-1].carry(variables, encode(variables, data.values), margin, row_rng)
            data = replace(data, values=decode(variables, data.values, codes, row_rng))
    return joins


def _fit_join(data: Dataset, settings: FitSettings, rng: np.random.Generator) -> Join:
    held = np.zeros(len(data.groups), bool)
    for side in (0, 1):
        members = rng.permutation(np.flatnonzero(data.groups == side))
        held[members[: int(len(members) * _HELD_OUT)]] = True
    chain = fit_chain(data[~held], settings, rng)
    codes = encode(data.variables, data.values[held])
    slope = _calibrating_slope(chain.log_ratio(codes, np.ones(len(codes), int)), data.groups[held])
    return Join(fit_chain(data, settings, rng) if len(held) < _FEWEST_TO_SPARE else chain, slope)


def _calibrating_slope(log_ratios: Floats, sides: Ints) -> float:
    """Class-balanced logistic regression through the origin, drawn toward 1 where the rows are few."""
    counts = np.bincount(sides, minlength=2)
    weights, margins = (
        counts.min() / counts[sides],
        (2 * sides - 1) * log_ratios.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO),
    )

    def loss(slope: Floats) -> float:
        return float(
            -weights @ log_expit(slope[0] * margins) + (slope[0] - 1) ** 2 / (2 * _SLOPE_DEVIATION**2)
        )

    return float(minimize(loss, [1.0], bounds=[_SLOPE_BOUNDS]).x[0])

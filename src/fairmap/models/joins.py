"""Fit the steps (joins) of the blind map. Each gives one more group the distribution of the groups before it."""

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

# The share of rows held out to calibrate the log likelihood ratio between groups. It can be small, because only one
# slope is estimated.
_HELD_OUT = 0.15
# A table with fewer rows cannot spare the held-out ones, so after calibration its chain is fitted again on all rows.
_FEWEST_TO_SPARE = 6000
# The deviation of a normal prior on the slope. The prior's mean is 1, the slope of a chain that is already calibrated.
_SLOPE_DEVIATION = 0.25
# The lowest and highest values allowed for the slope that calibrates the log likelihood ratio.
_SLOPE_BOUNDS = (0.2, 2)
# Log ratios are clipped to this size, so that one row which the chain thinks almost impossible cannot set the slope.
_LARGEST_LOG_RATIO = 8


def fit_joins(data: Dataset, margin: float, settings: FitSettings, rng: np.random.Generator) -> list[Join]:
    """Return one join for each protected group, the largest group first.

    Each join is fitted on the rows as the earlier joins leave them. `margin` is the log ratio up to which a row stays.
    """
    variables, groups, joins = data.variables, data.groups, []
    waiting = (1 + np.argsort(-data.shares[1:], kind="stable")).tolist()
    while waiting:
        group = waiting.pop(0)
        rows = ~np.isin(groups, waiting)
        sides = (groups[rows] == group).astype(int)
        joins.append(
            _fit_join(replace(data[rows], groups=sides, shares=np.full(2, 0.5), positions=()), settings, rng)
        )
        if waiting:
            row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(groups))
            codes = joins[-1].carry(variables, encode(variables, data.values), margin, row_rng)
            data = replace(data, values=decode(variables, data.values, codes, row_rng))
    return joins


def _fit_join(data: Dataset, settings: FitSettings, rng: np.random.Generator) -> Join:
    """Fit a chain to a dataset of two groups, and calibrate its log likelihood ratio on held-out people."""
    held = np.zeros(len(data.groups), bool)
    for side in (0, 1):
        people = rng.permutation(np.unique(data.people[data.groups == side]))
        held |= np.isin(data.people, people[: int(len(people) * _HELD_OUT)])
    chain = fit_chain(data[~held], settings, rng)
    codes = encode(data.variables, data.values[held])
    slope = _calibrating_slope(chain.log_ratio(codes, np.ones(len(codes), int)), data.groups[held])
    return Join(fit_chain(data, settings, rng) if len(held) < _FEWEST_TO_SPARE else chain, slope)


def _calibrating_slope(log_ratios: Floats, sides: Ints) -> float:
    """Return the slope of a logistic regression of each row's side, 0 or 1, on its log ratio.

    The regression has no intercept, and gives the two sides equal weight. With few rows, the prior keeps it near 1.
    """
    counts = np.bincount(sides, minlength=2)
    weights = counts.min() / counts[sides]
    margins = (2 * sides - 1) * log_ratios.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)

    def loss(slope: Floats) -> float:
        return float(
            -weights @ log_expit(slope[0] * margins) + (slope[0] - 1) ** 2 / (2 * _SLOPE_DEVIATION**2)
        )

    return float(minimize(loss, [1.0], bounds=[_SLOPE_BOUNDS]).x[0])

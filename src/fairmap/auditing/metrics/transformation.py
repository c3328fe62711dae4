"""Whether mapped rows pass for privileged ones."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Estimate, evenly_by_weight, weighted_share
from fairmap.pot import import_pot

_CLOUD_ROWS = 300  # Sinkhorn's time grows with their square
_BLUR = 0.5  # of the mean squared distance


@dataclass(frozen=True)
class Transformation:
    """Pc (equation 21): the share of rows that a model of the original table calls privileged."""

    pc_protected_before: Estimate | None
    pc_protected: Estimate | None
    pc_all: Estimate | None
    pc_real_privileged: Estimate | None
    #: Sinkhorn divergences of the mapped protected rows from each of these.
    from_original_privileged: float | None
    from_mapped_privileged: float | None
    from_original_protected: float | None
    between_original_groups: float | None  # the first of those, before mapping


def measure_transformation(data: AuditData, after: Floats) -> Transformation:
    before, protected = data.before.values, data.protected
    was, now = np.zeros((2, len(before)), bool)
    for fit, held in splits(data.folds):
        predict = MODELS["trees"].fit(
            data.scales, before[fit], data.groups[fit], data.weights[fit], balanced=False
        )
        was[held], now[held] = predict(before[held]) == 0, predict(after[held]) == 0
    image, *others = (
        data.scales.boxed(values[rows][evenly_by_weight(data.weights[rows], _CLOUD_ROWS)])
        for values, rows in (
            (after, protected),
            (before, ~protected),
            (after, ~protected),
            (before, protected),
        )
    )
    blur = _BLUR * cdist(others[0], others[2], "sqeuclidean").mean() or 1
    calls = ((was, protected), (now, protected), (now, protected | True), (was, ~protected))
    shares = [weighted_share(passes[rows], data.weights[rows]) for passes, rows in calls]
    divergences = [sinkhorn_divergence(image, other, blur) for other in others]
    divergences.append(sinkhorn_divergence(others[2], others[0], blur))
    return Transformation(shares[0], shares[1], shares[2], shares[3], *divergences)


def sinkhorn_divergence(first: Floats, second: Floats, blur: float) -> float | None:
    """The entropic cost between two clouds, less half of each one's with itself. None if it did not converge."""
    ot, costs = import_pot(), []
    for one, other in ((first, second), (first, first), (second, second)):
        cost = cdist(one, other, "sqeuclidean")
        masses = ot.unif(len(one)), ot.unif(len(other))
        # The log domain's exponentials may overflow on the way, which it is made to withstand.
        with np.errstate(over="ignore"):
            plan = ot.sinkhorn(*masses, cost, blur, "sinkhorn_log", 300, stopThr=3e-4, warn=False)
        if not np.abs(plan.sum(axis=0) - masses[1]).sum() < 0.02:
            return None
        costs.append((plan * (cost + blur * np.log(np.maximum(plan * plan.size, 1e-300)))).sum())
    return float(max(costs[0] - (costs[1] + costs[2]) / 2, 0))

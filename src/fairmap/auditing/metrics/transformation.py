"""Measure whether mapped rows look like privileged rows, to a classifier and by optimal transport distance."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Estimate, evenly_by_weight, weighted_share
from fairmap.pot import import_pot

# The most rows in each sample that is compared. The time of Sinkhorn's algorithm grows with the square of this.
_CLOUD_ROWS = 300
# The entropic regularisation, as a fraction of the mean squared distance between privileged and protected rows.
_BLUR = 0.5


@dataclass(frozen=True)
class Transformation:
    """How closely the mapped rows resemble the privileged group.

    Each `pc_` field is Pc, from equation 21 of Fair Mapping: the share of some rows that are called privileged by a
    classifier of the group that was trained on the original table.
    """

    pc_protected_before: Estimate | None  # of the original protected rows
    pc_protected: Estimate | None  # of the mapped protected rows
    pc_all: Estimate | None  # of all the mapped rows
    pc_real_privileged: Estimate | None  # of the original privileged rows
    # The next three are Sinkhorn divergences of the mapped protected rows from the rows that the field names.
    from_original_privileged: float | None
    from_mapped_privileged: float | None
    from_original_protected: float | None
    between_original_groups: (
        float | None
    )  # the divergence of original protected from original privileged rows


def measure_transformation(data: AuditData, after: Floats) -> Transformation:
    """Compute Pc and the Sinkhorn divergences for the mapped values `after`, with shape (n_rows, n_columns)."""
    before, protected = data.before.values, data.protected
    passes_before, passes_after = np.zeros((2, len(before)), bool)
    for fit, held in splits(data.folds):
        predict = MODELS["trees"].fit(
            data.scales, before[fit], data.groups[fit], data.weights[fit], balanced=False
        )
        passes_before[held], passes_after[held] = predict(before[held]) == 0, predict(after[held]) == 0
    every_row = np.full(len(protected), True)
    cases = (
        (passes_before, protected),
        (passes_after, protected),
        (passes_after, every_row),
        (passes_before, ~protected),
    )
    shares = [weighted_share(passes[rows], data.weights[rows]) for passes, rows in cases]
    return Transformation(shares[0], shares[1], shares[2], shares[3], *measure_divergences(data, after))


def measure_divergences(data: AuditData, after: Floats) -> list[float | None]:
    """Return the four Sinkhorn divergences of `Transformation`, in the order of its fields."""
    before, protected = data.before.values, data.protected
    mapped_protected, *others = (
        data.scales.boxed(values[rows][evenly_by_weight(data.weights[rows], _CLOUD_ROWS)])
        for values, rows in (
            (after, protected),
            (before, ~protected),
            (after, ~protected),
            (before, protected),
        )
    )
    original_privileged, _, original_protected = others
    blur = _BLUR * cdist(original_privileged, original_protected, "sqeuclidean").mean() or 1
    divergences = [sinkhorn_divergence(mapped_protected, other, blur) for other in others]
    return [*divergences, sinkhorn_divergence(original_protected, original_privileged, blur)]


def sinkhorn_divergence(first: Floats, second: Floats, blur: float) -> float | None:
    """Return the Sinkhorn divergence of two sets of points, or None if the algorithm did not converge.

        S(a, b) = OT(a, b) - (OT(a, a) + OT(b, b)) / 2

    OT is the entropic optimal transport cost under squared Euclidean distance, with regularisation `blur`. `first` and
    `second` have shape (n_points, n_dimensions), and may differ in their number of points.
    """
    ot = import_pot()
    costs = []
    for one, other in ((first, second), (first, first), (second, second)):
        cost = cdist(one, other, "sqeuclidean")
        masses = ot.unif(len(one)), ot.unif(len(other))
        # Intermediate exponentials may overflow. The log-domain solver is designed to withstand that.
        with np.errstate(over="ignore"):
            plan = ot.sinkhorn(*masses, cost, blur, "sinkhorn_log", 300, stopThr=3e-4, warn=False)
        if not np.abs(plan.sum(axis=0) - masses[1]).sum() < 0.02:
            return None
        costs.append((plan * (cost + blur * np.log(np.maximum(plan * plan.size, 1e-300)))).sum())
    return float(max(costs[0] - (costs[1] + costs[2]) / 2, 0))

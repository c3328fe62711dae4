"""Measure whether mapped rows look like privileged rows, to a classifier and by optimal transport distance."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import CrossValidated
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Estimate, evenly_by_weight, weighted_share

# The most rows in each sample that is compared. The time of Sinkhorn's algorithm grows with the square of this.
_CLOUD_ROWS = 300
# The entropic regularisation, as a fraction of the mean squared distance between privileged and protected rows.
_BLUR = 0.5
# Sinkhorn's algorithm stops once this little mass is misplaced, and gives up after this many iterations.
_TOLERANCE, _MOST_ITERATIONS = 1e-4, 1000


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


def measure_transformation(data: AuditData) -> Transformation:
    """Compute Pc and the Sinkhorn divergences of the mapped values."""
    learner = MODELS["trees"].classifier(data.scales, len(data.group_names), balanced=False)
    model = CrossValidated(learner, data.before.values, data.groups, data.folds, data.weights)
    before, after = (model.predict(view.values).argmax(axis=1) == 0 for view in (data.before, data.written))
    protected, weights = data.protected, data.weights
    return Transformation(
        weighted_share(before[protected], weights[protected]),
        weighted_share(after[protected], weights[protected]),
        weighted_share(after, weights),
        weighted_share(before[~protected], weights[~protected]),
        *measure_divergences(data),
    )


def measure_divergences(data: AuditData) -> list[float | None]:
    """Return the four Sinkhorn divergences of `Transformation`, in the order of its fields."""
    before, after, protected = data.before.values, data.written.values, data.protected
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
    blur = (
        _BLUR * float(euclidean_distances(original_privileged, original_protected, squared=True).mean()) or 1
    )
    divergences = [sinkhorn_divergence(mapped_protected, other, blur) for other in others]
    return [*divergences, sinkhorn_divergence(original_protected, original_privileged, blur)]


def sinkhorn_divergence(first: Floats, second: Floats, blur: float) -> float | None:
    """Return the Sinkhorn divergence of two sets of points, or None if the algorithm did not converge.

        S(a, b) = OT(a, b) - (OT(a, a) + OT(b, b)) / 2

    OT is the entropic optimal transport cost under squared Euclidean distance, with regularisation `blur`. `first` and
    `second` have shape (n_points, n_dimensions), and may differ in their number of points.
    """
    costs = [
        _entropic_cost(one, other, blur) for one, other in ((first, second), (first, first), (second, second))
    ]
    divergence = costs[0] - (costs[1] + costs[2]) / 2
    return None if np.isnan(divergence) else max(divergence, 0.0)


@np.errstate(all="ignore")  # a point that is very far from all the others leaves the result undefined
def _entropic_cost(one: Floats, other: Floats, blur: float) -> float:
    """Return OT(one, other), or NaN if Sinkhorn's iterations do not converge.

    The plan is u_i K_ij v_j / (n m), with K = exp(-cost / blur). Its cost is blur * (mean log u + mean log v). POT
    has this algorithm, but importing it takes longer than all the divergences do.
    """
    kernel, u = np.exp(-euclidean_distances(one, other, squared=True).astype(float) / blur), np.ones(len(one))
    for _ in range(_MOST_ITERATIONS):
        v = len(one) / (u @ kernel)
        previous, u = u, len(other) / (kernel @ v)
        if np.abs(previous / u - 1).mean() < _TOLERANCE:
            return float(blur * (np.log(u).mean() + np.log(v).mean()))
    return np.nan

"""Each group's own slopes on a variable's parents, shrunk to what the rows support.

As with the offsets, every row is used, so many faint differences are found that no held-out sample could confirm.
"""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.bases import normal_scores
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.coded_rows import CodedRows
from fairmap.transport.context_table import ContextTable
from fairmap.transport.network import softmax

_SCALES = np.geomspace(0.004, 0.6, 16)  # the priors' standard deviations, in logits
_LEAST_NATS = 2.0
_FEATURES_A_NUMBER, _FEATURES_A_CATEGORY, _MOST_FEATURES = 3, 16, 160
_MOST_CATEGORIES = 8  # of the variable itself: the commonest
_INFORMED_ROWS = 3000  # of a group, which give its Fisher information closely enough


def fit_slopes(
    rows: CodedRows, j: int, parents: Sequence[int], logits: Floats
) -> tuple[list[ContextTable], Floats]:
    """Tables to add to `logits`, and the evidence in nats that each group's slopes differ from group 0's."""
    bases, evidence = _bases(rows, parents), np.zeros(rows.group_count)
    if not bases:
        return [], evidence
    features = np.hstack([basis[rows.codes[:, i]] for i, basis in bases.items()]).astype(np.float32)
    chances = softmax(logits)
    shapes = _shapes(rows.variables[j].encoder, chances)
    means = chances @ shapes
    errors, variances = shapes[rows.codes[:, j]] - means, (chances @ shapes**2 - means**2).clip(0)
    scores, informations = [], []
    for members in (np.flatnonzero(rows.groups == g) for g in range(rows.group_count)):
        # Centred within the group, since its offsets are fitted already.
        centred, step = features[members] - features[members].mean(axis=0), len(members) // _INFORMED_ROWS + 1
        scores.append(errors[members].T @ centred)
        weighted = centred[::step].T * variances[members[::step]].T[:, None]
        informations.append((step * weighted @ centred[::step]).astype(float))

    slopes, ridge = np.zeros((rows.group_count, *scores[0].shape)), 1e-2 * np.eye(features.shape[1])
    for g in range(1, rows.group_count):
        share = informations[g] @ np.linalg.inv(informations[g] + informations[0] + ridge)
        score = scores[g] - _times(share, scores[g] + scores[0])
        slopes[g], evidence[g] = _shrunk(score, informations[g] - share @ informations[g])
    left = sum(
        score - _times(each, slope) for score, each, slope in zip(scores, informations, slopes, strict=True)
    )
    by_group = bool(slopes.any())
    slopes += _shrunk(np.asarray(left), np.sum(informations, axis=0))[0]
    if not slopes.any():
        return [], evidence

    tables, starts = [], np.cumsum([0, *(basis.shape[1] for basis in bases.values())])
    for (i, basis), start in zip(bases.items(), starts, strict=False):
        groups = range(rows.group_count if by_group else 1)
        own = [
            basis - basis[rows.codes[rows.groups == g if by_group else slice(None), i]].mean(axis=0)
            for g in groups
        ]
        blocks = [own[g] @ slopes[g, :, start : start + basis.shape[1]].T @ shapes.T for g in groups]
        tables.append(
            ContextTable({i: np.arange(len(basis))}, by_group, np.vstack(blocks).astype(np.float32))
        )
    return tables, evidence


def _bases(rows: CodedRows, parents: Sequence[int]) -> dict[int, Floats]:
    bases, most = {}, max(_MOST_FEATURES // max(len(parents), 1), 1)
    for i in parents:
        basis = rows.bases[i]
        if isinstance(rows.variables[i].encoder, Discretiser):
            bases[i] = basis[:, : min(_FEATURES_A_NUMBER, most)]
        else:
            spreads = np.bincount(rows.codes[:, i], minlength=len(basis)) @ basis**2
            bases[i] = (
                2 * basis[:, np.argsort(-spreads, kind="stable")[: min(_FEATURES_A_CATEGORY, 2 * most)]]
            )
    return bases


def _shapes(encoder: Discretiser | CategoryEncoder, chances: Floats) -> Floats:
    """Codes x the functions of them that a slope acts on, turned so that their errors are unrelated."""
    shares = chances.sum(axis=0)
    if isinstance(encoder, Discretiser):
        scores, marked = normal_scores(encoder), np.r_[encoder.spikes, True] * shares
        shapes = np.column_stack([scores, scores**2 / 3, np.arange(encoder.size) == marked.argmax()])
    else:
        shapes = np.eye(encoder.size)[:, np.argsort(-shares, kind="stable")[:_MOST_CATEGORIES]]
    means = chances @ shapes
    variances, axes = np.linalg.eigh((shapes.T * shares) @ shapes - means.T @ means)
    return (shapes @ axes[:, variances >= min(1.0, variances.max())]).astype(np.float32)


def _shrunk(scores: Floats, informations: Floats) -> tuple[Floats, float]:
    """The posterior means under the likeliest prior, and its evidence. Each row of `scores` is one function's."""
    sizes, axes = np.linalg.eigh(informations)
    along, variances = _times(axes.mT, scores), _SCALES[:, None, None] ** 2
    spread = 1 + variances * sizes.clip(0)
    evidence = (variances * along**2 / spread - np.log(spread)).sum(axis=(1, 2)) / 2
    best = evidence.argmax()
    means = _times(axes, variances[best] * along / spread[best])
    return means * (evidence[best] > _LEAST_NATS), float(max(evidence[best], 0))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("kij,kj->ki", matrices, vectors))

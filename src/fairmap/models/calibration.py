"""Remove what still tells the groups apart once the chain has been fitted.

Each conditional keeps only the difference that its own variable supports. Many faint differences can still add
up, above all along a factor that drives many columns. So the training rows are walked, what is left of the
difference in means is shrunk along the table's principal axes, and the conditionals are nudged to close that.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.variables import NO_COLUMN, Variable
from fairmap.models.coded_rows import CodedRows
from fairmap.randomness import RowGenerator
from fairmap.transport.chain import Chain, couple_codes

_WALKED_ROWS = 8000  # a group, which puts the walk's noise near 1% of a deviation; few are walked repeatedly
_MOST_FEATURES, _MOST_ROWS = 1500, 20_000  # bound the time of the eigendecomposition
_FEWEST_ROWS_AN_AXIS = 5  # an axis with the variance of fewer rows' indicator is noise
_LEAST_NATS = 1.0  # for a gap in means to be closed at all: Akaike's price of the prior's one free scale
_NEWTON_STEPS, _LARGEST_SHIFT = 2, 2.0  # in logits; the walk responds to a shift about linearly up to there
_DAMPING = 2e-3  # keeps a Newton step off features that hardly vary


def calibrated(chain: Chain, rows: CodedRows, rng: np.random.Generator) -> Chain:
    variables, codes, groups = rows.variables, rows.codes, rows.groups
    # With fixed columns the groups' means are not meant to agree.
    if not chain.conditionals or any(v.fixed and v.column != NO_COLUMN for v in variables):
        return chain
    counts = np.bincount(groups)
    width = max(_MOST_FEATURES // len(chain.conditionals), 1)
    bases = {conditional.variable: rows.bases[conditional.variable] for conditional in chain.conditionals}
    if sum(basis.shape[1] for basis in bases.values()) > _MOST_FEATURES:
        bases = {j: basis[:, :width] for j, basis in bases.items()}

    def features(codes: Ints) -> Floats:
        return np.hstack([basis[codes[:, j]] for j, basis in bases.items()])

    table = features(codes)
    means = np.array([table[groups == g].mean(axis=0) for g in range(len(counts))])
    axes, variances = _principal_axes(table - means[groups], rng)
    for group in range(1, len(counts)):
        group_codes = rng.permutation(codes[groups == group])
        walked = np.tile(group_codes, (max(_WALKED_ROWS // len(group_codes), 1), 1))[:_WALKED_ROWS]
        row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(walked))
        mapped = chain.onto_privileged(variables, walked, np.full(len(walked), group), row_rng)
        reached = features(mapped).mean(axis=0)
        left = means[0] - means[group] - (reached - features(walked).mean(axis=0))
        wanted = _supported(left @ axes, variances, 1 / counts[0] + 1 / counts[group]) @ axes.T
        if wanted.any():
            goals = np.split(reached + wanted, np.cumsum([basis.shape[1] for basis in bases.values()])[:-1])
            chain = _nudged(chain, variables, walked, group, bases, goals, row_rng)
    return chain


def _principal_axes(centred: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Axes from half the rows and variances from the rest, or the minor axes would look too narrow."""
    first, second = np.array_split(centred[rng.permutation(len(centred))[:_MOST_ROWS]], 2)
    axes = np.linalg.eigh(first.T @ first)[1]
    variances = ((second @ axes) ** 2).mean(axis=0)
    kept = variances > _FEWEST_ROWS_AN_AXIS / len(second)
    return axes[:, kept], variances[kept]


def _supported(gaps: Floats, variances: Floats, noise: float) -> Floats:
    """Posterior means, under the likeliest prior: a part alike on all axes, and a part on the major ones."""
    if not len(gaps):
        return gaps
    squares = gaps**2 / (variances * noise)
    levels = np.r_[0, np.geomspace(0.03, 300, 17)]
    priors = (levels[:, None, None] + levels[None, :, None] * (variances / variances.max()) ** 2).reshape(
        -1, len(gaps)
    )
    evidence = (squares * priors / (1 + priors) - np.log1p(priors)).sum(axis=1) / 2
    prior = priors[evidence.argmax()] * (evidence.max() > _LEAST_NATS)
    return gaps * prior / (1 + prior)


def _nudged(
    chain: Chain,
    variables: Sequence[Variable],
    codes: Ints,
    group: int,
    bases: dict[int, Floats],
    goals: Sequence[Floats],
    row_rng: RowGenerator,
) -> Chain:
    """Walk again, shifting the group's own distribution at each conditional until the images' means meet the goal."""
    mapped, conditionals, groups = codes.copy(), [], np.full(len(codes), group)
    for conditional, goal in zip(chain.conditionals, goals, strict=True):
        j, basis = conditional.variable, bases[conditional.variable]
        p, q = (
            conditional.distribution(codes, groups),
            conditional.distribution(mapped, np.zeros_like(groups)),
        )
        information = basis.T @ (np.diag(p.sum(axis=0)) - p.T @ p) @ basis / len(p)
        inverse = np.linalg.inv(information + _DAMPING * np.eye(len(information)))
        mapped[:, j] = couple_codes(conditional, variables[j].encoder, codes[:, j], p, q, row_rng)
        for _ in range(_NEWTON_STEPS):
            # Making a code likelier for the group makes its rows leave that code.
            shift = (basis @ inverse @ (basis[mapped[:, j]].mean(axis=0) - goal)).clip(
                -_LARGEST_SHIFT, _LARGEST_SHIFT
            )
            conditional, p = conditional.tilted(group, shift), p * np.exp(shift)
            p /= p.sum(axis=1, keepdims=True)
            mapped[:, j] = couple_codes(conditional, variables[j].encoder, codes[:, j], p, q, row_rng)
        conditionals.append(conditional)
    return replace(chain, conditionals=conditionals)

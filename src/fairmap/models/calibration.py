"""Remove what still tells the groups apart once the chain has been fitted.

Each link keeps only the difference that its own variable supports. Many faint differences can still add
up, above all along a factor that drives many columns. So the training rows are walked, what is left of the
difference in means is shrunk along the table's principal axes, and the links are nudged to close that.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.variables import Variable
from fairmap.randomness import Draws
from fairmap.transport.chain import Chain, step

_WALKED = 8000  # rows a group; a short table's rows are walked several times
_LEAST_NATS = 1.0
_MOST_FEATURES = 1500


def calibrated(
    chain: Chain, variables: Sequence[Variable], codes: Ints, groups: Ints, rng: np.random.Generator
) -> Chain:
    # With fixed variables the groups' means are not meant to agree.
    if not chain.links or any(variable.fixed for variable in variables):
        return chain
    counts = np.bincount(groups)
    width = max(_MOST_FEATURES // len(chain.links), 1)
    bases = {link.variable: chain.bases[link.variable] for link in chain.links}
    if sum(basis.shape[1] for basis in bases.values()) > _MOST_FEATURES:
        bases = {j: basis[:, :width] for j, basis in bases.items()}

    def features(codes: Ints) -> Floats:
        return np.hstack([basis[codes[:, j]] for j, basis in bases.items()])

    table = features(codes)
    means = np.array([table[groups == g].mean(axis=0) for g in range(len(counts))])
    axes, variances = _principal_axes(table - means[groups], rng)
    for group in range(1, len(counts)):
        own = rng.permutation(codes[groups == group])
        walked = np.tile(own, (max(_WALKED // len(own), 1), 1))[:_WALKED]
        draws = Draws.numbered(int(rng.integers(2**62)), len(walked))
        images = chain.onto_first(variables, walked, np.full(len(walked), group), draws)
        reached = features(images).mean(axis=0)
        left = means[0] - means[group] - (reached - features(walked).mean(axis=0))
        wanted = _supported(left @ axes, variances, 1 / counts[0] + 1 / counts[group]) @ axes.T
        if wanted.any():
            goals = np.split(reached + wanted, np.cumsum([basis.shape[1] for basis in bases.values()])[:-1])
            chain = _nudged(chain, variables, walked, group, bases, goals, draws)
    return chain


def _principal_axes(centred: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Axes from half the rows and variances from the rest, or the minor axes would look too narrow."""
    first, second = np.array_split(centred[rng.permutation(len(centred))[:20_000]], 2)
    axes = np.linalg.eigh(first.T @ first)[1]
    variances = ((second @ axes) ** 2).mean(axis=0)
    kept = variances > 5 / len(second)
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
    draws: Draws,
) -> Chain:
    """Walk again, shifting the group's own law at each link until the images' means meet the goal."""
    images, links, groups = codes.copy(), [], np.full(len(codes), group)
    for link, goal in zip(chain.links, goals, strict=True):
        j, basis = link.variable, bases[link.variable]
        p, q = link.law(chain.bases, codes, groups), link.law(chain.bases, images, np.zeros_like(groups))
        information = basis.T @ (np.diag(p.sum(axis=0)) - p.T @ p) @ basis / len(p)
        inverse = np.linalg.inv(information + 2e-3 * np.eye(len(information)))
        offsets = link.offsets.copy()
        for attempt in range(3):
            images[:, j] = step(link, variables[j].coder, codes[:, j], p, q, draws)
            if attempt < 2:
                # Making a code likelier for the group makes its rows leave that code.
                shift = basis @ inverse @ (basis[images[:, j]].mean(axis=0) - goal)
                shift = shift.clip(-2, 2)
                offsets[group] += shift
                p = p * np.exp(shift)
                p /= p.sum(axis=1, keepdims=True)
        links.append(replace(link, offsets=offsets))
    return Chain(chain.bases, links)

"""How far to trust a table of counts. Each row has a Dirichlet prior around the shares that a simpler model gives."""

import numpy as np
from scipy.special import gammaln

from fairmap.arrays import Floats

STRENGTHS = np.geomspace(0.03, 10_000, 15)  # of the prior, in rows


def shares_of(expected: Floats) -> Floats:
    return (expected + 1e-9) / (expected + 1e-9).sum(axis=1, keepdims=True)


def evidence_by_strength(seen: Floats, shares: Floats) -> Floats:
    """In nats, over the shares themselves."""
    counts, totals, strengths = seen[seen > 0], seen.sum(axis=1), STRENGTHS[:, None]
    priors = strengths * shares[seen > 0]
    by_cell = (gammaln(counts + priors) - gammaln(priors)).sum(axis=1) - counts @ np.log(shares[seen > 0])
    return np.asarray(by_cell + (gammaln(strengths) - gammaln(totals[totals > 0] + strengths)).sum(axis=1))


def lifts(seen: Floats, shares: Floats, strength: float) -> Floats:
    """Each cell's posterior share over its prior one."""
    return (seen / shares + strength) / (seen.sum(axis=1, keepdims=True) + strength)

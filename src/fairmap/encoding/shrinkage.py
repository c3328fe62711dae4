"""Shrink a table of counts toward the shares that a simpler model expects, by the Dirichlet-multinomial model.

`counts` and `shares` have shape (n_contexts, n_outcomes), and each row of `shares` sums to 1. Each context's true
distribution has the prior Dirichlet(strength * shares).
"""

import numpy as np
from scipy.special import gammaln

from fairmap.arrays import Floats

#: The prior strengths that are tried. A strength is the number of observations that the prior is worth.
STRENGTHS = np.geomspace(0.03, 10_000, 15)


def shares_of(expected: Floats) -> Floats:
    """Normalise each row to sum to 1. A tiny constant keeps every share above zero."""
    return (expected + 1e-9) / (expected + 1e-9).sum(axis=1, keepdims=True)


def evidence_by_strength(counts: Floats, shares: Floats) -> Floats:
    """Return, for each of the `STRENGTHS`, the log Bayes factor of the Dirichlet prior against `shares` being exact."""
    nonzero, totals, strengths = counts[counts > 0], counts.sum(axis=1), STRENGTHS[:, None]
    priors = strengths * shares[counts > 0]
    terms = (gammaln(nonzero + priors) - gammaln(priors)).sum(axis=1) - nonzero @ np.log(shares[counts > 0])
    return np.asarray(terms + (gammaln(strengths) - gammaln(totals[totals > 0] + strengths)).sum(axis=1))


def lifts(counts: Floats, shares: Floats, strength: float) -> Floats:
    """Return each entry's posterior mean share divided by its prior share."""
    return (counts / shares + strength) / (counts.sum(axis=1, keepdims=True) + strength)

"""Bayesian shrinkage of the difference between two groups.

Near its maximum, the log-likelihood of a difference d is quadratic:

    log L(d) = score . d - d . information . d / 2.

The prior is an equal mixture of normals, d = scale * shape . z with z standard normal, over a few shapes and a grid of
scales that includes 0. So a large difference is kept whole, and one that noise could explain is mostly removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from fairmap.arrays import Floats

#: The prior standard deviations, in logits.
SCALES = np.r_[0, np.geomspace(0.005, 10, 18)]


@dataclass(frozen=True)
class Posterior:
    """The posterior of the difference between two groups' weights, under each of the normal priors in the mixture."""

    evidence: Floats  # Shape (n_shapes, n_scales): the log marginal likelihood, less that of no difference.
    means: Floats  # Shape (n_shapes, n_scales, n_blocks, n_weights).

    @classmethod
    def of(cls, score: Floats, information: Floats, shapes: Sequence[Floats]) -> "Posterior":
        """Compute the posterior from a quadratic log-likelihood. The weights form independent blocks with one scale.

        `score` has shape (n_blocks, n_weights), and `information` (n_blocks, n_weights, n_weights). Each of `shapes` is
        a matrix with n_weights rows, whose columns are the directions in which one prior lets the weights vary.
        """
        evidence, means, variances = [], [], SCALES[:, None, None] ** 2
        for shape in shapes:
            sizes, axes = np.linalg.eigh(shape.T @ information @ shape)
            directions = shape @ axes
            along, widening = np.einsum("bw,bwd->bd", score, directions), 1 + variances * sizes.clip(0)
            evidence.append((variances * along**2 / widening - np.log(widening)).sum(axis=(1, 2)) / 2)
            means.append(np.einsum("sbd,bwd->sbw", variances * along / widening, directions))
        return cls(np.array(evidence), np.array(means))

    def mean(self, evidence: Floats | None = None) -> Floats:
        """The posterior mean, of shape (n_blocks, n_weights). Other `evidence` may replace this posterior's."""
        return np.tensordot(softmax(self.evidence if evidence is None else evidence), self.means, 2)


def groups_differ(evidence: Floats) -> bool:
    """Return whether the groups differ at all, allowing for the chance differences among many variables.

    `evidence` holds the largest log Bayes factor for each variable and protected group. Each is a maximum over priors,
    so one nat is subtracted, as in Akaike's criterion. The overall Bayes factor is averaged over the share of true
    differences, from about one to half of them, so that many columns with no difference cannot outweigh one that
    reveals the group.
    """
    shares = np.geomspace(0.5 / max(len(evidence), 1), 0.5, 8)[:, None]
    factors = np.logaddexp(np.log1p(-shares), np.log(shares) + evidence - 1).sum(axis=1)
    # Jeffreys calls a log factor between 1.2 and 2.3 substantial.
    return bool(logsumexp(factors) - np.log(len(shares)) >= 2)

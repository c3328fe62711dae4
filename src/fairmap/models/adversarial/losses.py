"""The loss terms of Fair Mapping (Gambs and Ngueveu), with that paper's equation numbers.

Every function accepts NumPy or JAX arrays, and returns a scalar. Group 0 is the privileged group.

`confusion` has shape (n_groups, n_groups). Entry [g, h] is the probability that a model gives to group h, averaged over
the rows of group g. `shares` has shape (n_groups,), and holds each group's share of the table.
"""

from typing import Any

from fairmap.arrays import Array


def soft_accuracy(confusion: Array, shares: Array) -> Array:
    """Return sum_g shares[g] confusion[g, g] (equation 17). The loss in equations 8 and 10 is 1 minus this."""
    return shares @ confusion.diagonal()


def soft_ber(confusion: Array) -> Array:
    """Return the balanced error rate (BER), 1 - mean_g confusion[g, g] (equations 4 and 11)."""
    return 1 - confusion.diagonal().mean()


def ber_shortfall(confusion: Array) -> Array:
    """Return how far the BER lies below that of random guessing: (1 - 1 / n_groups) - BER (equations 15 and 16)."""
    return 1 - 1 / len(confusion) - soft_ber(confusion)


def mutual_information(confusion: Array, shares: Array) -> Array:
    """Return the mutual information between the true and the predicted group, in nats (equations 25 and 26)."""
    log = confusion.__array_namespace__().log
    joint = shares[:, None] * confusion
    return (joint * (log(confusion + 1e-9) - log(joint.sum(axis=0) + 1e-9))).sum()


def over_protected(by_group: Array, shares: Array) -> Array:
    """Combine the groups' means into a mean over all protected rows, as equations 13 and 14 need."""
    return shares[1:] @ by_group[1:] / shares[1:].sum()


def wasserstein(scores: Array, shares: Array) -> Array:
    """Return the critic's estimate of the distance from mapped protected rows to real privileged rows (equation 9).

    `scores` holds the critic's mean score for each group, when only the protected rows are mapped.
    """
    return scores[0] - over_protected(scores, shares)


def generator_loss(
    weights: dict[str, Any],
    changes: Array,
    classified: Array,
    scores: Array,
    protection: Array,
    shares: Array,
) -> Array:
    """Return the generator's loss: equation 19, plus a cost for changing protected rows.

    `changes` is each group's mean L1 change (equation 12). `classified` is the classifier's confusion matrix on mapped
    rows. `scores` is the critic's mean score for each group, with the protected rows mapped. `protection` is a scalar
    that measures how well the discriminator predicts the group.
    """
    return (
        weights["lambda_rec"] * changes[0]
        - weights["lambda_c"] * over_protected(classified[:, 0], shares)
        - weights["lambda_gan"] * over_protected(scores, shares)
        + weights["lambda_d"] * protection
        + weights["lambda_move"] * over_protected(changes, shares)
    )

"""The paper's losses. Each works on NumPy or JAX arrays.

`confusion` is groups x groups: the mean probability that a model gives each group, over each group's rows.
`shares` is each group's share of the table. Group 0 is the privileged one.
"""

from typing import Any

from fairmap.arrays import Array


def soft_accuracy(confusion: Array, shares: Array) -> Array:
    """Equation 17, over all rows. One less this is the loss of equations 8 and 10."""
    return shares @ confusion.diagonal()


def soft_ber(confusion: Array) -> Array:
    """Equations 4 and 11."""
    return 1 - confusion.diagonal().mean()


def ber_shortfall(confusion: Array) -> Array:
    """Equations 15 and 16."""
    return 1 - 1 / len(confusion) - soft_ber(confusion)


def mutual_information(confusion: Array, shares: Array) -> Array:
    """Between the group and its guess, in nats, from the distributions of equations 25 and 26."""
    log = confusion.__array_namespace__().log
    joint = shares[:, None] * confusion
    return (joint * (log(confusion + 1e-9) - log(joint.sum(axis=0) + 1e-9))).sum()


def over_protected(by_group: Array, shares: Array) -> Array:
    """A mean over all protected rows, from each group's mean. Equations 13 and 14 are such means."""
    return shares[1:] @ by_group[1:] / shares[1:].sum()


def wasserstein(real: Array, mapped: Array, shares: Array) -> Array:
    """Equation 9, from the critic's mean score of each group's real rows and mapped rows."""
    return real[0] - over_protected(mapped, shares)


def generator_loss(
    weights: dict[str, Any],
    changes: Array,
    classified: Array,
    scores: Array,
    protection: Array,
    shares: Array,
) -> Array:
    """Equation 19, plus a cost on moving protected rows.

    `changes` is each group's mean L1 change (equation 12), `classified` is C's guesses on mapped rows, and
    `scores` is the critic's mean for each group's.
    """
    return (
        weights["lambda_rec"] * changes[0]
        - weights["lambda_c"] * over_protected(classified[:, 0], shares)
        - weights["lambda_gan"] * over_protected(scores, shares)
        + weights["lambda_d"] * protection
        + weights["lambda_move"] * over_protected(changes, shares)
    )

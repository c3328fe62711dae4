"""The interface between an adversarial method and the training loop.

A method defines a `Game`, which computes the generator's loss and the adversary's loss from a `Round`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from fairmap.arrays import Array

LossWeights = dict[str, Any]
PENALTY = 10  # the weight of the gradient penalty (Gulrajani et al., 2017)


class Round(Protocol):
    """The quantities that a loss can use, measured on one mini-batch with equally many rows of each group.

    A result is a mean over each group's rows, with shape (n_groups,), unless stated otherwise. The argument `mapped`
    says whose rows pass through the generator before they are measured: "none", "protected" or "all".
    """

    shares: Array  # shape (n_groups,): each group's share of the table

    def changes(self, *, told_own_group: bool = False) -> Array:
        """Return the L1 change that the generator makes.

        With `told_own_group`, the generator is conditioned on each row's true group, whatever the game's `told` is.
        """

    def confusion(self, mapped: str) -> Array:
        """Return the discriminator's mean probabilities, with shape (n_true_groups, n_predicted_groups)."""

    def cross_entropy(self, mapped: str, *, of_told_group: bool = False) -> Array:
        """Return the discriminator's cross-entropy against each row's true group.

        With `of_told_group`, the target is instead the group that the generator was conditioned on.
        """

    def scores(self, mapped: str) -> Array:
        """Return the critic's score."""

    def classified(self) -> Array:
        """Return the classifier's mean probabilities on mapped rows: shape (n_true_groups, n_predicted_groups)."""

    def gradient_penalty(self) -> Array:
        """Return the gradient penalty, a scalar that keeps the critic approximately 1-Lipschitz."""


@dataclass(frozen=True)
class Game(ABC):
    """The structure and the loss functions of one adversarial method.

    JAX compiles the training loop once for each distinct game. A game must therefore be hashable, and the weights of
    its losses are passed in separately, so that changing them needs no new compilation.
    """

    # Whether to follow the published method: the plain decoder, and none of fairmap's aids to training.
    plain: bool = False
    # The group that the generator is conditioned on: "nothing" for none, "own" for the row's true group, or "wanted"
    # for a target group, which is drawn at random during training.
    told: str = "nothing"
    gated: bool = False  # whether the generator can choose to leave a row exactly as it is
    shared_trunk: bool = True  # whether the critic and the discriminator are one network
    has_classifier: bool = False  # whether a classifier of the group is trained beforehand
    spares_privileged: bool = False  # whether privileged rows bypass the generator

    @abstractmethod
    def adversary_loss(self, play: Round, weights: LossWeights) -> Array: ...

    @abstractmethod
    def generator_loss(self, play: Round, weights: LossWeights) -> Array: ...

    def classifier_loss(self, play: Round, weights: LossWeights) -> Array:
        """Return the loss for pre-training the classifier, which takes the discriminator's place in `play`."""
        return play.shares @ play.cross_entropy("none")

"""What a method must say to be trained: the two players' losses, on one round of play."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from fairmap.arrays import Array

LossWeights = dict[str, Any]
PENALTY = 10  # the weight of the gradient penalty (Gulrajani et al., 2017)


class Round(Protocol):
    """One batch, with as many rows of each group. Results are means for each group.

    `mapped` says which groups' rows are looked at after the generator: "none", "protected" or "all".
    """

    shares: Array

    def changes(self, *, told_own_group: bool = False) -> Array:
        """The L1 change that the generator makes."""

    def confusion(self, mapped: str) -> Array:
        """D's probabilities: groups x groups."""

    def cross_entropy(self, mapped: str, *, of_told_group: bool = False) -> Array:
        """D's cross-entropy."""

    def scores(self, mapped: str) -> Array:
        """The critic's."""

    def classified(self) -> Array:
        """The pre-trained classifier's probabilities on mapped rows: groups x groups."""

    def gradient_penalty(self) -> Array:
        """The gradient penalty, which keeps the critic 1-Lipschitz."""


@dataclass(frozen=True)
class Game(ABC):
    """It must be hashable and hold no weights: each distinct game is compiled once."""

    plain: bool = False  # as published: the plain decoder, and none of our aids to training
    told: str = "nothing"  # what the generator is told of groups: "nothing", "own" or "wanted"
    gated: bool = False
    shared_trunk: bool = True
    has_classifier: bool = False
    spares_privileged: bool = False

    @abstractmethod
    def adversary_loss(self, play: Round, weights: LossWeights) -> Array: ...

    @abstractmethod
    def generator_loss(self, play: Round, weights: LossWeights) -> Array: ...

    def classifier_loss(self, play: Round, weights: LossWeights) -> Array:
        return play.shares @ play.cross_entropy("none")

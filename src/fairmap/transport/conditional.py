"""What the chain asks of the model for one variable. Trees, a network or a copula can stand behind it."""

from abc import ABC, abstractmethod
from typing import Self

from fairmap.arrays import Floats, Ints, Mask


class ConditionalModel(ABC):
    """One variable's distribution over its codes, given earlier variables' codes and the group."""

    variable: int
    seen: Mask  # the codes that occurred in training

    @property
    @abstractmethod
    def sources(self) -> list[int]:
        """The earlier variables that it reads."""

    @property
    @abstractmethod
    def differs(self) -> Mask:
        """For each group, whether its distribution is another than group 0's."""

    @abstractmethod
    def distribution(self, codes: Ints, groups: Ints) -> Floats:
        """Rows x codes. It must round alike in a batch of any size, since rounding could tip a draw."""

    @abstractmethod
    def tilted(self, group: int, logits: Floats) -> Self:
        """The same model, with these added to one group's logits."""

"""The interface through which the chain uses the model of one variable."""

from abc import ABC, abstractmethod

from fairmap.arrays import Floats, Ints, Mask


class ConditionalModel(ABC):
    """One variable's distribution over its codes, given the earlier variables' codes and the group."""

    variable: int  # The index of the variable that is modelled.
    seen: Mask  # For each code, whether it occurred in training.

    @property
    @abstractmethod
    def sources(self) -> list[int]:
        """The earlier variables that the model reads."""

    @property
    @abstractmethod
    def differs(self) -> Mask:
        """For each group, whether its distribution may differ from group 0's."""

    @abstractmethod
    def distribution(self, codes: Ints, groups: Ints) -> Floats:
        """Return probabilities of shape (n_rows, n_codes), given codes of shape (n_rows, n_variables).

        A row's result must not depend on the size of the batch. Even a rounding difference could change a drawn code.
        """

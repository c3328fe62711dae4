"""One variable's law, given the variables before it and the group."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.methods.sequential.network import Network, softmax
from fairmap.methods.sequential.trend import Noise
from fairmap.stored import stored

#: The logit of a pair that never occurs. It is finite, so a new row that has the pair still has a law.
NEVER = -30.0


@stored
class Trend:
    noise: Noise
    slopes: dict[int, Floats]  # for each earlier variable, what each of its codes adds
    intercepts: Floats  # by group

    def centres(self, codes: Ints, groups: Ints) -> Floats:
        return self.intercepts[groups] + sum(slope[codes[:, j]] for j, slope in self.slopes.items())


@stored
class Conditional:
    variable: int
    parents: list[int]
    trend: Trend | None
    network: Network | None
    reads_group: bool  # otherwise the trend and the network take every row for one of group 0
    offsets: Floats  # groups x codes
    excluded: dict[int, Mask]  # for a parent: its codes x the codes that never go with them
    seen: Mask  # the codes that occurred in training

    @property
    def sources(self) -> list[int]:
        return sorted({*self.parents, *self.excluded, *(self.trend.slopes if self.trend else ())})

    @property
    def differs(self) -> Mask:
        """For each group, whether its law is another than group 0's."""
        return self.reads_group | (self.offsets != self.offsets[0]).any(axis=1)

    def law(self, bases: Sequence[Floats], codes: Ints, groups: Ints) -> Floats:
        """Rows x codes. Worked in double precision, so that the size of a batch cannot tip a draw."""
        logits = self.offsets[groups] + exclusions(self.excluded, codes)
        read = groups if self.reads_group else np.zeros_like(groups)
        centres = self.trend.centres(codes, read) if self.trend else np.zeros(len(codes))
        lift = self.trend.noise.lift(centres) if self.trend else np.zeros((1, 1))
        if self.network:
            layer = self.network.layer(features(bases, self.parents, codes, read, len(self.offsets), centres))
            lift = self.network.logits(layer, lift)
        return softmax(logits + lift)


def features(
    bases: Sequence[Floats], parents: Sequence[int], codes: Ints, groups: Ints, size: int, centres: Floats
) -> Floats:
    """A network's input: a constant, the group (of `size`), the trend's centre, and each parent's basis."""
    marks = np.eye(size)
    marks[:, 0] = 1
    return np.column_stack([marks[groups], centres, *(bases[j][codes[:, j]] for j in parents)])


def exclusions(excluded: dict[int, Mask], codes: Ints) -> Floats | float:
    return NEVER * sum(table[codes[:, j]] for j, table in excluded.items())

"""One variable's law, given the variables before it and the group."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.stored import stored
from fairmap.transport.network import Network, softmax
from fairmap.transport.trend import Noise

#: The logit of a pair that never occurs. It is finite, so a new row that has the pair still has a law.
NEVER = -30.0
_CACHED_ROWS = 1024  # their sums fit the processor's cache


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

    @cached_property
    def sources(self) -> list[int]:
        return sorted({*self.parents, *self.excluded, *(self.trend.slopes if self.trend else ())})

    @cached_property
    def differs(self) -> Mask:
        """For each group, whether its law is another than group 0's."""
        return self.reads_group | (self.offsets != self.offsets[0]).any(axis=1)

    def law(self, bases: Sequence[Floats], codes: Ints, groups: Ints) -> Floats:
        """Rows x codes. Nothing here rounds differently in a batch of another size, which could tip a draw."""
        if "_table" not in vars(self):
            vars(self)["_table"] = self._tabulate(bases)
        table, starts, by_centre = vars(self)["_table"]
        size, laws = self.offsets.shape[1], np.empty((len(codes), self.offsets.shape[1]))
        for start in range(0, len(codes), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            sums = _summed(table, np.column_stack([groups[rows], codes[rows][:, self.sources]]) + starts)
            centres, logits, scale = sums[:, 0], sums[:, 1 : 1 + size], np.ones(1)
            if self.network:
                if self.trend:
                    sums[:, 1:] += centres[:, None] * by_centre
                hidden = np.maximum(sums[:, 2 + size :], 0).astype(float)
                outputs = sums[:, 1 : 2 + size] + hidden @ self.network.head[len(self.network.hidden) :]
                logits, scale = outputs[:, :-1], 1 + outputs[:, -1:]
            laws[rows] = softmax(
                (logits + self.trend.noise.lift(centres) * scale if self.trend else logits).astype(float)
            )
        return laws

    def _tabulate(self, bases: Sequence[Floats]) -> tuple[Floats, Ints, Floats]:
        """What the group and each source's code add to the centre, the logits, the scale and the hidden units.

        All that is linear in them, so a row's sum is a few look-ups. Also gives where each source's rows
        start, and what a unit of the centre adds in turn.
        """
        (groups, size), trend = self.offsets.shape, self.trend
        read = np.arange(groups) * self.reads_group
        if self.network:
            first = np.hstack([self.network.head[: len(self.network.hidden)], self.network.hidden])
        else:
            first = np.zeros((groups + 1 + sum(bases[j].shape[1] for j in self.parents), size))
        marks, by_centre, *parts, unread = np.split(
            first, np.cumsum([groups, 1, *(bases[j].shape[1] for j in self.parents)])
        )
        if len(unread):
            raise ValueError("The network has more inputs than its parents have features.")
        blocks = [
            np.column_stack([trend.intercepts[read] if trend else 0 * read, _marks(groups)[read] @ marks])
        ]
        blocks[0][:, 1 : 1 + size] += self.offsets
        for j in self.sources:
            block = np.zeros((len(bases[j]), 1 + first.shape[1]))
            block[:, 0] = trend.slopes.get(j, 0) if trend else 0
            if j in self.parents:
                block[:, 1:] = bases[j] @ parts[self.parents.index(j)]
            block[:, 1 : 1 + size] += NEVER * self.excluded.get(j, False)
            blocks.append(block)
        starts = np.cumsum([0, *map(len, blocks[:-1])])
        return np.vstack(blocks).astype(np.float32), starts, by_centre.astype(np.float32)


def _summed(table: Floats, picks: Ints) -> Floats:
    """For each row of `picks`, the sum of those rows of the table, added in order."""
    total = table[picks[:, 0]]
    for column in picks.T[1:]:
        total += table[column]
    return total


def _marks(groups: int) -> Floats:
    marks = np.eye(groups)
    marks[:, 0] = 1
    return marks


def features(
    bases: Sequence[Floats], parents: Sequence[int], codes: Ints, groups: Ints, size: int, centres: Floats
) -> Floats:
    """A network's input: a constant, the group (of `size`), the trend's centre, and each parent's basis."""
    return np.column_stack([_marks(size)[groups], centres, *(bases[j][codes[:, j]] for j in parents)])


def exclusions(excluded: dict[int, Mask], codes: Ints) -> Floats | float:
    return NEVER * sum(table[codes[:, j]] for j, table in excluded.items())

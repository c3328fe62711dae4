"""A conditional model whose logits add up a trend, a small network, the group's offsets and tables of counts."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.stored import stored
from fairmap.transport.conditional import ConditionalModel
from fairmap.transport.context_table import ContextTable
from fairmap.transport.network import Network, softmax
from fairmap.transport.trend import Trend

#: The logit of a pair that never occurs. It is finite, so a new row that has the pair still has a distribution.
EXCLUDED_LOGIT = -30.0
_CACHED_ROWS = 1024  # their sums fit the processor's cache


class _Contributions(NamedTuple):
    """The trend's centre, the logits, the trend's scale and the hidden units are all sums over the inputs."""

    by_code: Floats  # a row for each group, then for each code of each source, perhaps once for each group
    starts: Ints  # groups x where the groups' rows start, and each source's
    by_centre: Floats  # what a unit of the trend's centre adds to the rest


@stored("network_conditional", added={"tables": []})
class NetworkConditional(ConditionalModel):
    variable: int
    parents: dict[int, Floats]  # for each variable that the network reads: its codes x features
    trend: Trend | None
    network: Network | None
    reads_group: bool  # otherwise the trend and the network take every row for one of group 0
    offsets: Floats  # groups x codes
    excluded: dict[int, Mask]  # for a parent: its codes x the codes that never go with them
    seen: Mask
    tables: list[ContextTable]
    excluded_logit: float = EXCLUDED_LOGIT

    @cached_property
    def sources(self) -> list[int]:
        return sorted({*self._inputs, *(j for table in self.tables for j in table.levels)})

    @cached_property
    def _inputs(self) -> list[int]:
        alone = (j for table in self.tables if len(table.levels) == 1 for j in table.levels)
        return sorted({*self.parents, *(self.trend.slopes if self.trend else ()), *alone})

    @cached_property
    def _joint_tables(self) -> list[ContextTable]:
        return [table for table in self.tables if len(table.levels) > 1]

    @cached_property
    def differs(self) -> Mask:
        by_group = self.reads_group or any(table.by_group for table in self.tables)
        return by_group | (self.offsets != self.offsets[0]).any(axis=1)

    def tilted(self, group: int, logits: Floats) -> Self:
        offsets = self.offsets.copy()
        offsets[group] += logits
        return replace(self, offsets=offsets)

    def distribution(self, codes: Ints, groups: Ints) -> Floats:
        if len(codes) <= _CACHED_ROWS:
            return self._distribution(codes, groups)
        # Rows that are alike in all that it reads are worked out once.
        keys = groups.astype(np.uint64)
        for j in self.sources:
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + codes[:, j].astype(np.uint64)
        index, distinct = pd.factorize(keys)
        rows = np.zeros(len(distinct), int)
        rows[index] = np.arange(len(codes))
        return self._distribution(codes[rows], groups[rows])[index]

    def _distribution(self, codes: Ints, groups: Ints) -> Floats:
        (by_code, starts, by_centre), size = self._contributions, self.offsets.shape[1]
        result = np.empty((len(codes), size))
        for start in range(0, len(codes), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            picks = np.column_stack([groups[rows], codes[rows][:, self._inputs]]) + starts[groups[rows]]
            # Added in order: a matrix product in single precision would round by the batch's size.
            sums = by_code[picks[:, 0]]
            for column in picks.T[1:]:
                sums += by_code[column]
            centres, logits, scale = sums[:, 0], sums[:, 1 : 1 + size], np.ones(1)
            if self.network:
                if self.trend:
                    sums[:, 1:] += centres[:, None] * by_centre
                hidden = np.maximum(sums[:, 2 + size :], 0).astype(float)
                outputs = sums[:, 1 : 2 + size] + hidden @ self.network.head[len(self.network.hidden) :]
                logits, scale = outputs[:, :-1], 1 + outputs[:, -1:]
            if self.trend:
                logits = logits + self.trend.residuals.log_lift(centres) * scale
            for table in self._joint_tables:
                logits = logits + table.logits[table.contexts(codes[rows], groups[rows])]
            result[rows] = softmax(logits.astype(float))
        return result

    @cached_property
    def _contributions(self) -> _Contributions:
        (groups, size), slopes = self.offsets.shape, self.trend.slopes if self.trend else {}
        read, widths = (
            np.arange(groups) * self.reads_group,
            [basis.shape[1] for basis in self.parents.values()],
        )
        if self.network:
            first = np.hstack([self.network.head[: len(self.network.hidden)], self.network.hidden])
        else:
            first = np.zeros((groups + 1 + sum(widths), size))
        by_group, by_centre, *by_parent, unread = np.split(first, np.cumsum([groups, 1, *widths]))
        if len(unread):
            raise ValueError("The network has more inputs than its parents have features.")
        weights = dict(zip(self.parents, by_parent, strict=True))
        intercepts = self.trend.intercepts[read] if self.trend else 0 * read
        blocks = [np.column_stack([intercepts, group_features(groups)[read] @ by_group])]
        blocks[0][:, 1 : 1 + size] += self.offsets
        starts = [np.zeros(groups, int)]
        for j in self._inputs:
            own = [
                table.logits.reshape(groups if table.by_group else 1, -1, size)[:, table.levels[j]]
                for table in self.tables
                if list(table.levels) == [j]
            ]
            codes = own[0].shape[1] if own else len((slopes | self.parents)[j])
            block = np.zeros((max(map(len, own), default=1), codes, 1 + first.shape[1]))
            block[..., 1 : 1 + size] += sum(own)
            block[..., 0] = slopes.get(j, 0)
            if j in self.parents:
                block[..., 1:] += self.parents[j] @ weights[j]
            block[..., 1 : 1 + size] += self.excluded_logit * self.excluded.get(j, False)
            starts.append(sum(map(len, blocks)) + codes * (np.arange(groups) % len(block)))
            blocks.append(np.vstack(list(block)))
        return _Contributions(
            np.vstack(blocks).astype(np.float32), np.column_stack(starts), by_centre.astype(np.float32)
        )


def group_features(groups: int) -> Floats:
    """Groups x features: a constant, and an indicator of each protected group."""
    features = np.eye(groups)
    features[:, 0] = 1
    return features

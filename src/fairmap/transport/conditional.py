"""The model of one variable in the chain: its distribution over its codes, given the earlier variables and the group.

The model's logits are the sum of a trend, a small network, the group's offsets and context tables. The trend is the
linear part for an ordered variable: a regression on normal scores, with heavy tails. A row's *centre* is that
regression's prediction of the variable's normal score.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from fairmap.arrays import Floats, Ints, Mask, softmax
from fairmap.stored import stored

# The rows that are evaluated at a time, so that their sums fit in the CPU cache.
_CACHED_ROWS = 2048


@stored("normal_mixture")
class NormalMixture:
    """The distribution of a variable's bins given the centre: a mixture of normals that all have that mean."""

    edges: Floats  # The bins' bounds as ranks, with shape (n_bins + 1,).
    centres: Floats  # The grid of centres at which the distribution is tabulated.
    spreads: Floats  # The standard deviation of each component.
    weights: Floats  # The weight of each component.
    floor: float  # Added to each bin's probability, so that no bin is impossible.

    def bin_probabilities(self) -> Floats:
        """Return each component's probability of each bin, with shape (n_components, n_centres, n_bins)."""
        return np.diff(
            ndtr((ndtri(self.edges) - self.centres[:, None]) / self.spreads[:, None, None]), axis=2
        )

    def grid_points(self, centres: Floats) -> Ints:
        """Return the index of the grid point that is nearest to each centre."""
        return np.rint(np.interp(centres, self.centres, np.arange(len(self.centres)))).astype(int)

    def log_lift(self, centres: Floats) -> Floats:
        """Return log(P(bin | centre) / P(bin)), with shape (n_rows, n_codes). The last code, the blank, gets 0."""
        return self._log_lifts[self.grid_points(centres)]

    @cached_property
    def _log_lifts(self) -> Floats:
        logs = np.log(np.tensordot(self.weights, self.bin_probabilities(), 1) + self.floor)
        return np.pad(logs - np.log(np.diff(self.edges) + self.floor), ((0, 0), (0, 1)))


@stored("trend")
class Trend:
    """A regression of one variable's normal score on the earlier variables and the group."""

    residuals: NormalMixture
    slopes: dict[int, Floats]  # Earlier variable -> what each of its codes adds to the centre.
    intercepts: Floats  # One for each group.

    def centres(self, codes: Ints, groups: Ints) -> Floats:
        """Return each row's centre, given codes of shape (n_rows, n_variables)."""
        return self.intercepts[groups] + sum(slope[codes[:, j]] for j, slope in self.slopes.items())


@stored("network")
class Network:
    """One hidden ReLU layer with a skip connection: ``outputs = concat(x, relu(x @ hidden)) @ head``.

    There is one output for each code's logit. The last output, s, multiplies the trend's logits by 1 + s in that row.
    """

    hidden: Floats  # Shape (n_features, n_units).
    head: Floats  # Shape (n_features + n_units, n_codes + 1).


@stored("context_table")
class ContextTable:
    """One row of logits for each *context*: a combination of a few earlier variables' levels, and perhaps the group."""

    levels: dict[int, Ints]  # Variable -> the level of each of its codes. Several codes may share a level.
    by_group: bool  # Whether the group is part of the context.
    logits: Floats  # Shape (n_contexts, n_codes).

    def contexts(self, codes: Ints, groups: Ints) -> Ints:
        """Return, for each row of `codes`, the index of the row of `logits` that applies to it.

        As in `np.ravel_multi_index`, the index combines the group (if `by_group`) and each variable's level.
        """
        contexts = groups if self.by_group else 0 * groups
        for j, levels in self.levels.items():
            contexts = contexts * (levels.max() + 1) + levels[codes[:, j]]
        return contexts


class _Contributions(NamedTuple):
    """The linear terms of a `ConditionalModel`, tabulated so that evaluating them is a sum of table rows.

    The columns of `by_code` are the trend's centre, and then a logit for each code. With a network, they go on with the
    trend's scale and the input of each hidden unit.
    """

    # One row for each group, and then a block for each input variable, with one row for each of its codes. If the
    # variable has a context table that depends on the group, it has one such block for each group.
    by_code: Floats
    # Shape (n_groups, 1 + n_inputs): the first row of the groups' block, and of each input's block for that group.
    starts: Ints
    # The network reads the trend's centre too. This is what one unit of the centre adds to the other columns.
    by_centre: Floats


@stored("network_conditional", added={"tables": []})
class ConditionalModel:
    """One variable's distribution, as the softmax of a sum of logits. `models.conditional` fits it."""

    variable: int  # The index of the variable that is modelled.
    # Each variable that the network reads -> the features of its codes, with shape (n_parent_codes, n_features).
    parents: dict[int, Floats]
    trend: Trend | None
    network: Network | None
    reads_group: bool  # If False, the trend and the network treat every row as a member of group 0.
    offsets: Floats  # Added to the logits, with shape (n_groups, n_codes).
    # Parent -> a mask, of shape (n_parent_codes, n_codes), of the pairs that never occur. Only older maps have any.
    excluded: dict[int, Mask]
    seen: Mask  # For each code, whether it occurred in training.
    tables: list[ContextTable]
    # Added to the logit of an excluded pair. It is finite, so a new row that has the pair still has a distribution.
    excluded_logit: float = -30.0

    @cached_property
    def sources(self) -> list[int]:
        """The earlier variables that the model reads."""
        return sorted({*self._inputs, *(j for table in self.tables for j in table.levels)})

    @cached_property
    def _inputs(self) -> list[int]:
        """The variables in `_contributions`: those read by the network, the trend or a table of one variable."""
        tabled = (j for table in self.tables if len(table.levels) == 1 for j in table.levels)
        return sorted({*self.parents, *(self.trend.slopes if self.trend else ()), *tabled})

    @cached_property
    def _joint_tables(self) -> list[ContextTable]:
        """The tables that read several variables, and so cannot be merged into `_contributions`."""
        return [table for table in self.tables if len(table.levels) > 1]

    @cached_property
    def differs(self) -> Mask:
        """For each group, whether its distribution may differ from group 0's."""
        by_group = self.reads_group or any(table.by_group for table in self.tables)
        return by_group | (self.offsets != self.offsets[0]).any(axis=1)

    def distribution(self, codes: Ints, groups: Ints) -> Floats:
        """Return probabilities of shape (n_rows, n_codes), given codes of shape (n_rows, n_variables).

        A row's result must not depend on the size of the batch. Even a rounding difference could change a drawn code.
        """
        if len(codes) <= _CACHED_ROWS:
            return self._evaluate(codes, groups)
        # Rows with the same group and sources have the same distribution. They are found by a hash, and evaluated once.
        keys = groups.astype(np.uint64)
        for j in self.sources:
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + codes[:, j].astype(np.uint64)
        index, distinct = pd.factorize(keys)
        representatives = np.zeros(len(distinct), int)
        representatives[index] = np.arange(len(codes))
        return self._evaluate(codes[representatives], groups[representatives]).T.take(index, axis=1).T

    def _evaluate(self, codes: Ints, groups: Ints) -> Floats:
        """Compute `distribution` for every row, without looking for duplicates."""
        by_code, starts, by_centre = self._contributions
        size = self.offsets.shape[1]
        # The result is stored by code, because NumPy is much faster along a long axis than along a short one.
        result = np.empty((len(codes), size), order="F")
        for start in range(0, len(codes), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            lookups = np.column_stack([groups[rows], codes[rows][:, self._inputs]]) + starts[groups[rows]]
            # A sparse product adds each row's terms in order. A dense one in single precision would round differently
            # for batches of different sizes.
            ends = np.arange(len(lookups) + 1) * lookups.shape[1]
            ones = np.ones(lookups.size, np.float32)
            sums = csr_array((ones, lookups.ravel(), ends), (len(lookups), len(by_code))) @ by_code
            centres = sums[:, 0]
            logits = sums[:, 1 : 1 + size]
            scale = np.ones(1)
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
            result[rows] = softmax(logits.astype(float, order="F"))
        return result

    @cached_property
    def _contributions(self) -> _Contributions:
        """Tabulate what each group, and each code of each input, adds to the model's linear terms."""
        group_count, size = self.offsets.shape
        slopes = self.trend.slopes if self.trend else {}
        read_as = np.arange(group_count) if self.reads_group else np.zeros(group_count, int)
        widths = [basis.shape[1] for basis in self.parents.values()]
        # The weights on the network's inputs. The inputs are the group's features, the trend's centre, and then each
        # parent's features.
        if self.network:
            first_layer = np.hstack([self.network.head[: len(self.network.hidden)], self.network.hidden])
        else:
            first_layer = np.zeros((group_count + 1 + sum(widths), size))
        by_group, by_centre, *by_parent, surplus = np.split(first_layer, np.cumsum([group_count, 1, *widths]))
        if len(surplus):
            raise ValueError("The network has more inputs than its parents have features.")
        weights = dict(zip(self.parents, by_parent, strict=True))
        intercepts = self.trend.intercepts[read_as] if self.trend else np.zeros(group_count)
        blocks = [np.column_stack([intercepts, _group_features(group_count)[read_as] @ by_group])]
        blocks[0][:, 1 : 1 + size] += self.offsets
        starts = [np.zeros(group_count, int)]
        for j in self._inputs:
            # The tables that read only variable j, each with shape (n_groups or 1, n_input_codes, n_codes).
            tables = [
                table.logits.reshape(group_count if table.by_group else 1, -1, size)[:, table.levels[j]]
                for table in self.tables
                if list(table.levels) == [j]
            ]
            code_count = tables[0].shape[1] if tables else len((slopes | self.parents)[j])
            block = np.zeros((max(map(len, tables), default=1), code_count, 1 + first_layer.shape[1]))
            block[..., 1 : 1 + size] += sum(tables)
            block[..., 0] = slopes.get(j, 0)
            if j in self.parents:
                block[..., 1:] += self.parents[j] @ weights[j]
            if j in self.excluded:
                block[..., 1 : 1 + size] += self.excluded_logit * self.excluded[j]
            starts.append(sum(map(len, blocks)) + code_count * (np.arange(group_count) % len(block)))
            blocks.append(np.vstack(list(block)))
        return _Contributions(
            np.vstack(blocks).astype(np.float32), np.column_stack(starts), by_centre.astype(np.float32)
        )


def _group_features(group_count: int) -> Floats:
    """Return each group's inputs to the network, as a row: a constant, and an indicator of each protected group."""
    features = np.eye(group_count)
    features[:, 0] = 1
    return features

"""The steps that carry rows along a chain of conditionals."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.chain import Chain
from fairmap.transport.step import Batch, Step


@stored("walk_to_privileged", version=1)
class WalkToPrivileged(Step):
    chain: Chain
    sparing: Mask  # by group: only its surplus rows move
    redraw_shares: Floats  # by group: the share of cells that are drawn anew from the target's distribution

    def apply(self, batch: Batch) -> Floats:
        mapped, protected = batch.values.copy(), batch.groups > 0
        if not protected.any():
            return mapped
        batch = batch[protected]
        variables, groups, row_rng = batch.variables, batch.groups, batch.row_rng
        codes, redraw = encode(variables, batch.values), self.redraw_shares[groups]
        if (rows := self.sparing[groups]).any():
            codes[rows] = self.chain.sparingly(variables, codes[rows], groups[rows], row_rng[rows])
        if (rows := ~rows).any():
            shares = redraw[rows] if redraw.any() else None
            codes[rows] = self.chain.onto_privileged(
                variables, codes[rows], groups[rows], row_rng[rows], shares
            )
        mapped[protected] = decode(
            variables, batch.values, codes, row_rng, groups, np.eye(len(self.sparing))[0]
        )
        return mapped


@stored("walk_to_barycenter", version=1)
class WalkToBarycenter(Step):
    chain: Chain
    weights: Floats  # of each group

    def apply(self, batch: Batch) -> Floats:
        variables, groups, row_rng = batch.variables, batch.groups, batch.row_rng
        codes = self.chain.onto_barycenter(
            variables, encode(variables, batch.values), groups, self.weights, row_rng
        )
        return decode(variables, batch.values, codes, row_rng, groups, self.weights)


@stored("join")
class Join:
    """Makes one more group equal to those already joined, which its chain calls group 0."""

    chain: Chain
    slope: float  # calibrates the chain's log ratio

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        return self.slope * self.chain.log_ratio(codes, groups)

    def carry(self, variables: Sequence[Variable], codes: Ints, margin: float, row_rng: RowGenerator) -> Ints:
        mapped, ones = codes.copy(), np.ones(len(codes), int)
        rows = self.log_ratio(codes, ones) > margin
        mapped[rows] = self.chain.fill(variables, codes[rows], ones[rows], self.log_ratio, row_rng[rows])
        return mapped


@stored("blind_walk", version=1)
class BlindWalk(Step):
    joins: list[Join]
    margin: float  # rows with a log ratio up to this stay

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        codes = encode(batch.variables, batch.values)
        for k, join in enumerate(self.joins):
            codes = join.carry(batch.variables, codes, self.margin, batch.row_rng.fork("join", k))
        return decode(batch.variables, batch.values, codes, batch.row_rng)

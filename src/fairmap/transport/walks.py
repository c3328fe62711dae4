"""The steps that carry rows along a chain of conditionals."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.chain import Chain
from fairmap.transport.selection import Selection
from fairmap.transport.standing import FairLevel, RankInGroup, with_standing
from fairmap.transport.step import Batch, Step


@stored("walk_to_privileged", version=1)
class WalkToPrivileged(Step):
    chain: Chain
    sparing: Mask  # by group: only its surplus rows move
    redraw_shares: Floats  # by group: the share of cells that are drawn anew from the target's distribution
    standing: RankInGroup | None
    selection: Selection | None

    def apply(self, batch: Batch) -> Floats:
        mapped, protected = batch.values.copy(), batch.groups > 0
        if not protected.any():
            return mapped
        batch = batch[protected]
        variables, groups, row_rng = batch.variables, batch.groups, batch.row_rng
        codes = encode(variables, batch.values)
        if self.standing and self.selection:
            walks = self.selection.walks
            candidates, misses = self.candidates(self.standing, variables, codes, groups, row_rng, walks)
            # The Gumbel-max trick, so that a small change in the logits seldom changes the choice.
            noise = -np.log(-np.log(np.column_stack([row_rng.uniform("choice", k) for k in range(walks)])))
            chosen = (self.selection.logits(candidates, misses, groups) + noise).argmax(axis=1)
            codes = candidates[np.arange(len(codes)) * walks + chosen]
        else:
            codes = self._walked(
                *with_standing(self.standing, variables, codes, groups, row_rng), groups, row_rng
            )
        target = np.eye(len(self.sparing))[0]
        mapped[protected] = decode(
            variables, batch.values, codes[:, : len(variables)], row_rng, groups, target
        )
        return mapped

    def candidates(
        self,
        standing: RankInGroup,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        row_rng: RowGenerator,
        walks: int,
    ) -> tuple[Ints, Floats]:
        """Each row's walks in turn, with the code of the rank that each reaches; and how far that is from the row's."""
        wanted, rows = standing.ranks(codes, groups, row_rng), np.repeat(np.arange(len(codes)), walks)
        walk_rng = row_rng.repeated(walks)
        codes = np.column_stack(
            [codes[rows], standing.variable.encoder.code(standing.blurred(wanted[rows], walk_rng))]
        )
        walked = self._walked([*variables, standing.variable], codes, groups[rows], walk_rng)
        reached = standing.ranks(walked[:, :-1], 0 * rows, row_rng[rows])
        walked[:, -1] = standing.variable.encoder.code(reached)
        return walked, np.abs(reached - wanted[rows])

    def _walked(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        codes, redraw = codes.copy(), self.redraw_shares[groups]
        if (rows := self.sparing[groups]).any():
            codes[rows] = self.chain.sparingly(variables, codes[rows], groups[rows], row_rng[rows])
        if (rows := ~rows).any():
            shares = redraw[rows] if redraw.any() else None
            codes[rows] = self.chain.onto_privileged(
                variables, codes[rows], groups[rows], row_rng[rows], shares
            )
        return codes


@stored("walk_to_barycenter", version=1)
class WalkToBarycenter(Step):
    chain: Chain
    weights: Floats  # of each group
    standing: RankInGroup | None

    def apply(self, batch: Batch) -> Floats:
        variables, groups, row_rng = batch.variables, batch.groups, batch.row_rng
        walked = with_standing(self.standing, variables, encode(variables, batch.values), groups, row_rng)
        codes = self.chain.onto_barycenter(*walked, groups, self.weights, row_rng)
        return decode(variables, batch.values, codes[:, : len(variables)], row_rng, groups, self.weights)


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
    standing: FairLevel | None

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        codes = encode(batch.variables, batch.values)
        variables, codes = with_standing(self.standing, batch.variables, codes, batch.groups, batch.row_rng)
        for k, join in enumerate(self.joins):
            codes = join.carry(variables, codes, self.margin, batch.row_rng.fork("join", k))
        return decode(batch.variables, batch.values, codes[:, : len(batch.variables)], batch.row_rng)

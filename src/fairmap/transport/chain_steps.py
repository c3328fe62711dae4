"""The steps that map rows one variable at a time, along a chain of conditional distributions."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.chain import Chain
from fairmap.transport.ranks import FairLevel, RankInGroup, RankSelection, with_rank
from fairmap.transport.step import Batch, Step


@stored("walk_to_privileged", version=1, keys={"rank": "standing"})
class ChainToPrivileged(Step):
    """Maps the protected rows onto the privileged group's distribution, and leaves privileged rows alone."""

    chain: Chain
    # For each group, whether to use `Chain.sparingly`, which moves only the rows that are over-represented in it.
    sparing: Mask
    redraw_shares: Floats  # For each group: the share of values that are drawn anew from the target.
    rank: RankInGroup | None
    selection: RankSelection | None

    def apply(self, batch: Batch) -> Floats:
        mapped, is_protected = batch.values.copy(), batch.groups > 0
        if is_protected.any():
            batch, target = batch[is_protected], np.eye(len(self.sparing))[0]
            codes = self.mapped_codes(
                batch.variables, encode(batch.variables, batch.values), batch.groups, batch.row_rng
            )
            mapped[is_protected] = decode(
                batch.variables, batch.values, codes, batch.row_rng, batch.groups, target
            )
        return mapped

    def score(self, batch: Batch, mapped: Floats) -> Floats:
        scores, is_protected = np.zeros(len(mapped)), batch.groups > 0
        if self.rank and self.selection and is_protected.any():
            batch = batch[is_protected]
            wanted = self.rank.ranks(encode(batch.variables, batch.values), batch.groups, batch.row_rng)
            reached = self.rank.reached(encode(batch.variables, mapped[is_protected]), wanted, batch.row_rng)
            scores[is_protected] = self.selection.scores(*reached, batch.groups)
        return scores

    def mapped_codes(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Draw one set of mapped codes for each protected row. `codes` and the result are (n_rows, n_variables)."""
        ranked = with_rank(self.rank, variables, codes, groups, row_rng)
        return self.along_chain(*ranked, groups, row_rng)[:, : len(variables)]

    def along_chain(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Like `mapped_codes`, but the variables, the codes and the result include the within-group rank, if any."""
        codes = codes.copy()
        if (rows := self.sparing[groups]).any():
            codes[rows] = self.chain.sparingly(variables, codes[rows], groups[rows], row_rng[rows])
        if (rows := ~rows).any():
            redraws = self.redraw_shares[groups[rows]] if self.redraw_shares.any() else None
            codes[rows] = self.chain.onto_privileged(
                variables, codes[rows], groups[rows], row_rng[rows], redraws
            )
        return codes


@stored("walk_to_barycenter", version=1, keys={"rank": "standing"})
class ChainToBarycenter(Step):
    """Maps every group onto a weighted average of the groups' conditional distributions."""

    chain: Chain
    weights: Floats  # Each group's weight in the average.
    rank: RankInGroup | None

    def apply(self, batch: Batch) -> Floats:
        variables, groups, row_rng = batch.variables, batch.groups, batch.row_rng
        ranked = with_rank(self.rank, variables, encode(variables, batch.values), groups, row_rng)
        codes = self.chain.onto_barycenter(*ranked, groups, self.weights, row_rng)
        return decode(variables, batch.values, codes[:, : len(variables)], row_rng, groups, self.weights)


@stored("join")
class Join:
    """One stage of the blind map, which gives one more protected group the same distribution as the earlier groups.

    In the stage's chain, group 0 is the privileged group pooled with the groups of earlier stages, and group 1 is the
    new group.
    """

    chain: Chain
    slope: float  # Calibrates the chain's log likelihood ratio.

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        return self.slope * self.chain.log_ratio(codes, groups)

    def carry(self, variables: Sequence[Variable], codes: Ints, margin: float, row_rng: RowGenerator) -> Ints:
        """Return the codes after mapping each row whose log likelihood ratio exceeds `margin`, whatever its group."""
        mapped, ones = codes.copy(), np.ones(len(codes), int)
        rows = self.log_ratio(codes, ones) > margin
        mapped[rows] = self.chain.fill(variables, codes[rows], ones[rows], self.log_ratio, row_rng[rows])
        return mapped


@stored("blind_walk", version=1, keys={"rank": "standing"})
class BlindJoins(Step):
    """Equalises the groups' distributions, one `Join` after another, without reading any row's group."""

    joins: list[Join]
    margin: float  # A row whose log likelihood ratio is at most this is left unchanged.
    rank: FairLevel | None

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        codes = encode(batch.variables, batch.values)
        variables, codes = with_rank(self.rank, batch.variables, codes, batch.groups, batch.row_rng)
        for k, join in enumerate(self.joins):
            codes = join.carry(variables, codes, self.margin, batch.row_rng.fork("join", k))
        return decode(batch.variables, batch.values, codes[:, : len(batch.variables)], batch.row_rng)

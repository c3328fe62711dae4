"""The steps that map rows one variable at a time, along a chain of conditional distributions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.transport.candidates import ATTEMPTS, first_accepted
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
            old = encode(batch.variables, batch.values)
            codes = self.mapped_codes(batch.variables, old, batch.groups, batch.row_rng)
            mapped[is_protected] = decode(
                batch.variables, batch.values, codes, batch.row_rng, batch.groups, target, old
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


@stored("walk_to_privileged", version=2)
class RankKeepingChain(ChainToPrivileged):
    """Chooses among candidates by their rank while they are still codes, so that only the chosen one is decoded."""

    attempts: int = ATTEMPTS

    def score(self, batch: Batch, mapped: Floats) -> Floats:
        return np.zeros(len(mapped))

    def mapped_codes(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        if (rank := self.rank) is None or (selection := self.selection) is None:
            return super().mapped_codes(variables, codes, groups, row_rng)
        wanted = rank.ranks(codes, groups, row_rng)

        def draw(rows: Ints, draws: RowGenerator) -> tuple[Ints, Floats]:
            ranked = np.column_stack(
                [codes[rows], rank.variable.encoder.code(rank.blurred(wanted[rows], draws))]
            )
            mapped = self.along_chain([*variables, rank.variable], ranked, groups[rows], draws)[:, :-1]
            return mapped, selection.scores(*rank.reached(mapped, wanted[rows], row_rng[rows]), groups[rows])

        return first_accepted(draw, self.attempts, row_rng.fork("select"), codes.copy())


@stored("map_label", version=1)
class MapLabel(Step):
    """Maps the label after the other variables, for steps whose moves would otherwise depend on the label."""

    chain: Chain  # It has only the label's conditionals.
    # Without the group, a label that depends on it can be hidden only by drawing every label anew.
    is_blind: bool

    @property
    def needs_groups(self) -> bool:
        return not self.is_blind

    def apply(self, batch: Batch) -> Floats:
        variables, groups, row_rng = (
            batch.variables,
            batch.groups * self.needs_groups,
            batch.row_rng.fork("label"),
        )
        original, mapped = encode(variables, batch.original), encode(variables, batch.values)
        redraws = self.is_blind and any(conditional.differs.any() for conditional in self.chain.conditionals)
        codes = self.chain.onto_privileged(
            variables, original, groups, row_rng, np.full(len(groups), redraws), mapped
        )
        values = decode(variables, batch.values, codes, row_rng, old=mapped)
        return np.where([variable.is_label for variable in variables], values, batch.values)


@stored("redraw_values", version=1)
class RedrawValues(Step):
    """Draws every row's value anew within its bin, privileged or not, in variables whose exact values reveal the group.

    A map may not store rare values, so those that it invents recur less often than real ones. After this step all the
    groups' values are invented in the same way.
    """

    members: list[int]  # The variables that are redrawn.

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        mapped, codes = batch.values.copy(), encode(batch.variables, batch.values)
        for j in self.members:
            variable, row_rng = batch.variables[j], batch.row_rng.fork("redraw values", j)
            # A person's equal values stay equal, and their different values stay different.
            row_rng = replace(row_rng, keys=row_rng.keys ^ value_keys(batch.values[:, [j]]))
            blanks, old = np.full(len(codes), np.nan), codes.copy()
            drawn, old[:, j] = (
                variable.encoder.recode(blanks, codes[:, j], row_rng),
                variable.encoder.size - 1,
            )
            if variable.within_bin:
                drawn = variable.within_bin.resample(
                    variable.encoder, drawn, old, codes, j, row_rng, None, None
                )
            # The stored categories are not invented, so only those that were too rare to store are replaced.
            encoder = variable.encoder
            is_kept = codes[:, j] != encoder.rare if isinstance(encoder, CategoryEncoder) else False
            mapped[:, j] = np.where(is_kept | np.isnan(drawn), mapped[:, j], drawn)
        return mapped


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

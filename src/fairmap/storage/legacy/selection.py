"""How maps of format version 2 preserve a row's within-group rank.

A fixed number of candidate mapped rows is generated for each row, and one of them is drawn at random.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from fairmap.arrays import Ints
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.chain_steps import ChainToPrivileged
from fairmap.transport.ranks import RankInGroup, RankSelection
from fairmap.transport.trees import BoostedTrees


@stored("selection")
class Selection:
    """The settings with which older map files choose among a row's candidates."""

    walks: int  # The number of candidate mapped rows that are generated for each row.
    temperature: float
    potentials: list[list[BoostedTrees]]  # As in `RankSelection`.


@stored("choose_among_walks", version=1, keys={"rank": "standing"})
class ChooseAmongCandidates(ChainToPrivileged):
    """A step of older map files, which makes several passes along the chain and keeps one."""

    choice: Selection  # Chooses among the candidates.

    def mapped_codes(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        rank, count = cast(RankInGroup, self.rank), self.choice.walks
        rows = np.repeat(np.arange(len(codes)), count)
        wanted = rank.ranks(codes, groups, row_rng)[rows]
        keys = np.column_stack([row_rng.fork("repeat", k).keys for k in range(count)])
        draws = RowGenerator(keys.ravel(), row_rng[rows].root)
        ranked = np.column_stack([codes[rows], rank.variable.encoder.code(rank.blurred(wanted, draws))])
        candidates = self.along_chain([*variables, rank.variable], ranked, groups[rows], draws)[:, :-1]
        scoring = RankSelection(self.choice.temperature, 0.0, self.choice.potentials)
        logits = scoring.scores(*rank.reached(candidates, wanted, row_rng[rows]), groups[rows])
        gumbel = -np.log(-np.log(np.column_stack([row_rng.uniform("choice", k) for k in range(count)])))
        chosen = (logits.reshape(-1, count) + gumbel).argmax(axis=1)
        return np.asarray(candidates[np.arange(len(codes)) * count + chosen])

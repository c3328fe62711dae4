"""Score a row's candidates by how close their rank among privileged rows is to the person's rank in their own group.

Taking the closest alone would favour some kinds of row. A learned *potential* offsets that, as in entropic optimal
transport, so that the accepted candidates are still distributed like the privileged rows.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored
from fairmap.transport.trees import BoostedTrees


@stored("rank_selection")
class RankSelection:
    """Scores a candidate mapped row as potential + (tolerance - distance in rank) / temperature."""

    temperature: float
    tolerance: float
    # For each protected group, boosted models whose predictions sum to the potential. They read a candidate's codes,
    # followed by the code of its rank.
    potentials: list[list[BoostedTrees]]

    def scores(self, codes: Ints, distances: Floats, groups: Ints) -> Floats:
        scores = (self.tolerance - distances) / self.temperature
        for group in np.unique(groups):
            scores[groups == group] += sum(
                part.predict(codes[groups == group]) for part in self.potentials[group - 1]
            )
        return scores

"""Among several walks of a row, choose one whose rank as a privileged row is near the row's own rank.

The nearest alone would favour some kinds of row. A potential offsets that, as in entropic optimal transport, so
that the chosen rows keep the privileged distribution.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored
from fairmap.transport.trees import BoostedTrees


@stored("selection")
class Selection:
    walks: int
    temperature: float  # in ranks
    # For each protected group. They add up, over a candidate's codes with its rank's code last.
    potentials: list[list[BoostedTrees]]

    def logits(self, codes: Ints, misses: Floats, groups: Ints) -> Floats:
        """Rows x walks. `codes` has a row for each candidate, and `misses` its distance from the wanted rank."""
        logits, groups = -misses / self.temperature, np.repeat(groups, self.walks)
        for group in np.unique(groups):
            logits[groups == group] += sum(
                part.predict(codes[groups == group]) for part in self.potentials[group - 1]
            )
        return logits.reshape(-1, self.walks)

"""What a conditional adds to its logits for each combination of a few earlier variables."""

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored


@stored("context_table")
class ContextTable:
    levels: dict[int, Ints]  # for each variable: the level of each of its codes
    by_group: bool
    logits: Floats  # contexts x codes

    def contexts(self, codes: Ints, groups: Ints) -> Ints:
        found = groups * self.by_group
        for j, levels in self.levels.items():
            found = found * (levels.max() + 1) + levels[codes[:, j]]
        return found

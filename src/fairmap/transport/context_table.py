"""A lookup table of terms that a conditional model adds to its logits."""

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored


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

"""The table's law as a chain of conditionals, and the walks that carry a row along it."""

from collections.abc import Callable, Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import middles
from fairmap.encoding.categories import Levels
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.transport.conditional import Conditional
from fairmap.transport.coupling import couple_categories, couple_ordered, middle_law, pick

MOST_STEPS = 40


@stored
class Chain:
    bases: list[Floats]  # each variable's input features
    links: list[Conditional]  # in walking order; a variable that can never move has none

    def onto_first(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        draws: Draws,
        afresh: Floats | None = None,
    ) -> Ints:
        """The Knothe-Rosenblatt map from each row's group to group 0.

        `afresh` is each row's chance that a cell is drawn from the target's law with no regard to its own.
        """
        images, moved = codes.copy(), np.zeros(codes.shape, bool)
        never = np.zeros(len(codes), bool)
        for link in self.links:
            j = link.variable
            redrawn = (
                never if afresh is None else (draws.uniform("afresh", j) < afresh) & link.seen[codes[:, j]]
            )
            # Where the two laws are the same, the cell stays.
            rows = np.flatnonzero(link.differs[groups] | moved[:, link.sources].any(axis=1) | redrawn)
            if not len(rows):
                continue
            p = link.law(self.bases, codes[rows], groups[rows])
            q = link.law(self.bases, images[rows], np.zeros_like(rows))
            images[rows, j] = step(link, variables[j].coder, codes[rows, j], p, q, draws[rows])
            if redrawn.any():
                images[redrawn, j] = pick(q[redrawn[rows]], draws[redrawn].uniform("redraw", j))
            moved[:, j] = images[:, j] != codes[:, j]
        return images

    def onto_middle(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, shares: Floats, draws: Draws
    ) -> Ints:
        """The same map, to the average of the groups' quantile functions, and their mixture for categories."""
        images, weights = codes.copy(), np.repeat(shares[:, None], len(codes), axis=1)
        for link in self.links:
            j, coder = link.variable, variables[link.variable].coder
            laws = np.stack(
                [link.law(self.bases, images, np.full_like(groups, g)) for g in range(len(shares))]
            )
            if isinstance(coder, Ladder):
                q = middle_law(laws, weights, middles(coder))
            else:
                q = np.einsum("gr,grc->rc", weights, laws)
            images[:, j] = step(link, coder, codes[:, j], link.law(self.bases, codes, groups), q, draws)
            if isinstance(coder, Levels):
                # A category that only some groups have calls for those groups' later cells.
                weights = weights * (laws[:, np.arange(len(codes)), images[:, j]] + 1e-12)
                weights /= weights.sum(axis=0)
        return images

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        """How much likelier each row is in its group than in group 0, given its fixed cells."""
        total, rows = np.zeros(len(codes)), np.arange(len(codes))
        for link in self.links:
            if link.differs.any():
                own = codes[:, link.variable]
                p, q = (link.law(self.bases, codes, read)[rows, own] for read in (groups, 0 * groups))
                total += np.where(link.seen[own], np.log(p / q), 0)
        return total

    def fill(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        log_ratio: Callable[[Ints, Ints], Floats],
        draws: Draws,
    ) -> Ints:
        """Apply `onto_first` again and again, stopping with probability 1 - r, where r is the ratio.

        This filling scheme carries a group's surplus over group 0 exactly onto its deficit. A row that
        is still walking after `MOST_STEPS` ends at the place where group 0 was likeliest.
        """
        codes, best, lowest = codes.copy(), codes.copy(), np.full(len(codes), np.inf)
        rows = np.arange(len(codes))
        for k in range(MOST_STEPS):
            if not len(rows):
                break
            own = draws[rows].fork("step", k)
            codes[rows] = self.onto_first(variables, codes[rows], groups[rows], own)
            ratio = log_ratio(codes[rows], groups[rows])
            stops = np.log(own.uniform("stop")) > ratio
            better = stops | (ratio < lowest[rows])
            best[rows[better]], lowest[rows[better]] = codes[rows[better]], ratio[better]
            rows = rows[~stops]
        return best

    def sparingly(self, variables: Sequence[Variable], codes: Ints, groups: Ints, draws: Draws) -> Ints:
        """Reach the law of `onto_first` by moving as few rows as any map can: only the surplus."""
        images, rows = codes.copy(), -np.log(draws.uniform("start")) < self.log_ratio(codes, groups)
        images[rows] = self.fill(variables, codes[rows], groups[rows], self.log_ratio, draws[rows])
        return images


def step(link: Conditional, coder: Ladder | Levels, codes: Ints, p: Floats, q: Floats, draws: Draws) -> Ints:
    couple = couple_ordered if isinstance(coder, Ladder) else couple_categories
    # Nothing is known of a code that training never showed, so its cell stays.
    return np.where(link.seen[codes], couple(codes, p, q, draws.fork("code", link.variable)), codes)

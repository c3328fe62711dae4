"""The table's distribution as a chain of conditionals, and the walks that carry a row along it."""

from collections.abc import Callable, Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import middles
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, draws_for
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.conditional import ConditionalModel
from fairmap.transport.coupling import barycenter_distribution, couple_categories, couple_ordered, pick


@stored("chain")
class Chain:
    conditionals: list[ConditionalModel]  # in walking order; a variable that can never move has none
    most_steps: int = 40  # of the filling scheme; each takes time, and few rows are still walking by then

    def onto_privileged(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        row_rng: RowGenerator,
        redraw_shares: Floats | None = None,
    ) -> Ints:
        """The Knothe-Rosenblatt map from each row's group to group 0.

        `redraw_shares` is each row's chance that a cell is drawn from the target with no regard to its value.
        """
        mapped, moved = codes.copy(), np.zeros(codes.shape, bool)
        never = np.zeros(len(codes), bool)
        for conditional in self.conditionals:
            j = conditional.variable
            redrawn = (
                never
                if redraw_shares is None
                else (row_rng.uniform("afresh", j) < redraw_shares) & conditional.seen[codes[:, j]]
            )
            # Where the two distributions are the same, the cell stays.
            rows = np.flatnonzero(
                conditional.differs[groups] | moved[:, conditional.sources].any(axis=1) | redrawn
            )
            if not len(rows):
                continue
            p = conditional.distribution(codes[rows], groups[rows])
            q = conditional.distribution(mapped[rows], np.zeros_like(rows))
            draws = draws_for(variables, j, codes[rows], row_rng[rows])
            mapped[rows, j] = couple_codes(conditional, variables[j].encoder, codes[rows, j], p, q, draws)
            if redrawn.any():
                mapped[redrawn, j] = pick(q[redrawn[rows]], row_rng[redrawn].uniform("redraw", j))
            moved[:, j] = mapped[:, j] != codes[:, j]
        return mapped

    def onto_barycenter(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, shares: Floats, row_rng: RowGenerator
    ) -> Ints:
        """The same map, to the average of the groups' quantile functions, and their mixture for categories."""
        mapped, weights = codes.copy(), np.repeat(shares[:, None], len(codes), axis=1)
        for conditional in self.conditionals:
            j, encoder = conditional.variable, variables[conditional.variable].encoder
            distributions = np.stack(
                [conditional.distribution(mapped, np.full_like(groups, g)) for g in range(len(shares))]
            )
            if isinstance(encoder, Discretiser):
                q = barycenter_distribution(distributions, weights, middles(encoder))
            else:
                q = np.einsum("gr,grc->rc", weights, distributions)
            p, draws = conditional.distribution(codes, groups), draws_for(variables, j, codes, row_rng)
            mapped[:, j] = couple_codes(conditional, encoder, codes[:, j], p, q, draws)
            if isinstance(encoder, CategoryEncoder):
                # A category that only some groups have calls for those groups' later cells.
                weights = weights * (distributions[:, np.arange(len(codes)), mapped[:, j]] + 1e-12)
                weights /= weights.sum(axis=0)
        return mapped

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        """How much likelier each row is in its group than in group 0, given its fixed cells."""
        total, rows = np.zeros(len(codes)), np.arange(len(codes))
        for conditional in self.conditionals:
            if conditional.differs.any():
                column = codes[:, conditional.variable]
                p, q = (conditional.distribution(codes, read)[rows, column] for read in (groups, 0 * groups))
                total += np.where(conditional.seen[column], np.log(p / q), 0)
        return total

    def fill(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        log_ratio: Callable[[Ints, Ints], Floats],
        row_rng: RowGenerator,
    ) -> Ints:
        """Apply `onto_privileged` again and again, stopping with probability 1 - r, where r is the ratio.

        This filling scheme carries a group's surplus over group 0 exactly onto its deficit. A row that
        is still walking after `most_steps` ends at the place where group 0 was likeliest.
        """
        codes, best, lowest = codes.copy(), codes.copy(), np.full(len(codes), np.inf)
        rows = np.arange(len(codes))
        for k in range(self.most_steps):
            if not len(rows):
                break
            step_rng = row_rng[rows].fork("step", k)
            codes[rows] = self.onto_privileged(variables, codes[rows], groups[rows], step_rng)
            ratio = log_ratio(codes[rows], groups[rows])
            stops = np.log(step_rng.uniform("stop")) > ratio
            better = stops | (ratio < lowest[rows])
            best[rows[better]], lowest[rows[better]] = codes[rows[better]], ratio[better]
            rows = rows[~stops]
        return best

    def sparingly(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Reach the distribution of `onto_privileged` by moving as few rows as any map can: only the surplus."""
        mapped, rows = codes.copy(), -np.log(row_rng.uniform("start")) < self.log_ratio(codes, groups)
        mapped[rows] = self.fill(variables, codes[rows], groups[rows], self.log_ratio, row_rng[rows])
        return mapped


def couple_codes(
    conditional: ConditionalModel,
    encoder: Discretiser | CategoryEncoder,
    codes: Ints,
    p: Floats,
    q: Floats,
    row_rng: RowGenerator,
) -> Ints:
    couple = couple_ordered if isinstance(encoder, Discretiser) else couple_categories
    # Nothing is known of a code that training never showed, so its cell stays.
    return np.where(
        conditional.seen[codes], couple(codes, p, q, row_rng.fork("code", conditional.variable)), codes
    )

"""A table's distribution as a chain of conditional distributions, and the ways to map a row along that chain.

`codes` has shape (n_rows, n_variables), as do the mapped codes that the methods return. `groups` has shape (n_rows,),
and group 0 is the privileged one.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import middles
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, variable_rngs
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.conditional import ConditionalModel
from fairmap.transport.coupling import barycenter_distribution, couple_categories, couple_ordered, pick


@stored("chain")
class Chain:
    """P(row | group), as the product over the variables of P(variable | earlier variables, group)."""

    # In the order in which the variables are mapped. A variable that can never move has no conditional.
    conditionals: list[ConditionalModel]
    # The most passes along the chain in `fill`. Each takes time, and few rows are still moving after this many.
    most_steps: int = 40

    def onto_privileged(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        groups: Ints,
        row_rng: RowGenerator,
        redraw_shares: Floats | None = None,
        so_far: Ints | None = None,
    ) -> Ints:
        """Return the codes under the Knothe-Rosenblatt map from each row's group to group 0.

        Each variable in turn is coupled from p, its distribution given the original row and its group, to q, its
        distribution in group 0 given the codes mapped so far. `redraw_shares` holds, for each row, the probability that
        a code is instead drawn from q independently of its original value. `so_far` has the codes as an earlier step
        left them, if there was one.
        """
        mapped = (codes if so_far is None else so_far).copy()
        moved = mapped != codes
        rng_of = variable_rngs(variables, codes, row_rng)
        for conditional in self.conditionals:
            j = conditional.variable
            redrawn = np.zeros(len(codes), bool)
            if redraw_shares is not None:
                redrawn = (row_rng.uniform("afresh", j) < redraw_shares) & conditional.seen[codes[:, j]]
            # A code can change only if the row's group differs in this variable, a predictor has moved, or the code is
            # redrawn. The distributions are computed for those rows alone.
            rows = np.flatnonzero(
                conditional.differs[groups] | moved[:, conditional.sources].any(axis=1) | redrawn
            )
            if not len(rows):
                continue
            p = conditional.distribution(codes[rows], groups[rows])
            q = conditional.distribution(mapped[rows], np.zeros_like(rows))
            mapped[rows, j] = _couple(
                conditional, variables[j].encoder, codes[rows, j], p, q, rng_of(j)[rows]
            )
            if redrawn.any():
                mapped[redrawn, j] = pick(q[redrawn[rows]], row_rng[redrawn].uniform("redraw", j))
            moved[:, j] = mapped[:, j] != codes[:, j]
        return mapped

    def onto_barycenter(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, shares: Floats, row_rng: RowGenerator
    ) -> Ints:
        """Return the codes under the Knothe-Rosenblatt map from each row's group to an average of all the groups.

        `shares` holds each group's weight. An ordered variable's target is the weighted mean of the groups' conditional
        quantile functions. A categorical variable's target is the mixture of their conditional distributions.
        """
        mapped = codes.copy()
        weights = np.repeat(shares[:, None], len(codes), axis=1)  # Shape (n_groups, n_rows).
        rng_of = variable_rngs(variables, codes, row_rng)
        for conditional in self.conditionals:
            j = conditional.variable
            encoder = variables[j].encoder
            distributions = np.stack(
                [conditional.distribution(mapped, np.full_like(groups, g)) for g in range(len(shares))]
            )
            if isinstance(encoder, Discretiser):
                q = barycenter_distribution(distributions, weights, middles(encoder))
            else:
                q = np.einsum("gr,grc->rc", weights, distributions)
            p = conditional.distribution(codes, groups)
            mapped[:, j] = _couple(conditional, encoder, codes[:, j], p, q, rng_of(j))
            if isinstance(encoder, CategoryEncoder):
                # Update the weights by Bayes's rule. If only some groups have the mapped category, the later variables
                # should follow those groups.
                weights = weights * (distributions[:, np.arange(len(codes)), mapped[:, j]] + 1e-12)
                weights /= weights.sum(axis=0)
        return mapped

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        """Return log P(row | its group) - log P(row | group 0) for each row, given its fixed variables.

        A code that never occurred in training adds nothing to the sum.
        """
        total = np.zeros(len(codes))
        rows = np.arange(len(codes))
        for conditional in self.conditionals:
            if conditional.differs.any():
                column = codes[:, conditional.variable]
                p = conditional.distribution(codes, groups)[rows, column]
                q = conditional.distribution(codes, np.zeros_like(groups))[rows, column]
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
        """Apply `onto_privileged` repeatedly until each row stops, and return the codes at which the rows stopped.

        After each pass a row stops with probability max(1 - r, 0), where r = exp(log_ratio(codes, groups)). This is the
        filling scheme: it carries a group's surplus over group 0 exactly onto its deficit. A row that has not stopped
        after `most_steps` passes takes the codes at which its r was lowest.
        """
        codes = codes.copy()
        best = codes.copy()
        lowest_ratios = np.full(len(codes), np.inf)
        rows = np.arange(len(codes))
        for k in range(self.most_steps):
            if not len(rows):
                break
            step_rng = row_rng[rows].fork("step", k)
            codes[rows] = self.onto_privileged(variables, codes[rows], groups[rows], step_rng)
            ratios = log_ratio(codes[rows], groups[rows])
            stops = np.log(step_rng.uniform("stop")) > ratios
            better = stops | (ratios < lowest_ratios[rows])
            best[rows[better]] = codes[rows[better]]
            lowest_ratios[rows[better]] = ratios[better]
            rows = rows[~stops]
        return best

    def sparingly(
        self, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Return codes with the same distribution as `onto_privileged` gives, but with as few rows moved as possible.

        A row with the likelihood ratio r moves with probability max(1 - 1/r, 0), so only the group's surplus moves.
        """
        mapped = codes.copy()
        rows = -np.log(row_rng.uniform("start")) < self.log_ratio(codes, groups)
        mapped[rows] = self.fill(variables, codes[rows], groups[rows], self.log_ratio, row_rng[rows])
        return mapped


def _couple(
    conditional: ConditionalModel,
    encoder: Discretiser | CategoryEncoder,
    codes: Ints,
    p: Floats,
    q: Floats,
    row_rng: RowGenerator,
) -> Ints:
    """Couple one variable's codes, of shape (n_rows,), from p to q, which have shape (n_rows, n_codes)."""
    couple = couple_ordered if isinstance(encoder, Discretiser) else couple_categories
    # The model knows nothing about a code that never occurred in training, so such a code is left unchanged.
    return np.where(
        conditional.seen[codes], couple(codes, p, q, row_rng.fork("code", conditional.variable)), codes
    )

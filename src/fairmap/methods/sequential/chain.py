"""The table's law as a chain of conditionals, and the walk that carries a row along it."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.methods.sequential.bases import middles
from fairmap.methods.sequential.conditional import Conditional
from fairmap.methods.sequential.coupling import couple_categories, couple_ordered, middle_law
from fairmap.schema.draws import Draws
from fairmap.schema.ladder import Ladder
from fairmap.schema.levels import Levels
from fairmap.schema.variables import Variable, encode
from fairmap.stored import stored


@stored
class Chain:
    bases: list[Floats]  # each variable's input features
    links: list[Conditional]  # in walking order; a variable that can never move has none

    def carry(
        self, variables: Sequence[Variable], values: Floats, groups: Ints, target: Floats, draws: Draws
    ) -> Floats:
        """Send each row from its group's law to the law of the groups weighted by `target`."""
        codes = encode(variables, values)
        images, image_codes = values.copy(), codes.copy()
        aims = np.flatnonzero(target)
        weights = np.repeat(target[aims, None], len(values), axis=1)
        for link in self.links:
            j, coder = link.variable, variables[link.variable].coder
            laws = np.stack([link.law(self.bases, image_codes, np.full_like(groups, aim)) for aim in aims])
            if isinstance(coder, Ladder) and len(aims) > 1:
                q = middle_law(laws, weights, middles(coder))
            else:
                q = np.einsum("gr,grc->rc", weights, laws)
            couple = couple_ordered if isinstance(coder, Ladder) else couple_categories
            own = draws.fork("column", j)
            new = couple(codes[:, j], link.law(self.bases, codes, groups), q, own)
            # Nothing is known of a code that training never showed, so its cell stays.
            image_codes[:, j] = new = np.where(link.seen[codes[:, j]], new, codes[:, j])
            if isinstance(coder, Ladder):
                images[:, j] = coder.recode(values[:, j], new, own)
                continue
            images[:, j] = coder.recode(values[:, j], new, own, target)
            if len(aims) > 1:
                # A category that only some groups have calls for those groups' later cells.
                weights = weights * (laws[:, np.arange(len(new)), new] + 1e-12)
                weights /= weights.sum(axis=0)
        for j, variable in enumerate(variables):
            if isinstance(levels := variable.coder, Levels) and not variable.fixed and levels.tail_laws.size:
                for group in np.unique(groups):
                    rows = (groups == group) & (image_codes[:, j] == codes[:, j])
                    source = np.eye(len(target))[group]
                    images[rows, j] = levels.shift_tail(values[rows, j], source, target, draws[rows].fork("tail", j))
        return images

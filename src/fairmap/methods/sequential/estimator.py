"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.methods.base import BaseMap
from fairmap.methods.sequential.chain import Chain
from fairmap.methods.sequential.fitting import fit_chain
from fairmap.schema.draws import Draws
from fairmap.schema.variables import Sample


@dataclass(kw_only=True, eq=False, repr=False)
class SequentialMap(BaseMap[Chain]):
    """Carry each row, column by column, onto the target's distribution.

    A cell moves from its law given the row's earlier cells and its own group to its law given the image's
    earlier cells and the target. The cost is linear in rows, and no row is stored.

    Parameters
    ----------
    target : ``"privileged"`` leaves that group's rows untouched; ``"barycenter"`` moves all groups to
        a middle ground.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    target: str = "privileged"

    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": ("privileged", "barycenter")}

    def _fit(self, sample: Sample, rng: np.random.Generator) -> Chain:
        return fit_chain(sample, rng)

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables, shares = self.schema_.variables, self.schema_.groups.shares
        if self.target == "barycenter":
            return self.model_.carry(variables, values, groups, shares, draws)
        images, rows = values.copy(), groups > 0
        images[rows] = self.model_.carry(variables, values[rows], groups[rows], np.eye(len(shares))[0], draws[rows])
        return images

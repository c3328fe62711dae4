"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import decode, distances, encode
from fairmap.messages import listed, notice
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.models.chain import MOST_ROWS, fit_chain
from fairmap.models.copulas import fit_copulas
from fairmap.models.selection import fit_selection
from fairmap.models.standing import fit_rank_in_group, with_standing_column
from fairmap.randomness import RowGenerator
from fairmap.transport.chain import Chain
from fairmap.transport.step import Batch, Step
from fairmap.transport.walks import WalkToBarycenter, WalkToPrivileged

# The error in a group's distribution grows with its columns over its rows, and a redrawn cell is free of it.
# The share that is redrawn starts at 3% at this many rows a column, and grows in inverse proportion.
_FEW_ROWS_A_COLUMN, _LEAST_REDRAWN = 20, 0.03
_MOST_REDRAWN = 0.1  # each redrawn cell is a changed one
_REDRAWN_WITH_CHOICE = 3.3  # times as many, where the choice among walks keeps the rank all the same
_TRIAL_ROWS = 1500  # compare the two walks' costs to about 4%
# The sparing walk gives up people's order within a column, so it must save three times that noise.
_LEAST_SAVING = 0.12


@dataclass(kw_only=True, eq=False, repr=False)
class SequentialMap(BaseMap):
    """Carry each row, column by column, onto the target's distribution.

    A cell moves from its distribution given the row's earlier cells and its own group, to its distribution
    given the earlier mapped cells and the target. This is the Knothe-Rosenblatt map. Its cost is linear in
    rows, and it stores none.

    Parameters
    ----------
    target : {"privileged", "barycenter"}, default="privileged"
        Leave the privileged group's rows untouched, or move all groups to a middle ground.
    keep_rank : bool, default=True
        Where a `label` is named, keep each person's standing: how likely their good outcome is, beside others
        of their group. Applying needs no label. False ignores the label, and changes fewer cells.
        It has no effect with `fixed` columns, or with several rows a person.
    walk : {"auto", "direct", "sparing"}, default="auto"
        With the privileged target, "direct" moves each row once. "sparing" moves as few rows as possible, each
        one further. "auto" is sparing for the groups in which that clearly changes less.
    redraw : bool, default=True
        In a group with under 20 rows for each column, whose distribution cannot be learned well, draw up to a
        tenth of the cells anew from the privileged one, or a third where ranks are kept. That buys
        protection with more change.

    Examples
    --------
    >>> from fairmap import SequentialMap
    >>> from fairmap.datasets import make_lipton
    >>> table = make_lipton()
    >>> mapped = SequentialMap(sensitive="gender", privileged="man", label="hired").fit_transform(table)
    >>> list(mapped)
    ['hair_length', 'work_experience', 'hired']
    >>> women = table["gender"] == "woman"
    >>> round(table.loc[women, "hair_length"].mean()), round(mapped.loc[women, "hair_length"].mean())
    (18, 8)
    >>> SequentialMap(sensitive="sex").fit(table)
    Traceback (most recent call last):
    fairmap.messages.FairmapError: The table has no column 'sex' (`sensitive`). Its columns are ...
    """

    target: str = "privileged"
    keep_rank: bool = True
    walk: str = "auto"
    redraw: bool = True

    takes_weights: ClassVar[bool] = True
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {
        "target": TARGETS,
        "walk": ("auto", "direct", "sparing"),
    }

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        if not self.store_rows and (
            names := [variable.name for variable in data.variables if variable.mixer]
        ):
            notice(
                f"The values of {listed(names)} recur only within a group, as survey weights do. A map that stores "
                "none of them hides this only in part. Leave the column out with `drop`, or pass `store_rows=True`."
            )
        data = data.as_effective_sample().at_most(MOST_ROWS, rng)
        if self.target == "privileged" and (copulas := fit_copulas(data)):
            # The other variables follow, given the amounts as they now are.
            row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(data))
            values = copulas.apply(Batch(data.variables, data.values, data.values, data.groups, row_rng))
            variables = [replace(v, fixed=j in copulas.members) for j, v in enumerate(data.variables)]
            return [copulas, *self._walk(replace(data, variables=variables, values=values), rng)]
        return self._walk(data, rng)

    def _walk(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        standing = fit_rank_in_group(data, may_select=self.target == "privileged") if self.keep_rank else None
        ranked = with_standing_column(standing, data)
        chain = fit_chain(ranked, rng)
        if self.target == "barycenter":
            return [WalkToBarycenter(chain, data.shares, standing)]
        shortage = _FEW_ROWS_A_COLUMN * len(chain.conditionals) / np.bincount(data.groups)
        redrawn = np.minimum(_LEAST_REDRAWN * shortage, _MOST_REDRAWN) * (shortage > 1) * self.redraw
        redrawn = redrawn * (_REDRAWN_WITH_CHOICE if standing else 1)
        sparing = np.full(len(data.shares), self.walk == "sparing")
        # A sparing walk depends on the whole row, so it would part the rows of one person.
        if self.walk == "auto" and not data.is_panel:
            sparing[1:] = [
                not redrawn[g] and _sparing_pays(chain, ranked, g, rng) for g in range(1, len(sparing))
            ]
        walk = WalkToPrivileged(chain, sparing, redrawn, standing, None)
        if standing and chain.conditionals:
            walk = replace(walk, selection=fit_selection(walk, standing, data, rng))
        return [walk]


def _sparing_pays(chain: Chain, data: Dataset, group: int, rng: np.random.Generator) -> bool:
    variables = [replace(variable, within_bin=None, mixer=None) for variable in data.variables]
    values = data.values[rng.choice(np.flatnonzero(data.groups == group), _TRIAL_ROWS)]
    codes, groups = encode(variables, values), np.full(_TRIAL_ROWS, group)
    row_rng = RowGenerator.numbered(int(rng.integers(2**62)), _TRIAL_ROWS)
    # Where most rows must move anyway, there is little to spare.
    if np.exp(-chain.log_ratio(codes, groups).clip(0)).mean() < 0.5:
        return False
    direct, sparing = (
        distances(
            variables, values, decode(variables, values, walk(variables, codes, groups, row_rng), row_rng)
        )
        for walk in (chain.onto_privileged, chain.sparingly)
    )
    return bool(sparing.mean() < (1 - _LEAST_SAVING) * direct.mean())

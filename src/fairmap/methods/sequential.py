"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import decode, distances, encode
from fairmap.messages import listed, notice
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.models.chain import MOST_ROWS, fit_chain
from fairmap.models.copulas import fit_copulas
from fairmap.models.ranks import fit_rank_in_group, with_rank_column
from fairmap.models.selection import fit_selection
from fairmap.randomness import RowGenerator
from fairmap.transport.chain import Chain
from fairmap.transport.chain_steps import ChainToBarycenter, ChainToPrivileged
from fairmap.transport.step import Batch, Step

_TRIAL_ROWS = 1500  # They compare the costs of the direct and the sparing map to about 4%.
# The sparing map gives up people's order within each column, so it must save three times that noise.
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
        Where a `label` is named, keep each person's rank within their group, by how likely their favourable
        outcome is. Applying the map needs no label. False ignores the label, and changes fewer values.
        It has no effect with `fixed` columns, or with several rows a person.
    walk : {"auto", "direct", "sparing"}, default="auto"
        With the privileged target, "direct" moves each row once. "sparing" moves as few rows as possible, each
        one further. "auto" is sparing for the groups in which that clearly changes less.
    redraw : bool, default=True
        In a group with under 20 rows for each column, whose distribution cannot be learned well, draw up to a
        tenth of the cells anew from the privileged one. That buys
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
        if (
            self.target == "privileged"
            and self.fit_settings.copulas.enabled
            and (copulas := fit_copulas(data))
        ):
            # The other variables follow, given the amounts as they now are.
            row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(data))
            values = copulas.apply(Batch(data.variables, data.values, data.values, data.groups, row_rng))
            variables = [replace(v, fixed=j in copulas.members) for j, v in enumerate(data.variables)]
            return [copulas, self._fit_chain_step(replace(data, variables=variables, values=values), rng)]
        return [self._fit_chain_step(data, rng)]

    def _fit_chain_step(self, data: Dataset, rng: np.random.Generator) -> Step:
        settings, onto_privileged = self.fit_settings, self.target == "privileged"
        rank = (
            fit_rank_in_group(data, settings.ranks, has_selection=onto_privileged) if self.keep_rank else None
        )
        ranked = with_rank_column(rank, data)
        chain = fit_chain(ranked, settings, rng)
        if not onto_privileged:
            return ChainToBarycenter(chain, data.shares, rank)
        redraw_shares = self._redraw_shares(np.bincount(data.groups), len(chain.conditionals))
        sparing = np.full(len(data.shares), self.walk == "sparing")
        # Whether a row moves under the sparing map depends on the whole row, so it would part one person's rows.
        if self.walk == "auto" and not data.is_panel and settings.sparing.enabled:
            sparing[1:] = [
                not redraw_shares[g] and _sparing_pays(chain, ranked, g, rng) for g in range(1, len(sparing))
            ]
        step = ChainToPrivileged(chain, sparing, redraw_shares, rank, None)
        if rank and chain.conditionals and settings.selection.enabled:
            return replace(step, selection=fit_selection(step, rank, data, settings.selection, rng))
        return step

    def _redraw_shares(self, group_sizes: Ints, columns: int) -> Floats:
        settings = self.fit_settings.redraws
        shortage = settings.fewest_rows_a_column * columns / group_sizes
        shares = np.minimum(settings.least_share * shortage, settings.most_share) * (shortage > 1)
        return shares * (self.redraw and settings.enabled)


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

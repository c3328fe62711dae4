"""Fair decisions from a model that one already has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.binning import FEW_VALUES
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.schema import Schema
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import encode
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.base import TARGETS, BaseMap, Name
from fairmap.models.chain import MOST_ROWS
from fairmap.models.fair_levels import fit_fair_levels
from fairmap.models.quantiles import fit_quantiles
from fairmap.models.trees import inputs_of
from fairmap.table.people import RARE_BELOW
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
from fairmap.transport.keying import CellKeys
from fairmap.transport.scores import LevelScores, MatchScores
from fairmap.transport.step import Step

_FEW_EQUALS = 0.05  # of the rows; so many may share their draws without a gap between the groups showing
_FEWEST_QUANTILES = 40
_BLIND_LEVELS = 64  # each holds about 1.5% of the rows, which is the finest cut-off that they allow
_BLIND_TEMPERATURE = 0.002  # of the scores' variance: a level is blurred by about 3% of a deviation


@dataclass(kw_only=True, eq=False, repr=False)
class ScoreRepair(BaseMap):
    """Give every group one distribution of a model's scores, so that any cut-off treats the groups alike.

    Each score goes to the groups' barycenter at its own rank. Two people of one group and stratum are never
    reversed, and only equal scores are parted at random. The other columns are carried. With `fixed` columns,
    each stratum of them is repaired by itself: the true label as one gives equal distributions within each
    outcome.

    `partial` is "geometric" by default here, since a random one would reverse people.

    Parameters
    ----------
    score : str or int
        The column to repair.
    target : {"barycenter", "privileged"}, default="barycenter"
        The barycenter changes the scores least. "privileged" leaves that group's scores untouched.
    blind : bool, default=False
        Need no group when applied. The other columns are then read to guess it, the target is the barycenter,
        and order within a group is no longer kept.

    References
    ----------
    Chzhen, Denis, Hebiri, Oneto and Pontil (2020). Fair regression with Wasserstein barycenters.

    Xian, Yin and Zhao (2023). Fair and optimal classification via post-processing.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairmap import ScoreRepair
    >>> table = pd.DataFrame({"sex": list("FFFMMM"), "name": list("abcdef"), "p": [0.1, 0.2, 0.3, 0.5, 0.8, 0.9]})
    >>> ScoreRepair(sensitive="sex", privileged="M", score="p").fit_transform(table).to_dict("list")
    {'name': ['a', 'b', 'c', 'd', 'e', 'f'], 'p': [0.3, 0.5, 0.6, 0.3, 0.5, 0.6]}
    """

    score: Name | None = None
    target: str = "barycenter"
    blind: bool = False
    partial: str = "geometric"

    takes_weights: ClassVar[bool] = True
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS}

    def settings(self) -> dict[str, Any]:
        # The schema's roles list every carried column. These are the user's own.
        return super().settings() | {
            name: getattr(self, name) for name in ("keep", "fixed", "numeric", "label")
        }

    def _read(self, table: Table) -> tuple[Schema, Dataset]:
        if self.score is None:
            raise FairmapError(
                f"Name the column to repair with `score`: one of {listed(table.header.labels)}."
            )
        if self.blind and self.target == "privileged":
            raise FairmapError("A blind repair cannot spare the privileged group. Leave `target` out.")
        score, options = table.header.require(self.score, "`score`"), self.get_params() | {"map_label": False}
        if self.label is not None and self.label in as_list(self.fixed):
            options |= {"label": None, "favourable": None}
        roles = Roles.resolve(table.header, options)
        taken = {*roles.sensitive, *roles.carried, *roles.fixed, *roles.drop}
        if score in taken or score in roles.categorical:
            raise FairmapError(f"Column {quoted(score)} is the `score`, so it can have no other role.")
        others = [name for name in table.header.labels if name not in {*taken, score}]
        read, carried = (others, []) if self.blind else ([], others)
        roles = replace(
            roles, fixed=roles.fixed + read, keep=roles.keep + carried, numeric=[*roles.numeric, score]
        )
        # A score is often a formula of the other columns, and must not be held to it.
        schema, data = Schema.learn(table, roles, constrained=False)
        self._score_place = j = [variable.name for variable in data.variables].index(score)
        variables = list(schema.variables)
        if isinstance(
            encoder := variables[j].encoder, Discretiser
        ):  # a far score is no sentinel, and keeps its order
            whole = replace(
                encoder, amount_range=encoder.support[[0, -1]], empty_gaps=np.zeros_like(encoder.empty_gaps)
            )
            variables[j] = replace(variables[j], encoder=whole)
        # Only the user's fixed columns make strata.
        stratifying = [replace(v, fixed=v.fixed and v.name not in read) for v in variables]
        return replace(schema, variables=variables), replace(data, variables=stratifying)

    def _keying(self, table: Table, schema: Schema, data: Dataset) -> CellKeys:
        keys = CellKeys(schema.roles.keep, False).keys(schema, schema.parse(table), None)
        return CellKeys(schema.roles.keep, bool(len(np.unique(keys)) < (1 - _FEW_EQUALS) * len(keys)))

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        j = self._score_place
        data = data[~np.isnan(data.values[:, j])]
        if missing := [name for g, name in enumerate(data.group_names) if g not in data.groups]:
            raise FairmapError(f"No row of the group {listed(missing)} has a score.")
        strata, sizes = Strata.learn(data), np.bincount(data.groups)
        data = (
            data.as_effective_sample().at_most(MOST_ROWS, rng)
            if self.blind
            else data.as_repeated_rows(3 * MOST_ROWS)
        )
        scores, repeats = data.values[:, j], np.bincount(data.groups) / sizes
        if len(strata) == 1 and any(
            v.fixed and np.ptp(v.encoder.code(c)) for v, c in zip(data.variables, data.values.T, strict=True)
        ):
            raise FairmapError(
                "Some group has too few rows to be repaired within each value of the `fixed` columns. "
                "Merge small groups with `group`, or leave `fixed` out."
            )
        assigned = strata.assign(data.variables, data.values)
        if self.blind:
            codes, inputs = encode(data.variables, data.values), inputs_of(data.variables)
            return [
                LevelScores(
                    j,
                    strata,
                    fit_fair_levels(data, codes, inputs, scores, assigned, _BLIND_LEVELS, _BLIND_TEMPERATURE),
                )
            ]
        samples = [
            [scores[(assigned == s) & (data.groups == g)] for g in range(len(data.shares))]
            for s in range(len(strata))
        ]
        is_coarse = len(np.unique(scores)) <= min(FEW_VALUES, sizes.sum() / RARE_BELOW)
        weights = np.eye(len(data.shares))[0] if self.target == "privileged" else data.shares
        if is_coarse and self.target == "barycenter":
            # No score lies between a yes and a no, so the target is all the groups' scores together.
            samples, weights = (
                [[*by_group, np.concatenate(by_group)] for by_group in samples],
                np.r_[0 * weights, 1],
            )
        quantiles = [
            [
                fit_quantiles(sample if is_coarse else _averaged(sample, repeats[g]))
                for g, sample in enumerate(by_group)
            ]
            for by_group in samples
        ]
        return [MatchScores(j, strata, quantiles, weights)]


def _averaged(scores: Floats, repeats: float) -> Floats:
    """The means of a few neighbours at a time, so that the map holds nobody's own score, unless the rows are few."""
    rows = round(len(scores) / repeats)  # before any weights repeated them
    blocks = (
        len(scores) if rows < 2 * _FEWEST_QUANTILES else rows // min(rows // _FEWEST_QUANTILES, RARE_BELOW)
    )
    ordered, starts = np.sort(scores), np.arange(blocks) * len(scores) // blocks
    ends = np.r_[starts[1:], len(scores)]
    # The clip keeps a repeated score exact.
    return (np.add.reduceat(ordered, starts) / (ends - starts)).clip(ordered[starts], ordered[ends - 1])

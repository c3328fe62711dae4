"""Fair decisions from a model that one already has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Ints
from fairmap.encoding.binning import FEW_VALUES, hides_rare_numbers, rare_numbers
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.schema import Schema
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import encode
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.methods.base import TARGETS, BaseMap, Name
from fairmap.models.chain import MOST_ROWS
from fairmap.models.fair_levels import fit_fair_levels
from fairmap.models.quantiles import fit_quantiles
from fairmap.models.trees import inputs_of, is_binary
from fairmap.randomness import value_keys
from fairmap.table.learning import notice_telling_carried
from fairmap.table.people import RARE_BELOW, share_in_crowds
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
from fairmap.transport.keying import CellKeys
from fairmap.transport.scores import LevelScores, MatchScores
from fairmap.transport.step import Step

_FEW_EQUALS = 0.05  # of the rows; so many may share their draws without a gap between the groups showing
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
    harmless_crowd: ClassVar[float] = (
        0.02  # people with one score move a cut-off's rate by their share at most
    )
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS}

    def settings(self) -> dict[str, Any]:
        # The schema's roles list every carried column. These are the user's own.
        return super().settings() | {
            name: getattr(self, name) for name in ("keep", "fixed", "numeric", "label")
        }

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        if self.score is None:
            raise FairmapError(
                f"Name the column to repair with `score`: one of {listed(table.header.labels)}."
            )
        if self.blind and self.target == "privileged":
            raise FairmapError("A blind repair cannot spare the privileged group. Leave `target` out.")
        score, options = table.header.require(self.score, "`score`"), {**settings, "map_label": False}
        if self.label is not None and self.label in as_list(self.fixed):
            options |= {"label": None, "favourable": None}
        roles = Roles.resolve(table.header, options)
        taken = {*roles.sensitive, *roles.carried, *roles.fixed, *roles.drop}
        if score in taken or score in roles.categorical:
            raise FairmapError(f"Column {quoted(score)} is the `score`, so it can have no other role.")
        others = [name for name in table.header.labels if name not in {*taken, score}]
        read, carried = (others, []) if self.blind else ([], others)
        notice_telling_carried(table, roles, carried)
        roles = replace(
            roles, fixed=roles.fixed + read, keep=roles.keep + carried, numeric=[*roles.numeric, score]
        )
        # A score is often a formula of the other columns, and must not be held to it.
        schema, data = Schema.learn(table, roles, constrained=False, store_rows=self.store_rows)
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
        data, group_places = data[~np.isnan(data.values[:, j])].with_known_groups()
        if missing := [name for g, name in enumerate(data.group_names) if g not in data.groups]:
            raise FairmapError(f"No row of the group {listed(missing)} has a score.")
        strata, sizes = Strata.learn(data), np.bincount(data.groups)
        data = (
            data.as_effective_sample().at_most(MOST_ROWS, rng)
            if self.blind
            else data.as_repeated_rows(3 * MOST_ROWS)
        )
        scores = data.values[:, j]
        if len(strata) == 1 and any(
            v.fixed and np.ptp(v.encoder.code(c)) for v, c in zip(data.variables, data.values.T, strict=True)
        ):
            raise FairmapError(
                "Some group has too few rows to be repaired within each value of the `fixed` columns. "
                "Merge small groups with `group`, or leave `fixed` out."
            )
        assigned = strata.assign(data.variables, data.values)
        if self.blind:
            return [_blind_step(data, j, strata, assigned)]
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
        rare = (
            rare_numbers(scores, data.people)
            if hides_rare_numbers(data.people, store_rows=self.store_rows)
            else None
        )
        quantiles = [[fit_quantiles(sample, rare) for sample in by_group] for by_group in samples]
        return [MatchScores(j, strata, quantiles, weights, group_places)]


def _blind_step(data: Dataset, j: int, strata: Strata, assigned: Ints) -> LevelScores:
    """Variable j is the score. Levels are drawn at random only where many rows are equal, and must be parted."""
    scores, codes = data.values[:, j], encode(data.variables, data.values)
    is_soft = share_in_crowds(value_keys(np.column_stack([scores, codes])), data.people, 0) > _FEW_EQUALS
    temperature = _BLIND_TEMPERATURE if is_soft else _BLIND_TEMPERATURE / 4
    levels, repaired = fit_fair_levels(
        data, codes, inputs_of(data.variables), scores, assigned, _BLIND_LEVELS, temperature, is_soft=is_soft
    )
    notice(f"A blind repair costs accuracy. Out of fold, {_cost_in_words(scores, repaired, data.label)}.")
    return LevelScores(j, strata, levels)


def _cost_in_words(scores: Floats, repaired: Floats, label: Floats | None) -> str:
    if label is not None and is_binary(label[known := ~np.isnan(label)]):
        before, after = (roc_auc_score(label[known], version[known]) for version in (scores, repaired))
        # The score may be a risk, or the label's second value the bad one.
        before, after = (before, after) if before >= 0.5 else (1 - before, 1 - after)
        return f"the score's AUC goes from {before:.3f} to {after:.3f}"
    kept = pd.DataFrame({"before": scores, "after": repaired}).corr("spearman").fillna(0).iloc[0, 1]
    return (
        f"the repaired scores have a rank correlation of {kept:.2f} with yours. Name a `label` to see the AUC"
    )

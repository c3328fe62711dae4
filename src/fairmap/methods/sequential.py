"""Sequential transport, which is the default map."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import decode, distances, encode
from fairmap.messages import FairmapError, listed, notice, quietly
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.methods.estimator import Name, Names
from fairmap.methods.self_check import revealing_by_value
from fairmap.methods.settings import BOOLEAN, Constraints, one_of
from fairmap.models.causal import causes_of, within_columns
from fairmap.models.chain import MOST_ROWS, fit_chain, fit_label_chain
from fairmap.models.copulas import fit_copulas
from fairmap.models.ranks import fit_rank_in_group, with_rank_column
from fairmap.models.schema import learn_schema
from fairmap.models.selection import fit_selection
from fairmap.randomness import RowGenerator
from fairmap.table.causal_graph import CausalGraph
from fairmap.table.learning import learn_columns
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.chain import Chain
from fairmap.transport.chain_steps import (
    ChainToBarycenter,
    ChainToPrivileged,
    MapLabel,
    RankKeepingChain,
    RedrawValues,
)
from fairmap.transport.schema import Schema
from fairmap.transport.step import Batch, Step

# The rows on which the direct and the sparing map are tried. They estimate the difference in cost to about 4%.
_TRIAL_ROWS = 1500
# The share of the cost that the sparing map must save, which is three times that noise. A clear saving is required
# because the sparing map does not keep people's order within each column.
_LEAST_SAVING = 0.12


@dataclass(kw_only=True, eq=False, repr=False)
class SequentialMap(BaseMap):
    """Map each row onto the target distribution, one column at a time.

    Each value moves from its distribution given the row's group and earlier columns, to the target's distribution given
    the columns that have already been mapped. This is the Knothe-Rosenblatt map. Its time is linear in the number of
    rows, and it stores no rows.

    Parameters
    ----------
    target : {"privileged", "barycenter"}, default="privileged"
        "privileged" maps the other groups onto the privileged group, whose rows stay unchanged apart from
        `redraw_values`. "barycenter" maps all
        groups onto a weighted average of their distributions.
    keep_rank : bool, default=True
        If a `label` is named, keep each person's within-group rank: how likely their favourable outcome is, compared
        with others in their group. The label is needed only for fitting. False ignores the label, and changes fewer
        values. Ranks are never kept with `fixed` columns, or with several rows for each person.
    walk : {"auto", "direct", "sparing"}, default="auto"
        How rows reach the privileged target. "direct" passes each row along the chain of columns once. "sparing" moves
        as few rows as possible, but moves each of them further. "auto" uses "sparing" for the groups in which a trial
        shows that it clearly changes less.
    redraw : bool, default=True
        Whether to protect small groups by changing more. The distribution of a group with under 20 rows for each column
        cannot be learned well. Up to a tenth of its values are then drawn afresh from the privileged group's
        distribution.
    redraw_values : bool, default=True
        Whether to redraw everyone's value within its bin, in a column whose exact values would reveal the group. A
        mapped row gets invented values, which recur less often than real ones such as a household's income. False
        never changes a privileged value.
    graph : dict or path, optional
        A causal graph: each column's parents, as in ``{"job": ["sex"], "pay": ["sex", "job"]}``, or a file of
        ``parent -> child`` lines. Each descendant of the group is then mapped given its parents alone, which estimates
        the person's counterfactual (Plečko and Meinshausen, 2020). Every other column stays as it is, and may still
        reveal the group. No ranks are kept, and no rules between columns.
    resolving : str, int or list of them, optional
        Resolving variables: columns of the `graph` through which an effect of the group is accepted as legitimate. They
        stay unchanged.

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
    redraw_values: bool = True
    graph: Mapping[Name, Names] | str | PathLike[str] | None = None
    resolving: Names = None

    takes_weights: ClassVar[bool] = True
    parameter_constraints: ClassVar[Constraints] = {
        "target": one_of(*TARGETS),
        "keep_rank": BOOLEAN,
        "walk": one_of("auto", "direct", "sparing"),
        "redraw": BOOLEAN,
        "redraw_values": BOOLEAN,
    }

    def causal_graph(self) -> CausalGraph | None:
        """Return the fitted map's `graph`, with its columns spelled as the table spells them."""
        if self.graph is None:
            return None
        given = self.settings()
        return CausalGraph(given["graph"], self.schema_.roles.sensitive, given["resolving"])

    def settings(self) -> dict[str, Any]:
        # If `graph` is a path, record the graph itself. Record `fixed` as the user gave it, because the schema also
        # fixes every column that the group does not affect.
        if self.graph is None or not hasattr(self, "_graph"):
            return super().settings()
        graph = {"graph": self._graph.parents, "resolving": self._graph.resolving, "fixed": self.fixed}
        return super().settings() | graph

    def role_settings(self, table: Table, settings: Mapping[str, Any]) -> dict[str, Any]:
        """With a graph, fix every column that the group does not affect."""
        if self.graph is None:
            if self.resolving is not None:
                raise FairmapError("`resolving` names columns of a causal graph, so it needs `graph`.")
            return dict(settings)
        roles = Roles.resolve(table.header, settings)
        self._graph = graph = CausalGraph.resolve(self.graph, self.resolving, table.header, roles)
        with quietly():  # Names and other identifiers are left out as usual, and not fixed.
            readable = [
                column.name for column in learn_columns(table, roles)[0] if column.name != roles.label
            ]
        affected = graph.affected(roles.fixed)
        if unmentioned := [name for name in readable if name not in (*graph.parents, *roles.fixed)]:
            notice(
                f"`graph` does not mention {listed(unmentioned)}, so they stay as they are and may reveal the group."
            )
        # A label that the graph omits is taken to depend on everything.
        maps_label = roles.map_label and (roles.label in affected or roles.label not in graph.parents)
        return {
            **settings,
            "fixed": [name for name in readable if name not in affected],
            "map_label": maps_label,
        }

    def _read(self, table: Table, settings: Mapping[str, Any]) -> tuple[Schema, Dataset]:
        if self.graph is None:
            return super()._read(table, settings)
        roles = Roles.resolve(table.header, settings)
        schema, data = learn_schema(
            table, roles, within_columns(self.fit_settings), store_rows=self.store_rows
        )
        self._causes = causes_of(schema, self._graph)
        return schema, data

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Return the steps that move the rows, and one that redraws exact values if those still reveal the group."""
        sample = data.as_effective_sample().at_most(MOST_ROWS, rng)
        steps = self._fit_moves(sample, rng)
        if not (self.redraw_values and self.fit_settings.redrawn_values.enabled) or self.graph is not None:
            return steps
        # Choosing among candidates has no bearing on exact values, and would take most of the time.
        unselected = [replace(s, selection=None) if isinstance(s, ChainToPrivileged) else s for s in steps]
        if not (members := revealing_by_value(unselected, data)):
            return steps
        notice(
            f"The exact values of {listed(data.variables[j].name for j in members)} reveal the group, so they are "
            "redrawn within their bins for everyone. To leave privileged rows unchanged, pass `redraw_values=False`."
        )
        return [*steps, RedrawValues(members)]

    def _fit_moves(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Return the steps along the chain. For a short, wide table, a step that matches copulas comes first."""
        if self.graph is not None:
            chain, unused = fit_chain(data, self.fit_settings, rng, self._causes), np.zeros(len(data.shares))
            if self.target == "barycenter":
                return [ChainToBarycenter(chain, data.shares, None)]
            return [ChainToPrivileged(chain, unused > 0, unused, None, None)]
        if self.target == "privileged" and (copulas := fit_copulas(data, self.fit_settings.copulas)):
            # The chain then maps the other variables, with those that the copulas have moved held fixed.
            row_rng = RowGenerator.numbered(int(rng.integers(2**62)), len(data))
            values = copulas.apply(Batch(data.variables, data.values, data.values, data.groups, row_rng))
            variables = [
                replace(variable, fixed=j in copulas.members) for j, variable in enumerate(data.variables)
            ]
            return [copulas, *self._fit_chain_steps(replace(data, variables=variables, values=values), rng)]
        return self._fit_chain_steps(data, rng)

    def _fit_chain_steps(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Fit the chain, and return the steps that map rows along it to the target."""
        settings = self.fit_settings
        onto_privileged = self.target == "privileged"
        rank = (
            fit_rank_in_group(data, settings.ranks, has_selection=onto_privileged) if self.keep_rank else None
        )
        ranked = with_rank_column(rank, data)
        chain = fit_chain(ranked, settings, rng)
        if not onto_privileged:
            return [ChainToBarycenter(chain, data.shares, rank)]
        redraw_shares = self._redraw_shares(np.bincount(data.groups), len(chain.conditionals))
        sparing = np.full(len(data.shares), self.walk == "sparing")
        # Under the sparing map, whether a row moves depends on all its values. In a panel it would move some of a
        # person's rows and not others, so it is not chosen there. Nor is it with ranks, where every candidate would
        # take many passes along the chain.
        if self.walk == "auto" and not data.is_panel and not rank and settings.sparing.enabled:
            sparing[1:] = [
                not redraw_shares[g] and _sparing_pays(chain, ranked, g, rng) for g in range(1, len(sparing))
            ]
        label: list[Step] = []
        features = [c for c in chain.conditionals if not ranked.variables[c.variable].is_label]
        if sparing.any() and len(features) < len(chain.conditionals):
            # A row is applied with or without its label, so whether it moves must not depend on that.
            chain, label = Chain(features), [MapLabel(fit_label_chain(data, settings, rng), False)]
        step = RankKeepingChain(chain, sparing, redraw_shares, rank, None)
        if rank and chain.conditionals and settings.selection.enabled:
            step = replace(step, selection=fit_selection(step, rank, data, settings.selection, rng))
        return [step, *label]

    def _redraw_shares(self, group_sizes: Ints, columns: int) -> Floats:
        """Return, for each group, the share of its values that are drawn afresh from the target."""
        settings = self.fit_settings.redraws
        if not (self.redraw and settings.enabled):
            return np.zeros(len(group_sizes))
        shortage = settings.fewest_rows_a_column * columns / group_sizes
        return np.where(shortage > 1, np.minimum(settings.least_share * shortage, settings.most_share), 0)


def _sparing_pays(chain: Chain, data: Dataset, group: int, rng: np.random.Generator) -> bool:
    """Return whether the sparing map changes a sample of one group's rows clearly less than the direct map does."""
    variables = [replace(variable, within_bin=None) for variable in data.variables]
    values = data.values[rng.choice(np.flatnonzero(data.groups == group), _TRIAL_ROWS)]
    codes = encode(variables, values)
    groups = np.full(_TRIAL_ROWS, group)
    row_rng = RowGenerator.numbered(int(rng.integers(2**62)), _TRIAL_ROWS)
    # Under the sparing map a row stays with probability min(1, 1/r). If most rows would move, it can save little.
    if np.exp(-chain.log_ratio(codes, groups).clip(0)).mean() < 0.5:
        return False
    direct, sparing = (
        distances(
            variables,
            values,
            decode(variables, values, map_codes(variables, codes, groups, row_rng), row_rng),
        )
        for map_codes in (chain.onto_privileged, chain.sparingly)
    )
    return bool(sparing.mean() < (1 - _LEAST_SAVING) * direct.mean())

"""Total repair on exact transport plans, for training rows and new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.embedding import Embedding
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import decode, encode
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, notice
from fairmap.methods.barycenter.anchors import Anchors
from fairmap.methods.barycenter.plans import match
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.table.frames import to_pandas
from fairmap.table.roles import as_list
from fairmap.table.table import Table

MOST_ROWS = 60_000
# Where all groups draw anchors, a slight lean toward the centre is common to them, and spares long moves.
_FIRMNESS = {"barycenter": 0.8, "privileged": 1.0}
_JITTER = 0.03  # standard deviations


@stored
class Repair:
    values: Floats  # the training rows
    embedding: Embedding
    strata: Strata
    anchors: list[list[Anchors]]  # strata x groups
    weights: Floats
    atoms: Ints  # atoms x groups: a training row of each
    owners: Ints  # the same, with equal rows replaced by their anchor
    masses: Floats
    batches: int

    def atoms_of(self, anchors: Ints, group: int) -> tuple[Ints, Ints, Ints]:
        """All atoms, sorted by their anchor in a group; and where those of each given anchor start and end."""
        order = np.argsort(self.owners[:, group], kind="stable")
        owners = self.owners[order, group]
        return order, np.searchsorted(owners, anchors), np.searchsorted(owners, anchors, "right")


@dataclass(kw_only=True, eq=False, repr=False)
class BarycenterRepair(BaseMap[Repair]):
    """Match rows across groups by optimal transport, and give matched rows their weighted average.

    A category, a blank or a sentinel is taken from one of the matched rows, drawn by the weights. The map
    holds its training rows, so saving it needs ``store_rows=True``.

    Parameters
    ----------
    target : ``"barycenter"``, or ``"privileged"`` to carry the others onto that group.
    repair : ``"B"`` draws one of a row's matches, so all groups get one law. ``"A"`` averages over them.
    weights : each group's weight, as ``{"Male": 1, "Female": 1}``. By default, its share of the rows.
    allow_copies : with the privileged target, hand out the matched person's own values. By default each
        number is drawn afresh near theirs.
    batch_rows : a larger table is solved in random batches of this many rows.
    max_iter : the solver's limit, past which fitting fails.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    target: str = "barycenter"
    repair: str = "B"
    weights: Mapping[Any, float] | None = None
    allow_copies: bool = False
    batch_rows: int = 3000
    max_iter: int = 50_000_000

    holds_rows: ClassVar[bool] = True
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS, "repair": ("A", "B")}

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> Repair:
        weights, rows = self._weights(sample), len(sample.groups)
        sample = sample.at_most(MOST_ROWS, rng)
        variables, values = sample.variables, sample.values
        embedding, strata = Embedding.learn(variables, values), Strata.learn(sample)
        points, own = embedding.points(variables, values), strata.assign(variables, values)
        unlabelled = embedding.points(variables, values, label=False)
        plans, anchors, owners, batches = [], [], np.zeros(len(values), int), 1
        for stratum in range(len(strata)):
            members = [np.flatnonzero((own == stratum) & (sample.groups == g)) for g in range(len(weights))]
            plan, solved = match(points, members, weights, self.batch_rows, self.max_iter, rng)
            learned = [Anchors.learn(unlabelled, group, _FIRMNESS[self.target]) for group in members]
            owners[np.concatenate(members)] = np.concatenate([owner for _, owner in learned])
            plans.append(plan)
            anchors.append([found for found, _ in learned])
            batches = max(batches, solved)
        if batches > 1:
            notice(
                f"The plan is approximate: it matches {len(values):,} of {rows:,} rows, in {batches} random batches."
            )
        atoms, masses = np.vstack([plan[0] for plan in plans]), np.concatenate([plan[1] for plan in plans])
        return Repair(values, embedding, strata, anchors, weights, atoms, owners[atoms], masses, batches)

    def facts(self) -> dict[str, Any]:
        model = self.model_
        exact = "exact" if len(model.weights) == 2 else "exact between each group and the mean of the others"
        batched = f"approximate: {len(model.values):,} rows, matched in {model.batches} random batches"
        return super().facts() | {"plan": exact if model.batches == 1 else batched}

    def split_rows(self, X: Any) -> tuple[Any, Floats]:
        """Total repair B with no draw among a row's matches: a mapped row for each, and their weights.

        A row's weights sum to 1. The sensitive columns are kept. On the training table, the groups'
        weighted rows are the same, so any classifier has a disparate impact of exactly 1.
        """
        check_is_fitted(self)
        frame, rebuild = to_pandas(X, self.schema_.names)
        schema, model, table = self.schema_, self.model_, Table(frame, self.decimal, self.date_order)
        parsed, groups = schema.parse(table), self._members(table)
        anchors, _ = self._anchors(schema.fold(parsed.values), groups, self._draws(parsed, lone=False))
        sorted_atoms = [model.atoms_of(anchors, g) for g in range(len(model.weights))]
        own = [
            order[starts[k] : ends[k]]
            for k, (order, starts, ends) in enumerate(sorted_atoms[g] for g in groups)
        ]
        rows, atoms = np.repeat(np.arange(len(own)), list(map(len, own))), np.concatenate(own)
        before, draws = parsed.values[rows], Draws.keyed(self.seed_, atoms.astype(np.uint64))
        images = self._images(schema.fold(before), atoms, groups[rows], draws)
        repeated = schema.parse(table.like(frame.iloc[rows]))
        mapped = schema.write(repeated, schema.unfold(before, images, draws), keep_sensitive=True)
        return rebuild(mapped), model.masses[atoms] / np.bincount(rows, model.masses[atoms])[rows]

    def _weights(self, sample: Dataset) -> Floats:
        if self.target == "privileged" or self.weights is None:
            return np.eye(len(sample.shares))[0] if self.target == "privileged" else sample.shares
        given = self.weights if isinstance(self.weights, Mapping) else {}
        named = {" & ".join(map(as_text, as_list(key))): weight for key, weight in given.items()}
        weights = [named.get(name) for name in sample.group_names]
        if not all(isinstance(weight, int | float) and weight >= 0 for weight in weights) or not any(weights):
            raise FairmapError(
                f"weights must give a number from 0 up to each group: {listed(sample.group_names)}."
            )
        return np.array(weights) / np.sum(np.array(weights))

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        model, result, moving = self.model_, values.copy(), groups >= (self.target == "privileged")
        values, groups, draws = values[moving], groups[moving], draws[moving]
        anchors, away = self._anchors(values, groups, draws)
        atoms, means = np.zeros(len(values), int), np.full_like(values, np.nan)
        for g in np.unique(groups):
            rows = groups == g
            order, starts, ends = model.atoms_of(anchors[rows], g)
            total = np.r_[0, np.cumsum(model.masses[order])]
            reached = total[starts] + draws[rows].uniform("atom") * (total[ends] - total[starts])
            atoms[rows] = order[np.clip(np.searchsorted(total, reached) - 1, starts, ends - 1)]
            if self.repair == "A":
                means[rows] = self._means(order, starts, ends)
        result[moving] = self._images(values, atoms, groups, draws, means, away)
        return result

    def _anchors(self, values: Floats, groups: Ints, draws: Draws) -> tuple[Ints, Floats]:
        model, variables = self.model_, self.schema_.variables
        strata, anchors, away = model.strata.assign(variables, values), groups * 0, np.zeros(len(values))
        for stratum, g in np.unique(np.column_stack([strata, groups]), axis=0):
            rows, own = (strata == stratum) & (groups == g), model.anchors[stratum][g]
            known, new = (
                model.embedding.points(variables, v, label=False)
                for v in (model.values[own.rows], values[rows])
            )
            places, away[rows] = own.draw(known, new, draws[rows])
            anchors[rows] = own.rows[places]
        return anchors, away

    def _averages(self, atoms: Ints) -> Floats:
        """Each atom's weighted average, or NaN where one of its cells is no amount."""
        model, averages = self.model_, np.full((len(atoms), len(self.schema_.variables)), np.nan)
        pulling = np.flatnonzero(model.weights)
        for j, variable in enumerate(self.schema_.variables):
            if isinstance(variable.coder, Ladder):
                cells = model.values[:, j][model.atoms[atoms][:, pulling]]
                averages[:, j] = (
                    np.where(variable.coder.is_amount(cells), cells, np.nan) @ model.weights[pulling]
                )
        return averages

    def _means(self, order: Ints, starts: Ints, ends: Ints) -> Floats:
        """Repair A: the mean of those averages over an anchor's atoms."""
        averages = self._averages(order)
        masses = self.model_.masses[order, None] * ~np.isnan(averages)
        firsts = np.unique(np.r_[starts, ends[ends < len(order)]])
        sums, totals = (np.add.reduceat(part, firsts) for part in (np.nan_to_num(averages) * masses, masses))
        return (sums / np.where(totals > 0, totals, np.nan))[np.searchsorted(firsts, starts)]

    def _images(
        self,
        values: Floats,
        atoms: Ints,
        groups: Ints,
        draws: Draws,
        means: Floats | None = None,
        away: Any = 0,
    ) -> Floats:
        """`away` is each row's distance from its anchor. A new row's numbers are jittered, lest they recur."""
        model, variables = self.model_, self.schema_.variables
        donors = np.searchsorted(np.cumsum(model.weights)[:-1], draws.uniform("donor"))
        images, averages = model.values[model.atoms[atoms, donors]], self._averages(atoms)
        if means is not None:
            averages = np.where(np.isnan(means) | np.isnan(averages), averages, means)
        hides = self.target == "privileged" and not self.allow_copies
        for j, variable in enumerate(variables):
            coder, own = variable.coder, draws.fork("value", j)
            if variable.fixed:
                images[:, j] = values[:, j]
            elif isinstance(coder, Ladder):
                average = averages[:, j]
                is_spike = np.r_[coder.spikes, False][coder.code(average)] & np.isin(
                    coder.snap(average), coder.knots
                )
                noise = ndtri(own.uniform("jitter")) * np.minimum(away, _JITTER) * model.embedding.scales[j]
                jittered = coder.snap(average + noise * ~is_spike * (self.target == "barycenter"))
                images[:, j] = np.where(np.isnan(average), images[:, j], jittered)
            else:  # a rare category's text is not stored, so a stand-in is drawn
                codes = coder.code(images[:, j])
                images[:, j] = np.where(
                    codes == coder.rare, coder.recode(values[:, j], codes, own), images[:, j]
                )
        if hides:
            images = decode(variables, values, encode(variables, images), draws, groups, model.weights)
        return np.where((groups == 0)[:, None] & (self.target == "privileged"), values, images)

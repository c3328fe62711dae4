"""Total repair on exact transport plans, for training rows and new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.embedding import Embedding
from fairmap.encoding.strata import Strata
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, notice
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.models.anchors import fit_anchors
from fairmap.models.plans import match
from fairmap.randomness import RowGenerator
from fairmap.table.frames import to_pandas
from fairmap.table.roles import as_list
from fairmap.transport.matching import AverageMatches
from fairmap.transport.step import Batch, Step

MOST_ROWS = 60_000  # the map file holds them all
# Where all groups draw anchors, a slight lean toward the centre is common to them, and spares long moves.
_RELAXATION = {"barycenter": 0.8, "privileged": 1.0}
_JITTER = 0.03  # standard deviations: enough to part equal images, and a thousandth of the variance


@dataclass(kw_only=True, eq=False, repr=False)
class BarycenterRepair(BaseMap):
    """Match rows across groups by optimal transport, and give matched rows their weighted average.

    A category, a blank or a sentinel is taken from one of the matched rows, drawn by the weights. The map
    holds its training rows, so saving it needs ``store_rows=True``.

    Parameters
    ----------
    target : {"barycenter", "privileged"}, default="barycenter"
        Move all groups, or carry the others onto the privileged one.
    repair : {"B", "A"}, default="B"
        B draws one of a row's matches, so all groups get one distribution. A averages over them.
    weights : dict, optional
        Each group's weight, as ``{"Male": 1, "Female": 1}``. By default, its share of the rows.
    allow_copies : bool, default=False
        With the privileged target, hand out the matched person's own values. By default each number is drawn
        afresh near theirs.
    batch_rows : int, default=3000
        A larger table is solved in random batches of this many rows.
    max_iter : int, default=50_000_000
        The solver's limit, past which fitting fails.

    Attributes
    ----------
    batches_ : int
        The number of batches. With one, the plan is exact.

    References
    ----------
    Gordaliza, del Barrio, Gamboa and Loubes (2019). Obtaining fairness using optimal transport theory.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairmap import BarycenterRepair
    >>> table = pd.DataFrame({"sex": list("FFFMMM"), "pay": [10, 21, 30, 50, 41, 30]})
    >>> BarycenterRepair(sensitive="sex", privileged="M").fit_transform(table)["pay"].tolist()
    [20, 31, 40, 40, 31, 20]
    """

    target: str = "barycenter"
    repair: str = "B"
    weights: Mapping[Any, float] | None = None
    allow_copies: bool = False
    batch_rows: int = 3000
    max_iter: int = 50_000_000

    takes_weights: ClassVar[bool] = True
    holds_rows: ClassVar[bool] = True
    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS, "repair": ("A", "B")}
    saved_attributes: ClassVar[tuple[str, ...]] = (*BaseMap.saved_attributes, "batches_")

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        weights, table_rows, onto_privileged = (
            self._group_weights(data),
            len(data),
            self.target == "privileged",
        )
        data = data.as_repeated_rows(self.batch_rows).at_most(MOST_ROWS, rng)
        variables, values = data.variables, data.values
        embedding, strata = Embedding.learn(variables, values), Strata.learn(data)
        points, assigned = embedding.points(variables, values), strata.assign(variables, values)
        unlabelled = embedding.points(variables, values, label=False)
        plans, anchors, owners, self.batches_ = [], [], np.zeros(len(values), int), 1
        for stratum in range(len(strata)):
            members = [
                np.flatnonzero((assigned == stratum) & (data.groups == g)) for g in range(len(weights))
            ]
            plan, batches = match(points, members, weights, self.batch_rows, self.max_iter, rng)
            fitted = [fit_anchors(unlabelled, rows, _RELAXATION[self.target]) for rows in members]
            owners[np.concatenate(members)] = np.concatenate([owner for _, owner in fitted])
            plans.append(plan)
            anchors.append([found for found, _ in fitted])
            self.batches_ = max(self.batches_, batches)
        if self.batches_ > 1:
            notice(
                f"The plan is approximate: it matches {len(values):,} of {table_rows:,} rows, "
                f"in {self.batches_} random batches."
            )
        atoms = np.vstack([atoms for atoms, _ in plans])
        step = AverageMatches(
            values,
            embedding,
            strata,
            anchors,
            weights,
            atoms,
            owners[atoms],
            masses=np.concatenate([masses for _, masses in plans]),
            onto_privileged=onto_privileged,
            averages_atoms=self.repair == "A",
            redraws_values=onto_privileged and not self.allow_copies,
            jitter=0.0 if onto_privileged else _JITTER,
        )
        return [step]

    def facts(self) -> dict[str, Any]:
        exact = "exact" if len(self.groups_) == 2 else "exact between each group and the mean of the others"
        batched = f"approximate: {len(self._step.values):,} rows, matched in {self.batches_} random batches"
        return super().facts() | {"plan": exact if self.batches_ == 1 else batched}

    def split_rows(self, X: Any) -> tuple[Any, Floats]:
        """Total repair B with no draw among a row's matches.

        On the training table the groups' weighted rows are the same, so any classifier has a disparate impact
        of exactly 1.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array

        Returns
        -------
        rows : table
            A mapped row for each match, with the sensitive columns.
        weights : ndarray
            Those of one original row sum to 1.
        """
        mapper, schema, step = self.mapper(), self.schema_, self._step
        frame, rebuild = to_pandas(X, schema.names)
        parsed = mapper.parse(frame)
        values, groups = schema.fold(parsed.values), mapper.fitted.groups_of(parsed.table)
        anchors, _ = step.draw_anchors(
            Batch(schema.variables, values, values, groups, mapper.fitted.row_rng(parsed))
        )
        by_group = [step.atoms_of(anchors, g) for g in range(len(step.weights))]
        matches = [
            order[starts[k] : ends[k]] for k, (order, starts, ends) in enumerate(by_group[g] for g in groups)
        ]
        rows, atoms = np.repeat(np.arange(len(matches)), list(map(len, matches))), np.concatenate(matches)
        row_rng = RowGenerator.keyed(self.seed_, atoms.astype(np.uint64))
        mapped = step.at_atoms(
            Batch(schema.variables, values[rows], values[rows], groups[rows], row_rng), atoms
        )
        after, _ = schema.unfold(parsed.values[rows], mapped, row_rng)
        written = schema.write(mapper.parse(frame.iloc[rows]), after, keep_sensitive=True)
        return rebuild(written), step.masses[atoms] / np.bincount(rows, step.masses[atoms])[rows]

    @property
    def _step(self) -> AverageMatches:
        return cast(AverageMatches, self.fitted_map_.steps[0])

    def _group_weights(self, data: Dataset) -> Floats:
        if self.target == "privileged" or self.weights is None:
            return np.eye(len(data.shares))[0] if self.target == "privileged" else data.shares
        given = self.weights if isinstance(self.weights, Mapping) else {}
        named = {" & ".join(map(as_text, as_list(key))): weight for key, weight in given.items()}
        weights = [named.get(name) for name in data.group_names]
        if not all(isinstance(weight, int | float) and weight >= 0 for weight in weights) or not any(weights):
            raise FairmapError(
                f"`weights` must give a number from 0 up to each group: {listed(data.group_names)}."
            )
        return np.array(weights) / np.sum(np.array(weights))

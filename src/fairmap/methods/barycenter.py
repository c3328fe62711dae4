"""Total repair by exact optimal transport, extended from the training rows to new rows."""

from collections.abc import Mapping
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
from fairmap.methods.settings import BOOLEAN, COUNT, Constraints, one_of
from fairmap.models.anchors import fit_anchors
from fairmap.models.plans import match
from fairmap.randomness import RowGenerator
from fairmap.table.frames import to_pandas
from fairmap.table.roles import as_list
from fairmap.transport.matching import AverageMatches
from fairmap.transport.step import Batch, Step

MOST_ROWS = 60_000  # a larger table is sampled, because the map stores all its training rows
# The relaxation of the anchor weights for each target (see `fit_anchors`). A value below 1 slightly favours central
# rows, which avoids long moves. With the barycenter target all groups draw anchors and share that bias, so it is
# harmless. With the privileged target only the protected groups would have it.
_RELAXATION = {"barycenter": 0.8, "privileged": 1.0}
# The noise on the numbers of a new row, in standard deviations. It is enough to separate rows that map to the same
# point, and adds only about a thousandth to the variance.
_JITTER = 0.03


@dataclass(kw_only=True, eq=False, repr=False)
class BarycenterRepair(BaseMap):
    """Match rows across groups by optimal transport, and replace matched rows with their weighted average.

    Categories, blanks and sentinels (special codes such as -999) cannot be averaged. They are copied from one of the
    matched rows, which is drawn according to the groups' weights. The map contains its training rows, so saving it
    requires ``store_rows=True``.

    Parameters
    ----------
    target : {"barycenter", "privileged"}, default="barycenter"
        "barycenter" moves all groups to their Wasserstein barycenter. "privileged" moves the other groups onto the
        privileged group, and leaves that group unchanged.
    repair : {"B", "A"}, default="B"
        How to treat a row that is matched to several rows. "B" draws one of the matches at random, which gives all
        groups the same distribution. "A" averages over the matches.
    weights : dict, optional
        Each group's weight in the barycenter, such as ``{"Male": 1, "Female": 1}``. By default, a group's weight is its
        share of the rows.
    allow_copies : bool, default=False
        With the privileged target, whether to output the exact values of the matched person. By default, each number is
        redrawn near that person's value.
    batch_rows : int, default=3000
        A table with more rows is split into random batches of about this size, which are matched separately.
    max_iter : int, default=50_000_000
        The iteration limit of the transport solver. Fitting fails if the solver has not converged by then.

    Attributes
    ----------
    batches_ : int
        The number of batches. The transport plan is approximate if there is more than one.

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
    parameter_constraints: ClassVar[Constraints] = {
        "target": one_of(*TARGETS),
        "repair": one_of("A", "B"),
        "allow_copies": BOOLEAN,
        "batch_rows": COUNT,
        "max_iter": COUNT,
    }
    saved_attributes: ClassVar[tuple[str, ...]] = (*BaseMap.saved_attributes, "batches_")

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Solve a transport plan and fit the anchors in each stratum, and return them as one step."""
        weights = self._group_weights(data)
        table_rows = len(data)
        onto_privileged = self.target == "privileged"
        data = data.as_repeated_rows(self.batch_rows).at_most(MOST_ROWS, rng)
        variables, values = data.variables, data.values
        embedding, strata = Embedding.learn(variables, values), Strata.learn(data)
        points, assigned = embedding.points(variables, values), strata.assign(variables, values)
        # A new row may have no label, so anchors are chosen without it.
        unlabelled = embedding.points(variables, values, label=False)
        plans, anchors = [], []
        owners = np.zeros(len(values), int)  # for each training row, the row that serves as its anchor
        self.batches_ = 1
        for stratum in range(len(strata)):
            members = [
                np.flatnonzero((assigned == stratum) & (data.groups == g)) for g in range(len(weights))
            ]
            plan, batches = match(points, members, weights, self.batch_rows, self.max_iter, rng)
            fitted = [fit_anchors(unlabelled, rows, _RELAXATION[self.target]) for rows in members]
            owners[np.concatenate(members)] = np.concatenate([owner for _, owner in fitted])
            plans.append(plan)
            anchors.append([group_anchors for group_anchors, _ in fitted])
            self.batches_ = max(self.batches_, batches)
        if self.batches_ > 1:
            notice(
                f"The transport plan is approximate: {len(values):,} of the table's {table_rows:,} rows were "
                f"matched in {self.batches_} separate random batches. Raise `batch_rows` to use fewer batches."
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
        """Apply total repair B, but return all the matches of each row, with weights, instead of drawing one.

        On the training table, all groups then have the same weighted rows. Any classifier therefore has a disparate
        impact ratio of exactly 1.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows to map, with the sensitive columns.

        Returns
        -------
        rows : table
            One mapped row for each match of each input row. The sensitive columns are included.
        weights : ndarray of shape (n_matches,)
            The weight of each mapped row. The weights that belong to one input row sum to 1.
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
        # Key the random numbers by atom, so that all the rows of one atom make the same draws.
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
        """Return each group's weight in the average, with shape (n_groups,). The weights sum to 1."""
        if self.target == "privileged":
            return np.eye(len(data.shares))[0]
        if self.weights is None:
            return data.shares
        given = self.weights if isinstance(self.weights, Mapping) else {}
        named = {" & ".join(map(as_text, as_list(key))): weight for key, weight in given.items()}
        weights = [named.get(name) for name in data.group_names]
        if not all(isinstance(weight, int | float) and weight >= 0 for weight in weights) or not any(weights):
            raise FairmapError(
                "`weights` must give every group a weight of 0 or more, and at least one group a positive weight. "
                f"The groups are {listed(data.group_names)}."
            )
        return np.array(weights) / np.sum(np.array(weights))

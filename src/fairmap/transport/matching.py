"""The step that replaces matched rows with their weighted average: total repair (Gordaliza et al., 2019)."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.embedding import Embedding
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import decode, encode
from fairmap.stored import stored
from fairmap.transport.anchors import Anchors
from fairmap.transport.step import Batch, Step


@stored("average_matches", version=1)
class AverageMatches(Step):
    """Map rows through a stored optimal transport plan.

    The plan is a list of *atoms*. An atom matches one training row of every group, and has a probability mass. A new
    row first draws a nearby training row of its group as its anchor. It then draws one of the atoms that contain the
    anchor, and becomes the weighted average of that atom's rows.
    """

    values: Floats  # shape (n_training_rows, n_variables)
    embedding: Embedding
    strata: Strata
    anchors: list[list[Anchors]]  # indexed by stratum, then by group
    weights: Floats  # shape (n_groups,): each group's weight in the average
    atoms: Ints  # shape (n_atoms, n_groups): the index of the atom's training row in each group
    owners: Ints  # like `atoms`, but with each row replaced by the anchor that represents its duplicates
    masses: Floats  # shape (n_atoms,)
    onto_privileged: bool  # whether privileged rows stay unchanged
    # True for repair A, which averages over all of an anchor's atoms. False for repair B, which uses the drawn atom.
    averages_atoms: bool
    # Whether values are redrawn within the bins of the matched row, so that no person's exact values are published.
    redraws_values: bool
    # The largest scale of the noise that is added to a new row's numbers, in standard deviations. Without noise, all
    # the rows that draw the same atom would get identical numbers.
    jitter: float

    def apply(self, batch: Batch) -> Floats:
        """Draw an anchor and an atom for each row, and return the mapped values: shape (n_rows, n_variables)."""
        result = batch.values.copy()
        moving = batch.groups >= (1 if self.onto_privileged else 0)
        batch = batch[moving]
        anchors, distances = self.draw_anchors(batch)
        atoms, means = np.zeros(len(anchors), int), np.full_like(batch.values, np.nan)
        for g in np.unique(batch.groups):
            rows = batch.groups == g
            order, starts, ends = self.atoms_of(anchors[rows], g)
            cumulative = np.r_[0, np.cumsum(self.masses[order])]
            anchor_masses = cumulative[ends] - cumulative[starts]
            drawn_mass = cumulative[starts] + batch.row_rng[rows].uniform("atom") * anchor_masses
            atoms[rows] = order[np.clip(np.searchsorted(cumulative, drawn_mass) - 1, starts, ends - 1)]
            if self.averages_atoms:
                means[rows] = self._means(self._averages(batch, order), order, starts, ends)
        result[moving] = self.at_atoms(batch, atoms, means, distances)
        return result

    def draw_anchors(self, batch: Batch) -> tuple[Ints, Floats]:
        """Return each row's anchor, as an index into the training rows, and the row's distance from it.

        Both arrays have shape (n_rows,). An anchor comes from the same stratum and group as the row.
        """
        variables, groups = batch.variables, batch.groups
        strata = self.strata.assign(variables, batch.values)
        picked, distances = np.zeros_like(groups), np.zeros(len(groups))
        for stratum, g in np.unique(np.column_stack([strata, groups]), axis=0):
            rows, anchors = (strata == stratum) & (groups == g), self.anchors[stratum][g]
            anchor_points, row_points = (
                self.embedding.points(variables, values, label=False)
                for values in (self.values[anchors.rows], batch.values[rows])
            )
            choices, distances[rows] = anchors.draw(anchor_points, row_points, batch.row_rng[rows])
            picked[rows] = anchors.rows[choices]
        return picked, distances

    def atoms_of(self, anchors: Ints, group: int) -> tuple[Ints, Ints, Ints]:
        """Find the atoms that contain each of these anchors of one group.

        Returns `order`, `starts` and `ends`, such that the atoms of `anchors[i]` are `order[starts[i] : ends[i]]`.
        """
        order = np.argsort(self.owners[:, group], kind="stable")
        owners = self.owners[order, group]
        return order, np.searchsorted(owners, anchors), np.searchsorted(owners, anchors, "right")

    def at_atoms(self, batch: Batch, atoms: Ints, means: Floats | None = None, distances: Any = 0) -> Floats:
        """Return the mapped values, with shape (n_rows, n_variables), given the index of each row's atom.

        Numbers are averaged over the atom's rows. A category, a blank or a sentinel cannot be averaged, so it is copied
        from one of those rows, which is drawn by the groups' weights.

        For repair A, `means` has the shape of the result, and replaces the averages wherever both exist. `distances`
        holds each row's distance from its anchor. It limits the jitter, so a training row gets none.
        """
        variables, values, groups = batch.variables, batch.values, batch.groups
        donors = np.searchsorted(np.cumsum(self.weights)[:-1], batch.row_rng.uniform("donor"))
        mapped, averages = self.values[self.atoms[atoms, donors]], self._averages(batch, atoms)
        if means is not None:
            averages = np.where(np.isnan(means) | np.isnan(averages), averages, means)
        for j, variable in enumerate(variables):
            encoder, average = variable.encoder, averages[:, j]
            row_rng = batch.row_rng.fork("value", j)
            if variable.fixed:
                mapped[:, j] = values[:, j]
            elif isinstance(encoder, Discretiser):
                # A spike is a value so common that it fills a bin. Real rows repeat it, so it gets no jitter.
                in_spike = np.r_[encoder.spikes, False][encoder.code(average)]
                is_spike = in_spike & np.isin(encoder.snap(average), encoder.support)
                noise = (
                    ndtri(row_rng.uniform("jitter"))
                    * np.minimum(distances, self.jitter)
                    * self.embedding.scales[j]
                )
                mapped[:, j] = np.where(
                    np.isnan(average), mapped[:, j], encoder.snap(average + noise * ~is_spike)
                )
            else:
                # The map does not store the text of a rare category, so a substitute is drawn for it.
                codes = encoder.code(mapped[:, j])
                mapped[:, j] = np.where(
                    codes == encoder.rare, encoder.recode(values[:, j], codes, row_rng), mapped[:, j]
                )
        if self.redraws_values:
            mapped = decode(variables, values, encode(variables, mapped), batch.row_rng, groups, self.weights)
        return np.where((groups == 0)[:, None] & self.onto_privileged, values, mapped)

    def _averages(self, batch: Batch, atoms: Ints) -> Floats:
        """Return the weighted average of each atom's rows, with shape (len(atoms), n_variables).

        The average is NaN for a categorical variable, and wherever a row with a positive weight has a blank or a
        sentinel.
        """
        averages = np.full((len(atoms), len(batch.variables)), np.nan)
        weighted_groups = np.flatnonzero(self.weights)
        for j, variable in enumerate(batch.variables):
            if isinstance(variable.encoder, Discretiser):
                matched_values = self.values[:, j][self.atoms[atoms][:, weighted_groups]]
                averages[:, j] = (
                    np.where(variable.encoder.is_amount(matched_values), matched_values, np.nan)
                    @ self.weights[weighted_groups]
                )
        return averages

    def _means(self, averages: Floats, order: Ints, starts: Ints, ends: Ints) -> Floats:
        """Return the mass-weighted mean of `averages` over the atoms of each anchor, skipping NaN.

        `order`, `starts` and `ends` come from `atoms_of`, and `averages` has one row for each atom in `order`. The
        result has shape (len(starts), n_variables).
        """
        masses = self.masses[order, None] * ~np.isnan(averages)
        boundaries = np.unique(np.r_[starts, ends[ends < len(order)]])
        sums, totals = (
            np.add.reduceat(part, boundaries) for part in (np.nan_to_num(averages) * masses, masses)
        )
        return (sums / np.where(totals > 0, totals, np.nan))[np.searchsorted(boundaries, starts)]

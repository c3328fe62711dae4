"""The step that gives matched rows their weighted average: total repair (Gordaliza et al., 2019)."""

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
    """A row draws a training row of its group as its anchor, and then one of the plan's atoms that hold it."""

    values: Floats  # the training rows
    embedding: Embedding
    strata: Strata
    anchors: list[list[Anchors]]  # strata x groups
    weights: Floats  # of each group
    atoms: Ints  # atoms x groups: a training row of each
    owners: Ints  # the same, with equal rows replaced by their anchor
    masses: Floats  # of each atom
    onto_privileged: bool
    averages_atoms: bool  # repair A; repair B takes the one that was drawn
    redraws_values: bool  # within the matched row's bins, so that nobody's exact values are handed out
    jitter: float  # the most noise on a new row's numbers, in standard deviations, lest they recur

    def apply(self, batch: Batch) -> Floats:
        result, moving = batch.values.copy(), batch.groups >= self.onto_privileged
        batch = batch[moving]
        anchors, distances = self.draw_anchors(batch)
        atoms, means = np.zeros(len(anchors), int), np.full_like(batch.values, np.nan)
        for g in np.unique(batch.groups):
            rows = batch.groups == g
            order, starts, ends = self.atoms_of(anchors[rows], g)
            total = np.r_[0, np.cumsum(self.masses[order])]
            reached = total[starts] + batch.row_rng[rows].uniform("atom") * (total[ends] - total[starts])
            atoms[rows] = order[np.clip(np.searchsorted(total, reached) - 1, starts, ends - 1)]
            if self.averages_atoms:
                means[rows] = self._means(self._averages(batch, order), order, starts, ends)
        result[moving] = self.at_atoms(batch, atoms, means, distances)
        return result

    def draw_anchors(self, batch: Batch) -> tuple[Ints, Floats]:
        """Each row's anchor, as a training row, and its distance from it."""
        variables, groups = batch.variables, batch.groups
        strata, picked, distances = (
            self.strata.assign(variables, batch.values),
            groups * 0,
            np.zeros(len(groups)),
        )
        for stratum, g in np.unique(np.column_stack([strata, groups]), axis=0):
            rows, anchors = (strata == stratum) & (groups == g), self.anchors[stratum][g]
            known, new = (
                self.embedding.points(variables, values, label=False)
                for values in (self.values[anchors.rows], batch.values[rows])
            )
            places, distances[rows] = anchors.draw(known, new, batch.row_rng[rows])
            picked[rows] = anchors.rows[places]
        return picked, distances

    def atoms_of(self, anchors: Ints, group: int) -> tuple[Ints, Ints, Ints]:
        """All atoms, sorted by their anchor in a group; and where those of each given anchor start and end."""
        order = np.argsort(self.owners[:, group], kind="stable")
        owners = self.owners[order, group]
        return order, np.searchsorted(owners, anchors), np.searchsorted(owners, anchors, "right")

    def at_atoms(self, batch: Batch, atoms: Ints, means: Floats | None = None, distances: Any = 0) -> Floats:
        """Numbers are averaged. A category, a blank or a sentinel comes from one of the atom's rows."""
        variables, values, groups = batch.variables, batch.values, batch.groups
        donors = np.searchsorted(np.cumsum(self.weights)[:-1], batch.row_rng.uniform("donor"))
        mapped, averages = self.values[self.atoms[atoms, donors]], self._averages(batch, atoms)
        if means is not None:
            averages = np.where(np.isnan(means) | np.isnan(averages), averages, means)
        for j, variable in enumerate(variables):
            encoder, row_rng, average = variable.encoder, batch.row_rng.fork("value", j), averages[:, j]
            if variable.fixed:
                mapped[:, j] = values[:, j]
            elif isinstance(encoder, Discretiser):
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
            else:  # a rare category's text is not stored, so a stand-in is drawn
                codes = encoder.code(mapped[:, j])
                mapped[:, j] = np.where(
                    codes == encoder.rare, encoder.recode(values[:, j], codes, row_rng), mapped[:, j]
                )
        if self.redraws_values:
            mapped = decode(variables, values, encode(variables, mapped), batch.row_rng, groups, self.weights)
        return np.where((groups == 0)[:, None] & self.onto_privileged, values, mapped)

    def _averages(self, batch: Batch, atoms: Ints) -> Floats:
        """Each atom's weighted average, or NaN where one of its cells is no amount."""
        averages, weighted = np.full((len(atoms), len(batch.variables)), np.nan), np.flatnonzero(self.weights)
        for j, variable in enumerate(batch.variables):
            if isinstance(variable.encoder, Discretiser):
                cells = self.values[:, j][self.atoms[atoms][:, weighted]]
                averages[:, j] = (
                    np.where(variable.encoder.is_amount(cells), cells, np.nan) @ self.weights[weighted]
                )
        return averages

    def _means(self, averages: Floats, order: Ints, starts: Ints, ends: Ints) -> Floats:
        """The mean of those averages over each anchor's atoms."""
        masses = self.masses[order, None] * ~np.isnan(averages)
        firsts = np.unique(np.r_[starts, ends[ends < len(order)]])
        sums, totals = (np.add.reduceat(part, firsts) for part in (np.nan_to_num(averages) * masses, masses))
        return (sums / np.where(totals > 0, totals, np.nan))[np.searchsorted(firsts, starts)]

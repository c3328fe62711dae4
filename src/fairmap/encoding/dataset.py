"""A table as numeric arrays. The table is parsed once, and both the methods and the audit read the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable
from fairmap.messages import FairmapError, notice, quoted
from fairmap.table.groups import BLANK
from fairmap.table.weights import effective_rows


@dataclass(frozen=True)
class Dataset:
    """The encoded rows of a table. `values` and the arrays after it have one entry for each row."""

    variables: Sequence[Variable]
    group_names: Sequence[str]  # the privileged group comes first
    shares: Floats  # each group's share of the whole table, even if these rows are only a sample
    values: Floats  # shape (n_rows, n_variables), with NaN for a blank
    groups: Ints  # an index into `group_names`
    people: Ints  # a person number, which is equal for all the rows of one person
    copies: Ints  # 0, except that the further copies of a row that resampling repeats get 1, 2, ...
    weights: Floats  # how many people, or rows of a larger table, each row represents
    # The outcome as a number: 1 for the favourable value and 0 for any other, or else an amount. NaN for a blank.
    label: Floats | None
    # For each continuous sensitive column, each group's position along it, with shape (n_groups,).
    positions: Sequence[Floats] = ()

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Ints | Mask) -> Self:
        return replace(
            self,
            values=self.values[rows],
            groups=self.groups[rows],
            people=self.people[rows],
            copies=self.copies[rows],
            weights=self.weights[rows],
            label=None if self.label is None else self.label[rows],
        )

    @property
    def is_panel(self) -> bool:
        """Whether some people have several different rows. Exact duplicates of a record do not count."""
        return any(variable.drawn_apart for variable in self.variables)

    def with_known_groups(self) -> tuple[Self, list[int]]:
        """Drop the protected groups that have a blank sensitive value, together with their rows.

        Returns the smaller dataset, and a list that gives each original group's index in it, or -1 for a dropped group.
        """
        is_known = np.array(
            [g == 0 or BLANK not in name.split(" & ") for g, name in enumerate(self.group_names)]
        )
        if is_known.sum() < 2:
            raise FairmapError(
                f"Every row is in the group {quoted(self.group_names[0])} or has a blank sensitive value, so there "
                "is no second group to compare with. Check that `sensitive` names the right column."
            )
        if not is_known.all():
            notice(
                f"{(~is_known[self.groups]).sum():,} rows have a blank group, so they are not used to fit the map."
            )
        numbers, known = np.where(is_known, np.cumsum(is_known) - 1, -1), self[is_known[self.groups]]
        names, shares = list(compress(self.group_names, is_known)), self.shares[is_known]
        known = replace(
            known,
            group_names=names,
            shares=shares / shares.sum(),
            groups=numbers[known.groups],
            positions=[p[is_known] for p in self.positions],
        )
        return known, numbers.tolist()

    def weighted(self, weights: Floats) -> Self:
        """Return the dataset with these row weights, and with the groups' shares recomputed from them."""
        totals = np.bincount(self.groups, weights)
        return replace(self, weights=weights, shares=totals / totals.sum())

    def as_effective_sample(self) -> Self:
        """Resample each group to unweighted rows, as many as its effective sample size (Kish).

        A model that is fitted on the result neither overstates nor understates the evidence in the weighted rows.
        """
        return self._resampled(
            [effective_rows(self.weights[self.groups == g]) for g in range(len(self.shares))]
        )

    def as_repeated_rows(self, most: int) -> Self:
        """Return unweighted rows, in which each row is repeated as many times as its weight.

        If the weights are fractional or sum to more than `most`, the rows of each group are repeated in proportion to
        their weights instead. The total is then about `most`, or the present number of rows if that is larger.
        """
        if not (self.weights % 1).any() and self.weights.sum() <= most:
            return self._resampled(np.bincount(self.groups, self.weights).tolist())
        return self._resampled((np.bincount(self.groups) * max(most / len(self), 1)).tolist())

    def _resampled(self, sizes: Sequence[float]) -> Self:
        """Draw `sizes[g]` unweighted rows from each group g, in proportion to the weights.

        This is systematic sampling, so a row's number of copies is within one of its expected number. If all weights
        are equal, the dataset is returned unchanged.
        """
        if not np.ptp(self.weights):
            return self
        counts = np.zeros(len(self), int)
        for g, size in enumerate(sizes):
            totals = np.cumsum(self.weights[self.groups == g])
            counts[self.groups == g] = np.diff(np.rint(totals * (round(size) / totals[-1])), prepend=0)
        rows = np.repeat(np.arange(len(self)), counts)
        copies = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return replace(self[rows], weights=np.ones(len(rows)), copies=copies)

    def at_most(self, rows: int, rng: np.random.Generator) -> Self:
        """Return a random sample of at most `rows` rows, by capping every group at the same size.

        Groups under the cap keep all their rows. In the other groups, the weights are raised to make up for the rows
        that were dropped.
        """
        if len(self) <= rows:
            return self
        counts = np.bincount(self.groups)
        cap = max(c for c in np.linspace(1, rows, 200).astype(int) if np.minimum(counts, c).sum() <= rows)
        members = (rng.permutation(np.flatnonzero(self.groups == g))[:cap] for g in range(len(counts)))
        kept = self[np.sort(np.concatenate(list(members)))]
        return replace(kept, weights=kept.weights * np.maximum(counts / cap, 1)[kept.groups])

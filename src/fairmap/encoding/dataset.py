"""A table as arrays. It is parsed once, and both the methods and the audit read it."""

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
    variables: Sequence[Variable]
    group_names: Sequence[str]  # the privileged group first
    shares: Floats  # of each group in the whole table, of which these rows may be a sample
    values: Floats  # rows x variables, NaN for a blank
    groups: Ints
    people: Ints  # equal for the rows of one person
    copies: Ints  # 0, but counting up where a weight has repeated a row
    weights: Floats  # the people, or the rows of a larger table, that each row stands for
    label: Floats | None  # the outcome as a number: 1 for the favourable value, or an amount; NaN for a blank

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
        """Whether some people have rows that differ. Records that were entered twice make no panel."""
        return any(variable.drawn_apart for variable in self.variables)

    def with_known_groups(self) -> tuple[Self, list[int]]:
        """Without the rows whose group is blank. Also each group's number in the result, or -1."""
        is_known = np.array(
            [g == 0 or BLANK not in name.split(" & ") for g, name in enumerate(self.group_names)]
        )
        if is_known.sum() < 2:
            raise FairmapError(
                f"Every row is in the group {quoted(self.group_names[0])} or has a blank one, so there is nothing "
                "to compare. Check `sensitive`."
            )
        if not is_known.all():
            notice(
                f"{(~is_known[self.groups]).sum():,} rows have a blank group, and take no part in the fit."
            )
        numbers, known = np.where(is_known, np.cumsum(is_known) - 1, -1), self[is_known[self.groups]]
        names, shares = list(compress(self.group_names, is_known)), self.shares[is_known]
        known = replace(known, group_names=names, shares=shares / shares.sum(), groups=numbers[known.groups])
        return known, numbers.tolist()

    def weighted(self, weights: Floats) -> Self:
        totals = np.bincount(self.groups, weights)
        return replace(self, weights=weights, shares=totals / totals.sum())

    def as_effective_sample(self) -> Self:
        """Unweighted rows, as many as the weighted ones are worth, so that a model weighs its evidence rightly."""
        return self._resampled(
            [effective_rows(self.weights[self.groups == g]) for g in range(len(self.shares))]
        )

    def as_repeated_rows(self, most: int) -> Self:
        """Each row as many times as its weight. Where that takes fractions or too many rows, in proportion."""
        if not (self.weights % 1).any() and self.weights.sum() <= most:
            return self._resampled(np.bincount(self.groups, self.weights).tolist())
        return self._resampled((np.bincount(self.groups) * max(most / len(self), 1)).tolist())

    def _resampled(self, sizes: Sequence[float]) -> Self:
        """Systematic sampling within each group: a row's copies are within one of its due."""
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
        """A random sample that thins the large groups and spares the small ones."""
        if len(self) <= rows:
            return self
        counts = np.bincount(self.groups)
        cap = max(c for c in np.linspace(1, rows, 200).astype(int) if np.minimum(counts, c).sum() <= rows)
        members = (rng.permutation(np.flatnonzero(self.groups == g))[:cap] for g in range(len(counts)))
        kept = self[np.sort(np.concatenate(list(members)))]
        return replace(kept, weights=kept.weights * np.maximum(counts / cap, 1)[kept.groups])

"""Keep values that only a few protected people have out of a published table.

A map does not store rare values, so it cannot know which groups have them, and may leave one unchanged in a
protected row. That value would reveal the person's group. `run` can check for this, because it sees the table
itself.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.binning import FEW_VALUES
from fairmap.methods.matching import with_cells_of
from fairmap.models.matching_space import ParsedRows
from fairmap.table.columns import Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.table import Table
from fairmap.transport.exact_matching import BATCH_PEOPLE
from fairmap.transport.outliers import widened
from fairmap.transport.schema import Schema


@dataclass(frozen=True)
class RareValueGuard:
    """Replaces each protected row that still has such a rare value by the nearest privileged row."""

    groups: Groups
    columns: list[Column]  # the columns that the map may change
    # For each column: it is categorical, or has at most `FEW_VALUES` distinct numbers.
    is_discrete: list[bool]
    # For each column, what may be published: the allowed values if it is discrete, and otherwise [lowest, highest].
    allowed: list[Floats]
    donors: pd.DataFrame  # a sample of the mapped table's privileged rows, from which replacements are taken
    decimal: str | None
    date_order: str | None

    @classmethod
    def learn(cls, schema: Schema, original: Table, mapped: pd.DataFrame) -> "RareValueGuard":
        """Learn which values may be published from `mapped`, which has the rows of `original` after mapping."""
        columns = [column for column in schema.columns if column.name not in schema.roles.fixed]
        is_privileged = schema.groups.assign(original) == 0
        people = people_of(original, schema.roles)
        rows = ParsedRows.read(original.like(mapped), columns)
        is_discrete = (
            rows.is_category | (pd.DataFrame(rows.values).nunique().to_numpy() <= FEW_VALUES)
        ).tolist()
        allowed = [
            (_allowed_categories if discrete else _allowed_range)(values, is_privileged, people)
            for values, discrete in zip(rows.values.T, is_discrete, strict=True)
        ]
        donors = mapped[is_privileged]
        donors = donors.sample(min(len(donors), BATCH_PEOPLE), random_state=0)
        conventions = original.conventions
        return cls(
            schema.groups, columns, is_discrete, allowed, donors, conventions.decimal, conventions.date_order
        )

    def apply(self, original: pd.DataFrame, mapped: pd.DataFrame) -> pd.DataFrame:
        """Return `mapped`, with the mapped columns of each protected row that has a rare value taken from a donor.

        `original` has the same rows before mapping, and supplies their groups.
        """
        rows = self._parsed(mapped)
        is_rare = np.full(len(mapped), False)
        for values, discrete, allowed in zip(rows.values.T, self.is_discrete, self.allowed, strict=True):
            if discrete:
                is_rare |= ~np.isin(values, allowed) & ~np.isnan(values)
            else:
                is_rare |= (values < allowed[0]) | (values > allowed[1])
        is_rare &= self.groups.assign(Table(original, self.decimal, self.date_order)) > 0
        if not is_rare.any():
            return mapped
        sources = np.arange(len(mapped))
        sources[is_rare] = len(mapped) + self._nearest_donors(rows.values[is_rare])
        replacements = pd.concat([mapped, self.donors]).iloc[sources]
        return with_cells_of(replacements, mapped, [column.name for column in self.columns])

    def _parsed(self, frame: pd.DataFrame) -> ParsedRows:
        return ParsedRows.read(Table(frame, self.decimal, self.date_order), self.columns)

    def _nearest_donors(self, values: Floats) -> Ints:
        """Return the position in `donors` of the nearest donor to each row of `values`, shaped (n_rows, n_columns)."""
        donors = self._parsed(self.donors)
        points = ParsedRows(np.vstack([donors.values, values]), donors.is_category).points()
        # `of_people` makes one point from all the rows of a person, so every row is passed as a separate person.
        # `points` holds the donors (the candidate replacement rows) first, and then the rows to be replaced.
        positions = np.arange(len(points.amounts))[:, None]
        n_donors = len(self.donors)
        batches = np.array_split(positions[n_donors:], len(values) // BATCH_PEOPLE + 1)
        candidates = points.of_people(positions[:n_donors])
        return np.concatenate([points.of_people(batch).costs(candidates).argmin(axis=1) for batch in batches])


def _allowed_categories(values: Floats, is_privileged: Mask, people: Ints) -> Floats:
    """Return the values that at least `RARE_BELOW` people have, or that any privileged person has."""
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct[(count_people(codes, people) >= RARE_BELOW) | (np.bincount(codes, is_privileged) > 0)]


def _allowed_range(values: Floats, is_privileged: Mask, people: Ints) -> Floats:
    """Return the [lowest, highest] number that may be published.

    The range covers every privileged value, and reaches as far as at least `RARE_BELOW` people do on each side. A
    margin is then added at both ends.
    """
    by_person = pd.Series(values).groupby(people)
    reached = [by_person.min().nsmallest(RARE_BELOW).max(), by_person.max().nlargest(RARE_BELOW).min()]
    ends = pd.Series([*reached, *values[is_privileged]]).agg(["min", "max"])
    return widened(ends.to_numpy())

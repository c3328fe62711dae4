"""Keep a value that only a few protected people have out of a published table.

A map stores no such value, so it cannot know who holds one, and it may leave one in place. `run` has the whole
table at hand, and can.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.binning import FEW_VALUES
from fairmap.encoding.schema import Schema
from fairmap.methods.matching import with_cells_of
from fairmap.models.matching_space import ParsedRows
from fairmap.table.columns import Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.table import Table
from fairmap.transport.exact_matching import BATCH_PEOPLE
from fairmap.transport.outliers import widened


@dataclass(frozen=True)
class RareValueGuard:
    """Replaces a protected row that would publish such a value by the nearest privileged row."""

    groups: Groups
    columns: list[Column]  # the mapped ones
    is_discrete: list[bool]  # of each column: categories, or so few numbers that each is one
    # For each column: the values that may be published if it is discrete, and otherwise the lowest and the highest.
    allowed: list[Floats]
    donors: pd.DataFrame  # privileged rows, as they are written
    decimal: str | None
    date_order: str | None

    @classmethod
    def learn(cls, schema: Schema, original: Table, mapped: pd.DataFrame) -> "RareValueGuard":
        columns = [column for column in schema.columns if column.name not in schema.roles.fixed]
        is_privileged, people = schema.groups.assign(original) == 0, people_of(original, schema.roles)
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
        """`mapped` holds the rows of `original` as the map writes them."""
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
        cells = pd.concat([mapped, self.donors]).iloc[sources]
        return with_cells_of(cells, mapped, [column.name for column in self.columns])

    def _parsed(self, frame: pd.DataFrame) -> ParsedRows:
        return ParsedRows.read(Table(frame, self.decimal, self.date_order), self.columns)

    def _nearest_donors(self, values: Floats) -> Ints:
        donors = self._parsed(self.donors)
        points = ParsedRows(np.vstack([donors.values, values]), donors.is_category).points()
        places, size = np.arange(len(points.amounts))[:, None], len(self.donors)
        batches = np.array_split(places[size:], len(values) // BATCH_PEOPLE + 1)
        candidates = points.of_people(places[:size])
        return np.concatenate([points.of_people(batch).costs(candidates).argmin(axis=1) for batch in batches])


def _allowed_categories(values: Floats, is_privileged: Mask, people: Ints) -> Floats:
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct[(count_people(codes, people) >= RARE_BELOW) | (np.bincount(codes, is_privileged) > 0)]


def _allowed_range(values: Floats, is_privileged: Mask, people: Ints) -> Floats:
    """A margin around the amounts that a privileged person has, or that enough people reach."""
    by_person = pd.Series(values).groupby(people)
    reached = [by_person.min().nsmallest(RARE_BELOW).max(), by_person.max().nlargest(RARE_BELOW).min()]
    ends = pd.Series([*reached, *values[is_privileged]]).agg(["min", "max"])
    return widened(ends.to_numpy())

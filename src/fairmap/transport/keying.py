"""What keys a row's random numbers, where it has no id."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.schema import Parsed, Schema
from fairmap.encoding.variables import Variable, encode
from fairmap.randomness import Keys, RowGenerator, text_keys, value_keys
from fairmap.stored import stored
from fairmap.table.text.words import word_key


@stored("row_density", added={"log_floors": {"pairs": []}})
class RowDensity:
    """A Chow-Liu tree over the codes: each variable's distribution given one other."""

    parents: dict[int, int]  # the root is its own
    log_tables: dict[int, Floats]  # its parent's codes x its own
    log_limit: float  # a likelier row is expected to have equals
    log_floors: dict[int, Floats]  # for a number, by code: any value's share of it, were all as likely

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        """The least that parts rows which are alike by chance: their codes, or their values, or also their places.

        So a record has one image wherever it stands, and an edit within a bin redraws nothing.
        """
        variables, values = schema.variables, schema.fold(parsed.values)
        read, codes = sorted(self.parents), encode(variables, values)
        of_codes = sum(self.log_tables[j][codes[:, self.parents[j]], codes[:, j]] for j in read)
        shares = {j: _log_share_of_code(variables[j], values[:, j], codes[:, j]) for j in read}
        shares |= {j: np.maximum(shares[j], floors[codes[:, j]]) for j, floors in self.log_floors.items()}
        of_values = of_codes + sum(shares.values())
        exact = value_keys(values[:, read])
        placed = (
            exact
            if positions is None
            else value_keys(
                np.column_stack(
                    [values[:, read], positions >> np.uint64(32), positions & np.uint64(2**32 - 1)]
                )
            )
        )
        coarse = value_keys(codes[:, read].astype(float))
        return np.where(
            of_values > self.log_limit, placed, np.where(of_codes > self.log_limit, exact, coarse)
        )


@stored("cell_keys")
class CellKeys:
    """For a map that reads so few columns that only the carried ones can tell its rows apart."""

    columns: list[str]  # carried ones; a table may lack some
    by_place: bool  # even with those, many training rows were equal

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        table, parts = parsed.table, [value_keys(parsed.values)]
        for cells in (table.cells(name) for name in self.columns if table.header.find(name)):
            parts.append(text_keys(map(word_key, cells.texts))[cells.index])
        return RowGenerator.keyed(
            0, *parts, *[positions] if self.by_place and positions is not None else []
        ).keys


@stored("person_keys")
class PersonKeys:
    """For a table in which one column names the person, though it is no id. A table may lack it."""

    column: str

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        own = schema.row_keys(parsed.table, parsed.values)
        if not parsed.table.header.find(self.column):
            return own
        cells = parsed.table.cells(self.column)
        is_named = np.array(list(map(bool, cells.texts)))[cells.index]
        return np.where(is_named, text_keys(map(word_key, cells.texts))[cells.index], own)


Keying = RowDensity | CellKeys | PersonKeys


def _log_share_of_code(variable: Variable, values: Floats, codes: Ints) -> Floats:
    """A value that is not known to recur has none, unless its code has no values to tell apart."""
    known, known_codes, weights, fresh = variable.encoder.items()
    totals = np.bincount(known_codes, weights + fresh, variable.encoder.size)
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    shares = np.where(known[places] == values, weights[places], 0) if len(known) else 0 * codes
    is_whole = np.isnan(values) | (isinstance(variable.encoder, CategoryEncoder) & (totals[codes] == 0))
    return np.log(np.where(is_whole, 1, shares / np.maximum(totals[codes], 1e-300)) + 1e-300)

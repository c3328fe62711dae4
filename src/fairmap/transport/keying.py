"""Ways to derive the key that seeds a row's random numbers, for tables without an id column.

Each class has a method `keys`, which returns one key for each parsed row. Its argument `positions` holds a key for each
row's index label or position in the file, or is None if positions must not be used.
"""

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import middles
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, encode
from fairmap.randomness import Keys, RowGenerator, text_keys, value_keys
from fairmap.stored import stored
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.transport.schema import Parsed, Schema

#: Up to this share of the rows may be identical to other rows, and so be treated identically, without causing a visible
#: gap between the groups.
FEW_EQUALS = 0.05


@stored("row_density", added={"log_floors": {"pairs": []}, "wide_bins": 0})
class RowDensity:
    """A rough model of how probable a row is, which decides how much of the row goes into its key.

    The model is a Chow-Liu tree over the codes: it gives the distribution of each variable given one parent variable.
    """

    parents: dict[int, int]  # variable -> its parent; the root has itself as parent
    # Variable -> log P(code | parent's code), with shape (n_parent_codes, n_codes).
    log_tables: dict[int, Floats]
    log_limit: float  # a row with a higher log probability is likely to equal other rows by chance
    # Numeric variable -> for each code, a lower bound on log P(value | code). The bound is the probability that a value
    # would have if all the possible values in the bin were equally likely.
    log_floors: dict[int, Floats]
    # A number's bins are merged into about this many for the widest key. It is 0 in older maps, which have no such key.
    wide_bins: int = 4

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        """Key each row by the least information that separates it from rows that resemble it by chance.

        - A row that is improbable even with its numbers in a few wide bins is keyed by those bins.
        - Any other row whose codes are improbable is keyed by its codes.
        - A row whose codes are probable, but whose exact values are not, is keyed by its values.
        - A row whose exact values are probable too is keyed by its values and its position.

        An unusual record thus gets the same mapped row wherever it stands in the table, and an edit that stays within a
        bin does not change its random numbers. Returns keys with shape (n_rows,).
        """
        variables, values = schema.variables, schema.fold(parsed.values)
        modelled, codes = sorted(self.parents), encode(variables, values)
        log_p_codes = sum(self.log_tables[j][codes[:, self.parents[j]], codes[:, j]] for j in modelled)
        log_shares = {j: _log_share_of_code(variables[j], values[:, j], codes[:, j]) for j in modelled}
        log_shares |= {
            j: np.maximum(log_shares[j], floors[codes[:, j]]) for j, floors in self.log_floors.items()
        }
        log_p_values = log_p_codes + sum(log_shares.values())
        by_values = value_keys(values[:, modelled])
        # A float cannot hold a 64-bit position exactly, so the position is hashed as two 32-bit halves.
        by_position = (
            by_values
            if positions is None
            else value_keys(
                np.column_stack(
                    [values[:, modelled], positions >> np.uint64(32), positions & np.uint64(2**32 - 1)]
                )
            )
        )
        by_codes = value_keys(codes[:, modelled].astype(float))
        if self.wide_bins:
            wide_codes, log_p_wide = codes.copy(), log_p_codes
            for j in modelled:
                if isinstance(encoder := variables[j].encoder, Discretiser) and encoder.bins > self.wide_bins:
                    wide, widths = (middles(encoder) * self.wide_bins).astype(int), np.diff(encoder.edges)
                    wide_codes[:, j] = np.r_[wide, -1][codes[:, j]]
                    log_p_wide = (
                        log_p_wide + np.r_[np.log(np.bincount(wide, widths)[wide] / widths), 0][codes[:, j]]
                    )
            by_codes = np.where(
                log_p_wide > self.log_limit, by_codes, value_keys(wide_codes[:, modelled].astype(float))
            )
        return np.where(
            log_p_values > self.log_limit,
            by_position,
            np.where(log_p_codes > self.log_limit, by_values, by_codes),
        )


@stored("cell_keys")
class CellKeys:
    """Key each row by its values and by the text of its carried columns.

    This suits a map that reads so few columns that only the carried ones can distinguish its rows.
    """

    columns: list[str]  # the names of the carried columns; those that a table lacks are skipped
    by_place: bool  # also use the row's position, because many training rows were equal even in these columns

    @classmethod
    def learn(cls, schema: Schema, table: Table) -> "CellKeys":
        """Key each row by its values and its carried columns, and also by its position if many rows are still equal."""
        keys = cls(schema.roles.keep, False).keys(schema, schema.parse(table), None)
        return cls(schema.roles.keep, bool(len(pd.unique(keys)) < (1 - FEW_EQUALS) * len(keys)))

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        table, parts = parsed.table, [value_keys(parsed.values)]
        for cells in (table.cells(name) for name in self.columns if table.header.find(name)):
            parts.append(text_keys(map(word_key, cells.texts))[cells.index])
        if self.by_place and positions is not None:
            parts.append(positions)
        return RowGenerator.keyed(0, *parts).keys


@stored("person_keys")
class PersonKeys:
    """Key each row by a column that identifies the person, although it was not declared as the id.

    Where that column is blank or absent, a row is keyed by its values.
    """

    column: str  # The column's name.

    def keys(self, schema: Schema, parsed: Parsed, positions: Keys | None) -> Keys:
        by_values = schema.row_keys(parsed.table, parsed.values)
        if not parsed.table.header.find(self.column):
            return by_values
        cells = parsed.table.cells(self.column)
        is_named = cells.is_filled[cells.index]
        return np.where(is_named, text_keys(map(word_key, cells.texts))[cells.index], by_values)


Keying = RowDensity | CellKeys | PersonKeys


def _log_share_of_code(variable: Variable, values: Floats, codes: Ints) -> Floats:
    """Return log P(value | code) for each of one variable's `values`, with shape (n_rows,).

    The probability is 1 for a blank, and for a categorical code that is not divided into several known values. It is
    practically 0 for any other value that is not known to recur.
    """
    known, known_codes, weights, unseen_weights = variable.encoder.items()
    totals = np.bincount(known_codes, weights + unseen_weights, variable.encoder.size)
    positions = np.searchsorted(known, values).clip(max=len(known) - 1)
    shares = np.where(known[positions] == values, weights[positions], 0) if len(known) else 0 * codes
    is_undivided = np.isnan(values) | (isinstance(variable.encoder, CategoryEncoder) & (totals[codes] == 0))
    return np.log(np.where(is_undivided, 1, shares / np.maximum(totals[codes], 1e-300)) + 1e-300)

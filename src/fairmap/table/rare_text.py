"""Keep text that only a few people share, such as a name or a typed answer, out of a published table."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairmap.arrays import Ints, Mask, Objects
from fairmap.files.surveys import is_companion
from fairmap.messages import listed, notice, quietly, quoted
from fairmap.table.cells import Cells, holds_numbers, patched
from fairmap.table.columns import OTHER_TEXT, CategoryColumn, Column, NumberColumn
from fairmap.table.groups import people_of
from fairmap.table.kinds import Ranged
from fairmap.table.learning import learn_columns
from fairmap.table.odd_cells import MOST_ODD_CELLS
from fairmap.table.people import RARE_BELOW, PersonKey
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.conventions import filled_texts
from fairmap.table.text.words import word_key


@dataclass(frozen=True)
class RareText:
    """Replaces each text that under five people share with `OTHER_TEXT`, and each remark among numbers with a blank."""

    # For each column of text, the normalised texts that may be published.
    shared: dict[CategoryColumn, set[str]]
    with_remarks: list[Column]
    # The other columns of numbers, dates and times, if they were learned from a sample. Other rows may have remarks.
    unchecked: list[Ranged]
    replaced: list[str] = field(default_factory=list)  # the columns in which rare text has been seen so far

    @classmethod
    def learn(cls, table: Table, roles: Roles, chunks: Iterable[pd.DataFrame] | None = None) -> "RareText":
        """Find the texts that enough people share in the mapped columns, apart from those declared categorical.

        If `table` is a sample, `chunks` has the whole file. It is read only if some text is rare in the sample.
        """
        with quietly():
            columns = [column for column in learn_columns(table, roles)[0] if column.name not in roles.fixed]
        ranged = [column for column in columns if not isinstance(column, CategoryColumn)]
        texts = [
            column
            for column in columns
            if isinstance(column, CategoryColumn) and _holds_text(column, table, roles)
        ]
        people = people_of(table, roles)
        holders = {column: _holders(column, table, people) for column in texts}
        doubtful = [column for column in texts if _rare_in(holders[column])]
        if chunks is not None and doubtful:
            key = PersonKey.learn(table, people)
            holders |= {column: holders[column][:0] for column in doubtful}
            for chunk in map(table.like, chunks):
                chunk_people = key.of(chunk).view(np.int64)
                for column in doubtful:
                    more = _holders(column, chunk, chunk_people)
                    holders[column] = _first_few(pd.concat([holders[column], more]))
        rare = {column: _rare_in(holders[column]) for column in texts}
        learnt = cls(
            {column: set(holders[column]["text"]) - rare[column] for column in texts},
            [column for column in ranged if column.has_remarks],
            [column for column in ranged if not column.has_remarks and chunks is not None],
        )
        learnt._announce(column.name for column in texts if rare[column])
        return learnt

    def _announce(self, names: Iterable[str]) -> None:
        """Record that these columns have rare text, and give a notice for those that are new."""
        if new := [name for name in names if name not in self.replaced]:
            self.replaced.extend(new)
            notice(
                f"Text that under {RARE_BELOW} people share becomes {quoted(OTHER_TEXT)} in {listed(new)}, since it "
                "could name a person. To keep it, name the column with `categorical`."
            )

    @property
    def changes_anything(self) -> bool:
        return bool(self.replaced or self.with_remarks)

    def removed(self, table: Table) -> pd.DataFrame:
        """Return the table's frame without its rare text."""
        frame = table.frame.copy(deep=False)
        for column, shared in self.shared.items():
            cells = table.cells(column.name)
            is_rare_text = np.array([bool(key) and key not in shared for key in _keys(column, cells)], bool)
            is_rare = is_rare_text[cells.index]
            if is_rare.any():
                self._announce([column.name])
                series = patched(cells.series, is_rare, [OTHER_TEXT] * int(is_rare.sum()))
                # A categorical dtype would still list the text, and files such as Parquet store that list.
                is_listed = isinstance(series.dtype, pd.CategoricalDtype)
                frame[series.name] = series.cat.remove_unused_categories() if is_listed else series
        for numbers in self.with_remarks:
            series = table.read(numbers).cells.series
            frame[series.name] = series
        for unchecked in self.unchecked:
            series = _without_new_remarks(unchecked, table)
            frame[series.name] = series
        return frame


def _without_new_remarks(column: Ranged, table: Table) -> pd.Series:
    """Return a chunk's column with a blank for each remark, although the sample had none.

    If the remarks are too many to be odd cells, the column is returned as it is, and reading it will raise an error.
    """
    cells = table.cells(column.name)
    if holds_numbers(cells.series) or _holds_plain_numbers(column, cells.series):
        return cells.series
    with quietly():
        reading = table.read(replace(column, has_remarks=True))
    if reading.cells is cells:
        return cells.series
    is_filled = pd.Index(cells.texts).isin(filled_texts(cells, column.blank_word))[cells.index]
    is_remark, n_values = is_filled & np.isnan(reading.values), np.count_nonzero(~np.isnan(reading.values))
    if is_remark.sum() > max(RARE_BELOW, MOST_ODD_CELLS * n_values):
        return cells.series
    if is_remark.any():
        notice(
            f"Column {quoted(column.name)} has remarks or typing errors among its values, which are read as blanks. "
            "To keep them, correct them or name the column with `categorical`."
        )
    return reading.cells.series


def _holds_plain_numbers(column: Ranged, series: pd.Series) -> bool:
    """Check a numeric column of text in Arrow, which is far faster than parsing each distinct text."""
    is_text = isinstance(column, NumberColumn) and isinstance(series.dtype, pd.StringDtype)
    return is_text and bool(series.str.fullmatch(r"(-?(0|[1-9][0-9]*)(\.[0-9]+)?)?", na=True).all())


def _holds_text(column: CategoryColumn, table: Table, roles: Roles) -> bool:
    """Whether the column holds words that the user has not vouched for, and not numeric codes or yes and no."""
    cells = table.cells(column.name)
    are_codes = all(word_key(text).removeprefix("-").isdecimal() for text in filled_texts(cells))
    is_exempt = column.name in roles.categorical or is_companion(column.name) or column.truth
    return cells.is_text and not are_codes and not is_exempt


def _keys(column: CategoryColumn, cells: Cells) -> Objects:
    """Return each distinct text in a normal form, which is empty for a blank and for `OTHER_TEXT`."""
    ignored = {*column.blank_keys, OTHER_TEXT}
    keys = [
        ""
        if word_key(text) in ignored
        else word_key(text, exact_case=column.exact_case).removesuffix(".") or "."
        for text in cells.texts
    ]
    return np.array(keys, object)


def _holders(column: CategoryColumn, table: Table, people: Ints) -> pd.DataFrame:
    """Return a frame with the columns "text" and "person", which lists up to five people for each text."""
    cells = table.cells(column.name)
    pairs = _first_few(pd.DataFrame({"text": cells.index, "person": people}))
    pairs = pairs.assign(text=_keys(column, cells)[pairs["text"]])
    return _first_few(pairs[pairs["text"] != ""])


def _first_few(holders: pd.DataFrame) -> pd.DataFrame:
    return holders.drop_duplicates().groupby("text", sort=False).head(RARE_BELOW)


def _rare_in(holders: pd.DataFrame) -> set[str]:
    counts = holders["text"].value_counts()
    return set(counts.index[counts < RARE_BELOW])


def with_rare_texts(column: Column, table: Table, rows: Mask) -> Column:
    """Return the column with the rare categories that occur in `rows` added to its levels."""
    if not isinstance(column, CategoryColumn):
        return column
    cells = table.cells(column.name)
    texts = (cells.texts[k] for k in np.unique(cells.index[rows]))
    rare = {word_key(t, exact_case=column.exact_case): t for t in texts if column.value_of(t) == column.rare}
    return replace(column, levels=[*column.levels, *sorted(rare.values())])

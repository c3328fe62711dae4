"""Decide whether a column holds numbers, dates or times in spite of some odd cells, such as "12+-" or "unknown"."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.table.cells import Cells
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.text.clocks import parse_clock
from fairmap.table.text.conventions import filled_texts
from fairmap.table.text.dates import could_be_date
from fairmap.table.text.numbers import could_be_number

#: A column with more distinct values than this is treated as amounts, rather than as a short scale such as a rating.
MOST_LISTED_VALUES = 20
#: The largest share of a column's distinct values that may fail to parse. With more, the column holds text.
MOST_STRAYS = 0.2
# A column needs this many distinct values that parse before the texts among them can be treated as odd cells.
_FEWEST_VALUES = 5
#: The largest ratio of people with an odd cell to people with a value. With more, the column is categorical.
MOST_ODD_CELLS = 0.05
# A column is examined only if one of this many distinct texts at its top parses. Parsing all free text would be slow.
_FIRST_TEXTS = 50


@dataclass(frozen=True)
class OddCells:
    """The texts that are read as blanks in a column of numbers, dates or times."""

    # The word that the most people wrote for a blank, case-folded, or "" if no word is shared by `RARE_BELOW` people.
    blank_word: str = ""
    # The other odd texts. They are removed from every output.
    remarks: tuple[str, ...] = ()


def find_odd_cells(cells: Cells, people: Ints) -> OddCells | None:
    """Return the texts to read as blanks so that the rest are numbers, times or dates, or None for a column of text.

    `people` has shape (n_rows,), and numbers each row's person.
    """
    texts = filled_texts(cells)
    for parses in (could_be_number, parse_clock, could_be_date):
        if any(map(parses, texts[:_FIRST_TEXTS])) and (odd := _odd_among(cells, people, parses)):
            return odd
    return None


def _odd_among(cells: Cells, people: Ints, parses: Callable[[str], object]) -> OddCells | None:
    """Return the texts that `parses` rejects, or None if they are too many or are meaningful values."""
    texts = filled_texts(cells)
    codes, keys = pd.factorize(np.array([text.casefold() for text in cells.texts], object))
    n_people = dict(zip(keys, count_people(codes[cells.index], people).tolist(), strict=False))
    odd_texts = [text for text in texts if not parses(text)]
    odd = {text.casefold() for text in odd_texts}
    values = {text.casefold() for text in texts} - odd
    shared = {key for key in odd if n_people[key] >= RARE_BELOW}
    if len(values) < _FEWEST_VALUES or len(shared) > MOST_STRAYS * len(values):
        return None
    # A shared text with digits, such as "7+" or "V57", is a category, and a number with leading zeros is a code.
    if any(character.isdigit() for key in shared for character in key) or (
        parses is could_be_number and any(map(str.isdigit, odd))
    ):
        return None
    is_scale = len(values) + len(odd) <= MOST_LISTED_VALUES
    # As categories, a short scale keeps its shared words, and loses nothing unless some of its values are rare.
    if is_scale and shared and all(n_people[key] >= RARE_BELOW for key in values):
        return None
    # Among amounts, any number of people may have written a word such as "unknown".
    counted = odd if is_scale else odd - shared
    if sum(n_people[key] for key in counted) > MOST_ODD_CELLS * sum(n_people[key] for key in values):
        return None
    blank_word = max(sorted(shared), key=n_people.__getitem__, default="")
    return OddCells(blank_word, tuple(text for text in odd_texts if text.casefold() != blank_word))

"""Learn a categorical column: its levels, which spellings are the same level, and whether it contains free text."""

from collections import Counter, defaultdict
from itertools import compress

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.messages import listed, notice, quoted
from fairmap.table.cells import Cells, usual_blank
from fairmap.table.columns import OTHER_TEXT, CategoryColumn
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.text.words import NUMBER_BLANKS, TRUTH_PAIRS, blank_words, word_key

#: If a larger share of the people than this have a rare value, the column is free text, such as names or notes.
MOST_RARE_SHARE = 0.5
# The most characters in a symbol, such as a genotype or a chemical formula, in which case may be significant.
_LONGEST_SYMBOL = 4
# A one-off is a text that only one person has. It takes this many to conclude that the rare texts are free text.
_FEWEST_ONE_OFFS = 20
# One-offs must also account for this share of the people with a rare text. Among true rare categories the share is
# under half, whereas notes and names are nearly all one-offs.
_ONE_OFF_SHARE = 0.75
# A rare text counts as a sentence if it has at least this many more words than the longest common category.
_MORE_WORDS = 2
# This many sentences are also enough to conclude that the rare texts are free text.
_FEWEST_SENTENCES = 3


def learn_category(name: str, cells: Cells, people: Ints, *, declared: bool) -> CategoryColumn:
    """Learn a `CategoryColumn` from a column's values. `people` has shape (n_rows,), and numbers each row's person.

    Only values that enough people share become levels, each in its most common spelling. If the remaining, rare values
    look like free text, `OTHER_TEXT` is added as a level to stand for them. `declared` means that the column is known
    to be categorical: case is then significant, and rare values are never treated as free text.
    """
    blank_keys = blank_words(cells.texts)
    exact_case = declared or _case_matters(cells, people)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        if word_key(text) not in blank_keys:
            spellings[word_key(text, exact_case=exact_case)][text] += count
    codes, keys = pd.factorize(
        np.array([word_key(text, exact_case=exact_case) for text in cells.texts], object)
    )
    people_by_key = zip(keys, count_people(codes[cells.index], people).tolist(), strict=False)
    counts = {key: count for key, count in people_by_key if key in spellings}
    is_boolean = tuple(sorted(map(word_key, counts))) in TRUTH_PAIRS
    # A level needs `RARE_BELOW` people. In a small table it needs only one person in 20, but at least two people. Both
    # values of a yes/no column are always levels.
    min_people = 1 if is_boolean else int(np.clip(len(np.unique(people)) // 20, 2, RARE_BELOW))
    common = sorted(key for key, count in counts.items() if count >= min_people)
    if variants := next((spellings[key] for key in common if len(spellings[key]) > 1), None):
        remedy = "" if exact_case else " If case is significant, name the column with `categorical`."
        notice(
            f"Column {quoted(name)} has several spellings of one category, such as {listed(variants, 4)}. "
            f"The most common spelling is used for all of them.{remedy}"
        )
    levels = [spellings[key].most_common(1)[0][0] for key in common]
    rare = {key: count for key, count in counts.items() if count < min_people}
    rare_share = sum(rare.values()) / max(sum(counts.values()), 1)
    if (
        not declared
        and rare_share <= MOST_RARE_SHARE
        and OTHER_TEXT not in levels
        and _is_open_text(rare, common)
    ):
        levels.append(OTHER_TEXT)
    blank = usual_blank(cells, frozenset(blank_keys))
    return CategoryColumn(name, levels, blank_keys, blank, exact_case, rare_share)


def _case_matters(cells: Cells, people: Ints) -> bool:
    """Return whether texts that differ only by case are different categories, as the genotypes AA, Aa and aa are.

    Only texts that at least `RARE_BELOW` people share are considered. Case is significant if a word that varies has a
    mixed pattern such as AaBb, or if all the texts are short symbols and some vary by case. In the second test, the
    variation is put down to inconsistent typing if it affects yes/no words, or every one of several words.
    """
    spellings: defaultdict[str, set[str]] = defaultdict(set)
    for text in compress(cells.texts, count_people(cells.index, people) >= RARE_BELOW):
        if word_key(text) not in NUMBER_BLANKS:
            spellings[word_key(text)].add(word_key(text, exact_case=True))
    varied = [key for key, texts in spellings.items() if len(texts) > 1]
    is_typing_habit = len(varied) == len(spellings) > 1 or any(
        key in pair for key in varied for pair in TRUTH_PAIRS
    )
    is_short = all(len(key) <= _LONGEST_SYMBOL for key in spellings)
    # Inconsistent typing gives lower case, upper case or an initial capital, but never a pattern such as AaBbCc.
    words = (text for key in varied if key.isalpha() for text in spellings[key])
    is_patterned = any(word not in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return is_patterned or (bool(varied) and is_short and not is_typing_habit)


def _is_open_text(rare: dict[str, int], common: list[str]) -> bool:
    """Return whether a column's rare texts are free text rather than rare categories.

    `rare` maps each rare text to the number of people who have it, and `common` lists the common categories.
    """
    one_offs = sum(count == 1 for count in rare.values())
    longest = max((len(key.split()) for key in common), default=0)
    sentences = sum(len(key.split()) >= longest + _MORE_WORDS for key in rare)
    return sentences >= _FEWEST_SENTENCES or one_offs >= max(
        _FEWEST_ONE_OFFS, _ONE_OFF_SHARE * sum(rare.values())
    )

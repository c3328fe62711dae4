"""Learn a column of categories: its levels, which spellings are one level, and whether it holds free text."""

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

#: A column in which a larger share of the people have a rare text holds names or notes.
MOST_RARE_SHARE = 0.5
_LONGEST_SYMBOL = 4  # letters, as a genotype or a chemical formula has
# Categories have a tail of which under half are one-offs. Notes and names are nearly all one-offs.
_FEWEST_ONE_OFFS, _ONE_OFF_SHARE = 20, 0.75
_FEWEST_SENTENCES, _MORE_WORDS = 3, 2  # rare texts that are this much longer than every category are prose


def learn_category(name: str, cells: Cells, people: Ints, *, declared: bool) -> CategoryColumn:
    blank_keys, exact_case = blank_words(cells.texts), declared or _case_matters(cells, people)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        if word_key(text) not in blank_keys:
            spellings[word_key(text, exact_case=exact_case)][text] += count
    codes, keys = pd.factorize(
        np.array([word_key(text, exact_case=exact_case) for text in cells.texts], object)
    )
    heads = zip(keys, count_people(codes[cells.index], people).tolist(), strict=False)
    counts = {key: count for key, count in heads if key in spellings}
    is_truth = tuple(sorted(map(word_key, counts))) in TRUTH_PAIRS
    fewest = 1 if is_truth else int(np.clip(len(np.unique(people)) // 20, 2, RARE_BELOW))
    common = sorted(key for key, count in counts.items() if count >= fewest)
    if mixed := next((spellings[key] for key in common if len(spellings[key]) > 1), None):
        remedy = "" if exact_case else " If case matters there, name the column with `categorical`."
        notice(
            f"Column {quoted(name)} has several spellings, such as {listed(mixed, 4)}; one is used.{remedy}"
        )
    levels = [spellings[key].most_common(1)[0][0] for key in common]
    rare = {key: count for key, count in counts.items() if count < fewest}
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
    """Whether short symbols that many people have differ by case alone, as the genotypes AA, Aa and aa do.

    It is a habit of typing instead where the words are yes and no, or where each of several words varies so.
    """
    spellings: defaultdict[str, set[str]] = defaultdict(set)
    for text in compress(cells.texts, count_people(cells.index, people) >= RARE_BELOW):
        if word_key(text) not in NUMBER_BLANKS:
            spellings[word_key(text)].add(word_key(text, exact_case=True))
    varied = [key for key, texts in spellings.items() if len(texts) > 1]
    is_habit = len(varied) == len(spellings) > 1 or any(key in pair for key in varied for pair in TRUTH_PAIRS)
    is_short = all(len(key) <= _LONGEST_SYMBOL for key in spellings)
    # No habit of typing gives AaBbCc.
    words = (text for key in varied if key.isalpha() for text in spellings[key])
    is_patterned = any(word not in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return is_patterned or (bool(varied) and is_short and not is_habit)


def _is_open_text(rare: dict[str, int], common: list[str]) -> bool:
    """Whether a column's rare texts, given with their counts, are written freely and are no categories."""
    one_offs = sum(count == 1 for count in rare.values())
    longest = max((len(key.split()) for key in common), default=0)
    sentences = sum(len(key.split()) >= longest + _MORE_WORDS for key in rare)
    return sentences >= _FEWEST_SENTENCES or one_offs >= max(
        _FEWEST_ONE_OFFS, _ONE_OFF_SHARE * sum(rare.values())
    )

"""When two texts are the same word, and which texts stand for a blank."""

import re
import unicodedata
from collections.abc import Iterable

from fairmap.files.values import BLANK_TEXTS

#: Among numbers or dates these are blanks too. Among words they may be real categories.
NUMBER_BLANKS = BLANK_TEXTS | {"na", "none", "nat", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
#: The keys of a yes-or-no column, the negative first.
TRUTH_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")


def word_key(text: str, *, exact_case: bool = False) -> str:
    """What is left of a text when spacing, case and a needless ".0" are set aside."""
    text = " ".join(unicodedata.normalize("NFC" if exact_case else "NFKC", text).split())
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text if exact_case else text.casefold()


def blank_words(texts: Iterable[str]) -> list[str]:
    """The keys that mean "missing" in a column of these words."""
    words = [text for text in texts if word_key(text) not in BLANK_TEXTS | {"na"}]
    # Beside EU or APAC, NA is a place. Beside other chemical symbols, Na is one too.
    among_codes = any(2 <= len(word) <= 5 and word.isalpha() and word.isupper() for word in words)
    among_symbols = len(words) > 2 and all(len(word) <= 2 and word.isalpha() for word in words)
    is_truth = tuple(sorted({word_key(word) for word in words})) in TRUTH_PAIRS
    return sorted(BLANK_TEXTS if (among_codes or among_symbols) and not is_truth else BLANK_TEXTS | {"na"})

"""Features that mark the values, and pairs of values, that other people's real rows seldom or never have."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.auditing.features.facts import SPELLING, VALUE, Fact, Facts
from fairmap.auditing.features.feature import Feature, quantile_bins
from fairmap.encoding.association import associations
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.table.people import once_per_person

# The kinds of fact that are looked at in pairs.
_PAIRED_PARTS = (
    VALUE,
    "weekday",
    "hour",
    "day of the month",
    "month",
    "year",
    "roundness",
    "rank within a person",
)
# The most pairs that are checked. That is enough for all pairs of 17 facts. With more, the most related are kept.
_MOST_PAIRS = 150
# The most rows from which the edges of the bins are computed.
_SCREENED_ROWS = 20_000
# A fact is paired by its exact values if at least this share of the rows have a value that occurs three times or more.
_RECURRING_SHARE = 0.8
# An unseen pair breaks a rule only if one of its values has at most this probability of occurring with a new partner.
_NEW_PARTNER_CHANCE = 0.2
# A fact is taken to have a closed set of values if at most this share of the rows have a value that occurs only once.
_MOST_ONE_OFFS = 0.05
# The people are split into this many blocks, so each row is compared with nine tenths of them.
_BLOCKS = 10


@dataclass(frozen=True)
class Comparison:
    """Says which real rows each audited row is compared with: those of the people outside its own block.

    People are assigned to blocks at random. Leaving out only the row's own original would not do. That lowers the count
    of a value by one exactly where the map left the value unchanged, and so reveals which rows were changed.
    """

    people: Ints  # shape (n_rows,): the person of each real row
    rows: Ints  # shape (n_audited,): the indices of the audited rows
    # Shape (n_rows,): the person from whose real row each written row was made. For a copied row, that is the donor.
    owners: Ints

    @cached_property
    def blocks(self) -> Ints:
        """The block of each real row."""
        return blocks_of(self.people)

    @cached_property
    def audited_blocks(self) -> Ints:
        """For each audited row, the block of real rows that it must not be compared with."""
        return blocks_of(self.owners[self.rows])

    def outside(self, real: Ints, size: int, *, by_person: bool = False) -> Ints:
        """Count the real rows, or people, outside each block that have each code, with shape (n_blocks, size).

        `real` has the code of each real row, from 0 to `size` - 1.
        """
        rows = once_per_person(self.people, real) if by_person else slice(None)
        inside = np.bincount((self.blocks * size + real)[rows], minlength=_BLOCKS * size).reshape(
            _BLOCKS, size
        )
        return inside.sum(axis=0) - inside


def blocks_of(people: Ints) -> Ints:
    return (RowGenerator.keyed(0, people.astype(np.uint64)).uniform() * _BLOCKS).astype(int)


@dataclass(frozen=True)
class Coding:
    """Turns a fact's values into whole-number codes, either by exact value or by quantile bin."""

    fact: Fact
    known: Floats  # the distinct real values, or a sample of the real values from which to cut the bins
    bins: int  # the number of bins, or 0 to code exact values, in which case an unknown value has code 0

    def codes(self, values: Floats) -> Ints:
        if self.bins:
            return quantile_bins(self.known, values, np.arange(1, self.bins) / self.bins)
        return pd.Index(self.known).get_indexer(values) + 1

    def describe(self) -> str:
        column = quoted(self.fact.column)
        return column if self.fact.part == VALUE else f"the {self.fact.part} of {column}"


@dataclass(frozen=True)
class Familiarity:
    """The real rows' values and pairs of values, against which written rows are looked up."""

    singles: list[Coding]  # the facts that have a closed set of values
    pairs: list[tuple[Coding, Coding]]
    real: dict[tuple[Fact, int], Ints]  # the real rows' codes, by each coding's fact and number of bins

    @classmethod
    def learn(cls, real: Facts) -> "Familiarity":
        """Choose the facts, and pairs of facts, that are worth looking up, and code the real rows' values of them."""
        singles, paired = [], []
        for fact, values in real.items():
            if fact.part in SPELLING:
                continue
            distinct, counts = np.unique(values, return_counts=True)
            # If many values occur only once, an unseen value is nothing unusual. Only an attacker who had the original
            # table could know which of them exist.
            if (counts == 1).sum() <= _MOST_ONE_OFFS * len(values):
                singles.append(Coding(fact, distinct, 0))
            if fact.part in _PAIRED_PARTS and len(distinct) > 1:
                bins = int(np.clip(len(values) ** 0.5 / 2, 4, 48))
                if counts[counts >= 3].sum() >= _RECURRING_SHARE * len(values):
                    paired.append(Coding(fact, distinct, 0))
                if fact.ordered and len(distinct) > 2 * bins:
                    paired.append(Coding(fact, values[:: len(values) // _SCREENED_ROWS + 1], bins))
        codes = {(coding.fact, coding.bins): coding.codes(real[coding.fact]) for coding in singles + paired}
        pairs = _most_related(paired, [codes[coding.fact, coding.bins] for coding in paired])
        return cls(singles, pairs, codes)

    def features(self, written: Facts, others: Comparison) -> Iterator[Feature]:
        """Yield a feature for each single fact and for each pair, at the audited rows of `written`.

        A single fact's feature is 1 where no compared real row has the value. A pair's feature is a smoothed pointwise
        mutual information, which is negative for a combination that is rarer than chance:

            log((1 - novelty) * together / expected + novelty)

        Here `together` counts the compared real rows with both values, `expected` is that count if the two facts were
        independent, and `novelty` is the probability of a combination that has not been seen.
        """
        blocks = others.audited_blocks
        codes, counts, holders, sizes = {}, {}, {}, {}
        for coding in [*self.singles, *(coding for pair in self.pairs for coding in pair)]:
            if (key := (coding.fact, coding.bins)) not in codes:
                codes[key] = coding.codes(written[coding.fact][others.rows])
                sizes[key] = max(self.real[key].max(), codes[key].max()) + 1
                counts[key] = others.outside(self.real[key], sizes[key])[blocks, codes[key]]
                holders[key] = others.outside(self.real[key], sizes[key], by_person=True)[blocks, codes[key]]
        for coding in self.singles:
            unseen = counts[coding.fact, 0] == 0
            rule = f"the value of {coding.describe()} occurs in real rows"
            kind = "new values" if coding.fact.part == VALUE else coding.fact.part
            yield Feature(kind, (coding.fact.column,), unseen.astype(float), rule=rule, broken=unseen)
        for pair in self.pairs:
            a, b = ((coding.fact, coding.bins) for coding in pair)
            index, distinct = pd.factorize(
                np.r_[self.real[a] * sizes[b] + self.real[b], codes[a] * sizes[b] + codes[b]]
            )
            real_rows = len(self.real[a])
            seen = others.outside(index[:real_rows], len(distinct))
            together = seen[blocks, index[real_rows:]]
            # A value that one person has in many rows is no evidence of a rule, so rules count people.
            novelty, novelty_by_person = np.ones((2, len(blocks)))
            for key, partnered in ((a, distinct // sizes[b]), (b, distinct % sizes[b])):
                # The Witten-Bell estimate: a value that occurs in n rows, with t distinct partners, next occurs with a
                # new partner with probability t / (t + n).
                partners = np.array(
                    [np.bincount(partnered[row > 0], minlength=sizes[key]) for row in seen]
                ).clip(1)
                kinds = partners[blocks, codes[key]]
                novelty = np.minimum(novelty, 1 / (1 + counts[key] / kinds))
                novelty_by_person = np.minimum(novelty_by_person, 1 / (1 + holders[key] / kinds))
            expected = (counts[a] + 0.5) * (counts[b] + 0.5) / real_rows
            is_familiar = (counts[a] > 0) & (counts[b] > 0)
            yield Feature(
                "pair",
                tuple(dict.fromkeys(coding.fact.column for coding in pair)),
                np.log((1 - novelty) * together / expected + novelty).round(1),
                rule=f"the combination of {pair[0].describe()} and {pair[1].describe()} occurs in real rows",
                broken=(together == 0) & is_familiar & (novelty_by_person <= _NEW_PARTNER_CHANCE),
            )


def _most_related(codings: list[Coding], codes: list[Ints]) -> list[tuple[Coding, Coding]]:
    """Return the most strongly associated pairs of codings, the strongest first. `codes` has each one's real codes."""
    if len(codings) < 2:
        return []
    strengths = associations(codes)
    first, second = np.triu_indices(len(codes), 1)
    pairs = ((codings[first[k]], codings[second[k]]) for k in np.argsort(-strengths[first, second]))
    # A value determines its own parts, as a date does its weekday, so pairing it with one of them adds nothing.
    informative = (
        (a, b) for a, b in pairs if a.fact.column != b.fact.column or VALUE not in (a.fact.part, b.fact.part)
    )
    return list(islice(informative, _MOST_PAIRS))

"""Values, and pairs of values, that other people's real rows seldom or never have."""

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
_MOST_PAIRS = 150  # all pairs of 17 columns; a wider table keeps the most related
_SCREENED_ROWS = 20_000  # ample to cut bins
_RECURRING_SHARE = 0.8  # of rows whose value three rows have, for the exact values to be paired
_NEW_PARTNER_CHANCE = 0.2  # at most, for a value's new partner to count as breaking a rule
_MOST_ONE_OFFS = 0.05  # of the rows, for a fact to have a closed set of values
_BLOCKS = 10  # a row is compared with nine tenths of the people


@dataclass(frozen=True)
class Comparison:
    """An audited row is compared with the real rows outside its block of people.

    Leaving out its own original alone would lower a count by one exactly where a cell had not moved.
    """

    people: Ints  # of every row
    rows: Ints  # the audited ones
    owners: Ints  # of every row: the person whose real row it stems from, who for a copy is the donor

    @cached_property
    def blocks(self) -> Ints:
        """Of every real row."""
        return _blocks_of(self.people)

    @cached_property
    def audited_blocks(self) -> Ints:
        """The block that each audited row is not compared with."""
        return _blocks_of(self.owners[self.rows])

    def outside(self, real: Ints, size: int) -> Ints:
        """Blocks x codes: how many real rows outside the block have the code."""
        inside = np.bincount(self.blocks * size + real, minlength=_BLOCKS * size).reshape(_BLOCKS, size)
        return inside.sum(axis=0) - inside


def _blocks_of(people: Ints) -> Ints:
    return (RowGenerator.keyed(0, people.astype(np.uint64)).uniform() * _BLOCKS).astype(int)


@dataclass(frozen=True)
class Coding:
    """A fact as whole numbers: by its exact values, or in bins."""

    fact: Fact
    known: Floats
    bins: int  # 0 for exact values

    def codes(self, values: Floats) -> Ints:
        if self.bins:
            return quantile_bins(self.known, values, np.arange(1, self.bins) / self.bins)
        return pd.Index(self.known).get_indexer(values) + 1

    def describe(self) -> str:
        column = quoted(self.fact.column)
        return column if self.fact.part == VALUE else f"the {self.fact.part} of {column}"


@dataclass(frozen=True)
class Familiarity:
    singles: list[Coding]
    pairs: list[tuple[Coding, Coding]]
    real: dict[tuple[Fact, int], Ints]

    @classmethod
    def learn(cls, real: Facts) -> "Familiarity":
        singles, paired = [], []
        for fact, values in real.items():
            if fact.part in SPELLING:
                continue
            distinct, counts = np.unique(values, return_counts=True)
            # Where one-offs are common, only an attacker with the original itself would know which exist.
            if (counts == 1).sum() <= _MOST_ONE_OFFS * len(values):
                singles.append(Coding(fact, distinct, 0))
            if fact.part in _PAIRED_PARTS and len(distinct) > 1:
                bins = int(np.clip(len(values) ** 0.5 / 2, 4, 48))
                if counts[counts >= 3].sum() >= _RECURRING_SHARE * len(values):
                    paired.append(Coding(fact, distinct, 0))
                if fact.ordered and len(distinct) > 2 * bins:
                    paired.append(Coding(fact, values[:: len(values) // _SCREENED_ROWS + 1], bins))
        codes = {(c.fact, c.bins): c.codes(real[c.fact]) for c in singles + paired}
        return cls(singles, _most_related(paired, [codes[c.fact, c.bins] for c in paired]), codes)

    def features(self, written: Facts, others: Comparison) -> Iterator[Feature]:
        codes, counts, sizes, blocks = {}, {}, {}, others.audited_blocks
        for coding in [*self.singles, *(coding for pair in self.pairs for coding in pair)]:
            if (key := (coding.fact, coding.bins)) not in codes:
                codes[key] = coding.codes(written[coding.fact][others.rows])
                sizes[key] = max(self.real[key].max(), codes[key].max()) + 1
                counts[key] = others.outside(self.real[key], sizes[key])[blocks, codes[key]]
        for coding in self.singles:
            unseen, rule = counts[coding.fact, 0] == 0, f"{coding.describe()} is one that real rows have"
            kind = "new values" if coding.fact.part == VALUE else coding.fact.part
            yield Feature(kind, (coding.fact.column,), unseen.astype(float), rule=rule, broken=unseen)
        for pair in self.pairs:
            a, b = ((coding.fact, coding.bins) for coding in pair)
            index, distinct = pd.factorize(
                np.r_[self.real[a] * sizes[b] + self.real[b], codes[a] * sizes[b] + codes[b]]
            )
            real_rows = len(self.real[a])
            seen = others.outside(index[:real_rows], len(distinct))
            together, novelty = seen[blocks, index[real_rows:]], np.ones(len(blocks))
            for key, partnered in ((a, distinct // sizes[b]), (b, distinct % sizes[b])):
                # Witten and Bell's chance that a value's next partner is a new one.
                partners = np.array(
                    [np.bincount(partnered[row > 0], minlength=sizes[key]) for row in seen]
                ).clip(1)
                novelty = np.minimum(novelty, 1 / (1 + counts[key] / partners[blocks, codes[key]]))
            expected = (counts[a] + 0.5) * (counts[b] + 0.5) / real_rows
            is_familiar = (counts[a] > 0) & (counts[b] > 0)
            yield Feature(
                "pair",
                tuple(dict.fromkeys(coding.fact.column for coding in pair)),
                np.log((1 - novelty) * together / expected + novelty).round(1),
                rule=f"{pair[0].describe()} goes with {pair[1].describe()} as in some real row",
                broken=(together == 0) & is_familiar & (novelty <= _NEW_PARTNER_CHANCE),
            )


def _most_related(codings: list[Coding], codes: list[Ints]) -> list[tuple[Coding, Coding]]:
    if len(codings) < 2:
        return []
    strengths = associations(codes)
    first, second = np.triu_indices(len(codes), 1)
    pairs = ((codings[first[k]], codings[second[k]]) for k in np.argsort(-strengths[first, second]))
    # A value's own parts follow from it, so their pairs say nothing new.
    apart = (
        p for p in pairs if p[0].fact.column != p[1].fact.column or VALUE not in (c.fact.part for c in p)
    )
    return list(islice(apart, _MOST_PAIRS))

"""Adverse impact: each category's rate of favourable decisions, beside that of the category which fares best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import fisher_exact

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import Estimate, disparate_impact, effective_counts, top_share

# New York City's Local Law 144 lets an audit set aside a category of under 2%.
SMALL_SHARE = 0.02
APPROVED_SHARES = np.arange(1, 20) / 20


@dataclass(frozen=True)
class Breakdown:
    """The rows by one sensitive column, or by several together."""

    columns: list[str]
    names: list[str]
    members: Ints  # each row's place among the names, or -1 where a cell is blank
    people: Ints  # of each row
    privileged: str | None = None  # the category that the user chose to compare with

    def __getitem__(self, rows: Ints | Mask) -> "Breakdown":
        return replace(self, members=self.members[rows], people=self.people[rows])


@dataclass(frozen=True)
class CategoryImpact:
    category: str
    count: int  # of rows
    weighted_count: float
    favoured: int
    rate: float
    ratio: Estimate | None  # to the highest category's rate
    p_value: float | None  # of Fisher's exact test against that category, two-sided
    shortfall: float  # the people who would bring its rate up to that one
    small: bool  # such a category is never the highest, unless all are small
    mean_score: float | None
    standardised_difference: (
        float | None
    )  # from the highest category's mean score, in deviations of all scores
    ratio_by_share: list[float | None] | None  # at each of `APPROVED_SHARES`
    ratio_to_privileged: Estimate | None = None


@dataclass(frozen=True)
class ImpactTable:
    subject: str  # whose decisions these are
    columns: list[str]
    highest: str
    categories: list[CategoryImpact]
    unknown: int  # rows with a blank in these columns
    undecided: int  # other rows with no decision
    unrated: list[str]  # the categories that are not small, yet have no decision at all
    of_label: bool = False
    privileged: str | None = None


def worst_category(tables: Sequence[ImpactTable]) -> tuple[ImpactTable, CategoryImpact] | None:
    """A small category counts only where no other can be compared. None where some category cannot be."""
    rated = [(t, each) for t in tables for each in t.categories if each.ratio and each.category != t.highest]
    if any(table.unrated for table in tables):
        return None
    return min(rated, key=lambda pair: (pair[1].small, pair[1].ratio and pair[1].ratio.value), default=None)


def worst_ratio(tables: Sequence[ImpactTable]) -> Estimate | None:
    worst = worst_category(tables)
    return worst[1].ratio if worst else None


def impact_tables(
    subject: str, decisions: Floats, scores: Floats | None, breakdowns: Sequence[Breakdown], weights: Floats
) -> list[ImpactTable]:
    """`decisions` are 1 for favourable, 0 for not, and NaN for none."""
    decided = ~np.isnan(decisions) & (weights > 0)
    by_share = (
        []
        if scores is None or not decided.any()
        else [top_share(scores[decided], weights[decided], s) for s in APPROVED_SHARES]
    )
    tables = []
    for breakdown in breakdowns:
        known, all_members = breakdown.members[decided] >= 0, breakdown.members
        if not known.any():
            continue
        present, members = np.unique(all_members[decided][known], return_inverse=True)
        own_scores = None if scores is None else scores[decided][known]
        names, cut_offs = [breakdown.names[k] for k in present], [each[known] for each in by_share]
        rated = replace(breakdown[decided][known], names=names, members=members)
        highest, categories = _categories(
            rated, decisions[decided][known] == 1, own_scores, cut_offs, weights[decided][known]
        )
        unknown, undecided = (
            int((all_members < 0).sum()),
            int((np.isnan(decisions) & (all_members >= 0)).sum()),
        )
        sizes = np.bincount(all_members[weights > 0] + 1, minlength=len(breakdown.names) + 1)[1:]
        is_large = sizes >= max(SMALL_SHARE * sizes.sum(), 1)
        unrated = [name for k, name in enumerate(breakdown.names) if is_large[k] and k not in present]
        tables.append(
            ImpactTable(
                subject,
                breakdown.columns,
                highest,
                categories,
                unknown,
                undecided,
                unrated,
                privileged=breakdown.privileged,
            )
        )
    return tables


def _categories(
    breakdown: Breakdown,
    favoured: Mask,
    scores: Floats | None,
    cut_offs: list[Mask],
    weights: Floats,
) -> tuple[str, list[CategoryImpact]]:
    names, members = breakdown.names, breakdown.members
    counts, totals = np.bincount(members), np.bincount(members, weights)
    small = totals / totals.sum() < SMALL_SHARE
    eligible, (hits, rows) = (
        ~small | small.all(),
        effective_counts(favoured, members, weights, len(names), breakdown.people),
    )

    def mean_of(values: Floats | Mask) -> Floats:
        return np.bincount(members, weights * values) / totals

    rates, curves = mean_of(favoured), [mean_of(each) for each in cut_offs]
    top, found = int(np.where(eligible, rates, -1).argmax()), []
    means = None if scores is None else mean_of(scores)
    spread = 0 if scores is None else np.sqrt(np.cov(scores, aweights=weights, ddof=0))
    chosen = names.index(breakdown.privileged) if breakdown.privileged in names else None
    for k, name in enumerate(names):
        table = np.rint([[hits[g], rows[g] - hits[g]] for g in (k, top)])
        ratio = disparate_impact(hits[k], rows[k], hits[top], rows[top])
        found.append(
            CategoryImpact(
                category=name,
                count=int(counts[k]),
                weighted_count=float(totals[k]),
                favoured=int(favoured[members == k].sum()),
                rate=float(rates[k]),
                ratio=Estimate(1.0, None, None) if k == top and ratio else ratio,
                p_value=None if k == top else float(fisher_exact(table).pvalue),
                shortfall=float(max(rates[top] - rates[k], 0) * totals[k]),
                small=bool(small[k]),
                mean_score=None if means is None else float(means[k]),
                standardised_difference=float((means[k] - means[top]) / spread)
                if means is not None and spread
                else None,
                ratio_by_share=[float(c[k] / best) if (best := c[eligible].max()) else None for c in curves]
                or None,
                ratio_to_privileged=None
                if chosen is None or chosen == k
                else disparate_impact(hits[k], rows[k], hits[chosen], rows[chosen]),
            )
        )
    return names[top], found

"""The thresholds by which rules are found. `benchmarks/ablation.py` measures what each kind of rule is worth."""

from dataclasses import dataclass

from fairmap.encoding.settings import Mechanism


@dataclass(frozen=True)
class FormulaSettings(Mechanism):
    #: The share of rows that must obey a formula with exceptions. Trimmed regression needs more than half.
    least_obeying: float = 0.6
    #: A formula's typical error over its target's spread. Rounding a column to ten values gives about 0.1.
    loosest_fit: float = 0.1
    #: The same ratio for least squares on all rows, where exceptions inflate it. A looser target is not tried.
    loosest_first_fit: float = 0.35
    #: The targets that are tried, tightest first. Each takes a dozen regressions.
    most_targets: int = 24


@dataclass(frozen=True)
class NearFormulaSettings(Mechanism):
    #: The median error, in ranks. The conditional models have up to 32 bins, so they cannot see a smaller one.
    largest_error: float = 0.02
    #: The most sources. Five gave no more protection on the Communities and Crime table.
    most_sources: int = 3
    #: A further source must bring the error down to this share, so that noise does not add sources.
    least_gain: float = 0.8
    #: The bands of distance from the formula. Each needs a dozen rows, so shorter tables get no near formula.
    bands: int = 24


@dataclass(frozen=True)
class TreeSettings(Mechanism):
    #: Enough for "any of 30 conditions". A target with more values than this is not tried.
    most_leaves: int = 32
    #: Its errors on held-out rows, over those of always guessing the commonest value. Unseen corners cause a few.
    most_errors: float = 0.02


@dataclass(frozen=True)
class CombinationSettings(Mechanism):
    #: Two columns' combinations over the finer column's values. Two one-hot columns have 3 over 2.
    most_growth: float = 1.5
    #: The share of rows with a combination that is too rare to store. Such rows mostly keep their values.
    most_rare: float = 0.05


@dataclass(frozen=True)
class OrderingSettings(Mechanism):
    #: The gap between two columns is moved in place of the higher one if its spread is under this share of that
    #: column's, which means that the lower column explains half of the variance.
    widest_gap: float = 0.7


@dataclass(frozen=True)
class EndingSettings(Mechanism):
    #: The share of rows with a rare value. With fewer, moved cells take known values, which end as they should.
    least_rare: float = 0.1
    #: How much more often than in smooth values a pattern must occur, in odds. The slope of a distribution gives less.
    least_odds_ratio: float = 1.5
    #: The patterns of one column. Each is a code that the conditional models must learn.
    most_patterns: int = 8


@dataclass(frozen=True)
class PairSettings(Mechanism):
    #: The share of real rows that have a new pair, summed over the rules. Mapped rows have none, which would show.
    most_novelty: float = 0.03
    #: New pairs among shuffled rows over those among real rows: for exact values, and for the intervals of a grid,
    #: where any correlation leaves corners empty.
    least_lift: float = 3
    least_grid_lift: float = 25
    #: The pairs of columns that are tried, the most closely associated first.
    most_tried: int = 150


@dataclass(frozen=True)
class RuleSettings:
    """What all finders share, and the settings of each."""

    #: The evidence for a rule: the nats that it saves, or the rows that would have broken it by chance. Either way the
    #: odds of a coincidence are e^-15, which allows for some thousands of tested pairs.
    least_evidence: float = 15
    #: The share of rows that may break an exact rule. Mapped rows have no such slips, and so few do not show.
    most_slips: float = 0.002
    #: The rows that are searched. A rule is then checked on all rows.
    searched_rows: int = 4000
    #: The fewest distinct values from which the digits of a column are judged. Fewer make a closed list anyway.
    fewest_values: int = 20

    formulas: FormulaSettings = FormulaSettings()
    near_formulas: NearFormulaSettings = NearFormulaSettings()
    curves: Mechanism = Mechanism()
    lookups: Mechanism = Mechanism()
    trees: TreeSettings = TreeSettings()
    dates: Mechanism = Mechanism()
    combinations: CombinationSettings = CombinationSettings()
    orderings: OrderingSettings = OrderingSettings()
    endings: EndingSettings = EndingSettings()
    precision: Mechanism = Mechanism()
    pairs: PairSettings = PairSettings()

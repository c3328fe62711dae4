"""The thresholds by which rules are found. `benchmarks/ablation.py` measures what each kind of rule is worth."""

from dataclasses import dataclass

from fairmap.encoding.settings import Mechanism


@dataclass(frozen=True)
class FormulaSettings(Mechanism):
    #: The share of rows that must obey a formula with exceptions. Trimmed regression needs more than half.
    least_obeying: float = 0.6
    #: A formula is rejected if its typical absolute error exceeds this fraction of the target column's standard
    #: deviation. Rounding a column to ten distinct values gives about 0.1.
    loosest_fit: float = 0.1
    #: A column is tried as a formula's target only if a first least-squares fit on all rows has a median error under
    #: this fraction of the column's spread. The limit exceeds `loosest_fit` because rows that are exceptions inflate
    #: that error.
    loosest_first_fit: float = 0.35
    #: The most columns that are tried as a formula's target, best first fit first. Each takes up to a dozen
    #: regressions.
    most_targets: int = 24


@dataclass(frozen=True)
class NearFormulaSettings(Mechanism):
    #: An approximate formula is kept only if its median error, in ranks from 0 to 1, is below this limit. The
    #: conditional models have up to 32 bins, so they cannot capture a relation this tight by themselves.
    largest_error: float = 0.02
    #: The most source columns in an approximate formula. Five hid the group no better on the Communities and Crime
    #: table.
    most_sources: int = 3
    #: One more source column is used only if it cuts the error to this fraction, so that noise does not add sources.
    least_gain: float = 0.8
    #: The number of intervals (bands) in which the distribution of a formula's errors is modelled. Each needs a dozen
    #: rows, so shorter tables get no approximate formula.
    bands: int = 24


@dataclass(frozen=True)
class TreeSettings(Mechanism):
    #: The most leaves in a decision tree that computes a column, which is enough for "has any of 30 conditions". A
    #: column with more distinct values than this is not tried.
    most_leaves: int = 32
    #: A tree is rejected if its errors on held-out rows reach this fraction of the errors from always guessing the most
    #: common value. A few errors are allowed, because held-out rows can have unseen combinations of values.
    most_errors: float = 0.02


@dataclass(frozen=True)
class CombinationSettings(Mechanism):
    #: Two columns are merged into one category only if their combinations number at most this multiple of the distinct
    #: values in the column that has more. Two one-hot columns have 3 combinations and 2 values each, a ratio of 1.5.
    most_growth: float = 1.5
    #: Columns are merged only if at most this share of rows has a combination that is too rare to store. Mapping mostly
    #: leaves such rows' values unchanged.
    most_rare: float = 0.05


@dataclass(frozen=True)
class OrderingSettings(Mechanism):
    #: For two ordered columns, such as a start and an end, their difference is mapped in place of one column if its
    #: standard deviation is under this fraction of that column's. At 0.7, the other column explains half of the
    #: variance.
    widest_gap: float = 0.7


@dataclass(frozen=True)
class EndingSettings(Mechanism):
    #: A column's endings, such as .00 and .99, are mapped as a category only if at least this share of rows has a rare
    #: value. With fewer, mapped rows take known values, which already have realistic endings.
    least_rare: float = 0.1
    #: Whether the mapped ending also decides if a value is a frequent one.
    maps_frequency: bool = True
    #: A pattern, such as multiples of 100, counts only if its odds are over this many times its odds in a smooth
    #: reference sample. A sloping density alone gives a smaller ratio.
    least_odds_ratio: float = 1.5
    #: The most patterns kept for one column. Each adds a category that the conditional models must learn.
    most_patterns: int = 8


@dataclass(frozen=True)
class PairSettings(Mechanism):
    #: The limit on the expected share of new real rows with an unseen pair of values, summed over all `KnownPairs`
    #: rules. Mapped rows avoid such pairs, so a larger share would make them distinguishable from real rows.
    most_novelty: float = 0.03
    #: Two columns get a rule only if unseen pairs of values would be this many times as common after shuffling as in
    #: real rows. `least_lift` applies to exact values. `least_grid_lift` applies to binned numbers, and is higher
    #: because any correlation leaves the corners of a grid empty.
    least_lift: float = 3
    least_grid_lift: float = 25
    #: The most pairs of columns that are tested, starting with the most strongly associated.
    most_tried: int = 150
    #: Whether columns that a rule computes are paired too. They mostly follow their sources, which are checked already,
    #: so a map saves the time and the space.
    with_computed: bool = False


@dataclass(frozen=True)
class RuleSettings:
    """The thresholds that all rule finders share, and the settings of each finder."""

    #: The least evidence for accepting a rule: either the description length that it saves, in nats, or the number of
    #: rows that would break it by chance. Either way the odds of a coincidence are e^-15, which allows for testing some
    #: thousands of pairs of columns.
    least_evidence: float = 15
    #: The largest share of real rows that may break a rule that is still treated as exact. Mapped rows have no such
    #: exceptions, but at this share their absence is not noticeable.
    most_slips: float = 0.002
    #: The most rows in the sample that is searched for rules. A rule that is found is then checked on all rows.
    searched_rows: int = 4000
    #: The fewest distinct values needed to infer a column's endings or precision. A column with fewer normally takes
    #: only known values when mapped, so it needs no such rule.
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

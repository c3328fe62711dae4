"""The thresholds of fitting. `benchmarks/ablation.py` measures what each mechanism is worth."""

from dataclasses import dataclass

from fairmap.encoding.settings import Mechanism, OwnBinSettings, RareValueMixerSettings, ValueSamplerSettings
from fairmap.rules.finding.settings import RuleSettings

# A group with fewer rows than this for each column is too small for the chain to learn its distribution well.
_FEWEST_ROWS_A_COLUMN = 20


@dataclass(frozen=True)
class TrendSettings(Mechanism):
    #: The share of the variance that a trend must explain in left-out rows. A weaker one would mostly add noise.
    least_explained: float = 0.02
    #: The earlier columns that it reads. The regression's time grows with their square.
    most_slopes: int = 64
    #: The standard errors by which groups must differ for the trend to have an intercept for each. A smaller shift is
    #: left to the group effects, which shrink it.
    least_z: float = 5


@dataclass(frozen=True)
class NetworkSettings(Mechanism):
    #: Applying a map takes time in proportion to the hidden units.
    hidden_units: int = 32
    #: The rate is high because the weights are averaged, and training must end within a few epochs.
    learning_rate: float = 0.015
    #: The precision of a normal prior on each weight.
    weight_decay: float = 3.0
    #: The held-out gain in nats for a network to be kept. Early stopping alone gains about one.
    least_gain: float = 2.0


@dataclass(frozen=True)
class CountTableSettings(Mechanism):
    #: The leave-one-out gain in nats for each row. A weaker association is not worth the values that it moves.
    least_gain: float = 0.03
    #: The most tables of one variable. Each takes a search over its parents.
    most_tables: int = 3


@dataclass(frozen=True)
class SlopeSettings(Mechanism):
    #: The features of the parents that a group's slopes read, and the functions of the variable that they act on. The
    #: time grows with the square of the first, and with the second.
    most_features: int = 96
    most_outputs: int = 8


@dataclass(frozen=True)
class RedrawSettings(Mechanism):
    #: The error in a group's fitted distribution grows with its columns over its rows, and a redrawn value is free of
    #: that error. Under this many rows a column, a share of the values is redrawn.
    fewest_rows_a_column: float = _FEWEST_ROWS_A_COLUMN
    #: The share at that point. It grows in inverse proportion to the rows, up to `most_share`.
    least_share: float = 0.03
    most_share: float = 0.1


@dataclass(frozen=True)
class CopulaSettings(Mechanism):
    #: A column with fewer bins is too discrete for a Gaussian copula, and is left to the chain.
    fewest_bins: int = 6
    #: A column with a larger share of blanks is left to the chain too, because a copula leaves blanks as they are.
    most_blanks: float = 0.01
    #: A table with fewer suitable columns is left to the chain.
    fewest_columns: int = 25
    #: Copulas are used only if every protected group has fewer rows than this for each suitable column.
    most_rows_a_column: float = _FEWEST_ROWS_A_COLUMN
    #: The rows that every group needs for its correlations to be estimated. A cluster needs half as many.
    fewest_rows: int = 40
    #: A column differs if a protected group's mean rank is over this many standard errors from the privileged group's.
    least_z: float = 3
    #: The share of the columns that must differ. Where fewer do, the chain is better, since it moves only those.
    least_differing: float = 0.25
    #: The largest eigenvalue of the correlations, over that of independent columns. Below it, they are too unrelated.
    least_eigenvalue_ratio: float = 3
    #: There is one cluster for this many rows of the smaller of the two groups, up to `most_clusters`.
    rows_a_cluster: int = 125
    most_clusters: int = 6
    #: A cluster's correlations are shrunk toward those of all clusters together, which count as this many rows.
    prior_rows: float = 100
    #: The error of a fitted map grows with sqrt(columns / rows), so part of each normal score is replaced by noise. The
    #: noise's deviation is this factor times that root, kept within `noise_bounds`.
    noise_factor: float = 1.3
    noise_bounds: tuple[float, float] = (0.3, 0.9)


@dataclass(frozen=True)
class SelectionSettings(Mechanism):
    #: Each such distance in rank makes a candidate e times less likely to be accepted.
    temperature: float = 0.03
    #: The distance in rank within which a candidate is accepted for certain, unless its potential is low.
    tolerance: float = 0.0
    #: The rounds of trees that make up a potential, and the factor on each round's log odds. A row can only switch
    #: among its own candidates, so the chosen rows follow about half of a change in potential.
    rounds: int = 5
    gain: float = 2.0
    #: The rows that are simulated, over all groups.
    simulated_rows: int = 8000
    #: With fewer privileged rows the trees would learn their noise, so the candidates themselves are the target.
    fewest_real_rows: int = 1000


@dataclass(frozen=True)
class RankSettings:
    #: The noise in the rank that the chain is given, as a deviation of its normal score. Noise makes the conditionals
    #: smooth and easier to fit. On HMDA, 0.6 kept a rank correlation of 0.79, and 0.1 to 0.2 kept 0.85.
    blur: float = 0.15
    #: The same for the barycenter target, where no choice among candidates corrects the errors of sharp conditionals.
    blur_without_selection: float = 0.4
    #: The levels of the expected label that a blind map keeps. Each is a bin that the conditionals must learn.
    blind_levels: int = 24
    #: The noise in the choice of a level, as a share of the score's variance. It does for levels what blur does.
    blind_temperature: float = 0.03


@dataclass(frozen=True)
class FitSettings(RuleSettings):
    """The settings of the rules, and of each mechanism of the chain."""

    #: A network's time grows with its inputs. The trend still reads every earlier number.
    most_parents: int = 20

    own_bins: OwnBinSettings = OwnBinSettings()
    value_samplers: ValueSamplerSettings = ValueSamplerSettings()
    rare_value_mixer: RareValueMixerSettings = RareValueMixerSettings()
    trend: TrendSettings = TrendSettings()
    network: NetworkSettings = NetworkSettings()
    sparse_tables: CountTableSettings = CountTableSettings()
    interactions: CountTableSettings = CountTableSettings(most_tables=2)
    slopes: SlopeSettings = SlopeSettings()
    redraws: RedrawSettings = RedrawSettings()
    sparing: Mechanism = Mechanism()
    copulas: CopulaSettings = CopulaSettings()
    ranks: RankSettings = RankSettings()
    selection: SelectionSettings = SelectionSettings()

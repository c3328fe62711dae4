"""The thresholds of fitting. `benchmarks/ablation.py` measures what each mechanism is worth."""

from dataclasses import dataclass

from fairmap.encoding.settings import Mechanism, OwnBinSettings, ValueSamplerSettings
from fairmap.rules.finding.settings import RuleSettings

# A group with fewer rows per column than this is too small for the chain of conditional models to learn well.
_FEWEST_ROWS_A_COLUMN = 20


@dataclass(frozen=True)
class TrendSettings(Mechanism):
    #: A variable's linear trend is kept only if it explains this share of the variance in leave-one-out predictions. A
    #: weaker trend would mostly add noise.
    least_explained: float = 0.02
    #: The most earlier numeric columns that a linear trend uses as predictors. The fitting time grows with their
    #: square.
    most_slopes: int = 64
    #: A trend gets a separate intercept for each group only if a group's intercept differs from the privileged group's
    #: by this z-score. A smaller shift is left to the group effects, which shrink it.
    least_z: float = 5


@dataclass(frozen=True)
class NetworkSettings(Mechanism):
    #: The width of each network's hidden layer. Applying a map takes time in proportion to it.
    hidden_units: int = 16
    #: The learning rate is high because the weights are averaged over steps, and training must end within a few epochs.
    learning_rate: float = 0.015
    #: The precision of a normal prior on each weight.
    weight_decay: float = 3.0
    #: A network is kept only if it raises the held-out log likelihood by this many nats. Early stopping alone gains
    #: about one.
    least_gain: float = 2.0


@dataclass(frozen=True)
class CountTableSettings(Mechanism):
    #: A table of counts is kept only if it raises the leave-one-out log likelihood by this many nats per row.
    #: Preserving a weaker association is not worth the values that it would change.
    least_gain: float = 0.03
    #: The most tables of counts in one variable's model. Each takes a search over the variable's predictors.
    most_tables: int = 3


@dataclass(frozen=True)
class SlopeSettings(Mechanism):
    #: Limits on the group-specific slopes in a variable's model. `most_features` is the budget of predictor features,
    #: and the fitting time grows with its square. `most_outputs` is the most categories whose logits get slopes, and
    #: the time grows linearly with it.
    most_features: int = 96
    most_outputs: int = 8


@dataclass(frozen=True)
class RedrawSettings(Mechanism):
    #: If a group has fewer rows per column than this, a share of its values is drawn afresh instead of being
    #: transported. The error in a group's fitted distribution grows with columns / rows, and a redrawn value is free of
    #: that error.
    fewest_rows_a_column: float = _FEWEST_ROWS_A_COLUMN
    #: The share of values that is redrawn for a group with `fewest_rows_a_column` rows per column. For smaller groups,
    #: the share grows in inverse proportion to the rows, up to `most_share`.
    least_share: float = 0.03
    most_share: float = 0.1


@dataclass(frozen=True)
class CopulaSettings(Mechanism):
    #: A column with fewer bins is too discrete for a Gaussian copula, and is left to the chain.
    fewest_bins: int = 6
    #: A column with a larger share of blanks is left to the chain too, because a copula leaves blanks as they are.
    most_blanks: float = 0.01
    #: Copulas are used only if at least this many numeric columns satisfy both `fewest_bins` and `most_blanks`.
    #: Otherwise the chain of conditional models maps the whole table.
    fewest_columns: int = 25
    #: Copulas are used only if every protected group has fewer rows than this number times the number of columns in the
    #: copula. For example, with 30 such columns the default requires fewer than 600 rows.
    most_rows_a_column: float = _FEWEST_ROWS_A_COLUMN
    #: The rows that every group needs for its correlations to be estimated. A cluster needs half as many.
    fewest_rows: int = 40
    #: A column differs if a protected group's mean rank is over this many standard errors from the privileged group's.
    least_z: float = 3
    #: Copulas are used only if at least this share of their columns differs between the groups. Where fewer differ, the
    #: chain of conditional models is better, since it changes only those columns.
    least_differing: float = 0.25
    #: Copulas are used only if the columns are strongly correlated: the largest eigenvalue of their correlation matrix
    #: must be at least this many times the value expected for independent columns.
    least_eigenvalue_ratio: float = 3
    #: Rows are clustered, and each cluster gets its own copula. There is one cluster per this many rows of the
    #: protected or the privileged group, whichever is smaller, up to `most_clusters`.
    rows_a_cluster: int = 125
    most_clusters: int = 6
    #: A cluster's correlations are shrunk toward those of all clusters together, which count as this many rows.
    prior_rows: float = 100
    #: The error of a fitted map grows with sqrt(columns / rows), so part of each normal score is replaced by noise. The
    #: noise's deviation is this factor times that root, kept within `noise_bounds`.
    noise_factor: float = 3
    noise_bounds: tuple[float, float] = (0.3, 0.9)


@dataclass(frozen=True)
class SelectionSettings(Mechanism):
    #: A candidate mapped row becomes e times less likely to be accepted for each such distance between its within-group
    #: rank and the original row's. A lower value preserves ranks more strictly.
    temperature: float = 0.03
    #: A candidate mapped row whose rank is within this distance of the original row's is always accepted, unless its
    #: potential (a learned correction to the log probability of acceptance) is negative.
    #: At 0.04, mapping HMDA took a third less time, but an attacker's balanced error on generated loans fell by 0.01.
    tolerance: float = 0.0
    #: The potential is a learned correction that makes accepted candidates resemble privileged rows. `rounds` is the
    #: number of boosted models that it sums, and `gain` multiplies each model's log odds. A row can only switch among
    #: its own candidates, so the chosen rows follow about half of a change in potential.
    rounds: int = 5
    gain: float = 2.0
    #: The approximate limit on the protected rows, over all groups, whose candidates are simulated to fit the
    #: potentials.
    simulated_rows: int = 8000
    #: The fewest privileged rows to which the potentials are fitted. With fewer, the trees would overfit, so accepted
    #: candidates are matched to the distribution of unselected candidates instead.
    fewest_real_rows: int = 1000


@dataclass(frozen=True)
class RankSettings:
    #: The noise in the rank that the chain is given, as a deviation of its normal score. Noise makes the conditionals
    #: smooth and easier to fit. On HMDA, 0.6 kept a rank correlation of 0.79, and 0.1 to 0.2 kept 0.85.
    blur: float = 0.15
    #: The noise in the rank when mapping to the barycenter. It exceeds `blur` because that target has no selection
    #: among candidate rows to correct the errors of sharply peaked conditional models.
    blur_without_selection: float = 0.4
    #: The number of levels into which a blind map (one that is applied without knowing the group) discretises the
    #: expected label. Each level is a bin that the conditional models must learn.
    blind_levels: int = 24
    #: The noise with which a blind map rounds a row's expected label to one of those levels, as a share of the variance
    #: of the expected label. Like `blur`, it makes the conditional models smoother.
    blind_temperature: float = 0.03


@dataclass(frozen=True)
class FitSettings(RuleSettings):
    """The settings of the rules, and of each mechanism of the chain."""

    #: The most earlier variables (parents) that one variable's network takes as inputs, which bounds its fitting time.
    #: The linear trend is limited separately, by `trend.most_slopes`.
    most_parents: int = 20

    own_bins: OwnBinSettings = OwnBinSettings()
    value_samplers: ValueSamplerSettings = ValueSamplerSettings()
    redrawn_values: Mechanism = Mechanism()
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

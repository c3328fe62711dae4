"""The thresholds by which a variable's encoding is learned. `benchmarks/ablation.py` measures each mechanism."""

from dataclasses import dataclass

from fairmap.encoding.binning import FEWEST_OWN_BIN_ROWS


@dataclass(frozen=True)
class Mechanism:
    """The settings of one mechanism. An ablation switches it off with ``enabled=False``."""

    enabled: bool = True


@dataclass(frozen=True)
class OwnBinSettings(Mechanism):
    """When a value gets a bin of its own because its rows differ from the rest of its bin."""

    #: The fewest rows that must have a value before it is tested for a bin of its own.
    fewest_rows: int = FEWEST_OWN_BIN_ROWS
    #: A column is searched only if the testable values cover more than this share of its rows, not counting blanks and
    #: values that already have a bin of their own. Where most values are rare, extra bins are not worth the fitting
    #: time.
    least_covered: float = 0.5
    #: A value gets its own bin if that raises the log likelihood by more than this many nats beyond Akaike's penalty.
    #: The threshold is high because thousands of pairs of a value and a column are tested.
    least_evidence: float = 8.0
    #: The most values in one column that get their own bin in this way. Each adds up to two codes that the conditional
    #: models must learn.
    most_values: int = 32


@dataclass(frozen=True)
class ValueSamplerSettings(Mechanism):
    """When the exact values within a code are modelled, and how finely. `ValueSampler` defines the terms."""

    #: The log Bayes factor, in nats, needed to model exact values as depending on the group or on another variable. A
    #: value of 10 is odds of about 20,000 to 1.
    least_evidence: float = 10.0
    #: Another variable is used to predict exact values only if it gives this much evidence per row, in nats. Preserving
    #: a weaker association is not worth the values that it would change.
    least_gain: float = 0.04
    #: The evidence per row, in nats, above which categories count as nested in another variable, as towns are in
    #: regions. A rare category is then replaced by one that suits that variable's mapped value.
    least_nesting_gain: float = 0.3
    #: The most other variables (partners) on which one variable's exact values may depend.
    most_partners: int = 3
    #: A number that at least this many people have gets its own probability, instead of being pooled into an interval.
    fewest_people: int = 3
    #: The less common numbers of a bin are pooled into intervals of about this many rows.
    rows_an_interval: int = 12
    #: The most intervals into which one bin's less common numbers are divided.
    most_intervals: int = 8
    #: The extra evidence, in nats, that a bin or category needs to use a different prior strength from the rest of its
    #: column.
    least_strength_evidence: float = 3.0

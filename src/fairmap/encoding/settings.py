"""The thresholds by which a variable's encoding is learned. `benchmarks/ablation.py` measures each mechanism."""

from dataclasses import dataclass

from fairmap.encoding.binning import FEWEST_OWN_BIN_ROWS

# A variable's partners are the other variables on which its exact values depend. Each adds a table to the map.
_MOST_PARTNERS = 3


@dataclass(frozen=True)
class Mechanism:
    """The settings of one mechanism. An ablation switches it off with ``enabled=False``."""

    enabled: bool = True


@dataclass(frozen=True)
class OwnBinSettings(Mechanism):
    """When a value gets a bin of its own because its rows differ from the rest of its bin."""

    #: The rows that a value needs in order to be tested.
    fewest_rows: int = FEWEST_OWN_BIN_ROWS
    #: The tested values must cover more than this share of the rows that are neither blank nor in a spike. Where most
    #: values are rare, the few others are not worth the fitting time that more codes take.
    least_covered: float = 0.5
    #: The gain in log likelihood, in nats, beyond Akaike's penalty. It is high because thousands of pairs of a value
    #: and a column are tested.
    least_evidence: float = 8.0
    #: The most such values in one column. Each adds up to two codes that the conditional models must learn.
    most_values: int = 32


@dataclass(frozen=True)
class ValueSamplerSettings(Mechanism):
    """When the exact values within a code are modelled, and how finely. `ValueSampler` defines the terms."""

    #: The total evidence, in nats, that the values depend on the group or on a partner. This is odds of 20,000 to 1.
    least_evidence: float = 10.0
    #: The evidence in nats for each row that a partner needs. A weaker association is not worth the values it moves.
    least_gain: float = 0.04
    #: The evidence in nats for each row from which categories count as nested in a partner, as towns are in regions.
    least_nesting_gain: float = 0.3
    #: The most partners of one variable.
    most_partners: int = _MOST_PARTNERS
    #: A number that this many people have is an item by itself.
    fewest_people: int = 3
    #: The other numbers of a bin are grouped into intervals of about this many rows.
    rows_an_interval: int = 12
    #: The most intervals in one bin.
    most_intervals: int = 8
    #: The evidence, in nats, that a code needs in order to be shrunk with another strength than the other codes.
    least_strength_evidence: float = 3.0


@dataclass(frozen=True)
class RareValueMixerSettings(Mechanism):
    """When a column's rare values are mixed between the groups. `encoding.rare_values` describes the mixing."""

    #: A value with at most this many rows is rare. The test for whether a column needs mixing reads only those.
    most_rare_rows: int = 8
    #: The test compares pairs of equal values with pairs of neighbouring ones. It needs this many pairs of each kind,
    #: and this many privileged rows with a rare value.
    fewest_pairs: int = 50
    #: The standard errors by which equal values must share a group more often than neighbouring ones. It is high
    #: because mixing changes nearly every protected value. Its square is the excess chi-squared that a partner needs.
    least_z: float = 5
    #: The surplus of equal pairs within a group, as a share of the rows. A smaller one would hardly show in an
    #: attacker's balanced error.
    least_share: float = 0.03
    #: The most partners of one variable.
    most_partners: int = _MOST_PARTNERS
    #: The pseudo-count that shrinks the factor for each of a partner's codes toward 1.
    prior_equals: float = 20

    @property
    def most_mixed_rows(self) -> int:
        """A value with more rows than this counts as frequent, and the mixer leaves it alone."""
        return 3 * self.most_rare_rows

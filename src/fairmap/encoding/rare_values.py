"""The rare-value mixer, which only map files from release 0.3.0 and earlier have. It is applied, and never fitted.

It replaces each rare value of a protected row, either by a nearby value of the privileged group (a *donor*) or by a new
value.
"""

from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored


@stored("rare_value_mixer", added={"lifts": {"pairs": []}, "own_equals": 0.0})
class RareValueMixer:
    """Replaces the rare values of protected rows.

    A row's *equals* are the other rows with the same value. Equal values normally share their random numbers, and so
    stay equal. A row that *parts* from its equals uses its own random numbers instead.
    """

    known: Floats  # The protected groups' rare training values, apart from any that are too rare to store.
    donors: Floats  # The privileged group's rare values, or made-up values near them. They are sorted.
    frequent: Floats  # The values that are never replaced.
    # The probability that a protected row's rare value is replaced by a privileged one (a donor), with shape (n_groups,
    # 2). Column 1 is for the values in `known`, and column 0 for all others. A negative entry -s means that no donors
    # are used, and that a share s of the rows get separate new values instead.
    joining: Floats
    # The least share of rows whose replacement is drawn independently of the other rows that have the same value.
    parting: float
    # For each related variable, a factor for each of its codes: how often privileged rows with that code share their
    # value with other rows, relative to the average.
    lifts: dict[int, Floats]
    # The expected number of other rows that share a row's value is modelled as proportional to `joining + own_equals`.
    # `joining` accounts for the privileged rows with that value, and `own_equals` for the rows of the row's own group.
    own_equals: float
    # A value's replacement is drawn from this many privileged values (donors) on either side of it. With fewer, the
    # donors beside a wide gap would be overused.
    reach: int

    def mixed(
        self,
        discretiser: Discretiser,
        originals: Floats,
        values: Floats,
        groups: Ints,
        row_rng: RowGenerator,
        codes: Ints,
    ) -> Floats:
        """Return `values` with the rare values of protected rows replaced.

        `originals` and `values` hold the variable before and after mapping, with shape (n_rows,). `codes` holds the
        mapped codes of all variables, with shape (n_rows, n_variables).
        """
        rows = np.flatnonzero((groups > 0) & discretiser.is_amount(values) & ~np.isin(values, self.frequent))
        rare, is_known = values[rows], np.isin(values[rows], self.known)
        joining = self.joining[groups[rows], is_known.astype(int)]
        # A value that mapping has changed no longer matches the rows that shared it. To recur as often as real values
        # do, it must be replaced by a privileged value more often.
        moved = (rare != originals[rows]) & (joining > 0)
        joining[moved] = np.where(
            np.isin(originals[rows][moved], self.known), joining[moved] + self.own_equals / 2, 1
        )
        for lift in (lifts[codes[rows, j]] for j, lifts in self.lifts.items()):
            joining += (joining + self.own_equals).clip(0) * (lift - 1)
        row_rng = row_rng[rows]
        parts = row_rng.uniform("part") < np.maximum(-joining, self.parting)
        by_value = row_rng.for_values(rare)
        value_rng = replace(row_rng, keys=np.where(parts, row_rng.keys, by_value.keys))
        offset = np.floor((2 * value_rng.uniform("host") - 1) * self.reach).astype(int)
        donors = self.donors[np.clip(np.searchsorted(self.donors, rare) + offset, 0, len(self.donors) - 1)]
        without_donor = np.where(is_known | parts, discretiser.new_value_near(rare, value_rng), rare)
        result = values.copy()
        result[rows] = np.where(value_rng.uniform("join") < joining, donors, without_donor)
        return result

"""The rows that are audited, as arrays.

Three nested sets of rows appear here:

- The paired rows are those that are in both tables.
- The compared rows are a sample of those, from which the attacker learns what real rows are like.
- The audited rows are a smaller sample, on which attackers and models are trained and scored.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.auditing.attackers.cross_validation import balanced_error
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.copies import Copies
from fairmap.auditing.features.facts import VALUE, Facts, person_facts
from fairmap.auditing.features.feature import ROW_ORDER
from fairmap.auditing.features.reader import FeatureReader, RealRows
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.views import Columns, View, values_of, view_of
from fairmap.encoding.binning import learn_discretiser
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.variables import Variable
from fairmap.messages import FairmapError
from fairmap.randomness import RowGenerator
from fairmap.table.folds import FOLDS, stratified_group_folds
from fairmap.table.people import has_repeats
from fairmap.table.sampling import chosen, stratum_weights

# The attackers' time grows with rows times columns, so the audited sample has about this many values.
_MOST_VALUES = 600_000
# However narrow the table is, the sample has no more than about this many rows.
_MOST_ROWS = 24_000
# However wide the table is, the sample is not cut to fewer rows than this.
_FEWEST_ROWS = 3000
# The number of compared rows for each audited row. A row that is only compared with takes much less time.
_COMPARED_PER_AUDITED = 2.5
#: Attackers are scored on groups of at least this many rows. With fewer, the 95% margin of error on the share that is
#: guessed right can exceed 0.18.
FEWEST_JUDGED_ROWS = 30
# A group with at least this share of the rows is scored too, because in a short table every group is small.
_LEAST_JUDGED_SHARE = 0.05


class AuditData:
    """The audited rows, before and after mapping. Nothing is sampled or parsed until it is first needed.

    Row i is the same record in every array and view. Group 0 is the privileged group.
    """

    def __init__(self, tables: PairedTables, held_out_by: Ints | None = None) -> None:
        """`held_out_by` has the number of the map that held each original row out of its fit, or -1 to skip the row."""
        self.tables, self.group_names = tables, tables.original.groups.names
        self._held_out_by = np.zeros(len(tables.original.table), int) if held_out_by is None else held_out_by
        # The attackers' out-of-fold probabilities, so that no attacker is trained twice on the same view.
        self.guesses: dict[Hashable, list[Floats]] = {}

    @cached_property
    def _sample(self) -> tuple[Ints, Ints, Floats]:
        """The indices of the audited and of the compared rows among the paired ones, and the audited rows' weights.

        A person's rows are drawn together, and small groups are oversampled. The weights correct for that.
        """
        original, rows = self.tables.original, self.tables.pairs[0]
        groups, eligible = (
            original.members[rows],
            (self._held_out_by[rows] >= 0) & (original.weights[rows] > 0),
        )
        n_privileged, n_protected = np.bincount(groups[eligible] > 0, minlength=2)
        if eligible.sum() < 2 * FOLDS or not n_protected or not n_privileged:
            raise FairmapError(
                f"An audit needs at least {2 * FOLDS} rows, with both privileged and protected rows among them. Here "
                f"there are {n_privileged:,} privileged and {n_protected:,} protected rows to audit. Use a larger "
                "table, or check `sensitive` and `privileged`."
            )
        most_rows = int(np.clip(_MOST_VALUES // max(len(self.tables.before), 1), _FEWEST_ROWS, _MOST_ROWS))
        draws = RowGenerator.keyed(1, original.people[rows].astype(np.uint64)).uniform()
        is_audited = eligible.copy()
        is_audited[eligible] = chosen(draws[eligible], groups[eligible], most_rows)
        is_compared = is_audited | chosen(draws, groups, int(_COMPARED_PER_AUDITED * most_rows))
        weights = stratum_weights(groups[is_audited], pd.Series(groups[eligible]).value_counts())
        return (
            np.flatnonzero(is_audited),
            np.flatnonzero(is_compared),
            weights * original.weights[rows[is_audited]],
        )

    @cached_property
    def rows(self) -> Ints:
        """The audited rows' indices in the original."""
        return self.tables.pairs[0][self._sample[0]]

    @cached_property
    def partners(self) -> Ints:
        """The audited rows' indices in the written table."""
        return self.tables.pairs[1][self._sample[0]]

    @property
    def weights(self) -> Floats:
        return self._sample[2]

    @cached_property
    def groups(self) -> Ints:
        return self.tables.original.members[self.rows]

    @cached_property
    def people(self) -> Ints:
        return self.tables.original.people[self.rows]

    @property
    def protected(self) -> Mask:
        return self.groups > 0

    @cached_property
    def label(self) -> Floats | None:
        """1 for the original's favourable label, 0 for another, and NaN for a blank."""
        outcome = self.tables.original.outcome
        return None if outcome is None else outcome[self.rows]

    @cached_property
    def judged(self) -> Mask:
        """The rows on which attackers are scored: those of the privileged group and of large groups.

        Every group counts equally in the balanced error, so a handful of rows with a blank or rare group would drown
        the others in noise. Sizes are taken from the whole table, so that its held-out part is scored on the same
        groups. If no protected group is large enough, all rows are scored.
        """
        sizes = self.tables.original.groups
        is_large = (np.array(sizes.counts) >= FEWEST_JUDGED_ROWS) | (sizes.shares >= _LEAST_JUDGED_SHARE)
        judged = is_large[self.groups] | ~self.protected
        return judged | ~self.protected[judged].any()

    @property
    def chance(self) -> float:
        """The balanced error of a random guess: 1 - 1 / (the number of judged groups)."""
        return 1 - 1 / len(np.unique(self.groups[self.judged]))

    def balanced_error(self, guesses: Ints, rows: slice = slice(None)) -> float:
        """Return the weighted balanced error of `guesses` at the groups of `rows`, counting only judged rows."""
        judged = self.judged[rows]
        return balanced_error(guesses[judged], self.groups[rows][judged], self.weights[rows][judged])

    @cached_property
    def folds(self) -> Ints:
        """Each row's cross-validation fold. The folds are stratified by group, and a person's rows share one."""
        folds = stratified_group_folds(self.groups, np.random.default_rng(0), self.people)
        if not np.ptp(folds):
            raise FairmapError(
                "The audited rows belong to too few people for cross-validation, which keeps each person's rows "
                f"together (people found: {len(np.unique(self.people)):,}). Check that `id` names a column that has a "
                "different value for each person."
            )
        return folds

    @cached_property
    def _mapped_folds(self) -> Ints:
        """The folds for attacks on mapped rows.

        Under cross-fitting, several maps were fitted on each other's rows, and their errors point in opposite
        directions. So each map's rows have their own set of folds.
        """
        tables, rng = self.tables, np.random.default_rng(0)
        if tables.is_dealt and not tables.links(tables.pairs[1], tables.original.people[tables.pairs[0]]):
            # Rows were assigned to groups at random one by one, and then to the most similar person. Folds grouped by
            # person would depend on both a row's values and its group, which would bias the attacker's error.
            return stratified_group_folds(self.groups, rng)
        maps = self._held_out_by[self.rows]
        return FOLDS * maps + stratified_group_folds(self.groups * FOLDS + maps, rng, self.people)

    def folds_for(self, view: View) -> Ints:
        """Return the folds for an attack on `view`. Rows that are not judged get fold -1, and are never trained on."""
        folds = self.folds  # this also checks that there are enough people
        return np.where(self.judged, folds if view is self.before else self._mapped_folds, -1)

    @cached_property
    def donor_folds(self) -> Ints:
        """If the written rows are copies of real ones, the fold of the person whose row was copied. Otherwise `folds`.

        A model that is scored on a fold must not be trained on copies of that fold's rows.
        """
        return (
            self._copies.donor_folds(self.folds, self.people, self._sample[0]) if self._copies else self.folds
        )

    @property
    def paired(self) -> bool:
        """Whether there is a mapped table whose columns can be compared with the original's."""
        return self.tables.mapped is not None and self.tables.same_columns

    @cached_property
    def _copies(self) -> Copies | None:
        if not self.paired:
            return None
        tables, (rows, partners) = self.tables, self.tables.pairs
        real = values_of(tables.before.values(), len(tables.original.table))[rows]
        written = values_of(tables.after.values(), len(tables.written))[partners]
        return Copies.find(real, written, is_known=tables.are_copies)

    @cached_property
    def before(self) -> View:
        """The original values of the columns that a map may change."""
        return view_of(self.tables.before, self.rows, self._readers[0])

    @cached_property
    def after(self) -> View | None:
        """The mapped columns, or None if an original table is audited alone."""
        return (
            None
            if self.tables.mapped is None
            else view_of(self.tables.after, self.partners, self._readers[1])
        )

    @property
    def written(self) -> View:
        return self.after or self.before

    @cached_property
    def after_og(self) -> View:
        """The "og" view of Fair Mapping: mapped protected rows with the original privileged rows. It needs `paired`."""
        values = np.where(self.protected[:, None], self.written.values, self.before.values)
        if not differs(values, self.written.values).any():
            return self.written
        compared = self.tables.pairs[0][self._sample[1]]
        reader = self.written.reader.only_at(self.tables.original.members[compared] > 0)
        return replace(self.written, values=values, reader=reader)

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each column of `carried`, such as "label", "kept" or "order"."""
        order = {} if self.tables.positions is None else {ROW_ORDER: "order"}
        return {name: role for name, (role, _) in self.tables.carried.items()} | order

    @cached_property
    def carried(self) -> View:
        """The written file's other columns. Unless the rows are shuffled, their order is one more column."""
        columns = {name: column for name, (_, column) in self.tables.carried.items()}
        view, positions = (
            view_of(columns, self.partners, self._readers[1], carried=True),
            self.tables.positions,
        )
        if positions is None:
            return view
        return view.beside(
            View([ROW_ORDER], 1.0 * positions[self.partners, None], np.array([False]), view.reader)
        )

    def carried_as(self, *roles: str) -> View:
        """Return a view of the carried columns that have one of these roles."""
        return self.carried.columns([name for name, role in self.roles.items() if role in roles])

    @cached_property
    def scales(self) -> FeatureScales:
        return FeatureScales.learn(self.before.values, self.before.categorical)

    @cached_property
    def variables(self) -> list[Variable]:
        """A variable for each column of `before`. No constraint applies, because every column's change is measured."""
        variables = []
        for j, (name, column) in enumerate(zip(self.before.names, self.before.values.T, strict=True)):
            places = next(
                (k for k in range(12) if np.array_equal(column.round(k), column, equal_nan=True)), 15
            )
            unordered = self.before.categorical[j] or np.isnan(column).all()
            encoder = CategoryEncoder.learn(column) if unordered else learn_discretiser(column, places)
            variables.append(
                Variable(name, j, encoder, None, None, blank_share=1.0, fixed=False, is_label=False)
            )
        return variables

    @cached_property
    def _readers(self) -> tuple[FeatureReader, FeatureReader]:
        """The readers of attacker features for the original and for the written table."""
        tables, (audited, compared, _) = self.tables, self._sample
        rows, partners = (indices[compared] for indices in tables.pairs)
        people, audited = pd.factorize(tables.original.people[rows])[0], np.searchsorted(compared, audited)
        # An attacker can compare a person's rows with each other only if a published column links them.
        links = tables.links(partners, people) if has_repeats(people) else []

        def facts_of(columns: Columns, indices: Ints, real_columns: Columns) -> Facts:
            facts: Facts = {}
            for name, column in columns.items():
                facts |= column.facts(indices, real_columns[name])
            if not links:
                return facts
            # Pairing a person's key with their values shows only which values changed, which needs the original.
            facts = {
                fact: values
                for fact, values in facts.items()
                if fact.column not in links or fact.part != VALUE
            }
            return facts | person_facts(facts, people)

        carried = {name: column for name, (_, column) in tables.carried.items()}
        originals, written = tables.counterparts | tables.before, tables.after | carried
        # Of a carried column that the original lacks, the written values are all that an attacker can know.
        added = {name: column for name, column in carried.items() if name not in originals}
        inputs = [*tables.before, *tables.original.roles.fixed]
        arrays = [rows, people, *(column.values for column in added.values())]
        real = tables.original.table.remembered(
            (
                *(array.tobytes() for array in arrays),
                *links,
                *(column.signature for column in originals.values()),
            ),
            lambda: RealRows(
                lambda: facts_of(originals, rows, originals) | facts_of(added, partners, added),
                people,
                inputs,
            ),
        )
        positions = None if tables.positions is None else tables.positions[partners]
        if tables.mapped is None:
            return (FeatureReader(real, audited, None, positions),) * 2
        if tables.same_columns:
            owners = self._copies.owners(people, compared) if self._copies else None
            reader = FeatureReader(
                real, audited, lambda: facts_of(written, partners, originals | added), positions, owners
            )
        else:
            # The original's rules do not apply to different columns, so the written rows are compared with each other.
            stand_in = RealRows(lambda: facts_of(written, partners, written), people, list(tables.after))
            reader = FeatureReader(stand_in, audited, None, positions)
        return FeatureReader(real, audited), reader

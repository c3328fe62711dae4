"""What is audited: a table before and after, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import balanced_error
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.features.reader import FeatureReader
from fairmap.encoding.dataset import Dataset


@dataclass(frozen=True)
class View:
    """Some columns of one version of the table, at the audited rows."""

    names: list[str]
    values: Floats
    categorical: Mask
    reader: FeatureReader

    def columns(self, names: Sequence[str]) -> "View":
        kept = [self.names.index(name) for name in names]
        return View(list(names), self.values[:, kept], self.categorical[kept], self.reader)

    def beside(self, other: "View") -> "View":
        values, categorical = (
            np.hstack([self.values, other.values]),
            np.r_[self.categorical, other.categorical],
        )
        return replace(self, names=self.names + other.names, values=values, categorical=categorical)

    @cached_property
    def value_features(self) -> list[Feature]:
        columns = zip(self.names, self.values.T, self.categorical, strict=True)
        return [Feature("value", (name,), values, not categorical) for name, values, categorical in columns]

    @cached_property
    def derived_features(self) -> list[Feature]:
        return self.reader.features(self.names)


@dataclass(frozen=True)
class AuditData:
    """Rows correspond throughout. Group 0 is the privileged one."""

    original: Dataset
    folds: Ints
    # Maps that were fitted on each other's rows err in opposite directions, so an attacker of mapped rows
    # learns from those of one map, and is scored on others of the same.
    mapped_folds: Ints
    # The fold of the person whose label was written in each row. A model that is scored on a fold must not learn
    # from copies of that fold's rows.
    donor_folds: Ints
    before: View  # the columns that a map may change
    after: View | None
    after_og: View | None  # with the privileged rows as they were; None where the two tables' columns differ
    carried: View  # the other columns of the file as it is written, and each row's position
    roles: dict[str, str]  # of each carried column
    written_label: Floats | None  # as `original.label`, in the written table
    amounts: tuple[Floats, Floats] | None  # a numeric label, in the original and in the written table
    # The rows that attackers are scored on. Every group counts equally there, so a handful of rows with a blank
    # or rare group would drown the others in noise.
    judged: Mask
    # Shape (n_rows, n_columns): categories that were written as another text of the same value, as by merged spellings.
    respelled: Mask | bool = False

    @property
    def groups(self) -> Ints:
        return self.original.groups

    @property
    def weights(self) -> Floats:
        return self.original.weights

    @property
    def protected(self) -> Mask:
        return self.groups > 0

    @property
    def paired(self) -> bool:
        """Whether `after` has the columns of `before`, read in the same way."""
        return self.after_og is not None

    @property
    def written(self) -> View:
        return self.after or self.before

    @property
    def chance(self) -> float:
        return 1 - 1 / len(np.unique(self.groups[self.judged]))

    @cached_property
    def scales(self) -> FeatureScales:
        return FeatureScales.learn(self.before.values, self.before.categorical)

    def folds_for(self, view: View) -> Ints:
        """For attackers. Rows that are not judged have a fold of their own, which trains no other."""
        return np.where(self.judged, self.folds if view is self.before else self.mapped_folds, -1)

    def balanced_error(self, guesses: Ints, rows: slice = slice(None)) -> float:
        """Of guesses at the groups of these rows."""
        judged = self.judged[rows]
        return balanced_error(guesses[judged], self.groups[rows][judged], self.weights[rows][judged])

    def carried_as(self, *roles: str) -> View:
        return self.carried.columns([name for name, role in self.roles.items() if role in roles])

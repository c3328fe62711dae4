"""The training rows as the conditional models see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.association import associations
from fairmap.encoding.bases import input_basis
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, encode
from fairmap.table.folds import stratified_group_folds

_COARSE_BINS = (
    8  # The bins in `CodedRows.coarse`. With so few, a test of dependence needs only some hundred rows.
)


@dataclass(frozen=True)
class CodedRows:
    variables: Sequence[Variable]
    codes: Ints  # Shape (n_rows, n_variables), stored by column.
    # The codes with neighbouring bins merged, for tests of dependence. The shape is that of `codes`.
    coarse: Ints
    groups: Ints
    folds: Ints  # Each row's cross-validation fold. All the rows of one person are in the same fold.
    # For each variable, the features that later variables read: shape (n_codes, n_features).
    bases: list[Floats]
    associations: (
        Floats  # Shape (n_variables, n_variables): a rough measure of how closely each pair is related.
    )

    positions: Sequence[Floats]  # As in `Dataset`.

    @classmethod
    def of(cls, data: Dataset, rng: np.random.Generator) -> "CodedRows":
        codes = np.asfortranarray(encode(data.variables, data.values))
        coarse, bases = codes.copy("F"), []
        for j, encoder in enumerate(variable.encoder for variable in data.variables):
            bases.append(input_basis(encoder, np.bincount(codes[:, j], minlength=encoder.size) / len(codes)))
            if isinstance(encoder, Discretiser) and encoder.bins > _COARSE_BINS:
                coarse[:, j] = codes[:, j] * _COARSE_BINS // encoder.bins  # The blank stays last and apart.
        folds = stratified_group_folds(data.groups, rng, data.people)
        return cls(
            data.variables,
            codes,
            coarse,
            data.groups,
            folds,
            bases,
            associations(list(codes.T)),
            data.positions,
        )

    def __getitem__(self, rows: Mask) -> "CodedRows":
        codes, coarse = np.asfortranarray(self.codes[rows]), np.asfortranarray(self.coarse[rows])
        return replace(self, codes=codes, coarse=coarse, groups=self.groups[rows], folds=self.folds[rows])

    def in_spike(self, j: int) -> Ints | None:
        """1 for each row whose value of variable j has a bin to itself. None unless only some of its values do."""
        encoder = self.variables[j].encoder
        if not isinstance(encoder, Discretiser) or encoder.spikes.all() or not encoder.spikes.any():
            return None
        return np.r_[encoder.spikes, False].astype(int)[self.codes[:, j]]

    def closest(self, j: int, others: Sequence[int], most: int) -> list[int]:
        """The `most` variables among `others` that are most closely related to variable j, in their own order."""
        return [others[k] for k in np.sort(np.argsort(-self.associations[j, others], kind="stable")[:most])]

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

"""The training rows as the conditional models see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.bases import input_basis
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import Variable, encode
from fairmap.models.structure import coarse_codes
from fairmap.table.folds import stratified_group_folds

FOLDS = 6  # a network stops early on one of them, which costs it a sixth of the rows


@dataclass(frozen=True)
class CodedRows:
    variables: Sequence[Variable]
    codes: Ints  # rows x variables, stored by column
    coarse: Ints  # the same, with neighbouring bins merged
    groups: Ints
    folds: Ints
    bases: list[Floats]  # for each variable: its codes x the features that later variables read

    @classmethod
    def of(cls, data: Dataset, rng: np.random.Generator) -> "CodedRows":
        codes = np.asfortranarray(encode(data.variables, data.values))
        bases = [
            input_basis(variable.encoder, np.bincount(column, minlength=variable.encoder.size) / len(codes))
            for variable, column in zip(data.variables, codes.T, strict=True)
        ]
        folds = stratified_group_folds(data.groups, rng, data.people, FOLDS)
        return cls(data.variables, codes, coarse_codes(data.variables, codes), data.groups, folds, bases)

    def __getitem__(self, rows: Mask) -> "CodedRows":
        codes = np.asfortranarray(self.codes[rows])
        return replace(
            self, codes=codes, coarse=self.coarse[rows], groups=self.groups[rows], folds=self.folds[rows]
        )

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

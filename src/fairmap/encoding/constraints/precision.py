"""A column that is written with so many significant digits, or in single precision, and not with so many decimals."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.discretiser import rounded
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_GLANCE = 2000  # distinct values
_FEWEST_SHORTENED = (
    20  # values that would have had more digits; by chance they all end in zeros once in 10^20
)


@stored("precision")
class Precision(Constraint):
    column: int
    digits: int | None  # None for single precision

    @property
    def columns(self) -> list[int]:
        return [self.column]

    def describe(self, names: Sequence[str]) -> str:
        kept = "single precision" if self.digits is None else f"{self.digits} significant digits"
        return f"{quoted(names[self.column])} has {kept}"

    def shortened(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self.digits is None:
                return values.astype(np.float32).astype(str).astype(float)
            sizes = np.nan_to_num(np.floor(np.log10(np.abs(values))), neginf=0).astype(int)
            return rounded(values, self.digits - 1 - sizes)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.column], after[:, self.column])
        after[rows, self.column] = self.shortened(after[rows, self.column])


def find_precisions(search: ConstraintSearch) -> Iterator[Precision]:
    for j, shape in search.shapes.items():
        if (
            j in search.fixed
            or search.columns[j].kind not in ("integer", "decimal")
            or shape.empty_gaps.all()
        ):
            continue
        distinct = np.unique(search.values[~np.isnan(search.values[:, j]), j])
        distinct = distinct[:: len(distinct) // _GLANCE + 1]
        between = shape.snap(distinct[:-1] + np.diff(distinct) / np.e)
        kinds = (Precision(j, digits) for digits in (*range(1, 7), None, *range(7, 16)))
        found = next((kind for kind in kinds if np.array_equal(kind.shortened(distinct), distinct)), None)
        if found and (found.shortened(between) != between).sum() >= _FEWEST_SHORTENED:
            yield found

"""Rules about the digits of a number that come from how it was stored or printed."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, differs, from_single_precision, rounded
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.rules.rule import Rule
from fairmap.stored import stored


def with_digits(values: Floats, digits: Ints | int) -> Floats:
    """The values rounded to this many significant digits."""
    with np.errstate(all="ignore"):
        magnitudes = np.nan_to_num(np.floor(np.log10(np.abs(values))), neginf=0).astype(int)
        return rounded(values, digits - 1 - magnitudes)


@stored("precision")
class Precision(Rule):
    """A column that is printed with a fixed number of significant digits, and not a fixed number of decimals."""

    column: int
    digits: int | None  # None stands for the shortest text that identifies a 32-bit float.

    @property
    def columns(self) -> list[int]:
        return [self.column]

    def describe(self, names: Sequence[str]) -> str:
        precision = "single precision" if self.digits is None else f"{self.digits} significant digits"
        return f"{quoted(names[self.column])} has {precision}"

    @np.errstate(all="ignore")
    def shortened(self, values: Floats) -> Floats:
        if self.digits is None:
            return from_single_precision(values)
        return with_digits(values, self.digits)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.column], after[:, self.column])
        after[rows, self.column] = self.shortened(after[rows, self.column])


@stored("binary_noise")
class BinaryNoise(Rule):
    """A column whose last digits are the rounding errors of binary arithmetic.

    Stata, SAS and many databases store short floats, so that 6.2 is printed as 6.199999809. Dividing a percentage by
    100 turns 76.923 into 0.7692300000000001. Methods and other rules use a derived column with the clean number, such
    as 6.2, and a mapped number is then given the same kind of error as the real ones.
    """

    column: int
    part: int  # The derived column that holds the clean number.
    bits: int  # The number of bits in the mantissa of the stored floats.
    truncates: bool  # Whether extra mantissa bits were cut off, as SAS does, instead of rounded.
    # The power of ten by which the original numbers were divided, such as 100 for a percentage, or 1.
    divisor: int
    digits: int  # The significant digits that were printed.
    # Frequent values whose last digit differs from the digit that printing would give, because some program parsed them
    # inexactly. They are stored so that mapped rows reproduce them exactly.
    misprinted: Floats

    @property
    def columns(self) -> list[int]:
        return [self.column, self.part]

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        return {self.part: (self.column, "")}

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.column])} has the rounding errors of binary arithmetic in its last digits"

    def as_stored(self, values: Floats) -> Floats:
        """For each value, the result of storing it in the short format before it is divided by `divisor`."""
        mantissas, exponents = np.frexp(
            with_digits(values * self.divisor, 14) if self.divisor > 1 else values
        )
        shorten = np.trunc if self.truncates else np.rint
        return np.ldexp(shorten(mantissas * 2.0**self.bits), exponents - self.bits) / self.divisor

    def as_printed(self, values: Floats) -> Floats:
        distinct, index = np.unique(self.as_stored(values), return_inverse=True)
        known = dict(
            zip(self._nearest_stored(self.misprinted).tolist(), self.misprinted.tolist(), strict=True)
        )
        return np.array([known.get(value, float(f"{value:.{self.digits}g}")) for value in distinct.tolist()])[
            index
        ]

    def as_typed(self, values: Floats) -> Floats:
        """For each value, the number with the fewest digits that is stored as that value."""
        stored_values, typed = self._nearest_stored(values), values.copy()
        for digits in range(min(self.bits // 3 + 2, 14), 0, -1):
            shorter = with_digits(stored_values, digits)
            typed = np.where(self.as_stored(shorter) == stored_values, shorter, typed)
        return typed

    def measure(self, values: Floats) -> None:
        distinct, index = np.unique(values[:, self.column], return_inverse=True)
        values[:, self.part] = self.as_typed(distinct)[index]

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.part], after[:, self.part])
        after[rows, self.column] = self.as_printed(after[rows, self.part])

    def _nearest_stored(self, printed: Floats) -> Floats:
        """Return the binary floats that these printed values came from.

        Printing can round a value to just under the stored float. In a truncating format, the value is first raised
        slightly, so that truncation does not give the next lower float.
        """
        return self.as_stored(printed * (1 + 2.0 ** -(self.bits + 2) * self.truncates))

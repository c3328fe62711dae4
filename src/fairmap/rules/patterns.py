"""Sets of evenly spaced values: round numbers, price endings, weekdays, month ends, amounts in another unit."""

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.rules.calendars import calendar_field
from fairmap.stored import stored


@stored("lattice")
class Lattice:
    """The values that lie a whole number of steps from one of the origins."""

    step: float  # The spacing of the points.
    origins: Floats
    tolerance: float  # How far from a point a value may lie and still match.
    places: int  # The number of decimal places to which the lattice's points are rounded.

    def holds(self, values: Floats) -> Mask:
        steps = (values[:, None] - self.origins) / self.step
        return np.asarray((np.abs(steps - np.rint(steps)) * self.step <= self.tolerance).any(axis=1))

    def near(self, values: Floats, uniform: Floats) -> Floats:
        """Return a point of the lattice near each value.

        `uniform` holds a random number for each value, which picks one of the origins. Always taking the nearest origin
        would bias the result: for working days, it would move every weekend date to a Friday or a Monday.
        """
        origins = self.origins[(uniform * len(self.origins)).astype(int)]
        return rounded(origins + np.rint((values - origins) / self.step) * self.step, self.places)


@stored("days_of_month")
class DaysOfMonth:
    """The dates that fall on certain days of the month. It has the methods of a `Lattice`."""

    days: Ints  # Counted from 0. The last day of any month is 30.

    @property
    def step(self) -> float:
        return 31

    def holds(self, values: Floats) -> Mask:
        return np.isin(day_of_month(values), self.days)

    def near(self, values: Floats, uniform: Floats) -> Floats:
        days = self.days[(uniform * len(self.days)).astype(int)]
        months = np.floor(values - days + 15).astype("datetime64[D]").astype("datetime64[M]")
        first, following = ((months + k).astype("datetime64[D]").astype(float) for k in (0, 1))
        return np.minimum(first + days, following - 1)


Pattern = Lattice | DaysOfMonth


def day_of_month(days: Floats) -> Floats:
    """Return each date's day of the month, counted from 0, with 30 for the last day of any month."""
    is_last = calendar_field(days + 1, "day of the month") == 0
    return np.where(is_last, 30, calendar_field(days, "day of the month"))

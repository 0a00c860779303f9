"""Partial sums, and the rounding error of adding them up.

A sum of n terms, added in any order, errs by at most about n u times the sum of their magnitudes,
where u is the unit roundoff. Several statements may add to one tensor, so a Sum carries the count
and the magnitudes along, and that error is charged only when the total is read.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convspec.spec.numerics.precision import SUMS, Array, Precision
from convspec.spec.numerics.real import UNBOUNDED, Radius, Real, largest, or_zero, plus


@dataclass
class Sum:
    value: Array
    magnitude: Radius = None
    """The sum of the absolute terms. None if nothing has been added."""
    count: Radius = None
    """The number of non-zero terms; adding zero is exact."""
    error: Radius = None
    """What the terms themselves err by."""
    slack: Radius = None
    scale: float = 0.0
    largest_term: float = 0.0
    is_whole: bool = False
    """Every term is an exact integer. This is followed only in the narrow types."""

    def map(self, move: Callable[[Array], Array]) -> "Sum":
        """With each of its arrays rearranged in the same way."""
        radii = (self.magnitude, self.count, self.error, self.slack)
        magnitude, count, error, slack = (None if r is None else move(r) for r in radii)
        value = move(self.value)
        return Sum(
            value, magnitude, count, error, slack, self.scale, self.largest_term, self.is_whole
        )

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(
            self.value + other.value,
            plus(self.magnitude, other.magnitude),
            plus(self.count, other.count),
            plus(self.error, other.error),
            plus(self.slack, other.slack),
            self.scale + other.scale,
            max(self.largest_term, other.largest_term),
            self.is_whole and other.is_whole,
        )

    def hull(self, other: "Sum") -> "Sum":
        """Everything between two sums: their midpoint, with half their distance as slack."""
        both = self + other
        both.value = both.value / 2
        both.slack = plus(both.slack, np.abs(self.value - other.value) / 2)
        both.scale = max(self.scale, other.scale)
        return both

    def total(self, precision: Precision) -> Real:
        if self.magnitude is None or self.count is None:
            return Real(self.value, self.error, self.slack, self.scale)
        # n terms take n additions if the sum starts from zero, and one more covers a final scaling.
        count = self.count if precision.copies == 1 else self.count * precision.copies
        roundings = count + 1
        error = plus(self._error_of_terms(precision), roundings * precision.unit * self.magnitude)
        if SUMS in precision.low:
            error = self._with_narrow_accumulator(error, roundings, precision)
        # Far-away coordinates enter a sum only as weights of at most 1, so they cannot raise this.
        scale = max(self.scale, largest(self.magnitude))
        return Real(self.value, np.minimum(error, UNBOUNDED), self.slack, scale, is_inexact=True)

    @property
    def _largest_partial(self) -> Array:
        """In any order, no partial sum is larger than all the terms of one sign together."""
        partial: Array = (or_zero(self.magnitude) + np.abs(self.value) + or_zero(self.slack)) / 2
        return partial

    def _error_of_terms(self, precision: Precision) -> Radius:
        """A narrow type holds whole numbers up to 2^bits, so storing those loses nothing."""
        if not (self.is_whole and precision.narrow_unit) or self.error is None:
            return self.error
        in_float32 = self.error * (precision.unit / precision.narrow_unit)
        return np.where(self._largest_partial <= 2**precision.bits, in_float32, self.error)

    def _with_narrow_accumulator(
        self, error: Array, roundings: Array, precision: Precision
    ) -> Array:
        count = roundings - 1
        largest_partial = self._largest_partial
        is_exact = self.is_whole & (largest_partial <= 2**precision.bits)
        rounding = ~is_exact * roundings * precision.narrow_unit * largest_partial
        underflow = count * precision.smallest
        # A mean is summed before it is divided, and may overflow on the way.
        overflow = UNBOUNDED * (count * self.scale > precision.largest)
        widened: Array = error + rounding + underflow + overflow
        return widened

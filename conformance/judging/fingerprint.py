"""Sums up a wrong result in two numbers, so that a later run can tell if it is the same."""

from dataclasses import dataclass

import numpy as np

from convspec.spec.evaluation.expected import Expected
from convspec.spec.numerics.precision import Array

# Multiples of it spread evenly over [0, 1), so no two elements get the same weight.
_GOLDEN_RATIO = 0.6180339887498949
# The total is written with four digits.
_WRITING_ERROR = 1e-3


@dataclass(frozen=True)
class Fingerprint:
    total: float
    """A weighted sum of the finite errors."""
    non_finite: int
    """How many of the wrong elements are NaN or infinite."""
    tolerance: float = 0.0
    """How far rounding may move the total from one run to the next."""

    @classmethod
    def of(cls, expected: Expected, observed: Array, is_wrong: Array) -> "Fingerprint":
        with np.errstate(all="ignore"):
            errors = (observed - expected.value)[is_wrong]
            is_finite = np.isfinite(errors)
            weights = (1 + np.flatnonzero(is_wrong) * _GOLDEN_RATIO % 1)[is_finite]
            allowed = (expected.bound + expected.slack)[is_wrong][is_finite]
            total = float(weights @ errors[is_finite])
            # Two runs may round in opposite directions.
            tolerance = float(2 * weights @ allowed)
        return cls(total, int((~is_finite).sum()), tolerance)

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        total, _, non_finite = text.partition("/")
        return cls(float(total), int(non_finite or 0))

    def __str__(self) -> str:
        return f"{self.total:.4g}" + (f"/{self.non_finite}" if self.non_finite else "")

    def matches(self, other: "Fingerprint") -> bool:
        allowed = self.tolerance + other.tolerance + _WRITING_ERROR * abs(other.total)
        is_close = self.total == other.total or abs(self.total - other.total) <= allowed
        return is_close and self.non_finite == other.non_finite

"""Arrays of real numbers that know how far a correct kernel may be from them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any
"""What a formula evaluates to: a Real; an exact integer, truth value or string, or an array of them; or a tuple
with one of these for each spatial axis. Every index variable has its own array axis, so values broadcast."""

Radius: TypeAlias = Any
"""A non-negative array, or None for zero, which saves most of the work on exact data."""

OPEN = 1e100
"""The error of a value that rounding could change altogether. It is finite so that 0 * OPEN is 0."""


@dataclass(slots=True)
class Real:
    value: Any
    error: Radius = None
    """How far rounding may move the value."""
    slack: Radius = None
    """How far the spec itself lets it move: half the gap between one-sided slopes, or between shares of a tie."""
    scale: float | None = None
    """The size of the data behind the value, including what this element did not read. It sets the floor."""
    rough: bool = False
    """No element is exact, so there is no need to look for those that are."""
    rational: bool = False
    """It follows from whole numbers alone, and the kernel is asked to get its ties right."""
    short: Any = None
    """Where the value has few enough bits for exact arithmetic, once that has been asked."""

    @property
    def radius(self) -> Radius:
        return plus(self.error, self.slack)

    @property
    def data_scale(self) -> float:
        return largest(self.value) if self.scale is None else self.scale


def lift(value: Value) -> Real:
    if type(value) is Real:
        return value
    return Real(np.float64(value) if type(value) is int or type(value) is float else np.multiply(value, 1.0))


def nominal(value: Value) -> Any:
    """The plain value. Its imaginary part, which carries the derivative in a complex step, is dropped."""
    return value.value.real if isinstance(value, Real) else value


def doubt(value: Value) -> Any:
    """Where a whole number or truth value could be another after rounding; None if nowhere."""
    radius = value.radius if isinstance(value, Real) else None
    return None if radius is None or not np.count_nonzero(radius) else radius > 0


def is_open(error: Any) -> Any:
    """Where an error stems from OPEN, even after small weights have scaled it down."""
    return np.logical_not(error < OPEN**0.5)


def largest(values: Any) -> float:
    return float(np.maximum.reduce(np.abs(values), None, initial=0.0))


def plus(*parts: Radius) -> Radius:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else total + part
    return total


def times(left: Radius, right: Radius) -> Radius:
    return None if left is None or right is None else left * right


def or_zero(radius: Radius) -> Any:
    return 0.0 if radius is None else radius

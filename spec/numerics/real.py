"""Arrays of real numbers that know how far a correct kernel may be from them."""

from dataclasses import dataclass
from typing import cast, overload

import numpy as np

from convspec.spec.numerics.precision import Array

type Exact = Array | int | float
"""Integers, truth values or constants, which carry no error. A NumPy scalar counts as an Array."""

type Radius = Array | None
"""A non-negative array, or None for zero, which saves most of the work on exact data."""

UNBOUNDED = 1e100
"""The error of a value that rounding could change altogether. It is finite, so that a weight of 0
cancels it."""
_ZERO = cast(Array, 0.0)


@dataclass(slots=True)
class Real:
    """An interval in midpoint-radius form, for each element."""

    value: Array
    error: Radius = None
    """How far rounding may move the value."""
    slack: Radius = None
    """How far the spec itself lets it move: half the gap between one-sided slopes, or between the
    shares of a tie."""
    scale: float | None = None
    """The size of the data behind the value, including what this element did not read. None for
    what follows from positions alone."""
    is_inexact: bool = False
    """No element is exact, so there is no need to look for those that are."""
    is_rational: bool = False
    """It follows from whole numbers alone, and the kernel is asked to get its ties right."""
    on_lattice: Array | None = None
    """A cache of where the value has few enough bits for exact arithmetic."""

    @property
    def radius(self) -> Radius:
        return self.error if self.slack is None else plus(self.error, self.slack)

    @property
    def data_scale(self) -> float:
        return largest(self.value) if self.scale is None else self.scale


type Number = Real | Exact
"""Every index variable has an array axis of its own, so numbers broadcast against each other."""


def as_real(number: Number) -> Real:
    if type(number) is Real:
        return number
    if type(number) is int or type(number) is float:
        # A scalar is several times quicker than an array without axes.
        return Real(cast(Array, np.float64(number)))
    return Real(np.multiply(cast(Array, number), 1.0))


def nominal(number: Number) -> Array:
    """The plain value, without the imaginary part that carries a derivative in a complex step."""
    return number.value.real if type(number) is Real else number  # type: ignore[return-value]


def uncertainty(number: Number) -> Array | None:
    """Where a whole number or truth value could be another after rounding; None if nowhere."""
    radius = number.radius if isinstance(number, Real) else None
    if radius is None or not np.count_nonzero(radius):
        return None
    return radius > 0


def is_unbounded(error: Array) -> Array:
    """Where an error stems from UNBOUNDED, even after small weights have scaled it down."""
    unbounded: Array = np.logical_not(error < UNBOUNDED**0.5)
    return unbounded


def largest(values: Array) -> float:
    """The largest absolute value, or 0 if there is none."""
    return float(np.maximum.reduce(np.abs(values), None, initial=0.0))


@overload
def plus(first: Array, /, *rest: Radius) -> Array: ...
@overload
def plus(first: Radius, second: Array, /) -> Array: ...
@overload
def plus(first: Radius, /, *rest: Radius) -> Radius: ...
def plus(*parts: Radius) -> Radius:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else total + part
    return total


def times(left: Radius, right: Radius | float) -> Radius:
    return None if left is None or right is None else left * right


def or_zero(radius: Radius) -> Array:
    return _ZERO if radius is None else radius

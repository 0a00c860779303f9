"""Smooth functions beyond arithmetic, with their error bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convspec.spec.numerics.real import OPEN, Real, Value, lift, nominal, or_zero, plus

# A maths library is good to a few units in the last place.
_LIBRARY_UNITS = 4


def wave(function: Callable[[Any], Any], unit: float, angle: Value) -> Real:
    """Sine or cosine, whose slope is at most 1."""
    real = lift(angle)
    return Real(function(real.value), plus(real.radius, _LIBRARY_UNITS * unit), rough=True)


def square_root(unit: float, value: Value) -> Real:
    """0 for a negative number, so that masked terms stay harmless."""
    real = lift(value)
    root, radius = np.sqrt(np.where(nominal(real) > 0, real.value, 0)), or_zero(real.radius)
    inherited = np.where(root.real > 0, radius / root.real, np.sqrt(radius))
    return Real(root, inherited + _LIBRARY_UNITS * unit * root.real, rough=True)


def legendre(unit: float, degree: Value, value: Value) -> Real:
    """The Legendre polynomial, for arguments in [-1, 1]."""
    from scipy.special import eval_legendre

    real = lift(value)
    steepest = degree * (degree + 1) / 2
    error = steepest * plus(real.radius, _LIBRARY_UNITS * unit)
    return Real(eval_legendre(degree, real.value), error, rough=True)


def unjudged(value: Value) -> Real:
    return Real(lift(value).value, OPEN)

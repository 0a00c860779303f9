"""Smooth functions beyond arithmetic. Each passes on its argument's error, times its slope."""

from collections.abc import Callable

import numpy as np

from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import UNBOUNDED, Number, Real, as_real, nominal, or_zero

# A maths library is good to a few units in the last place.
_LIBRARY_ROUNDINGS = 4


def wave(function: Callable[[Array], Array], unit: float, angle: Number) -> Real:
    """Sine or cosine, whose slope is at most 1."""
    real = as_real(angle)
    error = or_zero(real.radius) + _LIBRARY_ROUNDINGS * unit
    return Real(function(real.value), error, is_inexact=True)


def square_root(unit: float, number: Number) -> Real:
    """0 for a negative number, so that masked terms stay harmless."""
    real = as_real(number)
    root = np.sqrt(np.where(nominal(real) > 0, real.value, 0))
    radius = or_zero(real.radius)
    inherited = np.where(root.real > 0, radius / root.real, np.sqrt(radius))
    return Real(root, inherited + _LIBRARY_ROUNDINGS * unit * root.real, is_inexact=True)


def legendre(unit: float, degree: Array, number: Number) -> Real:
    """The Legendre polynomial, for arguments in [-1, 1]."""
    # Imported on use, as SciPy is slow to load.
    from scipy.special import eval_legendre

    real = as_real(number)
    steepest = degree * (degree + 1) / 2
    error = steepest * (or_zero(real.radius) + _LIBRARY_ROUNDINGS * unit)
    return Real(eval_legendre(degree, real.value), error, is_inexact=True)


def unjudged(number: Number) -> Real:
    return Real(as_real(number).value, np.asarray(UNBOUNDED))

"""Gradients at kinks, where more than one answer is right.

Linear interpolation has a kink at every pixel centre: the slope to its left is not the slope to
its right. A kernel may take either, or anything between, and rounding may have put its position on
either side. So a gradient formula writes its slopes with `step(x)`, which is 0 below 0 and 1 above.

Where x is within its error of 0, `step` gives both answers, along an extra array axis of length 2:
the side axis. Everything that is computed from it broadcasts along that axis. The next sum is taken
once for each side, and its result is the interval between the two, as a midpoint and a slack. Later
sums carry that slack on, and the judge allows it on top of the rounding error.

A position is on one side for all the terms of a sum, so this is far tighter than an interval for
each term.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number, Real, as_real, nominal, or_zero
from convspec.spec.numerics.shapes import axes_of
from convspec.spec.numerics.sums import Sum


@dataclass(frozen=True)
class Kinks:
    side_axis: int

    def step(self, number: Number) -> Number:
        real = as_real(number)
        is_positive = nominal(real) > 0
        at_kink = np.abs(nominal(real)) <= or_zero(real.radius)
        if not at_kink.any():
            return is_positive * 1
        sides = np.arange(2).reshape((2,) + (1,) * (-self.side_axis - 1))
        return np.where(at_kink, sides, is_positive)

    def occur_in(self, *numbers: Number) -> bool:
        return self.side_axis in axes_of(*numbers)

    def sum(self, factors: Sequence[Number], add_up: Callable[[Sequence[Number]], Sum]) -> Sum:
        """Sums on both sides of any kink, and keeps all that lies between."""
        if not self.occur_in(*factors):
            return add_up(factors)
        left = add_up([self._on_side(factor, 0) for factor in factors])
        right = add_up([self._on_side(factor, 1) for factor in factors])
        return left.hull(right)

    def _on_side(self, number: Number, side: int) -> Number:
        def taken(part: Array) -> Array:
            return part.take([side], self.side_axis) if self.occur_in(part) else part

        if not isinstance(number, Real):
            return taken(nominal(number))
        error = None if number.error is None else taken(number.error)
        slack = None if number.slack is None else taken(number.slack)
        return replace(number, value=taken(number.value), error=error, slack=slack, on_lattice=None)

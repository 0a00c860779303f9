"""Elementwise arithmetic that is exact on integers and carries a rounding-error bound on reals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convspec.spec.numerics.real import OPEN, Real, Value, doubt, lift, nominal, or_zero, plus, times

_LARGEST_WHOLE = 2.0**52

Lattice = tuple[float, float]
"""Steps in a unit, and a limit. On multiples of a step below the limit, any order of operations is exact."""

# By the significant bits of the type that holds positions. Each leaves that type a spare bit.
LATTICES: dict[int, Lattice] = {24: (2.0**8, 2.0**15), 11: (2.0**4, 2.0**6), 8: (2.0**2, 2.0**5)}


def _is_short(values: Any, lattice: Lattice = LATTICES[24]) -> Any:
    per_unit, limit = lattice
    steps = values.real * per_unit
    if isinstance(steps, float):
        return np.bool_(steps.is_integer() and abs(steps) < limit * per_unit)
    return (np.rint(steps) == steps) & (np.abs(steps) < limit * per_unit)


def is_whole(value: Value) -> bool:
    """Whether it is an exact integer or truth value, or an array of them."""
    return not isinstance(value, Real) and np.asarray(value).dtype.kind in "bi"


def _has_real(*values: Value) -> bool:
    return Real in map(type, values)


def _are_rational(*values: Value) -> bool:
    return all(value.rational if isinstance(value, Real) else _is_short(value).all() for value in values)


def to_integers(values: Any) -> Any:
    return np.minimum(np.maximum(values, -_LARGEST_WHOLE), _LARGEST_WHOLE).astype(np.int64)


class Arithmetic:
    """The operations that round. With `unit` 0 nothing does, which suits conditions on shapes and attributes."""

    def __init__(self, unit: float = 0.0, exact_ties: bool = False, bits: int = 24) -> None:
        self.unit, self._exact_ties = unit, exact_ties
        self._lattice = LATTICES[bits]

    def _where_short(self, real: Real) -> Any:
        if real.short is None:
            real.short = _is_short(real.value, self._lattice)
        return real.short

    def _is_plain(self, *values: Value) -> bool:
        """Whether Python's own operators will do."""
        is_plain = True
        for value in values:
            if type(value) is int:
                if abs(value) >= 2**63:
                    raise OverflowError("an integer is too large")
            elif isinstance(value, Real):
                is_plain = False
            elif (kind := np.asarray(value).dtype.kind) not in "bif" or isinstance(value, tuple):
                raise TypeError("only numbers can take part in arithmetic")
            elif kind == "f" and self.unit:
                is_plain = False
        return is_plain

    def _rounded(self, result: Real, magnitude: Any, a: Real, b: Real) -> Real:
        # Two units an operation leave room for a kernel that takes more steps than the formula does.
        rounding = 2 * self.unit * magnitude
        result.rough = a.rough or b.rough
        if not result.rough:
            exact = self._where_short(a) & self._where_short(b) & self._where_short(result)
            if result.error is not None:
                exact = exact & (result.error == 0)
            if (count := np.count_nonzero(exact)) == exact.size:
                result.error = None
                return result
            result.rough = not count
            rounding = rounding * ~exact
        result.error = plus(result.error, rounding)
        return result

    def add(self, left: Value, right: Value) -> Value:
        if self._is_plain(left, right):
            return left * 1 + right
        a, b = lift(left), lift(right)
        result = Real(a.value + b.value, plus(a.error, b.error), plus(a.slack, b.slack))
        result.rational = self._exact_ties and _are_rational(left, right)
        # Charged on the operands, not the result: a kernel that multiplies out first does not enjoy the cancellation.
        return self._rounded(result, np.abs(a.value) + np.abs(b.value), a, b)

    def subtract(self, left: Value, right: Value) -> Value:
        return self.add(left, negate(right))

    def multiply(self, left: Value, right: Value) -> Value:
        if self._is_plain(left, right):
            return left * right
        a, b = lift(left), lift(right)
        result = product(a, b)
        result.rational = self._exact_ties and _are_rational(left, right)
        return self._rounded(result, np.abs(result.value), a, b)

    def divide(self, left: Value, right: Value) -> Value:
        """Division by zero gives 0, so that masked terms stay harmless."""
        a, b = lift(left), lift(right)
        divisor = np.where(b.value == 0, np.inf, b.value)
        value = a.value / divisor
        if not self.unit and not _has_real(left, right):
            return value
        error = plus(a.radius, times(np.abs(value), b.radius))
        if error is not None:
            room = np.abs(divisor) - or_zero(b.radius)
            error = np.where(room > 0, error / room, OPEN)
        return self._rounded(
            Real(value, error, rational=self._exact_ties and _are_rational(left, right)), np.abs(value), a, b
        )

    def floor_divide(self, left: Value, right: Value) -> Value:
        if self._is_plain(left, right):
            return np.floor_divide(left, right)
        return to_whole(np.floor, self.divide(left, right))

    def modulo(self, left: Value, right: Value) -> Value:
        if self._is_plain(left, right):
            return np.mod(left, right)
        return self.subtract(left, self.multiply(right, self.floor_divide(left, right)))

    def coordinate(self, position: Value, length: Value) -> Real:
        """A position that a kernel may have normalised to [-1, 1] and back, which rounds at the scale of the axis."""
        real = lift(position)
        return Real(real.value, plus(real.radius, 4 * self.unit * nominal(length)), rough=True)


def product(a: Real, b: Real) -> Real:
    """The product with its inherited error, but no rounding of its own."""
    result = Real(a.value * b.value)
    if a.scale is not None or b.scale is not None:
        result.scale = a.data_scale * b.data_scale
    if any(radius is not None for radius in (a.error, a.slack, b.error, b.slack)):
        a_size, b_size = np.abs(a.value), plus(np.abs(b.value), b.slack)
        result.slack = plus(times(a_size, b.slack), times(a.slack, b_size))
        result.error = plus(times(plus(a_size, a.radius), b.error), times(a.error, b_size))
        if a.error is not None and b.error is not None:
            result.error = np.minimum(result.error, OPEN)
    return result


def negate(value: Value) -> Value:
    if not isinstance(value, Real):
        return 0 - value * 1
    return Real(-value.value, value.error, value.slack, value.scale, value.rough, value.rational, value.short)


def absolute(value: Value) -> Value:
    if not isinstance(value, Real):
        return abs(value)
    return Real(np.where(nominal(value) < 0, -value.value, value.value), value.radius, rough=value.rough)


def maximum(left: Value, right: Value) -> Value:
    if not _has_real(left, right):
        return np.maximum(left, right)
    a, b = lift(left), lift(right)
    lead = nominal(a) - nominal(b)
    result = Real(np.where(lead >= 0, a.value, b.value), rough=a.rough or b.rough)
    if a.radius is not None or b.radius is not None:
        # The loser's error counts only as far as it reaches past the winner, so clamping a far-away value is exact.
        result.error = np.maximum(or_zero(a.radius) + np.minimum(lead, 0), or_zero(b.radius) - np.maximum(lead, 0))
    return result


def minimum(left: Value, right: Value) -> Value:
    if not _has_real(left, right):
        return np.minimum(left, right)
    return negate(maximum(negate(left), negate(right)))


def to_whole(rounding: Callable[[Any], Any], value: Value) -> Value:
    """Integers where the rounding is certain everywhere; otherwise a Real whose error shows where it is not."""
    real = lift(value)
    whole = rounding(nominal(real))
    if real.radius is not None:
        spread = rounding(nominal(real) + real.radius) - rounding(nominal(real) - real.radius)
        if spread.any():
            # A quotient of integers that float64 puts a hair beside a tie is on it.
            tie = np.rint(2 * nominal(real)) / 2
            is_tie = (spread != 0) & (np.abs(nominal(real) - tie) <= 2.0**-48 * np.abs(tie))
            whole = np.where(is_tie, rounding(tie), whole)
            if (spread := spread * ~is_tie if real.rational else spread).any():
                return Real(whole, spread)
    return to_integers(whole)


def truth(value: Any, unsure: Any) -> Value:
    """A truth value that rounding could flip wherever `unsure` holds."""
    return value if unsure is None or not np.count_nonzero(unsure) else Real(value * 1.0, unsure * OPEN)


def compare(relation: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    if not _has_real(left, right):
        return relation(left, right)
    a, b = lift(left), lift(right)
    radius = plus(a.radius, b.radius)
    unsure = None if radius is None else (np.abs(nominal(a) - nominal(b)) <= radius) & (radius > 0)
    return truth(relation(nominal(a), nominal(b)), unsure)


def logical_not(value: Value) -> Value:
    return truth(np.logical_not(nominal(value)), doubt(value))


def logical_and(left: Value, right: Value) -> Value:
    if not _has_real(left, right):
        return np.logical_and(left, right)
    both = product(lift(left), lift(right))
    return truth(nominal(both) != 0, doubt(both))


def logical_or(left: Value, right: Value) -> Value:
    return logical_not(logical_and(logical_not(left), logical_not(right)))


def select(condition: Value, chosen: Value, other: Value) -> Value:
    holds, unsure = nominal(condition), doubt(condition)
    if unsure is None and not _has_real(chosen, other):
        return np.where(holds, chosen, other)
    a, b = lift(chosen), lift(other)

    def pick(first: Any, second: Any) -> Any:
        return None if first is None and second is None else np.where(holds, or_zero(first), or_zero(second))

    return Real(pick(a.value, b.value), plus(pick(a.error, b.error), times(unsure, OPEN)), pick(a.slack, b.slack))

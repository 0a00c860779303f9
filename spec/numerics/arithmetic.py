"""Elementwise arithmetic that is exact on integers and carries a rounding-error bound on reals.

This is a running error analysis. The spec computes each value in float64, and beside it the most
that a correct kernel in the tested type can be away from it. Each operation passes on the errors
of its operands and adds its own rounding. Three things keep the bound tight:

- Integers stay integers, and have no error.
- Numbers with few bits, such as 2.25, lie on a lattice on which every float type is exact. Cases
  put positions there, so that what happens exactly on a jump can be judged.
- Where rounding could flip a comparison or a `floor`, only those elements become UNBOUNDED, and so
  unjudged. The rest of the tensor is still judged.

Sums over an index are in contraction.py.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from convspec.spec.numerics.precision import FLOAT32_BITS, Array
from convspec.spec.numerics.real import (
    UNBOUNDED,
    Number,
    Radius,
    Real,
    as_real,
    nominal,
    or_zero,
    plus,
    times,
    uncertainty,
)

Rounding = Callable[[Array], Array]
Relation = Callable[[Array, Array], Array]

# Past this, float64 holds nothing but whole numbers, and int64 still holds them all.
_LARGEST_WHOLE = 2.0**52
# One for the operation, and one for a kernel that takes more steps than the formula does.
_ROUNDINGS_PER_OPERATION = 2
# A kernel may normalise a position to [-1, 1] and back: a product and a sum each way.
_NORMALISING_ROUNDINGS = 4
# A few float64 operations on integers leave their quotient within 16 ULP of the exact one.
_TIE_TOLERANCE = 2.0**-48
_INDEX = np.dtype(np.int64)
_LARGEST_INDEX = 2**63


class Lattice(NamedTuple):
    """The multiples of a step below a limit. On them, any order of operations is exact."""

    steps_per_unit: float
    limit: float

    def contains(self, values: Array) -> Array:
        steps = values.real * self.steps_per_unit
        most_steps = self.limit * self.steps_per_unit
        if isinstance(steps, float):
            return cast(Array, np.bool_(steps.is_integer() and abs(steps) < most_steps))
        contained: Array = (np.rint(steps) == steps) & (np.abs(steps) < most_steps)
        return contained


LATTICES = {24: Lattice(2.0**8, 2.0**15), 11: Lattice(2.0**4, 2.0**6), 8: Lattice(2.0**2, 2.0**5)}
"""By the significant bits of the type that holds positions. Each leaves that type a spare bit."""


def is_whole(number: Number) -> bool:
    """Whether it is an exact integer or truth value, or an array of them."""
    return not isinstance(number, Real) and np.asarray(number).dtype.kind in "bi"


def _has_real(left: Number, right: Number) -> bool:
    return type(left) is Real or type(right) is Real


def _are_indices(left: Number, right: Number) -> bool:
    """Most arithmetic is on sizes and indices, which need none of the checks that reals do."""
    return (
        -_LARGEST_INDEX < left < _LARGEST_INDEX
        if type(left) is int
        else type(left) is np.ndarray and left.dtype is _INDEX
    ) and (
        -_LARGEST_INDEX < right < _LARGEST_INDEX
        if type(right) is int
        else type(right) is np.ndarray and right.dtype is _INDEX
    )


def _is_rational(number: Number) -> bool:
    if isinstance(number, Real):
        return number.is_rational
    return bool(LATTICES[FLOAT32_BITS].contains(nominal(number)).all())


def to_integers(values: Array) -> Array:
    clipped: Array = np.minimum(np.maximum(values, -_LARGEST_WHOLE), _LARGEST_WHOLE)
    return clipped.astype(np.int64)


class Arithmetic:
    """The operations that round. With `unit` 0 none does, which suits conditions on shapes."""

    def __init__(
        self, unit: float = 0.0, exact_ties: bool = False, bits: int = FLOAT32_BITS
    ) -> None:
        self.unit = unit
        self._exact_ties = exact_ties
        self._lattice = LATTICES[bits]

    def _on_lattice(self, real: Real) -> Array:
        if real.on_lattice is None:
            real.on_lattice = self._lattice.contains(real.value)
        return real.on_lattice

    def _stays_rational(self, left: Number, right: Number) -> bool:
        return self._exact_ties and _is_rational(left) and _is_rational(right)

    def _are_exact(self, *operands: Number) -> bool:
        """Whether Python's own operators will do. Raises if an operand is no number."""
        are_exact = True
        for operand in operands:
            if type(operand) is Real:
                are_exact = False
            elif type(operand) is int:
                if abs(operand) >= _LARGEST_INDEX:
                    raise OverflowError("an integer is too large")
            else:
                kind = np.asarray(operand).dtype.kind
                if kind not in "bif" or isinstance(operand, tuple):
                    raise TypeError("only numbers can take part in arithmetic")
                if kind == "f" and self.unit:
                    are_exact = False
        return are_exact

    def _rounded(self, result: Real, magnitude: Array, a: Real, b: Real) -> Real:
        """Adds the operation's own rounding to a new result, wherever it is not exact."""
        rounding = _ROUNDINGS_PER_OPERATION * self.unit * magnitude
        result.is_inexact = a.is_inexact or b.is_inexact
        if not result.is_inexact:
            exact = self._on_lattice(a) & self._on_lattice(b) & self._on_lattice(result)
            if result.error is not None:
                exact = exact & (result.error == 0)
            exact_count = np.count_nonzero(exact)
            if exact_count == exact.size:
                result.error = None
                return result
            result.is_inexact = not exact_count
            rounding = rounding * ~exact
        result.error = plus(result.error, rounding)
        return result

    def add(self, left: Number, right: Number) -> Number:
        if _are_indices(left, right):
            return left + right  # type: ignore[operator]
        if self._are_exact(left, right):
            # NumPy would add two truth values as `or`.
            total: Array = nominal(left) * 1 + nominal(right)
            return total
        a, b = as_real(left), as_real(right)
        result = Real(a.value + b.value, plus(a.error, b.error), plus(a.slack, b.slack))
        result.is_rational = self._stays_rational(left, right)
        # Charged on the operands, as a kernel that multiplies out first loses the cancellation.
        return self._rounded(result, np.abs(a.value) + np.abs(b.value), a, b)

    def subtract(self, left: Number, right: Number) -> Number:
        if _are_indices(left, right):
            return left - right  # type: ignore[operator]
        return self.add(left, negate(right))

    def multiply(self, left: Number, right: Number) -> Number:
        if _are_indices(left, right):
            return left * right  # type: ignore[operator]
        if self._are_exact(left, right):
            return nominal(left) * nominal(right)
        a, b = as_real(left), as_real(right)
        result = product(a, b)
        result.is_rational = self._stays_rational(left, right)
        return self._rounded(result, np.abs(result.value), a, b)

    def divide(self, left: Number, right: Number) -> Number:
        """Division by zero gives 0, so that masked terms stay harmless."""
        a, b = as_real(left), as_real(right)
        divisor = np.where(b.value == 0, np.inf, b.value)
        quotient: Array = a.value / divisor
        if not self.unit and not _has_real(left, right):
            return quotient
        error = plus(a.radius, times(np.abs(quotient), b.radius))
        if error is not None:
            least_divisor = np.abs(divisor) - or_zero(b.radius)
            error = np.where(least_divisor > 0, error / least_divisor, UNBOUNDED)
        result = Real(quotient, error, is_rational=self._stays_rational(left, right))
        return self._rounded(result, np.abs(quotient), a, b)

    def floor_divide(self, left: Number, right: Number) -> Number:
        if type(left) is int and type(right) is int and right:
            return left // right
        if self._are_exact(left, right):
            quotient: Array = np.floor_divide(nominal(left), nominal(right))
            return quotient
        return to_whole(np.floor, self.divide(left, right))

    def modulo(self, left: Number, right: Number) -> Number:
        if type(left) is int and type(right) is int and right:
            return left % right
        if self._are_exact(left, right):
            remainder: Array = np.mod(nominal(left), nominal(right))
            return remainder
        multiple = self.multiply(right, self.floor_divide(left, right))
        return self.subtract(left, multiple)

    def coordinate(self, position: Number, length: Number) -> Real:
        """A position that a kernel may have normalised, which rounds at the scale of the axis."""
        real = as_real(position)
        rounding = _NORMALISING_ROUNDINGS * self.unit * nominal(length)
        return Real(real.value, plus(real.radius, rounding), is_inexact=True)


def product(a: Real, b: Real) -> Real:
    """The product with its inherited error, but no rounding of its own."""
    result = Real(a.value * b.value)
    if a.scale is not None or b.scale is not None:
        result.scale = a.data_scale * b.data_scale
    if a.error is None and a.slack is None and b.error is None and b.slack is None:
        return result
    # (a + da)(b + db) - ab = (a + da) db + da b
    a_size = np.abs(a.value)
    b_size = plus(np.abs(b.value), b.slack)
    result.slack = plus(times(a_size, b.slack), times(a.slack, b_size))
    from_b = None if b.error is None else plus(a_size, a.radius) * b.error
    result.error = plus(from_b, times(a.error, b_size))
    if a.error is not None and b.error is not None:
        # A product of unbounded errors would soon overflow.
        result.error = np.minimum(or_zero(result.error), UNBOUNDED)
    return result


def negate(number: Number) -> Number:
    if not isinstance(number, Real):
        # NumPy cannot negate a truth value.
        return 0 - number * 1
    return Real(
        -number.value,
        number.error,
        number.slack,
        number.scale,
        number.is_inexact,
        number.is_rational,
        number.on_lattice,
    )


def absolute(number: Number) -> Number:
    if not isinstance(number, Real):
        return abs(nominal(number))
    # Not np.abs, which would lose the derivative in a complex step.
    value = np.where(nominal(number) < 0, -number.value, number.value)
    return Real(value, number.radius, is_inexact=number.is_inexact)


def maximum(left: Number, right: Number) -> Number:
    if not _has_real(left, right):
        larger: Array = np.maximum(nominal(left), nominal(right))
        return larger
    a, b = as_real(left), as_real(right)
    lead = nominal(a) - nominal(b)
    result = Real(np.where(lead >= 0, a.value, b.value), is_inexact=a.is_inexact or b.is_inexact)
    if a.radius is not None or b.radius is not None:
        # The loser's error counts only as far as it reaches past the winner, so clamping a
        # far-away value is exact.
        a_reach = or_zero(a.radius) + np.minimum(lead, 0)
        b_reach = or_zero(b.radius) - np.maximum(lead, 0)
        result.error = np.maximum(a_reach, b_reach)
    return result


def minimum(left: Number, right: Number) -> Number:
    if not _has_real(left, right):
        smaller: Array = np.minimum(nominal(left), nominal(right))
        return smaller
    return negate(maximum(negate(left), negate(right)))


def to_whole(rounding: Rounding, number: Number) -> Number:
    """Integers if they are certain everywhere, or else a Real whose error shows where not."""
    real = as_real(number)
    value = nominal(real)
    radius = real.radius
    whole = rounding(value)
    if radius is None:
        return to_integers(whole)
    spread = rounding(value + radius) - rounding(value - radius)
    if not spread.any():
        return to_integers(whole)
    # A quotient of integers that float64 puts a hair beside a tie is on it.
    tie = np.rint(2 * value) / 2
    is_tie = (spread != 0) & (np.abs(value - tie) <= _TIE_TOLERANCE * np.abs(tie))
    whole = np.where(is_tie, rounding(tie), whole)
    if real.is_rational:
        spread = spread * ~is_tie
    return Real(whole, spread) if spread.any() else to_integers(whole)


def truth(value: Array, uncertain: Array | None) -> Number:
    """A truth value that rounding could flip wherever `uncertain` holds."""
    if uncertain is None or not np.count_nonzero(uncertain):
        return value
    return Real(value * 1.0, uncertain * UNBOUNDED)


def compare(relation: Relation, left: Number, right: Number) -> Number:
    if type(left) is not Real and type(right) is not Real:
        return relation(left, right)  # type: ignore[arg-type]
    a, b = as_real(left), as_real(right)
    radius = plus(a.radius, b.radius)
    uncertain = None
    if radius is not None:
        uncertain = (np.abs(nominal(a) - nominal(b)) <= radius) & (radius > 0)
    return truth(relation(nominal(a), nominal(b)), uncertain)


def logical_not(number: Number) -> Number:
    return truth(np.logical_not(nominal(number)), uncertainty(number))


def logical_and(left: Number, right: Number) -> Number:
    if not _has_real(left, right):
        holds: Array = np.logical_and(nominal(left), nominal(right))
        return holds
    both = product(as_real(left), as_real(right))
    return truth(nominal(both) != 0, uncertainty(both))


def logical_or(left: Number, right: Number) -> Number:
    if not _has_real(left, right):
        holds: Array = np.logical_or(nominal(left), nominal(right))
        return holds
    return logical_not(logical_and(logical_not(left), logical_not(right)))


def choose(condition: Number, if_true: Number, if_false: Number) -> Number:
    holds = nominal(condition)
    uncertain = uncertainty(condition)
    if uncertain is None and not _has_real(if_true, if_false):
        return np.where(holds, nominal(if_true), nominal(if_false))
    a, b = as_real(if_true), as_real(if_false)

    def pick(first: Radius, second: Radius) -> Radius:
        if first is None and second is None:
            return None
        return np.where(holds, or_zero(first), or_zero(second))

    error = plus(pick(a.error, b.error), times(uncertain, UNBOUNDED))
    return Real(np.where(holds, a.value, b.value), error, pick(a.slack, b.slack))

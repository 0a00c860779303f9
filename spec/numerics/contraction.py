"""Sums of products over index axes, with what their error bound needs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from convspec.spec.limits import MAX_TERMS, check_size
from convspec.spec.numerics.arithmetic import product
from convspec.spec.numerics.precision import SUMS, Array, Precision
from convspec.spec.numerics.real import OPEN, Radius, Real, Value, largest, lift, or_zero, plus

Shape = tuple[int, ...]

_FEW_TERMS = 200


def shape_of(*values: Value) -> Shape:
    """The shape that the values and their radii broadcast to."""
    shapes = []
    for value in values:
        if type(value) is Real:
            shapes += [
                getattr(value.value, "shape", ()),
                getattr(value.error, "shape", ()),
                getattr(value.slack, "shape", ()),
            ]
        else:
            shapes.append(getattr(value, "shape", ()))
    return _broadcast(*shapes)


@lru_cache(maxsize=1024)
def _broadcast(*shapes: Shape) -> Shape:
    # Several times quicker than NumPy's, which also refuses sizes that overflow.
    sizes = [1] * max(map(len, shapes), default=0)
    for shape in set(shapes):
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1:
                sizes[axis] = size
    return tuple(sizes)


def axes_of(*values: Value) -> set[int]:
    """The index axes, numbered -1, -2, ..., along which any of the values varies."""
    shape = shape_of(*values)
    return {axis for axis, size in enumerate(shape, -len(shape)) if size != 1}


@dataclass
class Sum:
    """Partial sums. Their own rounding is charged last, once every term has been counted."""

    value: Any
    magnitude: Radius = None
    """The sum of the absolute terms."""
    count: Radius = None
    """The number of non-zero terms; adding zero is exact."""
    error: Radius = None
    slack: Radius = None
    scale: float = 0.0
    largest_term: float = 0.0
    is_whole: bool = True
    """Every term is an exact integer. This is followed only where sums are held in 16 bits."""

    def map(self, move: Callable[[Any], Any]) -> "Sum":
        radii = (self.magnitude, self.count, self.error, self.slack)
        magnitude, count, error, slack = (None if radius is None else move(radius) for radius in radii)
        return Sum(move(self.value), magnitude, count, error, slack, self.scale, self.largest_term, self.is_whole)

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
        """Everything between two sums."""
        both = self + other
        both.value = both.value / 2
        both.slack = plus(both.slack, np.abs(self.value - other.value) / 2)
        both.scale = max(self.scale, other.scale)
        return both

    def total(self, precision: Precision) -> Real:
        if self.magnitude is None:
            return Real(self.value, self.error, self.slack, self.scale)
        error = plus(self.error, (self.count + 1) * precision.unit * self.magnitude)
        if SUMS in precision.low:
            # In any order, no partial sum is larger than all the terms of one sign together.
            partial = (self.magnitude + np.abs(self.value) + or_zero(self.slack)) / 2
            is_exact = self.is_whole & (partial <= 2**precision.bits)
            error = error + ~is_exact * (self.count + 1) * precision.narrow_unit * partial
            # Each term may underflow. A mean is summed before it is divided, and may overflow on the way.
            error = error + self.count * precision.smallest + OPEN * (self.count * self.scale > precision.largest)
        error = np.minimum(error, OPEN)
        # Far-away coordinates only ever enter a sum as weights of at most 1, so they cannot raise the scale.
        return Real(self.value, error, self.slack, max(self.scale, largest(self.magnitude)), rough=True)


def contract(factors: list[Value], summed: Collection[int], precision: Precision) -> Sum:
    """The sum of the factors' product over the `summed` axes."""
    reals = [lift(factor) for factor in factors]
    left, right = _merge_to_two(reals)
    shapes, terms = (shape_of(left), shape_of(right)), shape_of(left, right)
    check_size(terms, MAX_TERMS)
    check_size(size for axis, size in enumerate(terms, -len(terms)) if axis not in summed)
    # BLAS pays only where the terms far outnumber the elements of either operand.
    is_matrix_product = summed and prod(terms) > max(*map(prod, shapes), _FEW_TERMS) * 2
    layout = (_MatrixLayout if is_matrix_product else _Layout)(*shapes, summed)
    a, b = layout.arrange(left, right)

    def dot(first: Radius, second: Radius) -> Radius:
        return None if first is None or second is None else layout.dot(first, second)

    a_size, b_reach = np.abs(a.value), plus(np.abs(b.value), b.slack)
    a_reach = plus(a_size, a.slack)
    result = Sum(dot(a.value, b.value), scale=prod(real.data_scale for real in reals))
    result.magnitude, result.count, result.largest_term = layout.measure(a_reach, b_reach)
    result.is_whole = SUMS in precision.low and all(r.radius is None and not np.any(r.value % 1) for r in reals)
    result.slack = plus(dot(a_size, b.slack), dot(a.slack, b_reach))
    # A narrow type may round each product of data, a partial sum and the result, and a computed operand as it is built.
    computed, data = sum(r.error is not None for r in reals), sum(r.scale is not None for r in reals)
    roundings = len(reals) * precision.unit + (1 + max(data, 2) + 2 * computed) * precision.narrow_unit
    inherited = None if b.error is None else dot(plus(a_reach, a.error), b.error)
    result.error = plus(inherited, dot(a.error, b_reach), result.magnitude * roundings)
    return result


def _merge_to_two(reals: list[Real]) -> tuple[Real, Real]:
    """Multiplies out the smallest pairs first, which leaves the large product to BLAS."""
    reals = reals + [lift(1)] * (2 - len(reals))
    shapes = [shape_of(real) for real in reals] if len(reals) > 2 else []
    while len(reals) > 2:
        merged = {(i, j): _broadcast(shapes[i], shapes[j]) for i, j in combinations(range(len(reals)), 2)}
        i, j = min(merged, key=lambda pair: prod(merged[pair]))
        check_size(merged[i, j])
        reals, shapes = [*reals, product(reals[i], reals[j])], [*shapes, merged[i, j]]
        del reals[j], reals[i], shapes[j], shapes[i]
    return reals[0], reals[1]


class _Layout:
    """Multiplies by broadcasting."""

    def __init__(self, left: Shape, right: Shape, summed: Collection[int]) -> None:
        ndim = max(len(left), len(right))
        self.left, self.right = (1,) * (ndim - len(left)) + left, (1,) * (ndim - len(right)) + right
        self.sizes = tuple(b if a == 1 else a for a, b in zip(self.left, self.right))
        self.inner = [axis for axis in range(ndim) if axis - ndim in summed]

    def arrange(self, left: Real, right: Real) -> tuple[Real, Real]:
        return left, right

    def _add_up(self, terms: Array) -> Array:
        terms = terms if np.shape(terms) == self.sizes else np.broadcast_to(terms, self.sizes)
        return np.asarray(np.add.reduce(terms, tuple(self.inner), keepdims=True)) if self.inner else terms

    def dot(self, left: Array, right: Array) -> Array:
        return self._add_up(left * right)

    def measure(self, left: Array, right: Array) -> tuple[Array, Array, float]:
        """For non-negative operands: the sums, the numbers of non-zero terms, and the largest term."""
        terms = np.asarray(left * right)
        return self._add_up(terms), self._add_up(np.sign(terms)), float(terms.max(initial=0.0))


class _MatrixLayout(_Layout):
    """Multiplies (batch, rows, inner) by (batch, inner, columns)."""

    def __init__(self, left: Shape, right: Shape, summed: Collection[int]) -> None:
        super().__init__(left, right, summed)
        kept = [axis for axis in range(len(self.sizes)) if axis not in self.inner]
        self.batch = [axis for axis in kept if self.left[axis] == self.right[axis]]
        self.rows = [axis for axis in kept if self.left[axis] > self.right[axis]]
        self.columns = [axis for axis in kept if self.left[axis] < self.right[axis]]

    def arrange(self, left: Real, right: Real) -> tuple[Real, Real]:
        return (
            self._as_matrices(left, (self.batch, self.rows, self.inner), self.columns),
            self._as_matrices(right, (self.batch, self.inner, self.columns), self.rows),
        )

    def _as_matrices(self, real: Real, groups: tuple[list[int], ...], absent: list[int]) -> Real:
        full = tuple(1 if axis in absent else size for axis, size in enumerate(self.sizes))
        order = [axis for group in groups for axis in group] + absent
        shape = [prod(full[axis] for axis in group) for group in groups]
        parts = (real.value, real.error, real.slack)
        value, error, slack = (
            None if part is None else np.broadcast_to(part, full).transpose(order).reshape(shape) for part in parts
        )
        return Real(value, error, slack)

    def dot(self, left: Array, right: Array) -> Array:
        order = self.batch + self.rows + self.columns + self.inner
        spread = (left @ right).reshape([1 if axis in self.inner else self.sizes[axis] for axis in order])
        return np.transpose(spread, sorted(range(len(order)), key=order.__getitem__))

    def measure(self, left: Array, right: Array) -> tuple[Array, Array, float]:
        largest_term = largest(left.max(axis=1) * right.max(axis=2))
        return self.dot(left, right), self.dot(np.sign(left), np.sign(right)), largest_term

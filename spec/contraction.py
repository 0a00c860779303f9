"""Sums of products over index axes, by matrix multiplication, with what their error bound needs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from convspec.spec.arithmetic import product
from convspec.spec.precision import Array, Precision
from convspec.spec.real import OPEN, Radius, Real, Value, largest, lift, plus, times

Shape = tuple[int, ...]


def shape_of(*values: Value) -> Shape:
    """The shape that the values and their radii broadcast to."""
    sizes: list[int] = []
    for value in values:
        for part in (value.value, value.error, value.slack) if isinstance(value, Real) else (value,):
            for axis, size in enumerate(reversed(getattr(part, "shape", ()))):
                if axis == len(sizes):
                    sizes.append(size)
                elif size != 1:
                    sizes[axis] = size
    return tuple(reversed(sizes))


def axes_of(*values: Value) -> set[int]:
    """The index axes, numbered -1, -2, ..., along which any of the values varies."""
    shape = shape_of(*values)
    return {axis for axis in range(-len(shape), 0) if shape[axis] != 1}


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

    def map(self, move: Callable[[Any], Any]) -> "Sum":
        radii = (self.magnitude, self.count, self.error, self.slack)
        magnitude, count, error, slack = (None if radius is None else move(radius) for radius in radii)
        return Sum(move(self.value), magnitude, count, error, slack, self.scale, self.largest_term)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(
            self.value + other.value,
            plus(self.magnitude, other.magnitude),
            plus(self.count, other.count),
            plus(self.error, other.error),
            plus(self.slack, other.slack),
            self.scale + other.scale,
            max(self.largest_term, other.largest_term),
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
        error = np.minimum(plus(self.error, (self.count + 1) * precision.unit * self.magnitude), OPEN)
        # Far-away coordinates only ever enter a sum as weights of at most 1, so they cannot raise the scale.
        return Real(self.value, error, self.slack, max(self.scale, largest(self.magnitude)), rough=True)


def contract(factors: list[Value], summed: Collection[int], precision: Precision) -> Sum:
    """The sum of the factors' product over the `summed` axes."""
    reals = [lift(factor) for factor in factors]
    scale = prod(real.data_scale for real in reals)
    computed = sum(real.error is not None for real in reals)
    left, right = _merge_to_two(reals)
    layout = _MatrixLayout(shape_of(left), shape_of(right), summed)
    a, b = layout.as_left(left), layout.as_right(right)

    a_size, b_size = np.abs(a.value), plus(np.abs(b.value), b.slack)
    a_reach = plus(a_size, a.slack)
    result = Sum(a.value @ b.value, a_reach @ b_size, (a_reach > 0).astype(float) @ (b_size > 0).astype(float))
    result.slack = plus(_matmul(a_size, b.slack), _matmul(a.slack, b_size))
    # A narrow type may round each term, a partial sum and the result, and a computed operand as it is built.
    roundings = len(reals) * precision.unit + (3 + 2 * computed) * precision.narrow_unit
    result.error = plus(
        None if b.error is None else plus(a_reach, a.error) @ b.error,
        _matmul(a.error, b_size),
        times(result.magnitude, roundings),
    )
    result.scale = scale
    result.largest_term = largest(a_reach.max(axis=1, initial=0.0) * b_size.max(axis=2, initial=0.0))
    return result.map(layout.restore)


def _matmul(left: Radius, right: Radius) -> Radius:
    return None if left is None or right is None else left @ right


def _merge_to_two(reals: list[Real]) -> tuple[Real, Real]:
    """Multiplies out the smallest pairs first, which leaves the large product to BLAS."""
    reals = reals + [lift(1)] * (2 - len(reals))
    while len(reals) > 2:
        i, j = min(combinations(range(len(reals)), 2), key=lambda pair: prod(shape_of(*(reals[k] for k in pair))))
        reals = [real for k, real in enumerate(reals) if k not in (i, j)] + [product(reals[i], reals[j])]
    return reals[0], reals[1]


class _MatrixLayout:
    """Arranges two broadcastable operands as (batch, rows, inner) and (batch, inner, columns)."""

    def __init__(self, left: Shape, right: Shape, summed: Collection[int]) -> None:
        ndim = max(len(left), len(right))
        left, right = (1,) * (ndim - len(left)) + left, (1,) * (ndim - len(right)) + right
        self.sizes = [b if a == 1 else a for a, b in zip(left, right)]
        self.batch: list[int] = []
        self.rows: list[int] = []
        self.columns: list[int] = []
        self.inner: list[int] = []
        for axis in range(ndim):
            if axis - ndim in summed:
                self.inner.append(axis)
            elif left[axis] == right[axis]:
                self.batch.append(axis)
            else:
                (self.rows if right[axis] == 1 else self.columns).append(axis)

    def as_left(self, real: Real) -> Real:
        return self._arrange(real, (self.batch, self.rows, self.inner), self.columns)

    def as_right(self, real: Real) -> Real:
        return self._arrange(real, (self.batch, self.inner, self.columns), self.rows)

    def _arrange(self, real: Real, groups: tuple[list[int], ...], absent: list[int]) -> Real:
        full = tuple(1 if axis in absent else size for axis, size in enumerate(self.sizes))
        order = [axis for group in groups for axis in group] + absent
        matrix = [prod(full[axis] for axis in group) for group in groups]

        def arrange(part: Any) -> Any:
            if part is None:
                return None
            part = np.asarray(part)
            spread = part.reshape(full) if part.size == prod(full) else np.broadcast_to(part, full)
            return spread.transpose(order).reshape(matrix)

        return Real(arrange(real.value), arrange(real.error), arrange(real.slack))

    def restore(self, matrices: Array) -> Array:
        order = self.batch + self.rows + self.columns + self.inner
        spread = matrices.reshape([1 if axis in self.inner else self.sizes[axis] for axis in order])
        return spread.transpose(sorted(range(len(order)), key=order.__getitem__))

"""Sums of products over index axes, with what their error bound needs.

The factors are first multiplied down to two. Where the terms far outnumber the elements of either,
as in a dense convolution, the sum is a matrix product and goes to BLAS. Otherwise the terms are
multiplied out. The magnitudes, counts and inherited errors are sums of products too, so they take
the same path as the values.
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod

import numpy as np

from convspec.spec.limits import MAX_TERMS, check_size
from convspec.spec.numerics.arithmetic import product
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import Number, Radius, Real, as_real, largest, plus
from convspec.spec.numerics.shapes import Shape, broadcast_shapes, expanded, shape_of
from convspec.spec.numerics.sums import Sum

# Below this many terms, arranging the matrices costs more than BLAS saves.
_FEW_TERMS = 200
# From this many on, einsum saves more than it takes to set up.
_MANY_TERMS = 20_000


def contract(factors: Sequence[Number], summed: Collection[int], precision: Precision) -> Sum:
    """The sum of the factors' product over the `summed` axes."""
    reals = [as_real(factor) for factor in factors]
    left, right = _merge_to_two(reals)
    multiplier = multiplier_for(shape_of(left), shape_of(right), summed)
    a, b = multiplier.arrange(left, right)

    def dot(first: Radius, second: Radius) -> Radius:
        return None if first is None or second is None else multiplier.dot(first, second)

    a_size = np.abs(a.value)
    a_reach = plus(a_size, a.slack)
    b_reach = plus(np.abs(b.value), b.slack)
    magnitude, count, largest_term = multiplier.measure(a_reach, b_reach)
    from_b = None if b.error is None else dot(plus(a_reach, a.error), b.error)
    from_a = dot(a.error, b_reach)
    rounding = len(reals) * precision.unit + _narrow_roundings(reals) * precision.narrow_unit
    scale = prod(real.data_scale for real in reals)
    if not largest_term:
        # Where every window lies in the padding, a transform still sums the data beside them.
        scale *= prod(multiplier.sizes[axis] for axis in multiplier.inner)
    return Sum(
        multiplier.dot(a.value, b.value),
        magnitude,
        count,
        error=plus(from_b, from_a, magnitude * rounding),
        slack=plus(dot(a_size, b.slack), dot(a.slack, b_reach)),
        scale=scale,
        largest_term=largest_term,
        is_whole=bool(precision.narrow_unit) and all(map(_holds_whole_numbers, reals)),
    )


def _narrow_roundings(factors: Sequence[Real]) -> int:
    """How often a kernel that sums in float32 may still round a term to its 16-bit type.

    Each rounding of the term, or of a sum that holds it, errs by one unit of the term's magnitude.
    For a plain `x * weight` that makes three: the product, a stored partial sum and the result.
    """
    data = sum(factor.scale is not None for factor in factors)
    computed = sum(factor.error is not None for factor in factors)
    # d factors of data take d - 1 products. A lone one may still be scaled, as in a mean.
    products = max(data - 1, 1)
    # A sum in two passes stores its first half, as when the bias is added by another kernel.
    partial_sum = 1
    result = 1
    # An interpolation weight, or an earlier sum, is rounded when stored and again when applied.
    return products + partial_sum + result + 2 * computed


def _holds_whole_numbers(real: Real) -> bool:
    return real.radius is None and bool((np.rint(real.value) == real.value).all())


def _merge_to_two(reals: list[Real]) -> tuple[Real, Real]:
    """Multiplies out the smallest pairs first, which leaves the large product to BLAS."""
    reals = reals + [as_real(1)] * (2 - len(reals))
    shapes = [shape_of(real) for real in reals] if len(reals) > 2 else []
    while len(reals) > 2:
        pairs = combinations(range(len(reals)), 2)
        merged = {(i, j): broadcast_shapes(shapes[i], shapes[j]) for i, j in pairs}
        i, j = min(merged, key=lambda pair: prod(merged[pair]))
        check_size(merged[i, j])
        reals.append(product(reals[i], reals[j]))
        shapes.append(merged[i, j])
        del reals[j], reals[i], shapes[j], shapes[i]
    return reals[0], reals[1]


def multiplier_for(left: Shape, right: Shape, summed: Collection[int]) -> "Broadcasting":
    terms = broadcast_shapes(left, right)
    check_size(terms, MAX_TERMS)
    check_size(size for axis, size in enumerate(terms, -len(terms)) if axis not in summed)
    # BLAS pays only where each element of either operand is used more than twice.
    if summed and prod(terms) > 2 * max(prod(left), prod(right), _FEW_TERMS):
        return MatrixProduct(left, right, summed)
    return Broadcasting(left, right, summed)


class Broadcasting:
    """Multiplies every term out, and then adds them up."""

    def __init__(self, left: Shape, right: Shape, summed: Collection[int]) -> None:
        ndim = max(len(left), len(right))
        self.left = (1,) * (ndim - len(left)) + left
        self.right = (1,) * (ndim - len(right)) + right
        self.sizes = tuple(b if a == 1 else a for a, b in zip(self.left, self.right))
        self.inner = [axis for axis in range(ndim) if axis - ndim in summed]

    def arrange(self, left: Real, right: Real) -> tuple[Real, Real]:
        """The operands in the form that `dot` and `measure` take."""
        return left, right

    def _add_up(self, terms: Array) -> Array:
        terms = expanded(terms, self.sizes)
        if not self.inner:
            return terms
        return np.asarray(np.add.reduce(terms, tuple(self.inner), keepdims=True))

    def dot(self, left: Array, right: Array) -> Array:
        if not self.inner or prod(self.sizes) < _MANY_TERMS:
            return self._add_up(left * right)
        # This multiplies and adds in one pass, and never holds the terms.
        axes = list(range(len(self.sizes)))
        kept = [axis for axis in axes if axis not in self.inner]
        left, right = (np.broadcast_to(each, self.sizes) for each in (left, right))
        return np.expand_dims(np.einsum(left, axes, right, axes, kept), self.inner)

    def measure(self, left: Array, right: Array) -> tuple[Array, Array, float]:
        """For non-negative operands: the sums, their non-zero terms, and the largest term."""
        terms = np.asarray(left * right)
        return self._add_up(terms), self._add_up(np.sign(terms)), float(terms.max(initial=0.0))


class MatrixProduct(Broadcasting):
    """Multiplies (own, batch, rows, inner) by (own, batch, inner, columns).

    `own` holds the summed axes that only one operand varies along. They are summed first.
    """

    def __init__(self, left: Shape, right: Shape, summed: Collection[int]) -> None:
        super().__init__(left, right, summed)
        axes = range(len(self.sizes))
        kept = [axis for axis in axes if axis not in self.inner]
        self.batch, self.rows, self.columns = self._by_operand(kept)
        self.shared, self.left_own, self.right_own = self._by_operand(self.inner)

    def _by_operand(self, axes: list[int]) -> tuple[list[int], list[int], list[int]]:
        """Those that both operands have, those of the left one, and those of the right one."""
        return (
            [axis for axis in axes if self.left[axis] == self.right[axis]],
            [axis for axis in axes if self.right[axis] == 1 != self.left[axis]],
            [axis for axis in axes if self.left[axis] == 1 != self.right[axis]],
        )

    def arrange(self, left: Real, right: Real) -> tuple[Real, Real]:
        return (
            _as_matrices(left, self.left, (self.left_own, self.batch, self.rows, self.shared)),
            _as_matrices(
                right, self.right, (self.right_own, self.batch, self.shared, self.columns)
            ),
        )

    def dot(self, left: Array, right: Array) -> Array:
        order = self.batch + self.rows + self.columns + self.inner
        sizes = [1 if axis in self.inner else self.sizes[axis] for axis in order]
        inverse_order = sorted(range(len(order)), key=order.__getitem__)
        left, right = (each[0] if len(each) == 1 else each.sum(axis=0) for each in (left, right))
        product: Array = left @ right
        return product.reshape(sizes).transpose(inverse_order)

    def measure(self, left: Array, right: Array) -> tuple[Array, Array, float]:
        largest_term = largest(left.max(axis=(0, 2)) * right.max(axis=(0, 3)))
        return self.dot(left, right), self.dot(np.sign(left), np.sign(right)), largest_term


def _as_matrices(real: Real, full: Shape, groups: tuple[list[int], ...]) -> Real:
    """Each group of axes becomes one. The others have length 1."""
    order = [axis for group in groups for axis in group]
    order += [axis for axis in range(len(full)) if axis not in order]
    shape = [prod(full[axis] for axis in group) for group in groups]

    def arranged(part: Array) -> Array:
        return expanded(part, full).transpose(order).reshape(shape)

    error = None if real.error is None else arranged(real.error)
    slack = None if real.slack is None else arranged(real.slack)
    return Real(arranged(real.value), error, slack)

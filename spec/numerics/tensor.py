"""Tensors as formulas see them: reads outside give 0, and writes outside are dropped."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from convspec.spec.limits import check_size
from convspec.spec.numerics.arithmetic import to_integers
from convspec.spec.numerics.contraction import Shape, Sum, shape_of
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import OPEN, Real, Value, doubt, largest, lift, nominal, or_zero, plus, times

_FAR_OUTSIDE = -(2**56)


@dataclass(frozen=True)
class Address:
    slot: Any
    """Row-major position plus 1. Slot 0 stands for everything outside the tensor."""
    unsure: Any
    """Where rounding could have led elsewhere, or None."""


@dataclass(frozen=True)
class Choices:
    """Several values were written to one element, and any of them conforms."""

    positions: Array
    values: Array


@dataclass(frozen=True)
class Pools:
    """Elements that share amounts among themselves. However they do it, each pool must reach its total."""

    labels: Array
    totals: Array


class Tensor:
    watcher: Callable[["Tensor", tuple[Value, ...]], None] | None = None
    """Shown the indices of each read and write."""

    def __init__(
        self,
        name: str,
        shape: Shape,
        precision: Precision,
        data: Array | None = None,
        fill: float = 0,
        may_count: bool = False,
    ) -> None:
        """With `may_count`, it holds exact integers for as long as nothing but integers is added to it."""
        check_size(shape)
        self.name, self.shape, self.slots = name, shape, prod(shape) + 1
        self.given = True
        self.choices: Choices | None = None
        self.pools: Pools | None = None
        self._precision = precision
        self._integer = data is not None and data.dtype.kind == "i"
        self._may_count = may_count
        self._total: Real | None = None
        values = np.zeros(self.slots, complex if data is not None and data.dtype.kind == "c" else float)
        if data is not None or fill:
            values[1:] = fill if data is None else data.reshape(-1)
        self.sum = Sum(values, scale=abs(fill) if data is None else largest(values))

    def shaped(self, slots: Array) -> Array:
        return slots[1:].reshape(self.shape)

    def as_input(self) -> "Tensor":
        """A copy for another operator to read, which later writes to this one leave alone."""
        return copy(self)

    def widen(self, error: Array) -> None:
        self.add(Sum(np.zeros(1), error=np.append(0, np.minimum(error, OPEN))))

    @property
    def total(self) -> Real:
        if self._total is None:
            self._total = self.sum.total(self._precision)
        return self._total

    def address(self, indices: tuple[Value, ...]) -> Address:
        if len(indices) != len(self.shape):
            raise ValueError(f"{self.name} has {len(self.shape)} axes but is given {len(indices)} indices")
        if self.watcher:
            self.watcher(self, indices)
        offsets, unsure, stride = [], None, 1
        for index, size in zip(reversed(indices), reversed(self.shape)):
            whole = np.asarray(nominal(index))
            if whole.dtype.kind == "f":
                if (whole != np.rint(whole)).any():
                    raise ValueError(f"an index of {self.name} is not a whole number; use //, floor() or taps()")
                whole = to_integers(whole)
            unsure = plus(unsure, doubt(index))
            whole = whole.astype(np.int64, copy=False)
            # Seen as unsigned, a negative index is too large as well.
            outside = whole.view(np.uint64) >= size
            offsets.append(
                np.where(outside, _FAR_OUTSIDE, whole * stride) if np.count_nonzero(outside) else whole * stride
            )
            stride *= size
        return Address(np.maximum(sum(sorted(offsets, key=attrgetter("size")), 1), 0), unsure)

    def read(self, indices: tuple[Value, ...]) -> Value:
        at, total = self.address(indices), self.total
        value, error, slack = (
            None if part is None else part.take(at.slot) for part in (total.value, total.error, total.slack)
        )
        if self._integer and at.unsure is None:
            return to_integers(value)
        return Real(value, plus(error, times(at.unsure, OPEN)), slack, total.scale, total.rough)

    def gather_sum(self, at: Address, terms: Sum) -> Sum:
        """The terms, added up by the element they go to."""
        check_size(shape := shape_of(at.slot, terms.value))
        slots = np.broadcast_to(at.slot, shape).reshape(-1)

        def scatter(part: Array) -> Array:
            if part.dtype.kind == "c":
                return np.asarray(scatter(part.real) + 1j * scatter(part.imag))
            weights = part if part.size == slots.size else np.broadcast_to(part, shape)
            totals = np.bincount(slots, weights.reshape(-1), self.slots).astype(float, copy=False)
            totals[0] = 0
            return totals

        result = terms.map(scatter)
        if at.unsure is not None and np.any(at.unsure & (plus(terms.magnitude, terms.error) > 0)):
            result.error = np.full(self.slots, OPEN)
        return result

    def add(self, terms: Sum, are_whole: bool = False) -> None:
        self._integer = self._may_count = self._may_count and are_whole
        if self._integer:
            terms = Sum(terms.value, scale=largest(terms.value), largest_term=terms.largest_term)
        self.sum, self._total = self.sum + terms, None

    def assign(self, at: Address, value: Value, mask: Value, keep_largest: bool) -> None:
        """Overwrites elements. Of several values for one element the first stands, or else the largest."""
        self._integer = self._may_count = False
        real, shape = lift(value), shape_of(at.slot, value, mask)
        check_size(shape)
        live = np.broadcast_to((at.slot > 0) & (nominal(mask) != 0), shape)
        slots, values = np.broadcast_to(at.slot, shape)[live], np.broadcast_to(real.value, shape)[live]

        error = np.zeros(self.slots) + or_zero(self.total.radius)
        error[slots] = 0
        if real.radius is not None:
            np.maximum.at(error, slots, np.broadcast_to(real.radius, shape)[live])
        if (unsure := doubt(mask)) is not None:
            error[np.broadcast_to(at.slot, shape)[np.broadcast_to(unsure, shape)]] = OPEN
        if at.unsure is not None and np.any(at.unsure):
            error[:] = OPEN

        if keep_largest:
            best = np.full(self.slots, -np.inf)
            np.maximum.at(best, slots, values.real)
            winners = values.real == best[slots]
            slots, values = slots[winners], values[winners]
        stored = self.sum.value.astype(np.result_type(self.sum.value, values))
        stored[slots[::-1]] = values[::-1]
        differs = stored[slots].real != values.real
        if differs.any() and isinstance(value, Real):
            error[slots[differs]] = OPEN
        elif differs.any():
            self.choices = Choices(slots - 1, values)
        error[0] = 0
        scale = max(self.total.data_scale, real.data_scale)
        self.sum = Sum(stored, error=error if error.any() else None, scale=scale, largest_term=largest(stored))
        self._total = None

    def pool(self, at: Address, amount: Real, takes_part: Array, takers: Array) -> None:
        """Notes that each amount is shared among the elements that take part in it."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        slots, sources, evenly = (
            np.broadcast_to(part, takes_part.shape)[takes_part]
            for part in (at.slot, np.arange(takers.size).reshape(takers.shape), amount.value / np.maximum(takers, 1))
        )
        nodes = self.slots + takers.size
        links = coo_array((np.ones(slots.size), (slots, self.slots + sources)), shape=(nodes, nodes))
        count, labels = connected_components(links, directed=False)
        self.pools = Pools(labels[1 : self.slots], np.bincount(labels[slots], evenly.real, count))


@dataclass(frozen=True)
class Plane:
    """A tensor with its leading indices fixed, such as x[n, c], for handing to a helper."""

    tensor: Tensor
    leading: tuple[Value, ...]

    @property
    def shape(self) -> Shape:
        return self.tensor.shape[len(self.leading) :]


def elements_of(*values: Value) -> list[Value]:
    """Whole tensors as flat arrays, so that they can be compared with each other. Anything else is left as it is."""
    if not all(isinstance(value, Tensor) for value in values):
        return list(values)
    if len({tensor.shape for tensor in values}) > 1:
        raise ValueError(f"tensors of shapes {' and '.join(str(tensor.shape) for tensor in values)} are compared")
    return [tensor.total for tensor in values]

"""Tensors as formulas see them: reads outside give 0, and writes outside are dropped.

A tensor's elements lie in a flat array of slots. Slot 0 stands for everything outside, and holds 0.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from math import prod
from operator import attrgetter

import numpy as np

from convspec.spec.limits import check_size
from convspec.spec.numerics.arithmetic import to_integers
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import (
    UNBOUNDED,
    Number,
    Real,
    as_real,
    largest,
    nominal,
    or_zero,
    plus,
    uncertainty,
)
from convspec.spec.numerics.shapes import Shape, expanded, shape_of
from convspec.spec.numerics.sums import Sum

# Negative whatever the other axes add, and yet several of them do not overflow int64.
_FAR_OUTSIDE = -(2**56)

AddressWatcher = Callable[["Tensor", tuple[Number, ...]], None]
"""Shown the indices of each read and write."""


@dataclass(frozen=True)
class Address:
    slot: Array
    """The row-major position plus 1, or 0 outside the tensor."""
    uncertain: Array | None
    """Where rounding could have led elsewhere."""


@dataclass(frozen=True)
class Choices:
    """Several values were written to one element, and any of them conforms."""

    positions: Array
    values: Array


@dataclass(frozen=True)
class Pools:
    """Groups of elements that share amounts in any way. Each group must reach its total."""

    labels: Array
    totals: Array

    def add_up(self, values: Array) -> Array:
        """The sum of the values in each group."""
        return np.bincount(self.labels, values.reshape(-1), len(self.totals))


class Tensor:
    def __init__(
        self,
        name: str,
        shape: Shape,
        precision: Precision,
        data: Array | None = None,
        *,
        fill: float = 0,
        may_count: bool = False,
        given: bool = True,
        watcher: AddressWatcher | None = None,
    ) -> None:
        """With `may_count`, it holds exact integers for as long as only integers are added."""
        check_size(shape)
        self.name = name
        self.shape = shape
        self.slots = prod(shape) + 1
        self.given = given
        self.choices: Choices | None = None
        self.pools: Pools | None = None
        self._watcher = watcher
        self._precision = precision
        self._is_integer = data is not None and data.dtype.kind == "i"
        self._may_count = may_count
        self._total: Real | None = None
        is_complex = data is not None and data.dtype.kind == "c"
        values = np.zeros(self.slots, complex if is_complex else float)
        if data is not None or fill:
            values[1:] = fill if data is None else data.reshape(-1)
        scale = abs(fill) if data is None else largest(values)
        self.sum = Sum(values, scale=scale, is_whole=data is None and not fill)

    def shaped(self, slots: Array) -> Array:
        return slots[1:].reshape(self.shape)

    def snapshot(self) -> "Tensor":
        """A copy that later writes to this one leave alone."""
        return copy(self)

    def as_input(self, watcher: AddressWatcher | None) -> "Tensor":
        """A snapshot that another operator is given."""
        given = self.snapshot()
        given.given = True
        given._watcher = watcher
        return given

    def widen(self, error: Array) -> None:
        self.add(Sum(np.zeros(1), error=np.append(0, np.minimum(error, UNBOUNDED))))

    @property
    def total(self) -> Real:
        if self._total is None:
            self._total = self.sum.total(self._precision)
        return self._total

    def check_access(self, indices: tuple[Number, ...]) -> None:
        if len(indices) != len(self.shape):
            raise ValueError(
                f"{self.name} has {len(self.shape)} axes but is given {len(indices)} indices"
            )
        if self._watcher:
            self._watcher(self, indices)

    def address(self, indices: tuple[Number, ...]) -> Address:
        """It depends on the tensor's shape alone."""
        offsets = []
        reaches_outside = False
        uncertain = None
        stride = 1
        for index, size in zip(reversed(indices), reversed(self.shape)):
            whole = self._whole_index(index)
            if type(index) is Real:
                uncertain = plus(uncertain, uncertainty(index))
            offset = whole if stride == 1 else whole * stride
            # Seen as unsigned, a negative index is too large as well.
            outside = whole.view(np.uint64) >= size
            if np.count_nonzero(outside):
                offset = np.where(outside, _FAR_OUTSIDE, offset)
                reaches_outside = True
            offsets.append(offset)
            stride *= size
        # Adding the small arrays first puts off broadcasting to the full size.
        offsets.sort(key=attrgetter("size"))
        slot = np.asarray(sum(offsets, 1))
        return Address(np.maximum(slot, 0) if reaches_outside else slot, uncertain)

    def _whole_index(self, index: Number) -> Array:
        whole = np.asarray(nominal(index))
        if whole.dtype.kind != "f":
            return whole.astype(np.int64, copy=False)
        if (whole != np.rint(whole)).any():
            raise ValueError(
                f"an index of {self.name} is not a whole number; use //, floor() or taps()"
            )
        return to_integers(whole)

    def read(self, at: Address) -> Number:
        total = self.total
        value = total.value.take(at.slot)
        if self._is_integer and at.uncertain is None:
            return to_integers(value)
        error = None if total.error is None else total.error.take(at.slot)
        slack = None if total.slack is None else total.slack.take(at.slot)
        if at.uncertain is not None:
            error = plus(error, at.uncertain * UNBOUNDED)
        return Real(value, error, slack, total.scale, total.is_inexact)

    def scatter(self, at: Address, terms: Sum) -> Sum:
        """The terms, added up by the element that they go to."""
        shape = shape_of(at.slot, terms.value)
        check_size(shape)
        slots = expanded(at.slot, shape).reshape(-1)

        def by_slot(part: Array) -> Array:
            if part.dtype.kind == "c":
                return np.asarray(by_slot(part.real) + 1j * by_slot(part.imag))
            weights = expanded(part, shape)
            totals = np.bincount(slots, weights.reshape(-1), self.slots).astype(float, copy=False)
            totals[0] = 0
            return totals

        result = terms.map(by_slot)
        if at.uncertain is not None:
            matters = or_zero(plus(terms.magnitude, terms.error)) > 0
            if np.any(at.uncertain & matters):
                # Such a term could have landed on any element.
                result.error = np.full(self.slots, UNBOUNDED)
        return result

    def add(self, terms: Sum, are_whole: bool = False) -> None:
        self._may_count = self._may_count and are_whole
        self._is_integer = self._may_count
        if self._is_integer:
            scale = largest(terms.value)
            terms = Sum(terms.value, scale=scale, largest_term=terms.largest_term, is_whole=True)
        self.sum = self.sum + terms
        self._total = None

    def assign(self, at: Address, number: Number, mask: Number, keep_largest: bool) -> None:
        """Overwrites elements. Of several values for one, the first stands, or else the largest."""
        self._is_integer = self._may_count = False
        real = as_real(number)
        shape = shape_of(at.slot, number, mask)
        check_size(shape)
        is_written = expanded((at.slot > 0) & (nominal(mask) != 0), shape)
        slots = expanded(at.slot, shape)[is_written]
        values = expanded(real.value, shape)[is_written]

        error = np.zeros(self.slots) + or_zero(self.total.radius)
        error[slots] = 0
        if real.radius is not None:
            np.maximum.at(error, slots, expanded(real.radius, shape)[is_written])
        if (uncertain := uncertainty(mask)) is not None:
            error[expanded(at.slot, shape)[expanded(uncertain, shape)]] = UNBOUNDED
        if at.uncertain is not None and np.any(at.uncertain):
            error[:] = UNBOUNDED

        if keep_largest:
            best = np.full(self.slots, -np.inf)
            np.maximum.at(best, slots, values.real)
            wins = values.real == best[slots]
            slots = slots[wins]
            values = values[wins]
        stored = self.sum.value.astype(np.result_type(self.sum.value, values))
        # NumPy keeps the last of several writes.
        stored[slots[::-1]] = values[::-1]
        is_overruled = stored[slots].real != values.real
        if is_overruled.any() and isinstance(number, Real):
            error[slots[is_overruled]] = UNBOUNDED
        elif is_overruled.any():
            self.choices = Choices(slots - 1, values)
        error[0] = 0
        self.sum = Sum(
            stored,
            error=error if error.any() else None,
            scale=max(self.total.data_scale, real.data_scale),
            largest_term=largest(stored),
        )
        self._total = None

    def pool(self, at: Address, amount: Real, takes_part: Array, sharers: Array) -> None:
        """Notes that each amount is shared among the `sharers` elements that take part in it.

        An element may take part in several amounts, so only each connected group has a known total.
        """
        # Imported on use, as SciPy is slow to load.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        def for_each_share(values: Array) -> Array:
            return np.asarray(expanded(values, takes_part.shape)[takes_part])

        slots = for_each_share(at.slot)
        amount_nodes = self.slots + for_each_share(np.arange(sharers.size).reshape(sharers.shape))
        even_shares = for_each_share(amount.value / np.maximum(sharers, 1))
        nodes = self.slots + sharers.size
        edges = coo_array((np.ones(slots.size), (slots, amount_nodes)), shape=(nodes, nodes))
        count, labels = connected_components(edges, directed=False)
        totals = np.bincount(labels[slots], even_shares.real, count)
        self.pools = Pools(labels[1 : self.slots], totals)


@dataclass(frozen=True)
class Plane:
    """A tensor with its leading indices fixed, such as x[n, c], for handing to a helper."""

    tensor: Tensor
    leading: tuple[Number, ...]

    @property
    def shape(self) -> Shape:
        return self.tensor.shape[len(self.leading) :]

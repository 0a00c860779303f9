"""An unpadded convolution from a wide tensor to a narrow one, and its two adjoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import gcd, prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import BLOCK, blocks
from convspec.backends.numpy.windows import overlap_add, windows
from convspec.spec.numerics.precision import Array

_FEWEST_DEPTHWISE_CHANNELS = 16
_LONG_ROW = 512


@dataclass(frozen=True)
class Correlation:
    """As matrix products over sliding windows."""

    weight: Array
    stride: Sizes
    dilation: Sizes
    groups: int

    @property
    def _matrices(self) -> Array:
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def _grouped(self, tensor: Array) -> Array:
        return tensor.reshape(
            len(tensor), self.groups, tensor.shape[1] // self.groups, *tensor.shape[2:]
        )

    def _rows(self, narrow: Array) -> Array:
        return narrow.reshape(
            len(narrow), self.groups, len(self.weight) // self.groups, prod(narrow.shape[2:])
        )

    def _columns(
        self, wide: Array, counts: Sizes
    ) -> Iterator[tuple[tuple[slice, slice, slice, slice], Array]]:
        """A block of items, groups and rows at a time, and where its results lie in `_rows`."""
        view = self._grouped(
            windows(wide, self.weight.shape[2:], counts, self.stride, self.dilation)
        )
        depth, row, taps = (
            self.weight[0].size,
            prod(counts[1:]),
            (slice(None),) * len(self.weight.shape[1:]),
        )
        # A deep product needs wide blocks to pay for reading its matrix.
        block = max(BLOCK, 4 * self._matrices[0].size)
        for items in blocks(len(wide), self.groups * depth * prod(counts), block):
            for groups in blocks(self.groups, depth * prod(counts), block):
                for rows in blocks(counts[0], depth * row, block):
                    part, positions = (
                        view[items, groups, *taps, rows],
                        slice(rows.start * row, rows.stop * row),
                    )
                    shape = (*part.shape[:2], depth, positions.stop - positions.start)
                    yield (items, groups, slice(None), positions), part.reshape(shape)

    def apply(self, wide: Array, counts: Sizes) -> Array:
        narrow, matrices = (
            np.empty((len(wide), len(self.weight), *counts), wide.dtype),
            self._matrices,
        )
        for place, columns in self._columns(wide, counts):
            np.matmul(matrices[place[1]], columns, out=self._rows(narrow)[place])
        return narrow

    def weight_gradient(self, wide: Array, narrow: Array) -> Array:
        total, rows = np.zeros(self._matrices.shape, wide.dtype), self._rows(narrow)
        for place, columns in self._columns(wide, narrow.shape[2:]):
            total[place[1]] += _summed_products(rows[place], columns)
        return total.reshape(self.weight.shape)

    def adjoint(self, narrow: Array, size: Sizes) -> Array:
        wide = np.zeros((len(narrow), self.groups * self.weight.shape[1], *size), narrow.dtype)
        rows, matrices, channels = self._rows(narrow), self._matrices.mT, self.weight.shape[1]
        per_group = self.weight[0].size * rows.shape[3]
        # NumPy's matrix product is slow when nothing is summed.
        product = np.multiply if rows.shape[2] == 1 else np.matmul
        for items in blocks(len(narrow), self.groups * per_group, 4 * BLOCK):
            for groups in blocks(self.groups, per_group):
                canvas = wide[items, groups.start * channels : groups.stop * channels]
                columns = product(matrices[groups], rows[items, groups])
                columns = columns.reshape(
                    *canvas.shape[:2], *self.weight.shape[2:], *narrow.shape[2:]
                )
                overlap_add(columns, canvas, self.stride, self.dilation)
        return wide


def _summed_products(rows: Array, columns: Array) -> Array:
    """Over items and positions. Both have the axes (item, group, row, position)."""
    items, groups, channels, positions = rows.shape
    if positions >= channels:
        return np.asarray((rows @ columns.mT).sum(axis=0))
    # On short maps, a product for each item would be far larger than what it is made of.
    left = rows.transpose(1, 2, 0, 3).reshape(groups, channels, items * positions)
    right = columns.transpose(1, 0, 3, 2).reshape(groups, items * positions, columns.shape[2])
    return np.asarray(left @ right)


class _Depthwise(Correlation):
    """With channels innermost, where each tap is one multiplication of vectors."""

    @staticmethod
    def _channels_last(tensor: Array) -> Array:
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(tensor, 1, -1)), -1, 1)

    def _contract(
        self, view: Array, other: Array, is_weight: bool, out: Array | None = None
    ) -> Array:
        rank = len(self.stride)
        taps, positions = "abd"[:rank], "ijk"[:rank]
        kernel, narrow = f"c{taps}", f"nc{positions}"
        formula = (
            f"nc{taps}{positions},{kernel}->{narrow}"
            if is_weight
            else f"nc{taps}{positions},{narrow}->{kernel}"
        )
        return np.asarray(np.einsum(formula, view, other, out=out))

    def _kernel(self, weight: Array) -> Array:
        return np.asarray(self._channels_last(weight.swapaxes(0, 1))[0])

    def _view(self, wide: Array, counts: Sizes) -> Array:
        return windows(
            self._channels_last(wide), self.weight.shape[2:], counts, self.stride, self.dilation
        )

    def _zeros(self, batch: int, size: Sizes) -> Array:
        return np.moveaxis(np.zeros((batch, *size, self.groups), self.weight.dtype), -1, 1)

    def apply(self, wide: Array, counts: Sizes) -> Array:
        narrow, kernel = self._zeros(len(wide), counts), self._kernel(self.weight)
        for items in blocks(len(wide), prod(wide.shape[1:])):
            self._contract(self._view(wide[items], counts), kernel, True, narrow[items])
        return narrow

    def weight_gradient(self, wide: Array, narrow: Array) -> Array:
        parts = (
            self._contract(
                self._view(wide[items], narrow.shape[2:]), self._channels_last(narrow[items]), False
            )
            for items in blocks(len(wide), prod(wide.shape[1:]))
        )
        return np.reshape(sum(parts), self.weight.shape)

    def adjoint(self, narrow: Array, size: Sizes) -> Array:
        wide, counts = self._zeros(len(narrow), size), narrow.shape[2:]
        margins = [
            (k - 1) * d // s + 1
            for k, d, s in zip(self.weight.shape[2:], self.dilation, self.stride)
        ]
        for items in blocks(len(narrow), prod(wide.shape[1:])):
            padded = self._zeros(
                items.stop - items.start, tuple(m + 2 * p for m, p in zip(counts, margins))
            )
            _spatial(padded, margins, [-p for p in margins])[...] = narrow[items]
            self._fill_phases(wide[items], _spatial(padded, margins), counts)
        return wide

    def _fill_phases(self, wide: Array, source: Array, counts: Sizes) -> None:
        """Each phase of the stride is a plain convolution, which reads backwards into the zeros
        before `source`."""
        kernel = self._kernel(self.weight)
        # Taps that are a period apart land on the same phase.
        periods = [s // gcd(s, d) for s, d in zip(self.stride, self.dilation)]
        steps = tuple(-period * d // s for period, d, s in zip(periods, self.dilation, self.stride))
        for first in np.ndindex(*map(min, periods, kernel.shape[1:])):
            taps = _spatial(kernel, first, steps=periods)
            phase = _spatial(wide, [k * d for k, d in zip(first, self.dilation)], steps=self.stride)
            reach = tuple(m - (k - 1) * step for m, k, step in zip(counts, taps.shape[1:], steps))
            view = windows(source, taps.shape[1:], reach, (1,) * len(counts), steps)
            self._contract(view, taps, True, _spatial(phase, [0] * len(reach), reach))


def _spatial(
    tensor: Array, starts: Sequence[int], stops: Sequence[int] = (), steps: Sequence[int] = ()
) -> Array:
    index: Any = (..., *(slice(*limits) for limits in zip_longest(starts, stops, steps)))
    return np.asarray(tensor[index])


def correlation(
    x: Array, weight: Array, stride: Sizes, dilation: Sizes, groups: int
) -> Correlation:
    is_depthwise = weight.shape[:2] == (groups, 1) and groups >= _FEWEST_DEPTHWISE_CHANNELS
    # Long rows are quick as they are, and slow to transpose.
    return (_Depthwise if is_depthwise and x.shape[-1] < _LONG_ROW else Correlation)(
        weight, stride, dilation, groups
    )

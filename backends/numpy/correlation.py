"""An unpadded convolution from a wide tensor to a narrow one, and its two adjoints."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from math import prod
from operator import add
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import BLOCK, blocks
from convspec.backends.numpy.windows import copy_of, overlap_add, pad, windows
from convspec.spec.numerics.precision import Array

# With more outputs in a group, one product over a whole map is quicker than one for each row.
_MOST_SHARING_OUTPUTS = 8
# In elements. The unfolded rows should stay in the second-level cache.
_ROW_BLOCK = 2**18
# The phases multiply with the strides, and most of a long stride's would be empty.
_LONGEST_PHASED_STRIDE = 2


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


class _SharedRows(Correlation):
    """For groups of few channels, where copying the columns would take longer than the products.

    Windows are unfolded along all axes but the first. The columns of one row of the output are then
    a run of whole rows, most of which the next one reads too.
    """

    @property
    def _by_first_tap(self) -> Array:
        """(group, 1, output, first axis's tap and channel and the other taps)."""
        return self.weight.swapaxes(1, 2).reshape(self.groups, 1, -1, self.weight[0].size)

    def _row_columns(
        self, wide: Array, counts: Sizes
    ) -> Iterator[tuple[tuple[slice, slice], Array]]:
        """A block of items and groups at a time, as (item, group, row, term, position)."""
        kernel = (1, *self.weight.shape[3:])
        height = (counts[0] - 1) * self.stride[0] + self.weight.shape[2]
        view = windows(wide, kernel, (height, *counts[1:]), (1, *self.stride[1:]), self.dilation)
        view = np.moveaxis(self._grouped(view), 3 + len(kernel), 2)
        row = prod(counts[1:])
        per_group = prod(view.shape[2:])
        for items in blocks(len(wide), self.groups * per_group, _ROW_BLOCK):
            for groups in blocks(self.groups, per_group, _ROW_BLOCK):
                unfolded = copy_of(view[items, groups])
                shape = (*unfolded.shape[:2], counts[0], self.weight[0].size, row)
                steps = (per_group * shape[1], per_group, per_group // height * self.stride[0])
                strides = [step * wide.itemsize for step in (*steps, row, 1)]
                yield (items, groups), as_strided(unfolded, shape, strides)

    def _by_row(self, narrow: Array) -> Array:
        """(item, group, row, output, position)."""
        grouped = self._grouped(narrow)
        return grouped.reshape(*grouped.shape[:4], prod(narrow.shape[3:])).swapaxes(2, 3)

    def apply(self, wide: Array, counts: Sizes) -> Array:
        narrow = np.empty((len(wide), len(self.weight), *counts), wide.dtype)
        matrices = self._by_first_tap
        rows = self._by_row(narrow)
        for place, columns in self._row_columns(wide, counts):
            np.matmul(matrices[place[1]], columns, out=rows[place])
        return narrow

    def weight_gradient(self, wide: Array, narrow: Array) -> Array:
        total = np.zeros(self._by_first_tap.shape, wide.dtype)[:, 0]
        rows = self._by_row(np.ascontiguousarray(narrow))
        for place, columns in self._row_columns(wide, narrow.shape[2:]):
            total[place[1]] += (rows[place] @ columns.mT).sum(axis=(0, 2))
        return total.reshape(self.weight.swapaxes(1, 2).shape).swapaxes(1, 2)

    def adjoint(self, narrow: Array, size: Sizes) -> Array:
        """Each phase of the stride is a plain convolution, and all are done as one."""
        if max(self.dilation) > 1 or max(self.stride) > _LONGEST_PHASED_STRIDE:
            return super().adjoint(narrow, size)
        weight = self._phase_weights()
        margins = tuple(taps - 1 for taps in weight.shape[2:])
        counts = tuple(map(add, narrow.shape[2:], margins))
        by_phase = _SharedRows(weight, self.dilation, self.dilation, self.groups)
        shape = (len(narrow), self.groups * self.weight.shape[1])
        wide = np.zeros(shape + size, narrow.dtype)
        for items in blocks(len(narrow), prod(wide.shape[1:])):
            phases = by_phase.apply(pad(narrow[items], margins, margins), counts)
            phases = phases.reshape(len(phases), shape[1], *self.stride, *counts)
            for phase in np.ndindex(self.stride):
                positions: Any = tuple(map(slice, phase, size, self.stride))
                target = wide[items][..., *positions]
                shared: Any = tuple(map(slice, map(min, counts, target.shape[2:])))
                target[..., *shared] = phases[:, :, *phase, *shared]
        return wide

    def _phase_weights(self) -> Array:
        """(group and channel and phase, output, *taps), with the taps reversed."""
        kernel = self.weight.shape[2:]
        spare = tuple(-taps % stride for taps, stride in zip(kernel, self.stride))
        weight = pad(self.weight, (0,) * len(kernel), spare)
        split = [(taps // stride, stride) for taps, stride in zip(weight.shape[2:], self.stride)]
        weight = weight.reshape(self.groups, -1, weight.shape[1], *chain(*split))
        tap_axes = range(3, weight.ndim, 2)
        phase_axes = range(4, weight.ndim, 2)
        weight = np.flip(weight, tuple(tap_axes)).transpose(0, 2, *phase_axes, 1, *tap_axes)
        return weight.reshape(-1, *weight.shape[-1 - len(kernel) :])


def correlation(weight: Array, stride: Sizes, dilation: Sizes, groups: int) -> Correlation:
    has_small_groups = groups > 1 and len(weight) // groups <= _MOST_SHARING_OUTPUTS
    windows_overlap = weight.ndim > 3 and dilation[0] == 1 and weight.shape[2] > stride[0]
    method = _SharedRows if has_small_groups and windows_overlap else Correlation
    return method(weight, stride, dilation, groups)

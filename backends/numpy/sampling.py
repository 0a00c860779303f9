"""Interpolation as a sparse matrix: weights are built once for each position and applied to all
channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import scipy

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import blocks
from convspec.spec.numerics.precision import Array

SAMPLE_COST = 8
"""About the elements that a sampler holds at once for each sample."""
_NEAR = 2**30
_FEW_TAPS = 8
_LONG_ROW = 16
_FEW_CHANNELS = 4
# In elements, to fit the second-level cache.
_TRANSPOSED_BLOCK = 2**16


@dataclass(frozen=True)
class Taps:
    """The pixels that each sample reads along one axis. All three have shape (taps, samples)."""

    index: Array
    weight: Array
    slope: Array
    gains: tuple[Any, ...] = ()
    """Factors of the slope, which only a backward pass multiplies out."""

    @property
    def slopes(self) -> Array:
        """The weight's derivative by the position."""
        return np.asarray(reduce(np.multiply, self.gains, self.slope))

    def zero_outside(self, length: int) -> "Taps":
        index = self.repeat_edge(length).index
        inside = index == self.index
        return Taps(index, self.weight * inside, self.slope, (*self.gains, inside))

    def repeat_edge(self, length: int) -> "Taps":
        return replace(
            self, index=self.index.clip(self.index.dtype.type(0), self.index.dtype.type(length - 1))
        )


def _split(position: Array) -> tuple[Array, Array]:
    position = position.reshape(-1)
    is_near = not position.size or -_NEAR < position.min() <= position.max() < _NEAR
    if not is_near:
        # The limit only keeps far-away and non-finite positions within int64.
        position = np.fmin(np.fmax(position, -(2.0**60)), 2.0**60)
    whole = np.floor(position)
    return whole.astype(np.int32 if is_near else np.int64), position - whole


def nearest_taps(position: Array) -> Taps:
    whole, zeros = _split(np.rint(position))
    return Taps(whole[None], zeros[None] + 1, zeros[None])


def linear_taps(position: Array) -> Taps:
    whole, fraction = _split(position)
    slope = np.broadcast_to(np.array([[-1], [1]], fraction.dtype), (2, len(whole)))
    weight = np.empty(slope.shape, fraction.dtype)
    np.subtract(1, fraction, out=weight[0])
    weight[1] = fraction
    return Taps(whole + np.arange(2, dtype=whole.dtype)[:, None], weight, slope)


def cubic_taps(position: Array) -> Taps:
    whole, fraction = _split(position)
    # Rows are the four taps; columns are the coefficients of 1, t, t^2 and t^3 for A = -0.75.
    basis = (
        np.array([[0, -3, 6, -3], [4, 0, -9, 5], [0, 3, 6, -5], [0, 0, -3, 3]], fraction.dtype) / 4
    )
    powers = np.stack([np.ones_like(fraction), fraction, fraction**2, fraction**3])
    slope = (basis[:, 1:] * np.arange(1, 4, dtype=fraction.dtype)) @ powers[:3]
    return Taps(whole + np.arange(-1, 3)[:, None], basis @ powers, slope)


def each_tap(
    taps: Sequence[Taps], size: Sizes, starts: Array, samples: int, axis: int = -1
) -> Iterator[tuple[Array, Array]]:
    """Its offset and weight, as (image, sample), over the axes up to `axis`.

    `starts` is a column of the images' own offsets.
    """
    axis %= len(taps)
    shape = (len(taps[axis].index), len(starts), samples)
    offsets = taps[axis].index.reshape(shape) * np.intp(prod(size[axis + 1 :]))
    weights = taps[axis].weight.reshape(shape)
    if axis == 0:
        yield from zip(offsets + starts, weights)
        return
    for outer_offset, outer_weight in each_tap(taps, size, starts, samples, axis - 1):
        yield from zip(outer_offset + offsets, outer_weight * weights)


def to_rows(x: Array) -> Array:
    """(N, C, *size) as a matrix with one row for each pixel."""
    batch, channels, *size = x.shape
    if not x.flags.c_contiguous or channels == 1:
        return np.ascontiguousarray(np.moveaxis(x, 1, -1)).reshape(-1, channels)
    planes = x.reshape(batch, channels, prod(size))
    rows = np.empty((batch, prod(size), channels), x.dtype)
    if channels <= _FEW_CHANNELS:
        # Or NumPy would make them its inner loop.
        for channel in range(channels):
            rows[:, :, channel] = planes[:, channel]
    else:
        # Planes that lie a power of two apart evict each other from the cache. So a part of each is
        # copied first, and is made one position shorter than the block allows.
        for items in blocks(batch, channels * prod(size), _TRANSPOSED_BLOCK):
            for part in blocks(prod(size), channels, _TRANSPOSED_BLOCK - channels):
                rows[items, part] = np.ascontiguousarray(planes[items, :, part]).mT
    return rows.reshape(-1, channels)


def from_rows(rows: Array, size: Sizes) -> Array:
    return np.moveaxis(rows.reshape(len(rows) // prod(size), *size, rows.shape[1]), -1, 1)


class Sampler:
    """Samples a stack of `images` planes; `image` says which plane each sample reads."""

    def __init__(self, taps: Sequence[Taps], size: Sizes, image: Array, images: int) -> None:
        self._taps, self._width, per_sample = (
            taps,
            images * prod(size),
            prod(len(along.index) for along in taps),
        )
        kind: Any = np.int32 if max(self._width, len(image) * per_sample) < 2**31 else np.int64
        parts = [
            along.index.astype(kind, copy=False) * prod(size[axis + 1 :])
            for axis, along in enumerate(taps)
        ]
        parts[0] += image.astype(kind, copy=False) * prod(size)
        self._pixels = _for_every_tap(np.add, parts)
        self._row_starts = np.arange(0, self._pixels.size + 1, per_sample, dtype=kind)

    def matrix(self, scale: Array | None = None, slope_axis: int | None = None) -> Any:
        """Maps pixel rows to samples or, with `slope_axis`, to their slopes along that axis."""
        parts = [
            along.slopes if axis == slope_axis else along.weight
            for axis, along in enumerate(self._taps)
        ]
        if scale is not None:
            parts[0] = parts[0] * scale
        entries = _for_every_tap(np.multiply, parts), self._pixels, self._row_starts
        return scipy.sparse.csr_array(entries, (len(self._row_starts) - 1, self._width))

    def position_gradient(self, rows: Array, grad_rows: Array) -> Array:
        """The gradient by each sample's position, with shape (axes, samples)."""
        return np.stack(
            [
                row_dots(self.matrix(slope_axis=axis) @ rows, grad_rows)
                for axis in range(len(self._taps))
            ]
        )


def row_dots(first: Array, second: Array) -> Array:
    """np.vecdot pays a call for each row."""
    if first.shape[1] == 1:
        return np.asarray(first[:, 0] * second[:, 0])
    if first.shape[1] < _LONG_ROW:
        return np.asarray((first * second) @ np.ones(first.shape[1], first.dtype))
    return np.asarray(np.einsum("sc,sc->s", first, second))


def _for_every_tap(combine: np.ufunc, parts: list[Array]) -> Array:
    """Combines one row of each axis's (taps, samples) in every way, and lists the results sample by
    sample."""
    *outer, last = parts
    if not outer:
        return last.T.reshape(-1)
    first, samples = outer[0], last.shape[1]
    for more in outer[1:]:
        first = combine(first[:, None], more).reshape(len(first) * len(more), samples)
    result = np.empty((samples, len(first), len(last)), np.result_type(first, last))
    if len(first) * len(last) > _FEW_TAPS:
        result[...] = np.moveaxis(combine(first[:, None], last), -1, 0)
    else:
        # Left to itself, NumPy would make the few taps its inner loop.
        for row, column in np.ndindex(result.shape[1:]):
            combine(first[row], last[column], out=result[:, row, column])
    return result.reshape(-1)

"""Interpolation as a sparse matrix: weights are built once for each position and applied to all channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from convspec.backends.geometry import Sizes
from convspec.spec.precision import Array


@dataclass(frozen=True)
class Taps:
    """The pixels that each sample reads along one axis. All three have shape (taps, samples)."""

    index: Array
    weight: Array
    slope: Array
    """The weight's derivative by the position."""

    def zero_outside(self, length: int) -> "Taps":
        inside = (self.index >= 0) & (self.index < length)
        return Taps(self.index * inside, self.weight * inside, self.slope * inside)

    def repeat_edge(self, length: int) -> "Taps":
        return replace(self, index=np.clip(self.index, 0, length - 1))


def _split(position: Array) -> tuple[Array, Array]:
    # The limit only keeps far-away and non-finite positions within int64.
    position = np.fmin(np.fmax(position.reshape(-1), -(2.0**60)), 2.0**60)
    whole = np.floor(position)
    return whole.astype(np.intp), position - whole


def nearest_taps(position: Array) -> Taps:
    whole, zeros = _split(np.rint(position))
    return Taps(whole[None], zeros[None] + 1, zeros[None])


def linear_taps(position: Array) -> Taps:
    whole, fraction = _split(position)
    slope = np.broadcast_to(np.array([[-1], [1]], fraction.dtype), (2, len(whole)))
    return Taps(whole + np.arange(2)[:, None], np.stack([1 - fraction, fraction]), slope)


def cubic_taps(position: Array) -> Taps:
    whole, fraction = _split(position)
    # Rows are the four taps; columns are the coefficients of 1, t, t^2 and t^3 for A = -0.75.
    basis = np.array([[0, -3, 6, -3], [4, 0, -9, 5], [0, 3, 6, -5], [0, 0, -3, 3]], fraction.dtype) / 4
    powers = np.stack([np.ones_like(fraction), fraction, fraction**2, fraction**3])
    slope = (basis[:, 1:] * np.arange(1, 4, dtype=fraction.dtype)) @ powers[:3]
    return Taps(whole + np.arange(-1, 3)[:, None], basis @ powers, slope)


def to_rows(x: Array) -> Array:
    """(N, C, *size) as a matrix with one row for each pixel."""
    return np.ascontiguousarray(np.moveaxis(x, 1, -1)).reshape(-1, x.shape[1])


def from_rows(rows: Array, size: Sizes) -> Array:
    return np.moveaxis(rows.reshape(len(rows) // prod(size), *size, rows.shape[1]), -1, 1)


class Sampler:
    """Samples a stack of `images` planes; `image` says which plane each sample reads."""

    def __init__(self, taps: Sequence[Taps], size: Sizes, image: Array, images: int) -> None:
        self._taps = taps
        self._shape = (len(image), images * prod(size))
        pixels = image[None]
        for along, length in zip(taps, size):
            pixels = self._outer(np.add, pixels * length, along.index)
        self._pixels = pixels.T.reshape(-1)
        self._row_starts = np.arange(len(image) + 1) * len(pixels)

    @staticmethod
    def _outer(combine: np.ufunc, left: Array, right: Array) -> Array:
        return np.reshape(combine(left[:, None], right[None]), (len(left) * len(right), right.shape[1]))

    def matrix(self, scale: Array | None = None, slope_axis: int | None = None) -> Any:
        """Maps pixel rows to samples or, with `slope_axis`, to their slopes along that axis."""
        weights, *rest = (along.slope if axis == slope_axis else along.weight for axis, along in enumerate(self._taps))
        if scale is not None:
            weights = weights * scale
        for more in rest:
            weights = self._outer(np.multiply, weights, more)
        return csr_array((weights.T.reshape(-1), self._pixels, self._row_starts), self._shape)

    def position_gradient(self, rows: Array, grad_rows: Array) -> Array:
        """The gradient by each sample's position, with shape (axes, samples)."""
        return np.stack([np.vecdot(self.matrix(slope_axis=axis) @ rows, grad_rows) for axis in range(len(self._taps))])

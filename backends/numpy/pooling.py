"""Max pooling."""

from collections.abc import Iterator
from math import prod

import numpy as np

from convspec.backends.geometry import Sizes, pooled_size
from convspec.backends.numpy.blocks import blocks, first_largest
from convspec.spec.numerics.precision import Array


def _window_positions(
    size: Sizes, counts: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Array:
    """Flat positions with shape (windows, taps).

    A tap in the padding repeats the nearest one inside.
    """
    positions = np.zeros((1, 1), np.int64)
    for length, count, k, s, p, d in zip(size, counts, kernel, stride, padding, dilation):
        start = np.arange(count)[:, None] * s - p
        along = start + d * np.clip(np.arange(k), -(start // d), (length - 1 - start) // d)
        positions = (positions[:, None, :, None] * length + along[:, None]).reshape(
            len(positions) * count, -1
        )
    return positions


def _maxima(x: Array, counts: Sizes, **geometry: Sizes) -> Iterator[tuple[slice, Array, Array]]:
    """A few planes at a time: their maxima, and where those lie."""
    positions, planes = (
        _window_positions(x.shape[2:], counts, **geometry),
        x.reshape(-1, prod(x.shape[2:])),
    )
    by_tap, starts = (
        np.ascontiguousarray(positions.T),
        np.arange(0, positions.size, positions.shape[1]),
    )
    for part in blocks(len(planes), positions.size):
        largest, tap = first_largest(planes[part].take(by_tap, axis=1, mode="wrap").swapaxes(0, 1))
        yield part, largest, positions.take(tap + starts, mode="wrap")


def max_pool(
    x: Array, kernel_size: Sizes, ceil_mode: bool, **geometry: Sizes
) -> tuple[Array, Array]:
    counts = pooled_size(x.shape[2:], kernel_size, ceil_mode=ceil_mode, **geometry)
    y, indices = (
        np.empty((prod(x.shape[:2]), prod(counts)), dtype) for dtype in (x.dtype, np.int64)
    )
    for part, largest, where in _maxima(x, counts, kernel=kernel_size, **geometry):
        y[part], indices[part] = largest, where
    return y.reshape(x.shape[:2] + counts), indices.reshape(x.shape[:2] + counts)


def max_pool_backward(
    grad: Array, x: Array, kernel_size: Sizes, ceil_mode: bool, **geometry: Sizes
) -> dict[str, Array]:
    dx, grads = (
        np.zeros((prod(x.shape[:2]), prod(x.shape[2:])), x.dtype),
        grad.reshape(-1, prod(grad.shape[2:])),
    )
    for part, _, where in _maxima(x, grad.shape[2:], kernel=kernel_size, **geometry):
        where += np.arange(len(where))[:, None] * dx.shape[1]
        np.add.at(dx[part].reshape(-1), where.reshape(-1), grads[part].reshape(-1))
    return {"x": dx.reshape(x.shape)}

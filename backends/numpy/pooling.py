"""Max pooling."""

from math import prod

import numpy as np

from convspec.backends.geometry import Sizes, pooled_size
from convspec.spec.precision import Array


def _window_positions(
    size: Sizes, counts: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Array:
    """Flat positions with shape (windows, taps). A tap in the padding repeats the nearest one inside."""
    positions = np.zeros((1, 1), np.int64)
    for length, count, k, s, p, d in zip(size, counts, kernel, stride, padding, dilation):
        start = np.arange(count)[:, None] * s - p
        along = start + d * np.clip(np.arange(k), -(start // d), (length - 1 - start) // d)
        positions = (positions[:, None, :, None] * length + along[:, None]).reshape(len(positions) * count, -1)
    return positions


def max_pool(
    x: Array, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> tuple[Array, Array]:
    size = x.shape[2:]
    counts = pooled_size(size, kernel_size, stride, padding, dilation, ceil_mode)
    positions = _window_positions(size, counts, kernel_size, stride, padding, dilation)
    planes = x.reshape(-1, prod(size))
    indices = positions[np.arange(len(positions)), planes.take(positions, axis=1).argmax(axis=2)]
    shape = x.shape[:2] + counts
    return np.take_along_axis(planes, indices, axis=1).reshape(shape), indices.reshape(shape)


def max_pool_backward(
    grad: Array, x: Array, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> dict[str, Array]:
    _, indices = max_pool(x, kernel_size, stride, padding, dilation, ceil_mode)
    plane_starts = np.arange(0, x.size, prod(x.shape[2:]))[:, None]
    targets = indices.reshape(-1, prod(indices.shape[2:])) + plane_starts
    return {"x": np.bincount(targets.reshape(-1), grad.reshape(-1), x.size).reshape(x.shape).astype(x.dtype)}

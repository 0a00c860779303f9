"""Affine grids, and sampling at a grid."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import blocks, by_items
from convspec.backends.numpy.sampling import (
    SAMPLE_COST,
    Sampler,
    Taps,
    cubic_taps,
    each_tap,
    from_rows,
    linear_taps,
    nearest_taps,
    to_rows,
)
from convspec.spec.numerics.precision import Array

_MOST_PLANAR_CHANNELS = 3
# In samples. Their taps should stay in the second-level cache.
_PLANAR_BLOCK = 2**15


def _homogeneous_points(size: Sizes, align_corners: bool, dtype: np.dtype[Any]) -> Array:
    points = np.ones((*size, len(size) + 1), dtype)
    for axis, length in enumerate(size):
        end = 1 if align_corners and length > 1 else 1 - 1 / length
        np.moveaxis(points[..., len(size) - 1 - axis], axis, -1)[...] = np.linspace(
            -end, end, length
        )
    return points.reshape(-1, len(size) + 1)


def affine_grid(theta: Array, size: Sizes, align_corners: bool) -> Array:
    grid = _homogeneous_points(size, align_corners, theta.dtype) @ np.ascontiguousarray(theta.mT)
    return np.reshape(grid, (len(theta), *size, len(size)))


def affine_grid_backward(
    grad: Array, theta: Array, size: Sizes, align_corners: bool
) -> dict[str, Array]:
    points = _homogeneous_points(size, align_corners, theta.dtype)
    return {"theta": grad.reshape(len(theta), prod(size), len(size)).mT @ points}


def _pad_position(
    position: Array, length: int, padding_mode: str, align_corners: bool
) -> tuple[Array, Any]:
    """The padded position, and its derivative by the unpadded one."""
    if padding_mode == "zeros":
        return position, 1
    direction: Any = 1
    if padding_mode == "reflection":
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        phase = (position - low) % (2 * span or 1)
        direction = np.where(phase < span, np.int8(1), np.int8(-1))
        position = low + np.minimum(phase, 2 * span - phase)
    is_inside = (position > 0) & (position < length - 1)
    slope = is_inside if padding_mode == "border" else direction * is_inside
    return np.clip(position, 0, length - 1), slope


def _axis_taps(
    component: Array, length: int, mode: str, padding_mode: str, align_corners: bool
) -> Taps:
    scale = (length - 1 if align_corners else length) / 2
    position = component.reshape(-1) * scale + (length - 1) / 2
    if mode == "bicubic":
        taps, direction = cubic_taps(position), 1
        padded, _ = _pad_position(taps.index, length, padding_mode, align_corners)
        taps = replace(taps, index=padded.astype(np.intp))
    else:
        position, direction = _pad_position(position, length, padding_mode, align_corners)
        taps = nearest_taps(position) if mode == "nearest" else linear_taps(position)
    taps = replace(taps, gains=(direction, scale))
    # With the other paddings, a tap outside has no weight.
    return taps.zero_outside(length) if padding_mode == "zeros" else taps.repeat_edge(length)


def _taps(size: Sizes, grid: Array, **options: Any) -> list[Taps]:
    return [_axis_taps(grid[..., -1 - axis], length, **options) for axis, length in enumerate(size)]


def _sampler(x: Array, grid: Array, **options: Any) -> Sampler:
    images = np.arange(len(x), dtype=np.int32).repeat(prod(grid.shape[1:-1]))
    return Sampler(_taps(x.shape[2:], grid, **options), x.shape[2:], images, len(x))


def grid_sample(x: Array, grid: Array, **options: Any) -> Array:
    if x.shape[1] <= _MOST_PLANAR_CHANNELS:
        return _sample_planes(x, grid, **options)
    return np.asarray(
        by_items(_sample, {"x": x, "grid": grid}, SAMPLE_COST * prod(grid.shape[1:-1]), **options)
    )


def grid_sample_backward(grad: Array, x: Array, grid: Array, **options: Any) -> dict[str, Array]:
    batched = {"grad": grad, "x": x, "grid": grid}
    return dict(
        by_items(_sample_backward, batched, SAMPLE_COST * prod(grid.shape[1:-1]), **options)
    )


def _sample_planes(x: Array, grid: Array, **options: Any) -> Array:
    """Reads each tap where it lies. Few channels would not repay a sparse matrix."""
    x = np.ascontiguousarray(x)
    batch, channels, *size = x.shape
    points = grid.reshape(batch, prod(grid.shape[1:-1]), len(size))
    y = np.zeros((batch, channels, points.shape[1]), x.dtype)
    for items in blocks(batch, points.shape[1], _PLANAR_BLOCK):
        for part in blocks(points.shape[1], 1, _PLANAR_BLOCK):
            totals = y[items, :, part]
            starts = np.arange(len(totals))[:, None] * prod(x.shape[1:])
            taps = _taps(x.shape[2:], points[items, part], **options)
            for offsets, weights in each_tap(taps, x.shape[2:], starts, totals.shape[2]):
                for channel in range(channels):
                    # Every offset is inside, and this mode is the quickest.
                    values = x[items].reshape(-1)[channel * prod(size) :].take(offsets, mode="wrap")
                    values *= weights
                    totals[:, channel] += values
    return y.reshape(batch, channels, *grid.shape[1:-1])


def _sample(x: Array, grid: Array, **options: Any) -> Array:
    rows, y = to_rows(x), np.empty((*grid.shape[:-1], x.shape[1]), x.dtype)
    for part in blocks(grid.shape[1], SAMPLE_COST * len(x) * prod(grid.shape[2:-1])):
        y[:, part] = (_sampler(x, grid[:, part], **options).matrix() @ rows).reshape(
            y[:, part].shape
        )
    return np.moveaxis(y, -1, 1)


def _sample_backward(grad: Array, x: Array, grid: Array, **options: Any) -> dict[str, Array]:
    sampler, grad_rows = _sampler(x, grid, **options), to_rows(grad)
    return {
        "x": from_rows(sampler.matrix().T @ grad_rows, x.shape[2:]),
        "grid": sampler.position_gradient(to_rows(x), grad_rows)[::-1].T.reshape(grid.shape),
    }


def spatial_transform(
    x: Array, theta: Array, size: Sizes, align_corners: bool, **modes: str
) -> Array:
    return grid_sample(
        x, affine_grid(theta, size, align_corners), align_corners=align_corners, **modes
    )


def spatial_transform_backward(
    grad: Array, x: Array, theta: Array, size: Sizes, align_corners: bool, **modes: str
) -> dict[str, Array]:
    grid = affine_grid(theta, size, align_corners)
    gradients = grid_sample_backward(grad, x, grid, align_corners=align_corners, **modes)
    return {"x": gradients["x"]} | affine_grid_backward(
        gradients["grid"], theta, size, align_corners
    )

"""Resizing as one sparse product for each axis, and rearrangements that only move values."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes, as_blocks, nearest_map, resize_map
from convspec.backends.numpy.blocks import blocks
from convspec.backends.numpy.sampling import Sampler, cubic_taps, linear_taps, nearest_taps
from convspec.spec.numerics.precision import Array

_TAPS = {"nearest": nearest_taps, "linear": linear_taps, "cubic": cubic_taps}


def _axis_matrix(
    length: int, target: int, mode: str, coordinates: str, dtype: np.dtype[Any]
) -> Any:
    step, shift, divisor = (nearest_map if mode == "nearest" else resize_map)(
        length, target, coordinates
    )
    scaled = np.arange(target) * step + shift
    taps = _TAPS[mode](
        scaled // divisor * 1.0 if mode == "nearest" else scaled / divisor
    ).repeat_edge(length)
    return Sampler([taps], (length,), np.zeros(target, np.intp), 1).matrix().astype(dtype)


def _along_each_axis(x: Array, matrices: list[Any]) -> Array:
    # Shrinking axes go first, so that no intermediate is larger than both ends.
    for axis, matrix in sorted(
        enumerate(matrices, start=2), key=lambda pair: pair[1].shape[0] / pair[1].shape[1]
    ):
        lines = np.moveaxis(x, axis, 0)
        resized = matrix @ lines.reshape(len(lines), prod(lines.shape[1:]))
        x = np.moveaxis(resized.reshape(len(resized), *lines.shape[1:]), 0, axis)
    return x


def resize(x: Array, size: Sizes, mode: str, coordinates: str) -> Array:
    return _along_each_axis(
        x, [_axis_matrix(*pair, mode, coordinates, x.dtype) for pair in zip(x.shape[2:], size)]
    )


def resize_backward(
    grad: Array, x: Array, size: Sizes, mode: str, coordinates: str
) -> dict[str, Array]:
    matrices = [
        _axis_matrix(*pair, mode, coordinates, x.dtype).T for pair in zip(x.shape[2:], size)
    ]
    return {"x": _along_each_axis(grad, matrices)}


def additive(x: Array, size: Sizes, reduction: int, coordinates: str) -> Array:
    summed = x.reshape(len(x), x.shape[1] // reduction, reduction, *x.shape[2:]).sum(axis=2)
    return resize(summed, size, "linear", coordinates)


def additive_backward(
    grad: Array, x: Array, size: Sizes, reduction: int, coordinates: str
) -> dict[str, Array]:
    return {
        "x": resize_backward(grad, x, size, "linear", coordinates)["x"].repeat(reduction, axis=1)
    }


def depth_to_space(x: Array, block_size: int, mode: str) -> Array:
    blocks: Array = as_blocks(x, block_size, mode)
    return blocks.copy().reshape(
        *blocks.shape[:2], x.shape[2] * block_size, x.shape[3] * block_size
    )


def depth_to_space_backward(grad: Array, x: Array, block_size: int, mode: str) -> dict[str, Array]:
    blocks = as_blocks(dx := np.empty(x.shape, x.dtype), block_size, mode)
    blocks[...] = grad.reshape(blocks.shape)
    return {"x": dx}


def _by_plane(x: Array) -> Array:
    return x.reshape(-1, prod(x.shape[2:]))


def _flat_indices(indices: Array, output_size: Sizes) -> Iterator[tuple[slice, Array]]:
    """A few planes at a time, counted through those planes."""
    planes = _by_plane(indices)
    for part in blocks(len(planes), 4 * planes.shape[1]):
        yield part, planes[part] + np.arange(part.stop - part.start)[:, None] * prod(output_size)


def max_unpool(x: Array, indices: Array, output_size: Sizes) -> Array:
    y, values = np.zeros(x.shape[:2] + output_size, x.dtype), _by_plane(x)
    for part, flat in _flat_indices(indices, output_size):
        _by_plane(y)[part].reshape(-1)[flat.reshape(-1)] = values[part].reshape(-1)
    return y


def max_unpool_backward(
    grad: Array, x: Array, indices: Array, output_size: Sizes
) -> dict[str, Array]:
    dx, grads = np.empty(x.shape, x.dtype), _by_plane(grad)
    for part, flat in _flat_indices(indices, output_size):
        grads[part].take(flat, out=_by_plane(dx)[part], mode="wrap")
    return {"x": dx}

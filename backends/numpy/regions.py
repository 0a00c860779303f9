"""Pooling over boxes."""

from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.sampling import Sampler, Taps, from_rows, linear_taps, to_rows
from convspec.spec.errors import ArgumentError
from convspec.spec.precision import Array


def _images(rois: Array, batch: int) -> Array:
    images = rois[:, 0]
    if not np.all((images >= 0) & (images < batch) & (images == np.floor(images))):
        raise ArgumentError(f"rois[:, 0] must hold whole numbers in [0, {batch})")
    return images.astype(np.intp)


def _bin_taps(start: Array, extent: Array, bins: int, length: int, sampling_ratio: int) -> tuple[Array, Array]:
    """Pixels and weights of all the samples in each bin along one axis, with shape (taps, boxes, bins)."""
    pitch = extent / bins
    counts = np.full_like(pitch, sampling_ratio) if sampling_ratio else np.ceil(pitch)
    sample = np.arange(max(int(counts.max(initial=0)), 1), dtype=start.dtype)[:, None, None]
    share = (1 / np.maximum(counts, 1))[:, None]
    position = start[:, None] + (np.arange(bins, dtype=start.dtype) + (sample + 0.5) * share) * pitch[:, None]
    kept = (sample < counts[:, None]) & (position >= -1) & (position <= length)
    taps = linear_taps(np.clip(position, 0, length - 1)).repeat_edge(length)
    shape = (2 * len(sample), len(start), bins)
    return taps.index.reshape(shape), (taps.weight * (kept * share).reshape(-1)).reshape(shape)


def _align_matrix(
    x: Array, rois: Array, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Any:
    if aligned and np.any(rois[:, 3:] < rois[:, 1:3]):
        raise ArgumentError("aligned boxes need x2 >= x1 and y2 >= y1")
    taps = []
    for axis, (bins, length) in enumerate(zip(output_size, x.shape[2:])):
        start, end = rois[:, 2 - axis] * spatial_scale, rois[:, 4 - axis] * spatial_scale
        extent = end - start if aligned else np.maximum(end - start, 1)
        index, weight = (
            np.expand_dims(part, 3 - axis).repeat(output_size[1 - axis], 3 - axis).reshape(len(part), -1)
            for part in _bin_taps(start - aligned / 2, extent, bins, length, sampling_ratio)
        )
        taps.append(Taps(index, weight, weight))
    matrix = Sampler(taps, x.shape[2:], _images(rois, len(x)).repeat(prod(output_size)), len(x)).matrix()
    # Small boxes take fewer samples than the largest, and their spare taps have no weight.
    matrix.eliminate_zeros()
    return matrix


def align(x: Array, rois: Array, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool) -> Array:
    matrix = _align_matrix(x, rois, output_size, spatial_scale, sampling_ratio, aligned)
    return from_rows(matrix @ to_rows(x), output_size)


def align_backward(
    grad: Array, x: Array, rois: Array, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> dict[str, Array]:
    matrix = _align_matrix(x, rois, output_size, spatial_scale, sampling_ratio, aligned)
    return {"x": from_rows(matrix.T @ to_rows(grad), x.shape[2:])}

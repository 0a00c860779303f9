"""Averages of bilinear samples over the bins of boxes."""

from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.boxes import bin_numbers, corners, images_of, round_half_away
from convspec.backends.numpy.sampling import (
    Sampler,
    Taps,
    from_rows,
    linear_taps,
    row_dots,
    to_rows,
)
from convspec.spec.numerics.precision import Array

# Merging the taps of one pixel costs each tap about as much as reading this many channels.
_CHANNELS_WORTH_A_SORT = 128


def _bin_taps(position: Array, share: Array, length: int, bins: Sizes) -> Taps:
    """All the samples of each bin along one axis, which come first in `position`, as the taps of
    one."""
    taps = linear_taps(position).repeat_edge(length)
    shape = (2, *position.shape)

    def for_each_bin(part: Array) -> Array:
        return np.broadcast_to(part, (*shape[:2], *bins)).reshape(2 * len(position), prod(bins))

    index, weight, slope = (part.reshape(shape) for part in (taps.index, taps.weight, taps.slopes))
    return Taps(for_each_bin(index), for_each_bin(weight * share), for_each_bin(slope * share))


def _compacted(matrix: Any, channels: int) -> Any:
    """Small boxes have spare taps of no weight, and the samples of a small bin share pixels."""
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    if channels >= _CHANNELS_WORTH_A_SORT:
        matrix.sum_duplicates()
    return matrix


class _AlignedBins:
    def __init__(
        self,
        x: Array,
        rois: Array,
        output_size: Sizes,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
        offset: Array | None = None,
        gamma: float = 0,
    ) -> None:
        taps, self.reach = [], []
        for axis, (bins, length) in enumerate(zip(output_size, x.shape[2:])):
            start, end = (corner * spatial_scale for corner in corners(rois, axis))
            extent = end - start if aligned else np.maximum(end - start, 1)
            self.reach.append(gamma * extent)
            start = (
                start
                - aligned / 2
                + (0 if offset is None else self.reach[axis] * offset[:, 1 - axis])
            )
            pitch = extent / bins
            counts = np.full_like(pitch, sampling_ratio) if sampling_ratio else np.ceil(pitch)
            sample = np.arange(max(int(counts.max(initial=0)), 1), dtype=x.dtype).reshape(
                -1, 1, 1, 1
            )
            share = 1 / np.maximum(counts, 1)
            position = (
                start + (bin_numbers(bins, axis).astype(x.dtype) + (sample + 0.5) * share) * pitch
            )
            kept = (sample < counts) & (position >= -1) & (position <= length)
            taps.append(_bin_taps(position, kept * share, length, (len(rois), *output_size)))
        self.sampler = Sampler(taps, x.shape[2:], images_of(rois).repeat(prod(output_size)), len(x))


def align(x: Array, output_size: Sizes, **arguments: Any) -> Array:
    """With `offset` among the arguments, this is the deformable form."""
    sampler = _AlignedBins(x, output_size=output_size, **arguments).sampler
    return from_rows(_compacted(sampler.matrix(), x.shape[1]) @ to_rows(x), output_size)


def align_backward(grad: Array, x: Array, **arguments: Any) -> dict[str, Array]:
    bins, grad_rows = _AlignedBins(x, **arguments), to_rows(grad)
    matrix = _compacted(bins.sampler.matrix(), x.shape[1])
    gradients = {"x": from_rows(matrix.T @ grad_rows, x.shape[2:])}
    if "offset" in arguments:
        rows = to_rows(x)
        slopes = (_compacted(bins.sampler.matrix(slope_axis=axis), x.shape[1]) for axis in range(2))
        by_position = np.stack([row_dots(slope @ rows, grad_rows) for slope in slopes])
        by_position = by_position.reshape(2, len(grad), *grad.shape[2:])
        gradients["offset"] = np.moveaxis((by_position * bins.reach)[::-1], 0, 1)
    return gradients


class _SensitiveBins:
    """Bins are ordered (box, class, row, column).

    Each reads one plane whose channels are its class's outputs.
    """

    def __init__(
        self,
        x: Array,
        rois: Array,
        offset: Array,
        output_size: Sizes,
        group_size: Sizes,
        spatial_scale: float,
        samples_per_part: int,
        gamma: float,
    ) -> None:
        classes, cells = offset.shape[1] // 2, prod(group_size)
        self.shape = (len(rois), classes, *output_size)
        self.split = (len(x), classes, x.shape[1] // cells // classes, cells, *x.shape[2:])
        self.rows = np.moveaxis(x.reshape(self.split), 2, -1).reshape(-1, self.split[2])
        numbers = [bin_numbers(count, axis) for axis, count in enumerate(output_size)]
        self.parts = tuple(
            i * parts // count for i, parts, count in zip(numbers, offset.shape[2:], output_size)
        )
        row, column = (
            i * groups // count for i, groups, count in zip(numbers, group_size, output_size)
        )

        taps, self.reach = [], []
        sample = (np.arange(samples_per_part, dtype=x.dtype) / samples_per_part).reshape(
            -1, 1, 1, 1, 1
        )
        for axis, length in enumerate(x.shape[2:]):
            start, end = (round_half_away(corner[:, None]) for corner in corners(rois, axis))
            extent = np.maximum((end + 1 - start) * spatial_scale, 0.1)
            self.reach.append(gamma * extent)
            start = (
                start * spatial_scale
                - 0.5
                + self.reach[axis] * offset[:, 1 - axis :: 2][(..., *self.parts)]
            )
            position = start + (numbers[axis].astype(x.dtype) + sample) * (
                extent / output_size[axis]
            )
            kept = ((position >= -0.5) & (position <= length - 0.5)).astype(x.dtype)
            taps.append(
                _bin_taps(position, kept / np.maximum(kept.sum(axis=0), 1), length, self.shape)
            )
        images = images_of(rois).reshape(-1, 1, 1, 1)
        planes = (
            (images * classes + np.arange(classes).reshape(-1, 1, 1)) * cells
            + row * group_size[1]
            + column
        )
        self.sampler = Sampler(taps, x.shape[2:], planes.reshape(-1), len(x) * classes * cells)


def sensitive(x: Array, **arguments: Any) -> Array:
    bins = _SensitiveBins(x, **arguments)
    boxes, classes, *size = bins.shape
    return from_rows(bins.sampler.matrix() @ bins.rows, tuple(size)).reshape(
        boxes, classes * bins.split[2], *size
    )


def sensitive_backward(grad: Array, x: Array, offset: Array, **arguments: Any) -> dict[str, Array]:
    bins = _SensitiveBins(x, offset=offset, **arguments)
    grad_rows = to_rows(grad.reshape(-1, bins.split[2], *grad.shape[2:]))
    dx = (bins.sampler.matrix().T @ grad_rows).reshape(
        *bins.split[:2], *bins.split[3:], bins.split[2]
    )
    by_position = (
        bins.sampler.position_gradient(bins.rows, grad_rows).reshape(2, *bins.shape) * bins.reach
    )
    doffset = np.zeros(offset.shape, x.dtype)
    parts: Any = (..., *bins.parts)
    for axis in range(2):
        np.add.at(doffset[:, 1 - axis :: 2], parts, by_position[axis])
    return {"x": np.moveaxis(dx, -1, 2).reshape(x.shape), "offset": doffset}

"""Pooling over bins of whole pixels."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import scipy

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import blocks, first_largest
from convspec.backends.numpy.boxes import bin_numbers, corners, images_of, round_half_away
from convspec.backends.numpy.sampling import from_rows, to_rows
from convspec.spec.numerics.precision import Array


class _Bins:
    """The pixels of every bin, listed one bin after another."""

    def __init__(
        self, x: Array, rois: Array, output_size: Sizes, spatial_scale: float, is_inclusive: bool
    ) -> None:
        starts, lengths, shape = [], [], (len(rois), *output_size)
        for axis, (count, limit) in enumerate(zip(output_size, x.shape[2:])):
            low, high = (
                round_half_away((corner * spatial_scale).clip(-(2**40), 2**40)).astype(np.int64)
                for corner in corners(rois, axis)
            )
            extent, number = np.maximum(high - low + is_inclusive, 1), bin_numbers(count, axis)
            start, stop = (
                np.clip(low + edge, 0, limit)
                for edge in (number * extent // count, -(-(number + 1) * extent // count))
            )
            starts.append(np.broadcast_to(start, shape).reshape(-1))
            lengths.append(np.broadcast_to(stop - start, shape).reshape(-1))
        self.areas = lengths[0] * lengths[1]
        self.firsts = np.append(0, self.areas.cumsum())
        self.owners = np.arange(len(self.areas)).repeat(self.areas)
        row, column = np.divmod(
            np.arange(self.firsts[-1]) - self.firsts[self.owners], lengths[1][self.owners]
        )
        self.images = images_of(rois).repeat(prod(output_size))[self.owners]
        self.pixels = (starts[0][self.owners] + row) * x.shape[3] + starts[1][self.owners] + column

    def by_area(self, plane: int, channels: int) -> Iterator[tuple[Array, Array]]:
        """Bins of one area at a time, with their rows of a channels-last tensor as (area, bins)."""
        rows = self.images * plane + self.pixels
        for area in np.unique(self.areas[self.areas > 0]):
            bins = np.flatnonzero(self.areas == area)
            for part in blocks(len(bins), area * channels):
                yield bins[part], rows[self.firsts[bins[part]] + np.arange(area)[:, None]]


def _pooled_bins(
    x: Array, rois: Array, output_size: Sizes, spatial_scale: float
) -> Iterator[tuple[Array, Array]]:
    return _Bins(x, rois, output_size, spatial_scale, is_inclusive=True).by_area(
        prod(x.shape[2:]), x.shape[1]
    )


def roi_pool(x: Array, rois: Array, output_size: Sizes, spatial_scale: float) -> Array:
    rows, y = to_rows(x), np.zeros((len(rois) * prod(output_size), x.shape[1]), x.dtype)
    for bins, sources in _pooled_bins(x, rois, output_size, spatial_scale):
        y[bins] = rows.take(sources, axis=0).max(axis=0)
    return from_rows(y, output_size)


def roi_pool_backward(
    grad: Array, x: Array, rois: Array, output_size: Sizes, spatial_scale: float
) -> dict[str, Array]:
    rows, grad_rows, dx = to_rows(x), to_rows(grad), np.zeros(x.size, x.dtype)
    for bins, sources in _pooled_bins(x, rois, output_size, spatial_scale):
        _, tap = first_largest(rows.take(sources, axis=0))
        winners = (sources.T * x.shape[1]).take(
            tap + np.arange(0, sources.size, len(sources))[:, None]
        )
        winners += np.arange(x.shape[1])
        np.add.at(dx, winners.reshape(-1), grad_rows.take(bins, axis=0).reshape(-1))
    return {"x": from_rows(dx.reshape(rows.shape), x.shape[2:])}


def _mean_matrix(x: Array, rois: Array, output_size: Sizes, spatial_scale: float) -> Any:
    """Maps rows of (image, bin, pixel), whose channels are the outputs, to bins."""
    bins, cells, plane = (
        _Bins(x, rois, output_size, spatial_scale, is_inclusive=False),
        prod(output_size),
        prod(x.shape[2:]),
    )
    sources = (bins.images * cells + bins.owners % cells) * plane + bins.pixels
    shares = (1 / bins.areas[bins.owners]).astype(x.dtype)
    return scipy.sparse.csr_array(
        (shares, sources, bins.firsts), (len(bins.areas), len(x) * cells * plane)
    )


def ps_roi_pool(x: Array, rois: Array, output_size: Sizes, spatial_scale: float) -> Array:
    rows = to_rows(
        x.reshape(len(x), x.shape[1] // prod(output_size), prod(output_size), *x.shape[2:])
    )
    return from_rows(_mean_matrix(x, rois, output_size, spatial_scale) @ rows, output_size)


def ps_roi_pool_backward(
    grad: Array, x: Array, rois: Array, output_size: Sizes, spatial_scale: float
) -> dict[str, Array]:
    rows = _mean_matrix(x, rois, output_size, spatial_scale).T @ to_rows(grad)
    return {"x": from_rows(rows, (prod(output_size), *x.shape[2:])).reshape(x.shape)}

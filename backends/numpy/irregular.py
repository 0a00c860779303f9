"""Irregular convolution.

A tap reads a whole plane at one displacement, which is a blend of four shifted copies.
"""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import blocks
from convspec.backends.numpy.convolution import add_bias, bias_gradient
from convspec.backends.numpy.sampling import linear_taps
from convspec.backends.numpy.windows import pad
from convspec.spec.numerics.precision import Array

_COLUMN_BLOCK = 2**21


class _Shifts:
    """Arrays have a row for each channel's each tap, and then the four corners."""

    def __init__(self, positions: Array, size: Sizes) -> None:
        self._size, self.channels = size, np.arange(len(positions)).repeat(positions.shape[1])
        shifts, weights, slopes = [], [], []
        for axis, length in enumerate(size):
            taps = linear_taps(positions[..., axis])
            reaches = (taps.index > -length) & (taps.index < length)
            shifts.append((taps.index * reaches).T)
            weights.append((taps.weight * reaches).T)
            slopes.append((taps.slopes * reaches).T)
        self._shifts = shifts[0][:, :, None], shifts[1][:, None]
        self._margins = tuple(int(np.abs(shift).max()) for shift in shifts)
        self.weights, *self.slopes = (
            (rows[:, :, None] * columns[:, None]).reshape(-1, 1, 4)
            for rows, columns in (weights, (slopes[0], weights[1]), (weights[0], slopes[1]))
        )

    def reader(self, planes: Array, stride: Sizes) -> Array:
        """A view of (items, planes, *size) as (planes, row shift, column shift, items, *counts)."""
        view = sliding_window_view(pad(planes, self._margins, self._margins), self._size, (2, 3))
        return np.moveaxis(view[..., :: stride[0], :: stride[1]], 0, 3)

    def corners(self, reader: Array, planes: Array, taps: slice, direction: int = 1) -> Array:
        rows, columns = (
            margin + direction * shift[taps] for margin, shift in zip(self._margins, self._shifts)
        )
        return np.reshape(
            reader[planes[:, None, None], rows, columns], (len(planes), 4, prod(reader.shape[3:]))
        )


def conv(
    x: Array, positions: Array, weight: Array, bias: Array | None, stride: Sizes, groups: int
) -> Array:
    shifts, matrices = (
        _Shifts(positions, x.shape[2:]),
        weight.reshape(groups, len(weight) // groups, -1),
    )
    counts = tuple(-(-length // step) for length, step in zip(x.shape[2:], stride))
    y, rows = np.empty((len(weight), len(x), *counts), x.dtype), len(shifts.channels)
    for items in blocks(len(x), rows * prod(counts), _COLUMN_BLOCK):
        reader = shifts.reader(x[items], stride)
        columns = np.empty((rows, 1, prod(reader.shape[3:])), x.dtype)
        for taps in blocks(rows, 8 * columns.shape[2]):
            np.matmul(
                shifts.weights[taps],
                shifts.corners(reader, shifts.channels[taps], taps),
                out=columns[taps],
            )
        y[:, items] = (
            matrices @ columns.reshape(groups, rows // groups, columns.shape[2])
        ).reshape(y[:, items].shape)
    return add_bias(y.swapaxes(0, 1), bias)


def conv_backward(
    grad: Array,
    x: Array,
    positions: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    groups: int,
) -> dict[str, Array]:
    shifts, matrices = (
        _Shifts(positions, x.shape[2:]),
        weight.reshape(groups, len(weight) // groups, -1),
    )
    rows, per_channel = len(shifts.channels), positions.shape[1]
    dx, dweight, by_corner = (
        np.empty_like(x),
        np.zeros_like(matrices),
        np.zeros((rows, 4, 1), x.dtype),
    )
    for items in blocks(len(x), rows * prod(x.shape[2:]), _COLUMN_BLOCK):
        reader = shifts.reader(x[items], stride)
        width = prod(reader.shape[3:])
        grad_rows = grad[items].swapaxes(0, 1).reshape(*matrices.shape[:2], width)
        by_column, columns = (
            (matrices.mT @ grad_rows).reshape(rows, width, 1),
            np.empty((rows, 1, width), x.dtype),
        )
        for channels in blocks(x.shape[1], 8 * per_channel * x[items, 0].size):
            taps = slice(channels.start * per_channel, channels.stop * per_channel)
            corners = shifts.corners(reader, shifts.channels[taps], taps)
            np.matmul(shifts.weights[taps], corners, out=columns[taps])
            by_corner[taps] += corners @ by_column[taps]
            # The adjoint of a shift is the opposite shift.
            spread = np.zeros((reader.shape[3], len(corners), *x.shape[2:]), x.dtype)
            spread[..., :: stride[0], :: stride[1]] = (
                by_column[taps].reshape(len(corners), *reader.shape[3:]).swapaxes(0, 1)
            )
            back = shifts.corners(shifts.reader(spread, (1, 1)), np.arange(len(corners)), taps, -1)
            target, depth = dx[items, channels].swapaxes(0, 1), 4 * per_channel
            blend = shifts.weights[taps].reshape(-1, 1, depth) @ back.reshape(
                len(target), depth, back.shape[2]
            )
            target[...] = blend.reshape(target.shape)
        dweight += grad_rows @ columns.reshape(groups, rows // groups, width).mT
    by_position = np.stack([slope @ by_corner for slope in shifts.slopes], axis=-1).reshape(
        positions.shape
    )
    return {
        "x": dx,
        "positions": by_position,
        "weight": dweight.reshape(weight.shape),
        "bias": bias_gradient(grad),
    }

"""Resampling in which each channel has positions of its own, so that no weights can be shared."""

from collections.abc import Iterator
from math import prod

import numpy as np

from convspec.backends.numpy.blocks import BLOCK, blocks
from convspec.spec.numerics.precision import Array


class _Corners:
    """The four pixels around each position in a few planes."""

    def __init__(self, planes: Array, offset: Array, pixels: Array) -> None:
        """`pixels` is each pixel's own row and column."""
        count, height, width = planes.shape
        # A row and a column more let the last pixel have neighbours, of no weight.
        padded = np.empty((count, height + 1, width + 1), planes.dtype)
        padded[:, :-1, :-1], padded[:, -1], padded[:, :, -1] = planes, 0, 0
        self.shape, self.steps = padded.shape, (0, 1, width + 1, width + 2)
        self.positions = [offset[:, axis] + pixels[axis] for axis in range(2)]
        self.fractions = [
            position.clip(0, length - 1)
            for position, length in zip(self.positions, (height, width))
        ]
        rows, columns = wholes = [np.floor(fraction) for fraction in self.fractions]
        for fraction, whole in zip(self.fractions, wholes):
            fraction -= whole
        exact = planes.dtype if padded.size < 2**24 else np.dtype(float)
        starts = np.arange(count, dtype=exact).reshape(-1, 1, 1) * padded[0].size
        with np.errstate(invalid="ignore"):
            self.first = (rows.astype(exact, copy=False) * (width + 1) + columns + starts).astype(
                np.intp
            )
        self.values = [
            padded.reshape(-1)[step:].take(self.first, mode="clip") for step in self.steps
        ]

    def along_rows(self) -> tuple[Array, Array, Array, Array]:
        """The value in the upper and in the lower row, and the slope in each."""
        top, top_slope, bottom, bottom_slope = self.values
        top_slope -= top
        bottom_slope -= bottom
        top += top_slope * self.fractions[1]
        bottom += bottom_slope * self.fractions[1]
        return top, bottom, top_slope, bottom_slope


def _in_blocks(x: Array, offset: Array) -> Iterator[tuple[slice, _Corners]]:
    planes, offsets = x.reshape(-1, *x.shape[2:]), offset.reshape(-1, 2, *x.shape[2:])
    pixels = np.indices(x.shape[2:], x.dtype)
    for part in blocks(len(planes), prod(x.shape[2:]), BLOCK // 8) if x.size else ():
        yield part, _Corners(planes[part], offsets[part], pixels)


def resample(x: Array, offset: Array) -> Array:
    y = np.empty((prod(x.shape[:2]), *x.shape[2:]), x.dtype)
    for part, corners in _in_blocks(x, offset):
        top, bottom, _, _ = corners.along_rows()
        bottom -= top
        bottom *= corners.fractions[0]
        np.add(top, bottom, out=y[part])
    return y.reshape(x.shape)


def resample_backward(grad: Array, x: Array, offset: Array) -> dict[str, Array]:
    grads = grad.reshape(-1, *x.shape[2:])
    dx, doffset = np.empty(grads.shape, x.dtype), np.empty((len(grads), 2, *x.shape[2:]), x.dtype)
    for part, corners in _in_blocks(x, offset):
        (top, bottom, top_slope, bottom_slope), (down, right) = (
            corners.along_rows(),
            corners.fractions,
        )
        for axis, slope in enumerate((bottom - top, top_slope + down * (bottom_slope - top_slope))):
            position = corners.positions[axis]
            slope *= (position >= 0) & (position < x.shape[2 + axis] - 1)
            np.multiply(slope, grads[part], out=doffset[part, axis])
        total, first, left = (
            np.zeros(prod(corners.shape), x.dtype),
            corners.first.reshape(-1),
            1 - right,
        )
        # A NaN position has no pixel.
        first = first.clip(0, len(total) - corners.steps[-1] - 1)
        shares = (
            row * side
            for row in (grads[part] * (1 - down), grads[part] * down)
            for side in (left, right)
        )
        for step, share in zip(corners.steps, shares):
            np.add.at(total[step:], first, share.reshape(-1))
        dx[part] = total.reshape(corners.shape)[:, :-1, :-1]
    return {"x": dx.reshape(x.shape), "offset": doffset.reshape(offset.shape)}

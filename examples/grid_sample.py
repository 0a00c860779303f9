"""A hand-written bilinear grid_sample that conforms: convspec check examples/grid_sample.py"""

import math

import numpy as np
from numpy.typing import NDArray

DTYPES = ["float32", "float64"]


def taps(component: float, length: int, align_corners: bool) -> list[tuple[int, float]]:
    """The pixels that one grid component reads along an axis, with their weights."""
    position = (
        (component + 1) * (length - 1) / 2 if align_corners else ((component + 1) * length - 1) / 2
    )
    low = math.floor(position)
    pairs = [(low, 1 - (position - low)), (low + 1, position - low)]
    return [(pixel, weight) for pixel, weight in pairs if 0 <= pixel < length]


def grid_sample2d(
    x: NDArray[np.floating], grid: NDArray[np.floating], *, align_corners: bool
) -> NDArray[np.floating]:
    y = np.zeros(x.shape[:2] + grid.shape[1:3], x.dtype)
    for n, i, j in np.ndindex(grid.shape[:3]):
        for row, row_weight in taps(float(grid[n, i, j, 1]), x.shape[2], align_corners):
            for column, column_weight in taps(float(grid[n, i, j, 0]), x.shape[3], align_corners):
                y[n, :, i, j] += row_weight * column_weight * x[n, :, row, column]
    return y

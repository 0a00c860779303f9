"""Repeats a tiled case's items to the full size, and folds its results back onto them."""

import numpy as np

from convspec.conformance.worker.protocol import Copies, Tiling
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.shapes import Shape

# NumPy compares 16-bit floats several times slower than it converts them. Blocks of so many
# elements are converted at a time, which keeps that within the cache.
_BLOCK = 2**18


def repeated(values: Array, shape: Shape) -> Array:
    for axis in reversed(range(len(shape))):
        if values.shape[axis] != shape[axis]:
            values = values.take(np.arange(shape[axis]) % values.shape[axis], axis)
    return values


def folded(result: Array, tiling: Tiling) -> tuple[Array, Copies]:
    """The first copy of each item, and how far the others spread."""
    if result.shape != tiling.shape:
        nothing = np.zeros(0, result.dtype)
        return nothing, Copies(result.shape, nothing, nothing)
    first = result[tuple(map(slice, tiling.part))].copy()
    lowest = highest = result
    with np.errstate(all="ignore"):
        for axis, period in enumerate(tiling.part):
            if period != tiling.shape[axis]:
                lowest, highest = _extremes(lowest, highest, axis, period)
    return first, Copies(result.shape, lowest, highest)


def _extremes(lowest: Array, highest: Array, axis: int, period: int) -> tuple[Array, Array]:
    """Among the copies along one axis. NaN wins over any number."""
    is_same = lowest is highest
    lowest = np.moveaxis(lowest, axis, 0)
    highest = np.moveaxis(highest, axis, 0)
    wide = np.float32 if lowest.itemsize == 2 else lowest.dtype
    low = lowest[:period].astype(wide)
    high = highest[:period].astype(wide)
    step = period * max(_BLOCK // max(low.size, 1), 1)
    whole = len(lowest) // period * period
    starts = [*range(period, whole, step), whole]
    for start, stop in zip(starts, [*starts[1:], len(lowest)]):
        items = min(period, stop - start)
        if not items or not low.size:
            continue
        shape = (-1, items, *low.shape[1:])
        lows = lowest[start:stop].astype(wide, copy=False).reshape(shape)
        highs = lows if is_same else highest[start:stop].astype(wide, copy=False).reshape(shape)
        np.minimum(low[:items], lows.min(axis=0), out=low[:items])
        np.maximum(high[:items], highs.max(axis=0), out=high[:items])
    return np.moveaxis(low, 0, axis), np.moveaxis(high, 0, axis)

"""Repeats a tiled case's items to the full size, and folds its results back onto them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from convspec.conformance.worker.protocol import Copies, Tiling
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.shapes import Shape

# NumPy compares 16-bit floats several times slower than it converts them. Blocks of so many
# elements are converted at a time, which keeps that within the cache.
_BLOCK = 2**18


def item_order(length, distinct, seed):  # type: ignore[no-untyped-def]
    # Which item is at each place. Neighbours always differ, and the first few are in order.
    steps = np.random.RandomState([seed, length]).randint(1, distinct, length)
    steps[:distinct] = 1
    return (steps.cumsum() - 1) % distinct


cached_item_order: Callable[[int, int, int], Array] = lru_cache(maxsize=8)(item_order)
"""Reproducers copy the plain function, so it has no annotations. Reports store only its seed, so it
draws from RandomState, whose numbers NumPy promises never to change."""


def repeated(values: Array, shape: Shape, order: int) -> Array:
    for axis in reversed(range(len(shape))):
        if values.shape[axis] != shape[axis]:
            values = values.take(cached_item_order(shape[axis], values.shape[axis], order), axis)
    return values


def folded(result: Array, tiling: Tiling, order: int) -> tuple[Array, Copies]:
    """The first copy of each item, and how far the others spread."""
    if result.shape != tiling.shape:
        nothing = np.zeros(0, result.dtype)
        return nothing, Copies(result.shape, nothing, nothing)
    first = result[tuple(map(slice, tiling.part))].copy()
    lowest = highest = result
    with np.errstate(all="ignore"):
        for axis, (length, distinct) in enumerate(zip(*tiling)):
            if distinct != length:
                items = cached_item_order(length, distinct, order)
                lowest, highest = _extremes(lowest, highest, axis, items)
    return first, Copies(result.shape, lowest, highest)


def _extremes(lowest: Array, highest: Array, axis: int, items: Array) -> tuple[Array, Array]:
    """Among the copies along one axis, whose order is `items`. NaN wins over any number."""
    is_same = lowest is highest
    lowest = np.moveaxis(lowest, axis, 0)
    highest = np.moveaxis(highest, axis, 0)
    wide = np.float32 if lowest.itemsize == 2 else lowest.dtype
    distinct = items.max() + 1
    low = lowest[:distinct].astype(wide)
    high = highest[:distinct].astype(wide)
    step = max(_BLOCK // max(lowest[0].size, 1), 1)
    for item in range(distinct):
        places = np.flatnonzero(items == item)
        for start in range(1, len(places), step):
            block = places[start : start + step]
            lows = lowest[block].astype(wide, copy=False)
            highs = lows if is_same else highest[block].astype(wide, copy=False)
            low[item] = np.minimum(low[item], lows.min(axis=0))
            high[item] = np.maximum(high[item], highs.max(axis=0))
    return np.moveaxis(low, 0, axis), np.moveaxis(high, 0, axis)

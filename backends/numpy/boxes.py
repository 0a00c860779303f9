"""Reading boxes, for all the operators that pool over them."""

import numpy as np

from convspec.spec.numerics.precision import Array


def images_of(rois: Array) -> Array:
    return rois[:, 0].astype(np.intp)


def corners(rois: Array, axis: int) -> tuple[Array, Array]:
    """Along axis 0 (rows) or 1 (columns), shaped to broadcast over each box's bins."""
    return rois[:, 2 - axis, None, None], rois[:, 4 - axis, None, None]


def bin_numbers(count: int, axis: int) -> Array:
    return np.arange(count).reshape((-1, 1) if axis == 0 else (1, -1))


def round_half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.asarray(whole + np.trunc(2 * (values - whole)))

"""Padding, sliding windows and their adjoints."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convspec.backends.geometry import Sizes
from convspec.spec.numerics.precision import Array

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def crop(x: Array, before: Sizes, after: Sizes) -> Array:
    return x[
        tuple(
            slice(p, length - e) for p, e, length in zip((0, 0, *before), (0, 0, *after), x.shape)
        )
    ]


def pad(x: Array, before: Sizes, after: Sizes, mode: str = "zeros") -> Array:
    if not any(before + after):
        return x
    if mode != "zeros":
        return np.pad(x, [(0, 0), (0, 0), *zip(before, after)], _NUMPY_MODES[mode])  # type: ignore[call-overload,no-any-return]
    padded = np.zeros(x.shape[:2] + tuple(map(sum, zip(before, x.shape[2:], after))), x.dtype)
    crop(padded, before, after)[...] = x
    return padded


def pad_adjoint(padded: Array, before: Sizes, after: Sizes, mode: str) -> Array:
    """Adds each padded element back to the one it was copied from. Overwrites `padded`."""
    if mode != "zeros":
        for axis, (p, e) in enumerate(zip(before, after), start=2):
            length = padded.shape[axis] - p - e
            sources = p + pad(np.arange(length)[None, None], (p,), (e,), mode)[0, 0]
            along = np.moveaxis(padded, axis, 0)
            for border in (*range(p), *range(p + length, p + length + e)):
                along[sources[border]] += along[border]
    return crop(padded, before, after)


def windows(x: Array, kernel: Sizes, counts: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """A view of shape (N, C, *kernel, *counts)."""
    steps = [
        step * factor
        for factors in (dilation, stride)
        for step, factor in zip(x.strides[2:], factors)
    ]
    return as_strided(x, x.shape[:2] + kernel + counts, (*x.strides[:2], *steps))


def copy_of(view: Array) -> Array:
    """Contiguous. A dense row is copied as one element, which saves NumPy a loop for each."""
    if view.flags.c_contiguous or view.strides[-1] != view.itemsize:
        return np.ascontiguousarray(view)
    return view.view(f"V{view.shape[-1] * view.itemsize}").copy().view(view.dtype)


def overlap_add(columns: Array, canvas: Array, stride: Sizes, dilation: Sizes) -> None:
    """The adjoint of `windows`."""
    kernel, counts = columns.shape[2 : canvas.ndim], columns.shape[canvas.ndim :]
    view = windows(canvas, kernel, counts, stride, dilation)
    # No two elements of one tap, or of one window, coincide; loop over whichever is fewer.
    by_tap = prod(kernel) <= prod(counts)
    for index in np.ndindex(kernel if by_tap else counts):
        part = (slice(None), slice(None), *index) if by_tap else (..., *index)
        view[part] += columns[part]

"""What the snippets in faults.yaml and correct.yaml may call."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from convspec.spec.numerics.precision import PRECISIONS, Array

Sizes = tuple[int, ...]


def is_channels_last(x: Array) -> bool:
    return bool(np.moveaxis(x, 1, -1).flags.c_contiguous and not x.flags.c_contiguous)


def ignoring_strides(x: Array) -> Array:
    """What a kernel sees if it takes the memory to be contiguous.

    An expanded tensor's missing rows read as 0.
    """
    if x.size and x.strides[0] == 0:
        return np.concatenate([x[:1], np.zeros_like(x[1:])])
    return as_strided(x, x.shape, np.empty(x.shape, x.dtype).strides).copy() if x.size else x


def beyond(x: Array) -> Array:
    """A contiguous tensor's memory and one element more."""
    return as_strided(x, (x.size + 1,), (x.itemsize,))


def tf32(x: Array) -> Array:
    return PRECISIONS["tf32"].round(x)


def half(x: Array) -> Array:
    return PRECISIONS["float16"].round(x).astype(x.dtype)


def last(memo: dict[str, Any], key: object, value: Any) -> Any:
    """A cache of one entry."""
    if memo.get("key") != key:
        memo.update(key=key, value=value)
    return memo["value"]


def pixels(grid: Array, length: int, align_corners: bool) -> Array:
    return np.asarray(
        (grid + 1) / 2 * (length - 1) if align_corners else ((grid + 1) * length - 1) / 2
    )


def bin_centres(rois: Array, axis: int, output_size: Sizes, scale: float, aligned: bool) -> Array:
    start, end = (rois[:, column - axis, None] * scale - aligned / 2 for column in (2, 4))
    extent = end - start if aligned else np.maximum(end - start, 1)
    return np.asarray(start + (np.arange(output_size[axis]) + 0.5) * extent / output_size[axis])


def with_padding(x: Array, before: Sizes, after: Sizes, mode: str) -> Array:
    kind: Any = {"zeros": "constant", "replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return np.asarray(np.pad(x, [(0, 0), (0, 0), *zip(before, after)], kind))


def with_holes(weight: Array, dilation: Sizes) -> Array:
    spread = np.zeros(
        weight.shape[:2] + tuple((k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation)),
        weight.dtype,
    )
    spread[(slice(None), slice(None), *(slice(None, None, d) for d in dilation))] = weight
    return spread


def grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def plus_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape((-1,) + (1,) * (y.ndim - 2))


def winograd(padded: Array, weight: Array, *transforms: Any) -> Array:
    into, taps, out = (np.asarray(matrix, np.float32) for matrix in transforms)
    tile, size = len(out), [length - 2 for length in padded.shape[2:]]
    padded = np.pad(padded, [(0, 0), (0, 0)] + [(0, -length % tile) for length in size])
    tiles = sliding_window_view(padded, (tile + 2,) * 2, (2, 3))[:, :, ::tile, ::tile]
    products = np.einsum("ncijab,ocab->noijab", into @ tiles @ into.T, taps @ weight @ taps.T)
    y: Array = (out @ products @ out.T).transpose(0, 1, 2, 4, 3, 5)
    return y.reshape(*y.shape[:2], tile * y.shape[2], -1)[:, :, : size[0], : size[1]]

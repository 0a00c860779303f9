"""The ways a tensor may lie in memory."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convspec.spec.numerics.precision import Array

CONTIGUOUS = "contiguous"
# The second half of a tensor that is twice as long along one axis, as `chunk` and `split` give.
_SLICED_AXES = {f"axis{axis}_slice": axis for axis in range(5)}
LAYOUTS = (
    *(CONTIGUOUS, "channels_last", "transposed", "sliced", "padded", "offset", "broadcast"),
    *_SLICED_AXES,
)

Difference = Literal["none", "strides", "elements"]

# In elements. It keeps the start aligned to 256 bytes in every dtype, as an allocator would.
MARGIN = 256
FAR_INDEX = -(2**40)
"""The poison around an integer tensor."""


@dataclass(frozen=True)
class Placement:
    """In elements. The offset is from the start of the tensor's storage."""

    strides: tuple[int, ...]
    offset: int


@lru_cache(maxsize=1024)
def placement(shape: tuple[int, ...], layout: str) -> Placement:
    order = list(range(len(shape)))
    if layout == "channels_last" and len(shape) > 2:
        order.append(order.pop(1))
    elif layout == "transposed":
        order[-2:] = order[-2:][::-1]
    strides = [0] * len(shape)
    step = 2 if layout == "sliced" else 1
    offset = int(layout == "offset")
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1) + (layout == "padded")
        if axis == _SLICED_AXES.get(layout):
            offset = step
            step *= 2
    if layout == "broadcast":
        strides[0] = 0
    return Placement(tuple(strides), offset)


def layout_difference(shape: tuple[int, ...], layout: str) -> Difference:
    """How a layout differs from the contiguous one.

    Along an axis of length 1, another stride moves no element. Libraries still go by it.
    """
    ours = placement(shape, layout)
    plain = placement(shape, CONTIGUOUS)
    if 0 in shape or ours == plain:
        return "none"
    is_only_shifted = ours.strides == plain.strides
    return "elements" if is_only_shifted or not is_row_major(shape, layout) else "strides"


def is_row_major(shape: tuple[int, ...], layout: str) -> bool:
    """What array libraries call contiguous. They disregard the offset, and axes of length 1."""
    axes = zip(shape, placement(shape, layout).strides, placement(shape, CONTIGUOUS).strides)
    return 0 in shape or all(size == 1 or ours == plain for size, ours, plain in axes)


def feasible_layout(values: Array, layout: str) -> str:
    """`layout`, or contiguous where it would be no different or cannot hold these values."""
    if layout == CONTIGUOUS or layout_difference(values.shape, layout) == "none":
        return CONTIGUOUS
    if layout == "broadcast" and (values != values[:1]).any():
        return CONTIGUOUS
    return layout


def lay_out(values: Array, layout: str, margin: float = np.nan) -> tuple[Array, Placement]:
    """Flat memory that holds the values. The tensor's storage starts MARGIN elements into it.

    The rest of it is poisoned, so that a stray read or write shows.
    """
    place = placement(values.shape, layout)
    start = MARGIN + place.offset
    span = sum(max(size - 1, 0) * stride for size, stride in zip(values.shape, place.strides)) + 1
    memory = np.full(
        start + span + MARGIN,
        FAR_INDEX if values.dtype.kind == "i" and margin else margin,
        values.dtype,
    )
    as_strided(
        memory[start:], values.shape, [stride * memory.itemsize for stride in place.strides]
    )[...] = values
    return memory, place

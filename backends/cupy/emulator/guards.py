"""Copies of arrays that touch unmapped memory, so that the first access out of bounds is a
segmentation fault."""

import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from convspec.spec.numerics.precision import Array

# Address space only. It is wide so that an access a whole row or plane out of bounds still lands in
# it.
_GUARD_BYTES = 2**28
_SMALLEST_ARENA = 2**16

_arenas: dict[tuple[int, bool], Array] = {}


def _new_arena(size: int) -> Array:
    region = np.frombuffer(mmap.mmap(-1, size + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in (region[:_GUARD_BYTES], region[-_GUARD_BYTES:]):
        if ctypes.CDLL(None, use_errno=True).mprotect(
            ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.size), 0
        ):
            raise OSError(ctypes.get_errno(), "cannot protect a guard page")
    return region[_GUARD_BYTES:-_GUARD_BYTES]


def guarded_copy(array: Array, slot: int, at_start: bool) -> Array:
    """A copy with the same strides, valid until the next call with this slot and end.

    Its gaps hold NaN.
    """
    low, high = byte_bounds(array) if array.size else (0, 0)
    size, key = high - low, (slot, at_start)
    if key not in _arenas or _arenas[key].size < size:
        _arenas[key] = _new_arena(max(1 << size.bit_length(), _SMALLEST_ARENA))
    start = 0 if at_start else _arenas[key].size - size
    memory = _arenas[key][start : start + size]
    if not array.size:
        return memory.view(array.dtype)
    if size > array.nbytes:
        memory[:] = 0xFF
    copy: Array = np.ndarray(
        array.shape, array.dtype, memory, array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy

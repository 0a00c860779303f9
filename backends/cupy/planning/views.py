"""Where a tensor's elements lie in a buffer whose address is not known yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convspec.backends.cupy.planning.sources import DType
from convspec.backends.geometry import Sizes
from convspec.spec.numerics.precision import Array

WIDEST_ACCESS = 16
"""The most bytes that a thread reads at once, and so the most alignment that matters."""


@dataclass(frozen=True)
class View:
    """It is indexed, transposed and reshaped as a NumPy array is, but never copies."""

    buffer: int
    dtype: DType
    shape: Sizes
    strides: Sizes
    offset: int = 0
    """In bytes, as the strides are."""
    buffer_alignment: int = WIDEST_ACCESS

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def steps(self) -> Sizes:
        """The strides in elements."""
        return tuple(stride // self.itemsize for stride in self.strides)

    @property
    def span(self) -> int:
        """The distance in elements between the two that lie farthest apart."""
        return sum(max(size - 1, 0) * abs(step) for size, step in zip(self.shape, self.steps))

    @property
    def is_dense(self) -> bool:
        return self._stand_in().flags.c_contiguous

    def is_packed(self, width: int) -> bool:
        """Whether its last axis can be accessed so many elements at a time."""
        if self.size == 0:
            return True
        vector_bytes = min(width * self.itemsize, WIDEST_ACCESS)
        outer = [stride for stride, size in zip(self.strides[:-1], self.shape) if size > 1]
        is_aligned = gcd(self.buffer_alignment, self.offset, *outer) % vector_bytes == 0
        is_adjacent = self.shape[-1] == 1 or self.strides[-1] == self.itemsize
        return is_adjacent and is_aligned and self.shape[-1] % width == 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "View":
        stand_in = self._stand_in()
        part = stand_in[key]
        offset = self.offset + part.ctypes.data - stand_in.ctypes.data
        return replace(self._laid_out_as(part), offset=offset)

    def transpose(self, *axes: int) -> "View":
        return self._laid_out_as(self._stand_in().transpose(axes or None))

    def moveaxis(self, source: int, destination: int) -> "View":
        return self._laid_out_as(np.moveaxis(self._stand_in(), source, destination))

    def swapaxes(self, first: int, second: int) -> "View":
        return self._laid_out_as(self._stand_in().swapaxes(first, second))

    def reshape(self, *shape: int) -> "View":
        return self._laid_out_as(np.reshape(self._stand_in(), shape, copy=False))

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        return self._laid_out_as(np.broadcast_to(self._stand_in(), tuple(shape)))

    def strided(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def _stand_in(self) -> Array:
        """Lets NumPy do the arithmetic. It has no memory, so its elements must never be read."""
        return as_strided(np.empty(1, f"V{self.itemsize}"), self.shape, self.strides)

    def _laid_out_as(self, array: Array) -> "View":
        return self.strided(array.shape, array.strides)


def row_major(buffer: int, dtype: DType, shape: Sequence[int]) -> View:
    strides = [dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return View(buffer, dtype, tuple(shape), tuple(strides))

"""The buffers and the steps of one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from convspec.backends.cupy.planning.launch import Launch, checked_launch
from convspec.backends.cupy.planning.sources import DType, Kernel, built_in_kernels
from convspec.backends.cupy.planning.views import View, row_major
from convspec.spec.numerics.precision import Array

ALARM = np.dtype(np.int64)


class Buffer(NamedTuple):
    kind: Literal["argument", "empty", "zeros", "table", "alarm"]
    bytes: int = 0
    table: Array | None = None
    """Its contents, which are the same in every call."""
    problem: str = ""
    """What it means if a kernel raises this alarm."""


class Product(NamedTuple):
    """out = left @ right, for batches of matrices that cuBLAS can address. `out` is row-major."""

    left: View
    right: View
    out: View
    adds: bool
    """The product is added to what `out` holds."""


@dataclass
class Plan:
    scratch_bytes: int
    """The most that one chunk of columns may take."""
    is_wide: bool = False
    """Every kernel gets 64-bit indices, however small its tensors."""
    buffers: list[Buffer] = field(default_factory=list)
    """The call's arrays come first, in order."""
    steps: list[Launch | Product] = field(default_factory=list)

    def argument(
        self, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], alignment: int
    ) -> View:
        self.buffers.append(Buffer("argument"))
        return View(len(self.buffers) - 1, dtype, shape, strides, buffer_alignment=alignment)

    def empty(self, shape: Sequence[int], dtype: DType) -> View:
        return self._added(Buffer("empty", prod(shape) * dtype.itemsize), shape, dtype)

    def zeros(self, shape: Sequence[int], dtype: DType) -> View:
        return self._added(Buffer("zeros", prod(shape) * dtype.itemsize), shape, dtype)

    def table(self, values: Array, dtype: DType) -> View:
        values = np.ascontiguousarray(values, dtype)
        return self._added(Buffer("table", values.nbytes, values), values.shape, dtype)

    def alarm(self, problem: str) -> View:
        """A flag for a kernel to set if it finds invalid data. The call then raises."""
        return self._added(Buffer("alarm", ALARM.itemsize, problem=problem), (1,), ALARM)

    def _added(self, buffer: Buffer, shape: Sequence[int], dtype: DType) -> View:
        self.buffers.append(buffer)
        return row_major(len(self.buffers) - 1, dtype, shape)

    def launch(
        self,
        kernel: str | Kernel,
        threads: int,
        *arguments: Any,
        is_wide: bool = False,
        **constants: int,
    ) -> None:
        """Runs a kernel on at least `threads` threads. That number is its first argument."""
        kernel = built_in_kernels()[kernel] if isinstance(kernel, str) else kernel
        launch = checked_launch(kernel, threads, arguments, constants, is_wide or self.is_wide)
        # CUDA refuses an empty grid.
        if launch.blocks:
            self.steps.append(launch)

"""Convolution as matrix products: windows become rows of a matrix, a chunk of them at a time.

The matrix is called the columns, as usual, and is (group, window, tap and channel). The data is
channels-last throughout, so the products read and write it where it lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from convspec.backends.cupy.moving import (
    channels_first,
    channels_last,
    chunks,
    converted,
    copy_into,
    length_of,
    three_axes,
    vector_width,
    volume,
    zero_sums,
)
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import DType, sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import multiply
from convspec.backends.cupy.windows import Windows
from convspec.backends.geometry import Sizes


@dataclass
class Columns:
    """What ordinary and deformable convolutions share."""

    plan: Plan
    weight: View
    groups: int
    windows: Windows
    batch: int

    @cached_property
    def matrices(self) -> View:
        """The weights, as (group, output, tap and channel)."""
        weights = channels_last(self.plan, self.weight)
        return weights.reshape(self.groups, len(weights) // self.groups, -1)

    def each_chunk(self, dtype: DType) -> Iterator[tuple[slice, View]]:
        """Runs of windows, each with room for its columns. That is the same memory every time."""
        per_item = prod(self.windows.counts)
        terms = prod(self.weight.shape[1:])
        # Chunks are the same in every dtype, so that two kinds of columns can go side by side.
        window_bytes = self.groups * terms * sum_type(dtype).itemsize
        parts = chunks(self.plan, self.batch * per_item, window_bytes, per_item)
        if parts:
            room = self.plan.empty((self.groups, length_of(parts[0]), terms), dtype)
            yield from ((part, room[:, : length_of(part)]) for part in parts)

    def by_tap(self, columns: View) -> View:
        return columns.reshape(*columns.shape[:2], -1, self.weight.shape[1])

    def by_group(self, tensor: View) -> View:
        """Channels-last data as (group, position, channel)."""
        per_group = tensor.shape[-1] // self.groups
        return tensor.reshape(prod(tensor.shape[:-1]), self.groups, per_group).swapaxes(0, 1)

    def new_output(self, bias: View | None) -> View:
        """Channels-last, and filled with the bias if there is one."""
        shape = (self.batch, *self.windows.counts, len(self.weight))
        y = self.plan.empty(shape, self.weight.dtype)
        return y if bias is None else copy_into(self.plan, y, bias)

    def new_weight_gradient(self) -> View:
        """Zeros, shaped as `matrices`."""
        shape = (self.groups, len(self.weight) // self.groups, prod(self.weight.shape[1:]))
        return zero_sums(self.plan, shape, self.weight.dtype)

    def as_weight(self, matrices: View) -> View:
        outputs, channels, *kernel = self.weight.shape
        return channels_first(matrices.reshape(outputs, *kernel, channels))


class ColumnCorrelation(Columns):
    """A convolution from a wide tensor to a narrow one, and its two adjoints."""

    def arranged(self, tensor: View) -> View:
        """The same tensor, in the layout that the other methods take without a copy."""
        return channels_first(channels_last(self.plan, tensor))

    def apply(self, wide: View, bias: View | None = None) -> View:
        narrow = self.new_output(bias)
        weights = self.matrices.swapaxes(1, 2)
        has_bias = bias is not None
        if self._is_pointwise(wide.shape[2:]) and self.groups == 1 and wide.is_dense:
            # Each item is already a matrix of (channel, position).
            positions = prod(wide.shape[2:])
            items = wide.reshape(*wide.shape[:2], positions).swapaxes(1, 2)
            rows = narrow.reshape(self.batch, positions, len(self.weight))
            multiply(self.plan, items, weights, rows, has_bias)
        else:
            for chunk, columns in self._unfolded(wide):
                multiply(self.plan, columns, weights, self.by_group(narrow)[:, chunk], has_bias)
        return channels_first(narrow)

    def adjoint(self, narrow: View, size: Sizes, bias: View | None = None) -> View:
        plan = self.plan
        rows = self.by_group(channels_last(plan, narrow))
        shape = (self.batch, *size, self.groups * self.weight.shape[1])
        if self._is_pointwise(size):
            wide = plan.empty(shape, narrow.dtype)
            if bias is not None:
                copy_into(plan, wide, bias)
            multiply(plan, rows, self.matrices, self.by_group(wide), bias is not None)
            return channels_first(wide)
        parts = list(self.each_chunk(sum_type(narrow.dtype)))
        # An item that takes several chunks is summed in steps, and so cannot be rounded at once.
        adds = any(chunk.start % prod(self.windows.counts) for chunk, _ in parts)
        wide = zero_sums(plan, shape, narrow.dtype) if adds else plan.empty(shape, narrow.dtype)
        if adds and bias is not None:
            copy_into(plan, wide, bias)
        for chunk, columns in parts:
            multiply(plan, rows[:, chunk], self.matrices, columns)
            self._fold(columns, chunk, None if adds else bias, wide, adds)
        return channels_first(converted(plan, wide, narrow.dtype))

    def weight_gradient(self, wide: View, narrow: View) -> View:
        rows = self.by_group(channels_last(self.plan, narrow))
        total = self.new_weight_gradient()
        for chunk, columns in self._unfolded(wide):
            multiply(self.plan, rows[:, chunk].swapaxes(1, 2), columns, total, adds=True)
        return self.as_weight(total)

    def _is_pointwise(self, size: Sizes) -> bool:
        """Whether each window is the one position that it stands for."""
        windows = self.windows
        is_single = set(windows.kernel + windows.stride) == {1}
        return is_single and not any(windows.padding) and size == windows.counts

    def _unfolded(self, wide: View) -> Iterator[tuple[slice, View]]:
        width = vector_width(wide.dtype, self.weight.shape[1])
        x = channels_last(self.plan, wide, width)
        if self._is_pointwise(wide.shape[2:]):
            yield slice(None), self.by_group(x)
            return
        for chunk, columns in self.each_chunk(wide.dtype):
            tensors = volume(x, 1), self.by_tap(columns)
            counts = three_axes(self.windows.counts, 1)
            options = chunk.start, self.weight.shape[1] // width, counts, *self.windows.geometry
            self.plan.launch("unfold", columns.size // width, *tensors, *options, VEC=width)
            yield chunk, columns

    def _fold(self, columns: View, chunk: slice, bias: View | None, wide: View, adds: bool) -> None:
        per_item = prod(self.windows.counts)
        touched = volume(wide, 1)[chunk.start // per_item : -(-chunk.stop // per_item)]
        width = vector_width(columns.dtype, self.weight.shape[1])
        tensors = self.by_tap(columns), bias, touched
        counts = three_axes(self.windows.counts, 1)
        vectors = self.weight.shape[1] // width
        options = adds, chunk.start % per_item, vectors, counts, *self.windows.geometry
        self.plan.launch("fold", touched.size // width, *tensors, *options, VEC=width)

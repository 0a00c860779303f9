"""Deformable convolution, whose columns are sampled, and deformable resampling."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.columns import Columns
from convspec.backends.cupy.moving import (
    channels_first,
    channels_last,
    dense,
    vector_width,
    zero_sums,
)
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import bias_gradient, channel_sums, multiply
from convspec.backends.cupy.windows import Windows
from convspec.backends.geometry import Sizes

# Eight 16-byte loads fill a cache line; more lanes would only repeat the coordinates.
_MOST_LANES = 8


@dataclass
class _SampledConv:
    columns: Columns
    x: View
    offset: View
    """(N, offset group, tap, 2, row, column)."""
    mask: View | None
    """The same without the 2."""
    bias: View | None

    def _sample(
        self, kernel: str, chunk: slice, width: int, x: View, *tensors: View | None
    ) -> None:
        _, offset_groups, taps = self.offset.shape[:3]
        lanes = min(self.x.shape[1] // offset_groups // width, _MOST_LANES)
        threads = (chunk.stop - chunk.start) * taps * offset_groups * lanes
        options = chunk.start, lanes, *self.columns.windows.geometry
        self.columns.plan.launch(
            kernel, threads, x, self.offset, self.mask, *tensors, *options, VEC=width
        )

    @property
    def _channel_counts(self) -> tuple[int, int]:
        """Of a weight group and of an offset group. No vector may straddle either."""
        return self.columns.weight.shape[1], self.x.shape[1] // self.offset.shape[1]

    def forward(self) -> View:
        conv = self.columns
        width = vector_width(self.x.dtype, *self._channel_counts)
        x = channels_last(conv.plan, self.x, width)
        y = conv.new_output(self.bias)
        weights = conv.matrices.swapaxes(1, 2)
        for chunk, columns in conv.each_chunk(x.dtype):
            self._sample("deform_columns", chunk, width, x, conv.by_tap(columns))
            multiply(conv.plan, columns, weights, conv.by_group(y)[:, chunk], self.bias is not None)
        return channels_first(y)

    def _gradients(self, grad: View, doffset: View, dmask: View | None) -> dict[str, View]:
        """Adds to `doffset` and `dmask`, and returns the rest."""
        conv = self.columns
        plan = conv.plan
        sums = sum_type(grad.dtype)
        width = vector_width(sums, *self._channel_counts)
        x = channels_last(plan, self.x, width)
        grad = channels_last(plan, grad)
        dx = plan.zeros(x.shape, sums)
        dweight = conv.new_weight_gradient()
        both_kinds = zip(conv.each_chunk(x.dtype), conv.each_chunk(sums))
        for (chunk, columns), (_, by_column) in both_kinds:
            incoming = conv.by_group(grad)[:, chunk]
            multiply(plan, incoming, conv.matrices, by_column)
            tensors = conv.by_tap(by_column), conv.by_tap(columns), dx, doffset, dmask
            self._sample("deform_columns_backward", chunk, width, x, *tensors)
            multiply(plan, incoming.swapaxes(1, 2), columns, dweight, adds=True)
        gradients = {"x": channels_first(dx), "weight": conv.as_weight(dweight)}
        return gradients | bias_gradient(plan, channels_first(grad), self.bias)


class DeformConv(_SampledConv):
    def __init__(
        self,
        plan: Plan,
        x: View,
        offset: View,
        weight: View,
        bias: View | None,
        mask: View | None,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        offset_groups: int,
    ) -> None:
        windows = Windows(offset.shape[2:], weight.shape[2:], stride, padding, dilation)
        per_tap = (len(x), offset_groups, prod(weight.shape[2:]))
        offset = dense(plan, offset).reshape(*per_tap, 2, *windows.counts)
        mask = None if mask is None else dense(plan, mask).reshape(*per_tap, *windows.counts)
        super().__init__(Columns(plan, weight, groups, windows, len(x)), x, offset, mask, bias)

    def backward(self, grad: View) -> dict[str, View]:
        given = {"offset": self.offset, "mask": self.mask}
        sums = {
            name: zero_sums(self.columns.plan, tensor.shape, grad.dtype)
            for name, tensor in given.items()
            if tensor is not None
        }
        gradients = self._gradients(grad, sums["offset"], sums.get("mask"))
        for name, total in sums.items():
            gradients[name] = total.reshape(len(total), prod(total.shape[1:-2]), *total.shape[-2:])
        return gradients


class IrregularConv(_SampledConv):
    """Every tap starts at the window's centre, and all windows share the offsets."""

    def __init__(
        self,
        plan: Plan,
        x: View,
        positions: View,
        weight: View,
        bias: View | None,
        stride: Sizes,
        groups: int,
    ) -> None:
        counts = tuple(-(-length // step) for length, step in zip(x.shape[2:], stride))
        # Neighbouring threads take neighbouring channels.
        positions = channels_first(channels_last(plan, positions[None]))
        offset = positions[..., None, None].broadcast_to((len(x), *positions.shape[1:], *counts))
        windows = Windows(counts, (1, weight.shape[2]), stride, (0, 0), (0, 0))
        columns = Columns(plan, weight[:, :, None], groups, windows, len(x))
        super().__init__(columns, x, offset, None, bias)

    def backward(self, grad: View) -> dict[str, View]:
        plan = self.columns.plan
        _, channels, taps, _, _, width = self.offset.shape
        # Each column of windows has sums of its own, so that fewer threads contend for one.
        sums = zero_sums(plan, (width, taps, 2, channels), grad.dtype)
        doffset = sums.transpose(3, 1, 2, 0)[:, :, :, None].broadcast_to(self.offset.shape)
        gradients = self._gradients(grad, doffset, None)
        total = channel_sums(plan, sums.reshape(width, -1, 1))
        gradients["positions"] = total.reshape(taps, 2, channels).moveaxis(2, 0)
        gradients["weight"] = gradients["weight"][:, :, 0]
        return gradients


@dataclass
class DeformResample:
    plan: Plan
    x: View
    offset: View

    def forward(self) -> View:
        y = self.plan.empty(self.x.shape, self.x.dtype)
        self.plan.launch("deform_resample", y.size, self.x, self.offset, y)
        return y

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, grad.shape, grad.dtype)
        doffset = self.plan.empty(self.offset.shape, grad.dtype)
        tensors = grad, self.x, self.offset, dx, doffset
        self.plan.launch("deform_resample_backward", grad.size, *tensors)
        return {"x": dx, "offset": doffset}

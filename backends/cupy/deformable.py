"""Deformable convolution: columns are sampled from channels-last data a chunk at a time, then
multiplied."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.convolution import Windows, as_columns, bias_gradient, store_columns
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import (
    channels_first,
    channels_last,
    chunks,
    dense,
    vector_width,
    widened,
    zero_sums,
)
from convspec.backends.geometry import Sizes

# Eight 16-byte loads fill a cache line; more lanes would only repeat the coordinates.
_MOST_LANES = 8


class _SampledConv:
    """`offset` is (N, offset group, tap, 2, row, column), and `mask` the same without the 2."""

    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        offset: DeviceArray,
        mask: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        windows: Windows,
        groups: int,
    ) -> None:
        self.device, self.bias, self.groups, self.weight_shape = device, bias, groups, weight.shape
        self.windows, self.offset, self.mask, offset_groups = windows, offset, mask, offset.shape[1]
        self.width = vector_width(weight.shape[1], x.shape[1] // offset_groups)
        self.lanes = min(x.shape[1] // offset_groups // self.width, _MOST_LANES)
        self.x = channels_last(device, x, self.width)
        self.matrices = widened(device, weight.transpose(0, 2, 3, 1)).reshape(
            groups, len(weight) // groups, -1
        )

    def _chunks(self) -> Iterator[tuple[int, int]]:
        rows = self.groups * sum(self.matrices.shape[1:])
        return chunks(self.device, len(self.x) * prod(self.windows.counts), rows, self.x.dtype)

    def _sample(
        self, kernel: str, first: int, columns: DeviceArray, *gradients: DeviceArray
    ) -> None:
        _, offset_groups, taps = self.offset.shape[:3]
        threads = columns.shape[1] * taps * offset_groups * self.lanes
        tensors = (
            self.x,
            self.offset,
            self.mask,
            columns.reshape(*columns.shape[:2], taps, -1),
            *gradients,
        )
        self.device.launch(
            kernel, threads, *tensors, first, self.lanes, *self.windows.geometry, VEC=self.width
        )

    def forward(self) -> DeviceArray:
        y = self.device.empty(
            (len(self.x), self.weight_shape[0], *self.windows.counts), self.x.dtype
        )
        for first, width in self._chunks():
            columns = self.device.empty(
                (self.groups, width, self.matrices.shape[2]), self.matrices.dtype
            )
            self._sample("deform_columns", first, columns)
            store_columns(self.device, self.matrices @ columns.swapaxes(1, 2), self.bias, y, first)
        return y

    def _gradients(
        self, grad: DeviceArray, doffset: DeviceArray, dmask: DeviceArray
    ) -> dict[str, DeviceArray]:
        """Adds to `doffset` and `dmask`, and returns the rest."""
        device, (outputs, _, *kernel) = self.device, self.weight_shape
        dx, dweight = (
            zero_sums(device, tensor.shape, grad.dtype) for tensor in (self.x, self.matrices)
        )
        for first, width in self._chunks():
            incoming = as_columns(device, grad, first, width, self.groups)
            columns = dense(device, incoming.swapaxes(1, 2) @ self.matrices)
            self._sample("deform_columns_backward", first, columns, dx, doffset, dmask)
            dweight += incoming @ columns
        gradients = {
            "x": channels_first(device, dx, grad.dtype),
            "weight": channels_first(device, dweight.reshape(outputs, *kernel, -1), grad.dtype),
        }
        return gradients | bias_gradient(device, grad, self.bias)


class DeformConv(_SampledConv):
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        offset: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        mask: DeviceArray,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        offset_groups: int,
    ) -> None:
        windows = Windows(offset.shape[2:], weight.shape[2:], stride, padding, dilation)
        per_tap = (len(x), offset_groups, prod(weight.shape[2:]))
        offset = dense(device, offset).reshape(*per_tap, 2, *windows.counts)
        mask = None if mask is None else dense(device, mask).reshape(*per_tap, *windows.counts)
        super().__init__(device, x, offset, mask, weight, bias, windows, groups)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        given = {
            name: tensor
            for name, tensor in (("offset", self.offset), ("mask", self.mask))
            if tensor is not None
        }
        sums = {
            name: zero_sums(self.device, tensor.shape, grad.dtype) for name, tensor in given.items()
        }
        gradients = self._gradients(grad, sums["offset"], sums.get("mask"))
        return gradients | {
            name: s.reshape(len(s), prod(s.shape[1:-2]), *s.shape[-2:]) for name, s in sums.items()
        }


class IrregularConv(_SampledConv):
    """Every tap starts at the window's centre, and every window reads the same offsets through
    strides of 0."""

    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        positions: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        stride: Sizes,
        groups: int,
    ) -> None:
        counts = tuple(-(-length // step) for length, step in zip(x.shape[2:], stride))
        offset = device.xp.broadcast_to(
            positions[..., None, None], (len(x), *positions.shape, *counts)
        )
        windows = Windows(counts, (1, weight.shape[2]), stride, (0, 0), (0, 0))
        super().__init__(device, x, offset, None, weight[:, :, None], bias, windows, groups)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        # Each column of windows has sums of its own, so that fewer threads contend for one.
        sums = zero_sums(self.device, (*self.offset.shape[1:4], self.offset.shape[5]), grad.dtype)
        strides = (0, *sums.strides[:3], 0, sums.strides[3])
        gradients = self._gradients(
            grad,
            self.device.xp.lib.stride_tricks.as_strided(sums, self.offset.shape, strides),
            None,
        )
        return gradients | {"positions": sums.sum(axis=3), "weight": gradients["weight"][:, :, 0]}


@dataclass
class DeformResample:
    device: Device
    x: DeviceArray
    offset: DeviceArray

    def forward(self) -> DeviceArray:
        y = self.device.empty(self.x.shape, self.x.dtype)
        self.device.launch("deform_resample", y.size, self.x, self.offset, y)
        return y

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx, doffset = (
            zero_sums(self.device, grad.shape, grad.dtype),
            self.device.empty(self.offset.shape, grad.dtype),
        )
        self.device.launch(
            "deform_resample_backward", grad.size, grad, self.x, self.offset, dx, doffset
        )
        return {"x": dx, "offset": doffset}

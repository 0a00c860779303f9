"""Deformable convolution: columns are sampled from channels-last data a chunk at a time, then multiplied."""

from collections.abc import Iterator
from math import prod

from convspec.backends.cupy.convolution import Windows, as_columns, bias_gradient, store_columns
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import channels_first, channels_last, chunks, dense, vector_width, widened, zero_sums
from convspec.backends.geometry import Sizes

# Eight 16-byte loads fill a cache line; more lanes would only repeat the coordinates.
_MOST_LANES = 8


class DeformConv:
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
        self.device, self.bias, self.groups, self.weight_shape = device, bias, groups, weight.shape
        self.windows = Windows(offset.shape[2:], weight.shape[2:], stride, padding, dilation)
        per_tap = (len(x), offset_groups, prod(weight.shape[2:]))
        self.offset = dense(device, offset).reshape(*per_tap, 2, *offset.shape[2:])
        self.mask = None if mask is None else dense(device, mask).reshape(*per_tap, *offset.shape[2:])
        self.width = vector_width(weight.shape[1], x.shape[1] // offset_groups)
        self.lanes = min(x.shape[1] // offset_groups // self.width, _MOST_LANES)
        self.x = channels_last(device, x, self.width)
        self.matrices = widened(device, weight.transpose(0, 2, 3, 1)).reshape(groups, len(weight) // groups, -1)

    def _chunks(self) -> Iterator[tuple[int, int]]:
        rows = self.groups * sum(self.matrices.shape[1:])
        return chunks(self.device, len(self.x) * prod(self.windows.counts), rows, self.x.dtype)

    def _sample(self, kernel: str, first: int, columns: DeviceArray, *gradients: DeviceArray) -> None:
        _, offset_groups, taps = self.offset.shape[:3]
        threads = columns.shape[1] * taps * offset_groups * self.lanes
        tensors = self.x, self.offset, self.mask, columns.reshape(*columns.shape[:2], taps, -1), *gradients
        self.device.launch(kernel, threads, *tensors, first, self.lanes, *self.windows.geometry, VEC=self.width)

    def forward(self) -> DeviceArray:
        y = self.device.empty((len(self.x), self.weight_shape[0], *self.windows.counts), self.x.dtype)
        for first, width in self._chunks():
            columns = self.device.empty((self.groups, width, self.matrices.shape[2]), self.matrices.dtype)
            self._sample("deform_columns", first, columns)
            store_columns(self.device, self.matrices @ columns.swapaxes(1, 2), self.bias, y, first)
        return y

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        device, (outputs, _, *kernel) = self.device, self.weight_shape
        dx, doffset, dweight = (zero_sums(device, t.shape, grad.dtype) for t in (self.x, self.offset, self.matrices))
        dmask = None if self.mask is None else zero_sums(device, self.mask.shape, grad.dtype)
        for first, width in self._chunks():
            incoming = as_columns(device, grad, first, width, self.groups)
            columns = dense(device, incoming.swapaxes(1, 2) @ self.matrices)
            self._sample("deform_columns_backward", first, columns, dx, doffset, dmask)
            dweight += incoming @ columns
        gradients = {
            "x": channels_first(device, dx, grad.dtype),
            "offset": doffset.reshape(len(dx), prod(doffset.shape[1:4]), *self.windows.counts),
            "weight": channels_first(device, dweight.reshape(outputs, *kernel, -1), grad.dtype),
        }
        if dmask is not None:
            gradients["mask"] = dmask.reshape(len(dx), prod(dmask.shape[1:3]), *self.windows.counts)
        return gradients | bias_gradient(device, grad, self.bias)

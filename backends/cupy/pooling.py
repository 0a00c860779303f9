"""Max pooling and unpooling."""

from math import prod

import numpy as np

from convspec.backends.cupy.convolution import Windows
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import dense, volume, zero_sums
from convspec.backends.geometry import Sizes, pooled_size


class MaxPool:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        self.device, self.x = device, x
        counts = pooled_size(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
        self.windows = Windows(counts, kernel_size, stride, padding, dilation)

    def forward(self) -> tuple[DeviceArray, DeviceArray]:
        shape = self.x.shape[:2] + self.windows.counts
        y, indices = (
            self.device.empty(shape, self.x.dtype),
            self.device.empty(shape, np.dtype(np.int64)),
        )
        self.device.launch(
            "max_pool", y.size, *map(volume, (self.x, y, indices)), *self.windows.geometry
        )
        return y, indices

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = zero_sums(self.device, self.x.shape, grad.dtype)
        self.device.launch(
            "max_pool_backward", grad.size, *map(volume, (grad, self.x, dx)), *self.windows.geometry
        )
        return {"x": dx}


class MaxUnpool:
    def __init__(
        self, device: Device, x: DeviceArray, indices: DeviceArray, output_size: Sizes
    ) -> None:
        self.device, self.x, self.output_size = device, x, output_size
        self.indices = _by_plane(device.xp.ascontiguousarray(indices))

    def forward(self) -> DeviceArray:
        y = self.device.xp.zeros(self.x.shape[:2] + self.output_size, self.x.dtype)
        self.device.launch(
            "max_unpool", self.x.size, dense(self.device, self.x), self.indices, _by_plane(y)
        )
        return y

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = self.device.empty(self.x.shape, grad.dtype)
        self.device.launch(
            "max_unpool_backward", dx.size, _by_plane(dense(self.device, grad)), self.indices, dx
        )
        return {"x": dx}


def _by_plane(x: DeviceArray) -> DeviceArray:
    return x.reshape(prod(x.shape[:2]), prod(x.shape[2:]))

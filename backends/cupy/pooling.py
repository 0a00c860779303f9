"""Max pooling."""

import numpy as np

from convspec.backends.cupy.convolution import Windows
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import volume, zero_sums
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
        y, indices = self.device.empty(shape, self.x.dtype), self.device.empty(shape, np.dtype(np.int64))
        self.device.launch("max_pool", y.size, *map(volume, (self.x, y, indices)), *self.windows.geometry)
        return y, indices

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = zero_sums(self.device, self.x.shape, grad.dtype)
        self.device.launch("max_pool_backward", grad.size, *map(volume, (grad, self.x, dx)), *self.windows.geometry)
        return {"x": dx}

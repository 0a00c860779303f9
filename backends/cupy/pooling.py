"""Max pooling and unpooling."""

from math import prod

import numpy as np

from convspec.backends import refusals
from convspec.backends.cupy.moving import planes, volume, zero_sums
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.windows import Windows
from convspec.backends.geometry import Sizes, pooled_size

# POOLED in kernels/pooling.cu.
_CHANNELS_PER_THREAD = 4


class MaxPool:
    def __init__(
        self,
        plan: Plan,
        x: View,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        self.plan = plan
        self.x = x
        self.counts = pooled_size(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
        runs = -(-x.shape[1] // _CHANNELS_PER_THREAD)
        self.threads = len(x) * runs * prod(self.counts)
        windows = Windows(self.counts, kernel_size, stride, padding, dilation)
        self.options = runs, *windows.geometry

    def forward(self) -> tuple[View, View]:
        shape = self.x.shape[:2] + self.counts
        y = self.plan.empty(shape, self.x.dtype)
        indices = self.plan.empty(shape, np.dtype(np.int64))
        tensors = map(volume, (self.x, y, indices))
        self.plan.launch("max_pool", self.threads, *tensors, *self.options)
        return y, indices

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, self.x.shape, grad.dtype)
        tensors = map(volume, (grad, self.x, dx))
        self.plan.launch("max_pool_backward", self.threads, *tensors, *self.options)
        return {"x": dx}


class MaxUnpool:
    def __init__(self, plan: Plan, x: View, indices: View, output_size: Sizes) -> None:
        self.plan = plan
        self.x = x
        self.indices = volume(indices)
        self.output_size = output_size
        self.stray = plan.alarm(refusals.stray_index(prod(output_size)))

    def forward(self) -> View:
        y = self.plan.zeros(self.x.shape[:2] + self.output_size, self.x.dtype)
        tensors = volume(self.x), self.indices, planes(self.plan, y), self.stray
        self.plan.launch("max_unpool", self.x.size, *tensors)
        return y

    def backward(self, grad: View) -> dict[str, View]:
        dx = self.plan.empty(self.x.shape, grad.dtype)
        tensors = planes(self.plan, grad), self.indices, dx, self.stray
        self.plan.launch("max_unpool_backward", dx.size, *tensors)
        return {"x": dx}

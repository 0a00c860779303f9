"""Factorised transposed convolutions, as one transposed convolution with the product of their
kernels."""

from typing import Any

from convspec.backends.cupy.convolution import ConvTranspose
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import widened


class _Factorised(ConvTranspose):
    """`left @ right` is the kernel of each input channel, with axes that `order` puts as
    (C, O, KH, KW)."""

    def __init__(
        self,
        device: Device,
        left: DeviceArray,
        right: DeviceArray,
        split: tuple[int, ...],
        order: tuple[int, ...],
        **rest: Any,
    ) -> None:
        self.left, self.right, self.order = left, right, order
        super().__init__(
            device, weight=(left @ right).reshape(split).transpose(order), groups=1, **rest
        )

    def factor_gradients(self, by_kernel: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        in_product_order = by_kernel.transpose([self.order.index(axis) for axis in range(4)])
        by_product = widened(self.device, in_product_order).reshape(*self.left.shape[:-1], -1)
        return by_product @ self.right.swapaxes(-1, -2), self.left.swapaxes(-1, -2) @ by_product


class Decomposed(_Factorised):
    def __init__(
        self, device: Device, weight_h: DeviceArray, weight_w: DeviceArray, **rest: Any
    ) -> None:
        self.split = (len(weight_h), weight_h.shape[2], *weight_w.shape[1:])
        left = widened(device, weight_h.swapaxes(1, 2)).reshape(-1, len(weight_w))
        super().__init__(
            device,
            left,
            widened(device, weight_w).reshape(len(weight_w), -1),
            self.split,
            (0, 2, 1, 3),
            **rest,
        )

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        gradients = super().backward(grad)
        by_left, by_right = self.factor_gradients(gradients.pop("weight"))
        gradients["weight_h"] = by_left.reshape(*self.split[:2], -1).swapaxes(1, 2)
        return gradients | {"weight_w": by_right.reshape(-1, *self.split[2:])}


class Separable(_Factorised):
    def __init__(
        self, device: Device, depthwise: DeviceArray, pointwise: DeviceArray, **rest: Any
    ) -> None:
        self.shapes, (channels, copies, *kernel) = (
            (depthwise.shape, pointwise.shape),
            depthwise.shape,
        )
        left = widened(device, depthwise).reshape(channels, copies, -1).swapaxes(1, 2)
        right = widened(device, pointwise).reshape(channels, copies, -1)
        super().__init__(device, left, right, (channels, *kernel, -1), (0, 3, 1, 2), **rest)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        gradients = super().backward(grad)
        by_left, by_right = self.factor_gradients(gradients.pop("weight"))
        gradients["depthwise"] = widened(self.device, by_left.swapaxes(1, 2)).reshape(
            self.shapes[0]
        )
        return gradients | {"pointwise": by_right.reshape(self.shapes[1])}

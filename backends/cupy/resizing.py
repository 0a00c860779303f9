"""Resizing, and rearranging channels into pixels."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.grids import channel_run
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import copy_into, dense, three_axes, zero_sums
from convspec.backends.geometry import Sizes, as_blocks, nearest_map, resize_map

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Resize:
    """With a reduction, this is bilinear additive upsampling."""

    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        size: Sizes,
        coordinates: str,
        mode: str = "linear",
        reduction: int = 1,
    ) -> None:
        self.device, self.x, self.size, self.reduction = device, x, size, reduction
        self.flat_shape = (len(x), x.shape[1] // reduction, prod(size))
        self.run, self.threads = channel_run(len(x) * prod(size), self.flat_shape[1])
        maps = [
            (nearest_map if mode == "nearest" else resize_map)(*pair, coordinates)
            for pair in zip(x.shape[2:], size)
        ]
        self.geometry = [three_axes(values, 1) for values in (size, *zip(*maps))]
        self.variant = {"RANK": len(size), "TAPS": _TAPS[mode]}

    def forward(self) -> DeviceArray:
        y = self.device.empty(self.flat_shape, self.x.dtype)
        self.device.launch(
            "resize",
            self.threads,
            self.x,
            y,
            self.run,
            self.reduction,
            *self.geometry,
            **self.variant,
        )
        return y.reshape(self.flat_shape[:2] + self.size)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = zero_sums(self.device, self.flat_shape[:2] + self.x.shape[2:], grad.dtype)
        incoming = dense(self.device, grad).reshape(self.flat_shape)
        self.device.launch(
            "resize_backward", self.threads, incoming, dx, self.run, *self.geometry, **self.variant
        )
        if self.reduction > 1:
            repeated = self.device.empty((*dx.shape[:2], self.reduction, *dx.shape[2:]), grad.dtype)
            dx = copy_into(self.device, repeated, dx[:, :, None]).reshape(self.x.shape)
        return {"x": dx}


@dataclass
class DepthToSpace:
    device: Device
    x: DeviceArray
    block_size: int
    mode: str

    def forward(self) -> DeviceArray:
        blocks = as_blocks(dense(self.device, self.x), self.block_size, self.mode)
        y = copy_into(self.device, self.device.empty(blocks.shape, blocks.dtype), blocks)
        return y.reshape(*y.shape[:2], prod(y.shape[2:4]), prod(y.shape[4:]))

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        blocks = as_blocks(
            dx := self.device.empty(self.x.shape, grad.dtype), self.block_size, self.mode
        )
        copy_into(self.device, blocks, dense(self.device, grad).reshape(blocks.shape))
        return {"x": dx}

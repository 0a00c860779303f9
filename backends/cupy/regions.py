"""Pooling over boxes."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import (
    channels_first,
    channels_last,
    three_axes,
    vector_width,
    zero_sums,
)
from convspec.backends.geometry import Sizes


@dataclass
class _Boxes:
    device: Device
    x: DeviceArray
    rois: DeviceArray
    output_size: Sizes
    spatial_scale: float


@dataclass
class RoiAlign(_Boxes):
    """With an offset, this is the deformable form."""

    sampling_ratio: int
    aligned: bool = True
    offset: DeviceArray = None
    gamma: float = 0.0

    def _launch(self, kernel: str, bins: DeviceArray, *tensors: DeviceArray) -> None:
        options = self.spatial_scale, self.sampling_ratio, self.aligned, self.gamma
        width = vector_width(self.x.shape[1])
        self.device.launch(kernel, bins.size // width, *tensors, *options, VEC=width)

    def _packed(self, tensor: DeviceArray) -> DeviceArray:
        return channels_last(self.device, tensor, vector_width(self.x.shape[1]))

    def forward(self) -> DeviceArray:
        y = self.device.empty((len(self.rois), *self.output_size, self.x.shape[1]), self.x.dtype)
        self._launch("roi_align", y, self._packed(self.x), self.rois, self.offset, y)
        return y.transpose(0, 3, 1, 2)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx, x, doffset = (
            zero_sums(self.device, self.x.transpose(0, 2, 3, 1).shape, grad.dtype),
            None,
            None,
        )
        if self.offset is not None:
            x, doffset = self._packed(self.x), zero_sums(self.device, self.offset.shape, grad.dtype)
        self._launch(
            "roi_align_backward", grad, self._packed(grad), x, self.rois, self.offset, dx, doffset
        )
        return {"x": channels_first(self.device, dx, grad.dtype)} | (
            {} if doffset is None else {"offset": doffset}
        )


@dataclass
class DeformPsRoiPool(_Boxes):
    offset: DeviceArray
    group_size: Sizes
    samples_per_part: int
    gamma: float

    def _launch(self, kernel: str, bins: DeviceArray, *tensors: DeviceArray) -> None:
        options = (
            three_axes(self.group_size, 1),
            self.spatial_scale,
            self.samples_per_part,
            self.gamma,
        )
        self.device.launch(kernel, bins.size, *tensors, *options)

    def forward(self) -> DeviceArray:
        outputs = self.x.shape[1] // prod(self.group_size)
        y = self.device.empty((len(self.rois), outputs, *self.output_size), self.x.dtype)
        self._launch("deform_ps_roi_pool", y, self.x, self.rois, self.offset, y)
        return y

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx, doffset = (
            zero_sums(self.device, tensor.shape, grad.dtype) for tensor in (self.x, self.offset)
        )
        self._launch(
            "deform_ps_roi_pool_backward", grad, grad, self.x, self.rois, self.offset, dx, doffset
        )
        return {"x": dx, "offset": doffset}


class RoiPool(_Boxes):
    kernel = "roi_pool"

    def _source(self) -> tuple[DeviceArray, int]:
        """x as (N, H, W, C), and the output's channels."""
        return channels_last(self.device, self.x, 1), self.x.shape[1]

    def forward(self) -> DeviceArray:
        x, outputs = self._source()
        y = self.device.empty((len(self.rois), *self.output_size, outputs), x.dtype)
        self.device.launch(self.kernel, y.size, x, self.rois, y, self.spatial_scale)
        return y.transpose(0, 3, 1, 2)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        x, _ = self._source()
        dx = zero_sums(self.device, x.shape, grad.dtype)
        tensors = grad.transpose(0, 2, 3, 1), x, self.rois, dx
        self.device.launch(f"{self.kernel}_backward", grad.size, *tensors, self.spatial_scale)
        return {"x": channels_first(self.device, dx, grad.dtype)}


class PsRoiPool(RoiPool):
    kernel = "ps_roi_pool"

    def _source(self) -> tuple[DeviceArray, int]:
        # No two threads share a channel, so a change of layout would gain nothing.
        return self.x.transpose(0, 2, 3, 1), self.x.shape[1] // prod(self.output_size)

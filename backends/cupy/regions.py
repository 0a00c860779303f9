"""Pooling over boxes."""

from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import channels_first, channels_last, vector_width, zero_sums
from convspec.backends.geometry import Sizes


class RoiAlign:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        rois: DeviceArray,
        output_size: Sizes,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        self.device, self.x, self.rois, self.output_size = device, x, rois, output_size
        self.options, self.width = (spatial_scale, sampling_ratio, aligned), vector_width(x.shape[1])

    def forward(self) -> DeviceArray:
        x = channels_last(self.device, self.x, self.width)
        y = self.device.empty((len(self.rois), *self.output_size, x.shape[3]), x.dtype)
        self.device.launch("roi_align", y.size // self.width, x, self.rois, y, *self.options, VEC=self.width)
        return y.transpose(0, 3, 1, 2)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = zero_sums(self.device, self.x.transpose(0, 2, 3, 1).shape, grad.dtype)
        tensors = channels_last(self.device, grad, self.width), self.rois, dx
        self.device.launch("roi_align_backward", grad.size // self.width, *tensors, *self.options, VEC=self.width)
        return {"x": channels_first(self.device, dx, grad.dtype)}

"""Pooling over boxes."""

from dataclasses import dataclass
from math import prod

from convspec.backends import refusals
from convspec.backends.cupy.moving import (
    channels_first,
    channels_last,
    copied,
    three_axes,
    vector_width,
    zero_sums,
)
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.geometry import Sizes


@dataclass
class _Boxes:
    plan: Plan
    x: View
    rois: View
    output_size: Sizes
    spatial_scale: float

    def __post_init__(self) -> None:
        batch = len(self.x)
        alarm = self.plan.alarm(refusals.invalid_box(batch, self._is_ordered))
        self.plan.launch("check_boxes", len(self.rois), self.rois, alarm, batch, self._is_ordered)

    @property
    def _is_ordered(self) -> bool:
        """Whether a box's corners must be in order."""
        return False

    def _new_bins(self, channels: int) -> View:
        return self.plan.empty((len(self.rois), *self.output_size, channels), self.x.dtype)


@dataclass
class RoiAlign(_Boxes):
    """With an offset, this is the deformable form."""

    sampling_ratio: int
    aligned: bool = True
    offset: View | None = None
    gamma: float = 0.0

    @property
    def _is_ordered(self) -> bool:
        return self.aligned

    def _launch(self, kernel: str, bins: View, width: int, *tensors: View | None) -> None:
        vectors = self.x.shape[1] // width
        options = vectors, self.spatial_scale, self.sampling_ratio, self.aligned, self.gamma
        self.plan.launch(kernel, bins.size // width, *tensors, *options, VEC=width)

    def forward(self) -> View:
        width = vector_width(self.x.dtype, self.x.shape[1])
        x = channels_last(self.plan, self.x, width)
        y = self._new_bins(self.x.shape[1])
        self._launch("roi_align", y, width, x, self.rois, self.offset, y)
        return channels_first(y)

    def backward(self, grad: View) -> dict[str, View]:
        plan = self.plan
        width = vector_width(sum_type(grad.dtype), self.x.shape[1])
        dx = zero_sums(plan, self.x.moveaxis(1, -1).shape, grad.dtype)
        gradients = {"x": channels_first(dx)}
        x = None
        if self.offset is not None:
            x = channels_last(plan, self.x, width)
            gradients["offset"] = zero_sums(plan, self.offset.shape, grad.dtype)
        incoming = channels_last(plan, grad, width)
        tensors = incoming, x, self.rois, self.offset, dx, gradients.get("offset")
        self._launch("roi_align_backward", grad, width, *tensors)
        return gradients


@dataclass
class DeformPsRoiPool(_Boxes):
    offset: View
    group_size: Sizes
    samples_per_part: int
    gamma: float

    def _launch(self, kernel: str, bins: View, *tensors: View) -> None:
        groups = three_axes(self.group_size, 1)
        options = groups, self.spatial_scale, self.samples_per_part, self.gamma
        self.plan.launch(kernel, bins.size, *tensors, *options)

    def forward(self) -> View:
        outputs = self.x.shape[1] // prod(self.group_size)
        y = self.plan.empty((len(self.rois), outputs, *self.output_size), self.x.dtype)
        self._launch("deform_ps_roi_pool", y, self.x, self.rois, self.offset, y)
        return y

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, self.x.shape, grad.dtype)
        doffset = zero_sums(self.plan, self.offset.shape, grad.dtype)
        tensors = grad, self.x, self.rois, self.offset, dx, doffset
        self._launch("deform_ps_roi_pool_backward", grad, *tensors)
        return {"x": dx, "offset": doffset}


class RoiPool(_Boxes):
    def _launch(self, kernel: str, bins: View, *tensors: View) -> None:
        channels = self.x.shape[1]
        width = vector_width(sum_type(bins.dtype), channels)
        inputs = channels_last(self.plan, self.x, width), self.rois
        options = channels // width, self.spatial_scale
        self.plan.launch(kernel, bins.size // width, *inputs, *tensors, *options, VEC=width)

    def forward(self) -> View:
        y = self._new_bins(self.x.shape[1])
        self._launch("roi_pool", y, y)
        return channels_first(y)

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, self.x.moveaxis(1, -1).shape, grad.dtype)
        self._launch("roi_pool_backward", grad, channels_last(self.plan, grad), dx)
        return {"x": channels_first(dx)}


class PsRoiPool(_Boxes):
    def _by_bin(self) -> View:
        """x as (N, bin row, bin column, H, W, output), as a bin's outputs read the same pixels."""
        batch, channels, *size = self.x.shape
        outputs = channels // prod(self.output_size)
        return self.x.reshape(batch, outputs, *self.output_size, *size).moveaxis(1, -1)

    def forward(self) -> View:
        x = copied(self.plan, self._by_bin())
        y = self._new_bins(x.shape[-1])
        self.plan.launch("ps_roi_pool", y.size, x, self.rois, y, self.spatial_scale)
        return channels_first(y)

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, self._by_bin().shape, grad.dtype)
        tensors = grad.moveaxis(1, -1), self.rois, dx
        self.plan.launch("ps_roi_pool_backward", grad.size, *tensors, self.spatial_scale)
        return {"x": copied(self.plan, dx.moveaxis(-1, 1), grad.dtype).reshape(*self.x.shape)}

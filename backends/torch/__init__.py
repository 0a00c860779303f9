"""The PyTorch backend. Where PyTorch has an operator this only translates conventions, so that its
own faults show."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision.ops

from convspec.backends.geometry import Sizes, geometry_along
from convspec.backends.torch import composed, composed_regions
from convspec.backends.torch.composed import Tensor

ARRAYS = "torch"
DTYPES = ["float64", "float32", "tf32", "float16", "bfloat16"]
GRADIENTS = True
# As seen on the CPU. docs/faults.md has an example of each.
LOW_PRECISION = {
    **dict.fromkeys(["conv", "causal_conv1d", "conv_transpose", "max_pool"], ("sums",)),
    "affine_grid": ("positions",),
    **dict.fromkeys(
        ["grid_sample", "deform_conv2d", "resize", "roi_align", "roi_pool", "ps_roi_pool"],
        ("positions", "sums"),
    ),
}


def ON_DTYPE(dtype: str) -> None:
    matmul = torch.backends.cuda.matmul
    # Setting `fp32_precision` instead would make these raise for any other code that reads them.
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = dtype == "tf32"
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False


def _per_axis(value: int | Sizes, x: Tensor) -> Sizes:
    return (value,) * (x.ndim - 2) if isinstance(value, int) else tuple(value)


def _declining(native: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """torchvision reports a dtype that it lacks as a RuntimeError."""
    try:
        return native(*arguments)
    except RuntimeError as error:
        if missing := re.search(r'"\w+" not implemented for .*', str(error)):
            raise NotImplementedError(missing[0]) from error
        raise


def _conv(
    native: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    stride: int | Sizes = 1,
    padding: int | Sizes = 0,
    padding_end: int | Sizes | None = None,
    dilation: int | Sizes = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    before, after = (
        _per_axis(padding, x),
        _per_axis(padding if padding_end is None else padding_end, x),
    )
    if padding_mode != "zeros" or before != after:
        amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
        x, padding = F.pad(x, amounts, "constant" if padding_mode == "zeros" else padding_mode), 0
    return native(x, weight, bias, stride, padding, dilation, groups)


conv1d, conv2d, conv3d = (partial(_conv, native) for native in (F.conv1d, F.conv2d, F.conv3d))


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    state: Tensor = None,
    dilation: int | Sizes = 1,
    groups: int = 1,
) -> Tensor:
    past = (weight.shape[2] - 1) * _per_axis(dilation, x)[0]
    signal = F.pad(x, (past, 0)) if state is None else torch.cat([state, x], dim=2)
    return F.conv1d(signal, weight, bias, dilation=dilation, groups=groups)


def _conv_transpose(
    native: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    stride: int | Sizes = 1,
    padding: int | Sizes = 0,
    padding_end: int | Sizes | None = None,
    output_padding: int | Sizes = 0,
    dilation: int | Sizes = 1,
    groups: int = 1,
) -> Tensor:
    before, after = (
        _per_axis(padding, x),
        _per_axis(padding if padding_end is None else padding_end, x),
    )
    both = tuple(map(min, before, after))
    y = native(x, weight, bias, stride, both, output_padding, groups, dilation)
    return y[
        (
            ...,
            *(
                slice(p - q, size - e + q)
                for p, e, q, size in zip(before, after, both, y.shape[2:])
            ),
        )
    ]


conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    partial(_conv_transpose, native)
    for native in (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
)


def _affine_grid(theta: Tensor, *, size: Sizes, align_corners: bool = False) -> Tensor:
    return F.affine_grid(theta, [len(theta), 1, *size], align_corners)


def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


affine_grid2d = affine_grid3d = _affine_grid
grid_sample2d = grid_sample3d = _grid_sample


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    mask: Tensor = None,
    stride: int | Sizes = 1,
    padding: int | Sizes = 0,
    dilation: int | Sizes = 1,
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    # torchvision reads both group counts from the shapes.
    return _declining(
        torchvision.ops.deform_conv2d, x, offset, weight, bias, stride, padding, dilation, mask
    )


def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = False,
) -> Tensor:
    return _declining(
        torchvision.ops.roi_align, x, rois, output_size, spatial_scale, sampling_ratio, aligned
    )


def _max_pool(
    native: Callable[..., Tensor],
    x: Tensor,
    *,
    kernel_size: int | Sizes,
    stride: int | Sizes = 1,
    padding: int | Sizes = 0,
    dilation: int | Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    return native(
        x, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode, return_indices=True
    )


max_pool1d, max_pool2d, max_pool3d = (
    partial(_max_pool, native) for native in (F.max_pool1d, F.max_pool2d, F.max_pool3d)
)


def roi_pool(x: Tensor, rois: Tensor, *, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    return _declining(torchvision.ops.roi_pool, x, rois, output_size, spatial_scale)


def ps_roi_pool(
    x: Tensor, rois: Tensor, *, output_size: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    return _declining(torchvision.ops.ps_roi_pool, x, rois, output_size, spatial_scale)


def _resize(
    x: Tensor, *, size: Sizes, mode: str = "linear", coordinates: str = "half_pixel"
) -> Tensor:
    if mode == "nearest" and coordinates != "align_corners":
        return F.interpolate(
            x, size, mode="nearest" if coordinates == "asymmetric" else "nearest-exact"
        )
    native = {
        ("linear", 3): "linear",
        ("linear", 4): "bilinear",
        ("linear", 5): "trilinear",
        ("cubic", 4): "bicubic",
    }
    if (mode, x.ndim) in native and coordinates != "asymmetric":
        return F.interpolate(
            x, size, mode=native[mode, x.ndim], align_corners=coordinates == "align_corners"
        )
    return composed.resize_by_taps(x, size, mode, coordinates)


resize1d = resize2d = resize3d = _resize


@composed.widened
def bilinear_additive_upsample(
    x: Tensor, *, size: Sizes, reduction: int = 4, coordinates: str = "half_pixel"
) -> Tensor:
    return _resize(x.unflatten(1, (-1, reduction)).sum(2), size=size, coordinates=coordinates)


def depth_to_space(x: Tensor, *, block_size: int, mode: str = "crd") -> Tensor:
    return F.pixel_shuffle(x if mode == "crd" else F.channel_shuffle(x, block_size**2), block_size)


def _max_unpool(x: Tensor, indices: Tensor, *, output_size: Sizes) -> Tensor:
    # The functional form wants the pooling's kernel, only to check the output size against it.
    if x.ndim == 5:
        return torch.ops.aten.max_unpool3d(x, indices, output_size, (1, 1, 1), (0, 0, 0))
    if x.ndim == 4:
        return torch.ops.aten.max_unpool2d(x, indices, output_size)
    return torch.ops.aten.max_unpool2d(x[..., None], indices[..., None], (*output_size, 1))[..., 0]


max_unpool1d = max_unpool2d = max_unpool3d = _max_unpool


def _dense(weight: Tensor) -> Tensor:
    """With row-major strides even on axes of length 1, which PyTorch would otherwise take for
    channels-last."""
    return weight.contiguous().flatten().view(weight.shape)


@composed.widened
def decomposed_conv_transpose2d(
    x: Tensor, weight_h: Tensor, weight_w: Tensor, *, bias: Tensor = None, **geometry: Sizes
) -> Tensor:
    first, second = (geometry_along(axis, geometry) for axis in range(2))
    between = conv_transpose2d(x, _dense(weight_h)[..., None], **first)
    return conv_transpose2d(between, _dense(weight_w)[:, :, None], bias=bias, **second)


@composed.widened
def separable_conv_transpose2d(
    x: Tensor, depthwise: Tensor, pointwise: Tensor, *, bias: Tensor = None, **geometry: Any
) -> Tensor:
    between = conv_transpose2d(x, _dense(depthwise), groups=x.shape[1], **geometry)
    return F.linear(between.movedim(1, -1), pointwise.T, bias).movedim(-1, 1)


spatial_transform2d = composed.spatial_transform2d
deform_resample2d = composed.deform_resample2d
irregular_conv2d = composed.irregular_conv2d
graph_conv = composed.graph_conv
spherical_conv = composed.spherical_conv
deform_roi_pool = composed_regions.deform_roi_pool
deform_ps_roi_pool = composed_regions.deform_ps_roi_pool

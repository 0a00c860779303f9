"""The ONNX Runtime backend, forward only.

It translates conventions and declines the rest, so that faults show.
"""

from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.onnxruntime.nodes import Tensor, run_node, use_provider

__all__ = ["use_provider"]

DTYPES = ["float64", "float32", "float16"]
SUPPORTS = {
    # With align_corners it puts an axis of length 1 at +1, and in nearest mode it rounds before it
    # reflects.
    "affine_grid": "not align_corners or size > 1",
    "grid_sample": 'mode != "nearest" or padding_mode != "reflection"',
    "conv_transpose": "output_padding < stride",
    "max_pool": "padding < kernel_size",
    # Its cubic takes two axes only.
    "resize": 'mode != "cubic" or rank == 2',
}

_PADDING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _conv(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    groups: int,
    padding_mode: str,
) -> Tensor:
    pads = padding + padding_end
    if padding_mode != "zeros":
        x = run_node(
            "Pad",
            x,
            np.array((0, 0, *padding, 0, 0, *padding_end)),
            mode=_PADDING_MODES[padding_mode],
        )
        pads = (0,) * len(pads)
    return run_node(
        "Conv", x, weight, bias, strides=stride, pads=pads, dilations=dilation, group=groups
    )


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None,
    state: Tensor | None,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    past = (weight.shape[2] - 1) * dilation[0] if state is None else 0
    signal = x if state is None else run_node("Concat", state, x, axis=2)
    return run_node("Conv", signal, weight, bias, pads=(past, 0), dilations=dilation, group=groups)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    geometry: dict[str, Any] = {
        "strides": stride,
        "pads": padding + padding_end,
        "dilations": dilation,
    }
    return run_node(
        "ConvTranspose", x, weight, bias, output_padding=output_padding, group=groups, **geometry
    )


def _affine_grid(theta: Tensor, *, size: Sizes, align_corners: bool) -> Tensor:
    return run_node(
        "AffineGrid", theta, np.array((len(theta), 1, *size)), align_corners=int(align_corners)
    )


def _grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    mode = mode.removeprefix("bi")
    return run_node(
        "GridSample",
        x,
        grid,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=int(align_corners),
    )


def _resize(x: Tensor, *, size: Sizes, mode: str, coordinates: str) -> Tensor:
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    options: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": rounding,
    }
    return run_node("Resize", x, None, None, np.array(x.shape[:2] + size), **options)


def depth_to_space(x: Tensor, *, block_size: int, mode: str) -> Tensor:
    return run_node("DepthToSpace", x, blocksize=block_size, mode=mode.upper())


def _plane_starts(shape: Sizes) -> Tensor:
    """ONNX's indices count through the whole tensor."""
    return (np.arange(prod(shape[:2])) * prod(shape[2:])).reshape(shape[:2] + (1,) * len(shape[2:]))


def _max_pool(
    x: Tensor,
    *,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    geometry: dict[str, Any] = {
        "kernel_shape": kernel_size,
        "strides": stride,
        "pads": padding * 2,
        "dilations": dilation,
    }
    # Asked for y alone, it takes a faster path.
    y = run_node("MaxPool", x, ceil_mode=int(ceil_mode), **geometry)
    _, indices = run_node("MaxPool", x, outputs=2, ceil_mode=int(ceil_mode), **geometry)
    return y, indices - _plane_starts(x.shape)


def _max_unpool(x: Tensor, indices: Tensor, *, output_size: Sizes) -> Tensor:
    shape = x.shape[:2] + output_size
    if prod(shape) < x.size:
        raise NotImplementedError("the output may not be smaller than the input")
    indices = indices + _plane_starts(shape)
    return run_node("MaxUnpool", x, indices, np.array(shape), kernel_shape=(1,) * len(output_size))


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    offset_groups: int,
) -> Tensor:
    geometry: dict[str, Any] = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    return run_node(
        "DeformConv",
        x,
        weight,
        offset,
        bias,
        mask,
        group=groups,
        offset_group=offset_groups,
        **geometry,
    )


def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    output_size: Sizes,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    if x.dtype == np.float64 and float(np.float32(spatial_scale)) != spatial_scale:
        raise NotImplementedError("ONNX stores spatial_scale in float32")
    return run_node(
        "RoiAlign",
        x,
        rois[:, 1:],
        rois[:, 0].astype(np.int64),
        output_height=output_size[0],
        output_width=output_size[1],
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def roi_pool(x: Tensor, rois: Tensor, *, output_size: Sizes, spatial_scale: float) -> Tensor:
    return run_node("MaxRoiPool", x, rois, pooled_shape=output_size, spatial_scale=spatial_scale)


conv1d = conv2d = conv3d = _conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = _conv_transpose
affine_grid2d = affine_grid3d = _affine_grid
grid_sample2d = grid_sample3d = _grid_sample
resize1d = resize2d = resize3d = _resize
max_pool1d = max_pool2d = max_pool3d = _max_pool
max_unpool1d = max_unpool2d = max_unpool3d = _max_unpool

"""The backend's functions for one device."""

from collections.abc import Callable
from functools import partial
from typing import Any

from convspec.backends.cupy import (
    convolution,
    deformable,
    factorised,
    graphs,
    grids,
    pooling,
    regions,
    resizing,
    spherical,
)
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import dense
from convspec.backends.define import Function, define

DTYPES = ["float64", "float32", "float16", "bfloat16"]

# Each takes the device and the arguments, and has `forward()` and `backward(grad)`. Gradients may
# be left as sums.
_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "affine_grid": grids.AffineGrid,
    "bilinear_additive_upsample": resizing.Resize,
    "causal_conv1d": convolution.CausalConv,
    "conv": convolution.Conv,
    "conv_transpose": convolution.ConvTranspose,
    "decomposed_conv_transpose2d": factorised.Decomposed,
    "deform_conv2d": deformable.DeformConv,
    "deform_ps_roi_pool": regions.DeformPsRoiPool,
    "deform_resample2d": deformable.DeformResample,
    "deform_roi_pool": regions.RoiAlign,
    "depth_to_space": resizing.DepthToSpace,
    "graph_conv": graphs.GraphConv,
    "grid_sample": grids.GridSample,
    "irregular_conv2d": deformable.IrregularConv,
    "max_pool": pooling.MaxPool,
    "max_unpool": pooling.MaxUnpool,
    "ps_roi_pool": regions.PsRoiPool,
    "resize": resizing.Resize,
    "roi_align": regions.RoiAlign,
    "roi_pool": regions.RoiPool,
    "separable_conv_transpose2d": factorised.Separable,
    "spatial_transform2d": grids.GridSample,
    "spherical_conv": spherical.SphericalConv,
}


def functions_on(device: Device) -> dict[str, Function]:
    def forward(implementation: Callable[..., Any], **arguments: Any) -> Any:
        return implementation(device, **arguments).forward()

    def backward(
        implementation: Callable[..., Any], grad: DeviceArray, **arguments: Any
    ) -> dict[str, DeviceArray]:
        gradients = implementation(device, **arguments).backward(grad)
        return {
            name: g if g.dtype == grad.dtype else dense(device, g, grad.dtype)
            for name, g in gradients.items()
        }

    return define(
        {
            name: (partial(forward, kind), partial(backward, kind))
            for name, kind in _IMPLEMENTATIONS.items()
        }
    )

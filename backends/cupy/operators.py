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
from convspec.backends.cupy.moving import converted
from convspec.backends.cupy.planning.device import Device, Results
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.define import Definition, Function, definitions
from convspec.spec.arguments import GRAD

DTYPES = ["float64", "float32", "float16", "bfloat16"]

# Each takes a plan and the arguments, and has `forward()` and `backward(grad)`. Gradients may be
# left as sums.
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
    return {
        definition.name: definition.labelled(device.planned(partial(host_code, definition)))
        for family in _IMPLEMENTATIONS
        for definition in definitions(family)
    }


def host_code(definition: Definition, plan: Plan, /, *args: Any, **kwargs: Any) -> Results:
    """Adds one call to the plan. Its tensors are views."""
    arguments = definition.validated(args, kwargs)
    implementation = _IMPLEMENTATIONS[definition.operator.spec.name]
    if not definition.is_backward:
        outputs: Results = implementation(plan, **arguments).forward()
        return outputs
    grad = arguments.pop(GRAD)
    gradients = implementation(plan, **arguments).backward(grad)
    return {name: converted(plan, sums, grad.dtype) for name, sums in gradients.items()}

"""The NumPy backend: vectorised, with explicit backward functions, and independent of the spec's
evaluator."""

from convspec.backends.numpy import (
    convolution,
    deformable,
    factorised,
    graphs,
    grids,
    irregular,
    pooling,
    regions,
    resampling,
    resizing,
    spherical,
    whole_bins,
)
from convspec.backends.numpy.widening import define_widened

DTYPES = ["float64", "float32", "tf32", "float16", "bfloat16"]

_IMPLEMENTATIONS = {
    "affine_grid": (grids.affine_grid, grids.affine_grid_backward),
    "bilinear_additive_upsample": (resizing.additive, resizing.additive_backward),
    "causal_conv1d": (convolution.causal, convolution.causal_backward),
    "conv": (convolution.conv, convolution.conv_backward),
    "conv_transpose": (convolution.transposed, convolution.transposed_backward),
    "decomposed_conv_transpose2d": (factorised.decomposed, factorised.decomposed_backward),
    "deform_conv2d": (deformable.conv, deformable.conv_backward),
    "deform_ps_roi_pool": (regions.sensitive, regions.sensitive_backward),
    "deform_resample2d": (resampling.resample, resampling.resample_backward),
    "deform_roi_pool": (regions.align, regions.align_backward),
    "depth_to_space": (resizing.depth_to_space, resizing.depth_to_space_backward),
    "graph_conv": (graphs.conv, graphs.conv_backward),
    "grid_sample": (grids.grid_sample, grids.grid_sample_backward),
    "irregular_conv2d": (irregular.conv, irregular.conv_backward),
    "max_pool": (pooling.max_pool, pooling.max_pool_backward),
    "max_unpool": (resizing.max_unpool, resizing.max_unpool_backward),
    "ps_roi_pool": (whole_bins.ps_roi_pool, whole_bins.ps_roi_pool_backward),
    "resize": (resizing.resize, resizing.resize_backward),
    "roi_align": (regions.align, regions.align_backward),
    "roi_pool": (whole_bins.roi_pool, whole_bins.roi_pool_backward),
    "separable_conv_transpose2d": (factorised.separable, factorised.separable_backward),
    "spatial_transform2d": (grids.spatial_transform, grids.spatial_transform_backward),
    "spherical_conv": (spherical.conv, spherical.conv_backward),
}

globals().update(define_widened(_IMPLEMENTATIONS))

"""The NumPy backend: vectorised, with explicit backward functions, and independent of the spec's evaluator."""

from convspec.backends.numpy import convolution, deformable, grids, pooling, regions
from convspec.backends.numpy.widening import define_widened

DTYPES = ["float64", "float32", "tf32", "float16", "bfloat16"]

_IMPLEMENTATIONS = {
    "affine_grid": (grids.affine_grid, grids.affine_grid_backward),
    "causal_conv1d": (convolution.causal, convolution.causal_backward),
    "conv": (convolution.conv, convolution.conv_backward),
    "conv_transpose": (convolution.transposed, convolution.transposed_backward),
    "deform_conv2d": (deformable.conv, deformable.conv_backward),
    "grid_sample": (grids.grid_sample, grids.grid_sample_backward),
    "max_pool": (pooling.max_pool, pooling.max_pool_backward),
    "roi_align": (regions.align, regions.align_backward),
}

globals().update(define_widened(_IMPLEMENTATIONS))

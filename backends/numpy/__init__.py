"""The NumPy backend: vectorised, with explicit backward functions, and independent of the spec's evaluator."""

from convspec.backends.numpy import convolution, deformable, grids, pooling, regions
from convspec.backends.numpy.widening import define

DTYPES = ["float64", "float32", "tf32", "float16", "bfloat16"]

conv1d, conv1d_backward = define("conv1d", convolution.conv, convolution.conv_backward)
conv2d, conv2d_backward = define("conv2d", convolution.conv, convolution.conv_backward)
conv3d, conv3d_backward = define("conv3d", convolution.conv, convolution.conv_backward)
causal_conv1d, causal_conv1d_backward = define("causal_conv1d", convolution.causal, convolution.causal_backward)

_transposed = convolution.transposed, convolution.transposed_backward
conv_transpose1d, conv_transpose1d_backward = define("conv_transpose1d", *_transposed)
conv_transpose2d, conv_transpose2d_backward = define("conv_transpose2d", *_transposed)
conv_transpose3d, conv_transpose3d_backward = define("conv_transpose3d", *_transposed)

affine_grid2d, affine_grid2d_backward = define("affine_grid2d", grids.affine_grid, grids.affine_grid_backward)
affine_grid3d, affine_grid3d_backward = define("affine_grid3d", grids.affine_grid, grids.affine_grid_backward)
grid_sample2d, grid_sample2d_backward = define("grid_sample2d", grids.grid_sample, grids.grid_sample_backward)
grid_sample3d, grid_sample3d_backward = define("grid_sample3d", grids.grid_sample, grids.grid_sample_backward)

deform_conv2d, deform_conv2d_backward = define("deform_conv2d", deformable.conv, deformable.conv_backward)
roi_align, roi_align_backward = define("roi_align", regions.align, regions.align_backward)

max_pool1d, max_pool1d_backward = define("max_pool1d", pooling.max_pool, pooling.max_pool_backward)
max_pool2d, max_pool2d_backward = define("max_pool2d", pooling.max_pool, pooling.max_pool_backward)
max_pool3d, max_pool3d_backward = define("max_pool3d", pooling.max_pool, pooling.max_pool_backward)

"""The CUDA backend: hand-written kernels launched through CuPy, with matrix products left to
cuBLAS."""

from convspec.backends.cupy import operators
from convspec.backends.cupy.gpu import Gpu

ARRAYS = "cupy"
DTYPES = operators.DTYPES

globals().update(operators.functions_on(Gpu()))

"""Matrix products. CuPy's `@` would copy strided operands, and round 16-bit ones' results."""

from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np

from convspec.backends.cupy.planning.plan import Product
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.products import leading_dimension
from convspec.spec.errors import ConvspecError

# These are the values of cuBLAS's own enumerations.
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_TYPES = {"float32": 68, "float64": 70}
_DEFAULT_ALGORITHM = -1
# Without it, the parts of a split sum are added up in the output's type.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
# cuBLAS takes the factors of the product and of the target by address.
_FACTORS = {name: np.array([0, 1], name) for name in _COMPUTE_TYPES}

# A handle holds the current stream, so two threads must not use it at once.
_handle_lock = Lock()


def require_cublas() -> Any:
    try:
        from cupy.cuda import cublas
    except ImportError:
        advice = "install the CUDA Toolkit, or CuPy with its [ctk] extra"
        raise ConvspecError(f"CuPy finds no cuBLAS; {advice}") from None
    return cublas


@cache
def _handle(cublas: Any, card: int) -> int:
    """Our own, as CuPy's may have been set to use TF32."""
    handle: int = cublas.create()
    cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle


def matrix_product(cupy: Any, product: Product) -> Callable[[list[int]], None]:
    """Its result takes the address of every buffer."""
    cublas = require_cublas()
    handle = _handle(cublas, cupy.cuda.runtime.getDevice())
    # cuBLAS is column-major, so it works out the transpose: right^T @ left^T.
    views = (product.right, product.left, product.out)
    is_transposed = [leading_dimension(view) is None for view in views]
    layouts = [
        (
            _DATA_TYPES[view.dtype.name],
            leading_dimension(view.swapaxes(1, 2) if turned else view),
            view.steps[0],
        )
        for view, turned in zip(views, is_transposed)
    ]
    batch, rows, columns = product.out.shape
    sizes = (*map(int, is_transposed[:2]), columns, rows, product.left.shape[2])
    sums = sum_type(product.out.dtype)
    alpha = _FACTORS[sums.name][1:].ctypes.data
    beta = alpha if product.adds else _FACTORS[sums.name].ctypes.data
    # Only the plain one splits a long sum among the multiprocessors. It has no batch strides.
    gemm = partial(cublas.gemmEx if batch == 1 else cublas.gemmStridedBatchedEx, handle, *sizes)
    a, b, c = (layout[:2] if batch == 1 else layout for layout in layouts)
    method = (_COMPUTE_TYPES[sums.name], _DEFAULT_ALGORITHM)
    ending = (*c, *method) if batch == 1 else (*c, batch, *method)
    right, left, out = views

    def multiply(addresses: list[int]) -> None:
        first = addresses[right.buffer] + right.offset
        second = addresses[left.buffer] + left.offset
        target = addresses[out.buffer] + out.offset
        with _handle_lock:
            gemm(alpha, first, *a, second, *b, beta, target, *ending)

    return multiply

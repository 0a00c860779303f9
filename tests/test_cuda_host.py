"""The code that only a card runs, against a stand-in for CuPy that keeps its memory on the host.

Kernels go to the emulator's compiler, and cuBLAS is written out from its manual.
"""

import ctypes
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from convspec.backends import numpy as reference
from convspec.backends.cupy import cublas
from convspec.backends.cupy.emulator.compiler import compiled
from convspec.backends.cupy.gpu import Gpu
from convspec.backends.cupy.operators import functions_on
from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.random_cases import small_recipe
from convspec.spec.errors import ArgumentError
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

DATA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
COMPUTE_TYPES = {68: np.float32, 70: np.float64}


def at_address(address, dtype, count=1):
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


def column_major(is_transposed, rows, columns, batch, address, kind, leading, stride):
    stored = (columns, rows) if is_transposed else (rows, columns)
    assert leading >= stored[0] >= 1
    first = at_address(address, f"V{np.dtype(DATA_TYPES[kind]).itemsize}")
    strides = [step * first.itemsize for step in (stride, 1, leading)]
    matrices = as_strided(first, (batch, *stored), strides).view(DATA_TYPES[kind])
    return matrices.mT if is_transposed else matrices


def batched_gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    sums = COMPUTE_TYPES[compute]
    assert a[1] == b[1] and DATA_TYPES[c[1]] in (DATA_TYPES[a[1]], sums)
    left = column_major(turn_a, m, k, batch, *a).astype(sums)
    right = column_major(turn_b, k, n, batch, *b).astype(sums)
    out = column_major(False, m, n, batch, *c)
    (alpha,), (beta,) = at_address(alpha, sums), at_address(beta, sums)
    out[...] = alpha * left @ right + (beta * out.astype(sums) if beta else 0)


def gemm(*arguments):
    *front, compute, algorithm = arguments
    batched_gemm(*front[:10], 0, *front[10:13], 0, *front[13:], 0, 1, compute, algorithm)


class Memory(np.ndarray):
    @property
    def ptr(self):
        return self.ctypes.data

    def __add__(self, offset):
        assert self.size or not offset
        return self[offset:]

    def memset_async(self, value, size):
        self[:size] = value


def allocate(size):
    return np.full(size, 0xFF, np.uint8).view(Memory)


def raw_module(code, options, name_expressions):
    def launch(expression, grid, block, pointers):
        parameters = (ctypes.c_void_p * len(pointers))(*pointers)
        has_barrier = expression.startswith("copy_transposed")
        compiled(code, expression)(parameters, *grid, *block, has_barrier, False)

    return SimpleNamespace(get_function=lambda name: lambda *call: launch(name, *call))


class Cupy:
    RawModule = staticmethod(raw_module)
    cuda = SimpleNamespace(
        alloc=allocate,
        alloc_pinned_memory=allocate,
        runtime=SimpleNamespace(getDevice=int),
        function=SimpleNamespace(CPointer=int),
        Event=lambda disable_timing: SimpleNamespace(done=True, record=int, synchronize=int),
    )
    ndarray = staticmethod(
        lambda shape, dtype, memory, strides: np.ndarray(shape, dtype, memory, 0, strides)
    )

    @staticmethod
    def array(values, blocking):
        return SimpleNamespace(data=values.copy().view(Memory))


class StandIn(Gpu):
    cupy = Cupy
    array_type = np.ndarray
    scratch_bytes = 2**14

    def address(self, array):
        return array.ctypes.data


@pytest.fixture
def functions(monkeypatch):
    class Cublas:
        create = int
        setMathMode = max
        gemmEx = gemm
        gemmStridedBatchedEx = batched_gemm

    monkeypatch.setattr(cublas, "require_cublas", lambda: Cublas)
    return functions_on(StandIn())


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("conv2d", "float32"),
        ("conv2d", "bfloat16"),
        ("conv_transpose1d", "float16"),
        ("separable_conv_transpose2d", "float32"),
        ("graph_conv", "float64"),
        ("spherical_conv", "float32"),
    ],
)
def test_plans_with_matrix_products_agree_with_numpy(functions, op, dtype):
    for seed in range(15):
        recipe = small_recipe(Domain.whole(built_in()[op]), Random(seed))
        case = replace(recipe, values="dense", positions="inside").build(PRECISIONS[dtype])
        arguments = case.inputs | case.call.attributes

        def results(function_named, arguments=arguments, grad=case.tensors["grad"]):
            gradients = function_named(f"{op}_backward")(grad, **arguments)
            return gradients | {"y": function_named(op)(**arguments)}

        ours = results(functions.get)
        for name, expected in results(vars(reference).get).items():
            # A few roundings of the largest value. A wrong stride or transposition gives far more.
            tolerance = max(4 * float(ml_dtypes.finfo(expected.dtype).eps), 1e-4)
            expected = expected.astype(float)
            atol = tolerance * max(np.abs(expected).max(initial=0), 1)
            np.testing.assert_allclose(ours[name].astype(float), expected, rtol=0, atol=atol)


def test_an_alarm_raises_once(functions):
    x = np.ones((1, 1, 2), np.float32)
    with pytest.raises(ArgumentError, match=r"indices must lie in \[0, 3\)"):
        functions["max_unpool1d"](x, np.array([[[0, 3]]]), output_size=3)
    y = functions["max_unpool1d"](x, np.array([[[0, 2]]]), output_size=3)
    assert y.tolist() == [[[1, 0, 1]]]


def test_an_empty_result_may_be_a_slice(functions):
    x, state, weight = (np.ones(shape, np.float32) for shape in [(0, 4, 5), (0, 4, 2), (4, 1, 3)])
    gradients = functions["causal_conv1d_backward"](x, x, weight, state=state, groups=4)
    assert gradients["x"].shape == x.shape and not gradients["weight"].any()

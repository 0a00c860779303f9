"""The emulator catches planted bugs, and the launch guard catches what CuPy would let through."""

import os
import signal
import subprocess
import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convspec import check
from convspec.backends.cupy import emulated
from convspec.backends.cupy.emulator import Emulator, RaceError
from convspec.backends.cupy.gpu import Gpu
from convspec.backends.cupy.moving import copy_into
from convspec.backends.cupy.sources import built_in_kernels, read_kernels
from convspec.backends.numpy import conv2d_backward, deform_conv2d_backward

PLANT = """
from convspec.backends.cupy.sources import built_in_kernels, read_kernels
kernels = built_in_kernels()
assert {right!r} in kernels[{kernel!r}].source
planted = kernels[{kernel!r}].source.replace({right!r}, {wrong!r})
kernels[{kernel!r}] = read_kernels(planted)[{kernel!r}]
from convspec.backends.cupy.emulated import {op}
"""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        # The stray values change no result, so only the access itself can give them away.
        (
            "widen(*bias.at(channel))",
            "widen(*bias.at(channel)) + Sum<T>(widen(*bias.at(channel + 1)) == 1234)",
        ),
        (
            "widen(*bias.at(channel))",
            "widen(*bias.at(channel)) + Sum<T>(widen(*bias.at(channel - 1)) == 1234)",
        ),
    ],
    ids=["past the end", "before the start"],
)
def test_an_out_of_bounds_read_is_caught(backend, right, wrong):
    path = backend(PLANT.format(kernel="store_columns", right=right, wrong=wrong, op="conv1d"))
    (finding,) = check(path, cases=6).results[0].findings
    assert (
        finding.kind == "crash"
        and "SIGSEGV" in finding.message
        and "store_columns" in finding.output
    )


def transposed_copy(right, wrong):
    source = built_in_kernels()["copy_transposed"].source
    assert right in source
    values = np.arange(32 * 32, dtype=np.float32).reshape(32, 32)
    target = np.empty_like(values)
    Emulator().launch(
        read_kernels(source.replace(right, wrong))["copy_transposed"], 256, values, target.T
    )
    return target.T, values


def test_a_missing_barrier_is_caught():
    assert np.array_equal(*transposed_copy("__syncthreads();", "__syncthreads();"))
    with pytest.raises(RaceError, match="depends on the order of threads"):
        transposed_copy("__syncthreads();", "")


def test_shared_memory_starts_as_nan():
    target, _ = transposed_copy("tile[row][lane] = widen", "tile[row][TILE] = 0 * widen")
    assert np.isnan(target).all()


@pytest.mark.parametrize(
    ("right", "wrong", "stopped_by"),
    [
        ("__syncthreads();", "if (lane) __syncthreads();", signal.SIGABRT),
        ("tile[TILE][TILE + 1]", "tile[TILE][TILE - 1]", signal.SIGILL),
    ],
    ids=["divergent barrier", "shared array overrun"],
)
def test_undefined_behaviour_stops_the_process(right, wrong, stopped_by, tmp_path):
    program = f"import runpy; runpy.run_path({__file__!r})['transposed_copy']({right!r}, {wrong!r})"
    assert -subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode in (
        stopped_by,
        signal.SIGTRAP,
    )


def test_a_narrowed_index_does_not_compile():
    with pytest.raises(RuntimeError, match="conversion"):
        transposed_copy("const Index a = first_a + row,", "const int a = first_a + row,")


def roi_arguments():
    x, rois, y = (np.zeros(shape, np.float32) for shape in [(1, 2, 2, 4), (1, 5), (1, 1, 1, 4)])
    return [x, rois, None, y, 1.0, 2, False, 0.0]


@pytest.mark.parametrize("device", [Emulator, Gpu])
@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (4, 1, "spatial_scale is declared Sum<T>, but was given 1"),
        (4, np.float64(1), "spatial_scale is declared"),
        (5, 2.0, "sampling_ratio is declared Index"),
        (5, np.int32(2), "sampling_ratio is declared Index"),
        (6, 0, "aligned is declared bool"),
        (1, np.zeros((1, 5)), "rois must be float32"),
        (0, np.zeros((1, 2, 2, 8), np.float32)[..., ::2], "x must be dense along its last axis"),
        (0, np.zeros(17, np.float32)[1:].reshape(1, 2, 2, 4), "aligned to 4 elements"),
        (slice(6, 7), [], "takes 9 arguments, not 8"),
    ],
)
def test_a_wrong_argument_never_reaches_a_kernel(device, position, value, message, monkeypatch):
    monkeypatch.setattr(device, "address", Emulator.address)
    arguments = roi_arguments()
    arguments[position] = value
    with pytest.raises((TypeError, ValueError), match=message):
        device().launch("roi_align", 1, *arguments, VEC=4)


def test_cupy_is_handed_one_element_arrays_of_the_declared_sizes(monkeypatch):
    monkeypatch.setattr(Gpu, "address", Emulator.address)
    launches, gpu = [], Gpu()

    def module(code, options, name_expressions):
        return types.SimpleNamespace(
            get_function={name_expressions[0]: lambda *call: launches.append(call)}.get
        )

    gpu.xp = types.SimpleNamespace(RawModule=module)
    gpu.launch("roi_align", 0, *roi_arguments(), VEC=4)
    gpu.launch("roi_align", 257, *roi_arguments(), VEC=4)
    ((grid, block, values),) = launches
    assert (grid, block) == ((2,), (256,))
    assert [(value.size, value.nbytes) for value in values] == [
        (1, size) for size in (8, 104, 104, 104, 104, 4, 8, 1, 4)
    ]


@given(st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=3), st.randoms())
def test_copies_between_any_layouts(shape, random):
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 1024
    source = source.transpose(random.sample(range(len(shape)), len(shape)))[
        :: random.choice([1, 2, -1])
    ]
    assert np.array_equal(copy_into(Emulator(), np.empty(source.shape, np.float16), source), source)


def test_chunks_that_split_an_item_give_the_same_gradients(monkeypatch):
    monkeypatch.setattr(Emulator, "scratch_bytes", 3000)
    shapes = [(3, 4, 5, 6), (3, 8, 5, 6), (3, 18, 5, 6), (4, 8, 3, 3)]
    grad, x, offset, weight = (np.random.default_rng(0).normal(size=shape) for shape in shapes)
    for ours, reference, tensors in [
        (emulated.conv2d_backward, conv2d_backward, (grad, x, weight)),
        (emulated.deform_conv2d_backward, deform_conv2d_backward, (grad, x, offset, weight)),
    ]:
        for name, gradient in reference(*tensors, padding=1).items():
            np.testing.assert_allclose(ours(*tensors, padding=1)[name], gradient, atol=1e-11)


def test_indexing_past_two_to_the_31():
    # Untouched zero pages cost no memory.
    x = np.zeros((3, 1, 2**15, 2**15), np.float16)
    x[2, 0, -1, -1] = 7
    grid = np.ones((3, 1, 1, 2), np.float16)
    assert emulated.grid_sample2d(x, grid, align_corners=True).ravel().tolist() == [0, 0, 7]
    rois = np.float16([[2, 2**15, 2**15, 2**15, 2**15]])
    assert emulated.roi_align(x, rois, output_size=1, sampling_ratio=1, aligned=True).item() == 7
    y, indices = emulated.max_pool1d(x.reshape(1, 1, -1), kernel_size=2, dilation=x.size - 1)
    assert (y.item(), indices.item()) == (7, x.size - 1)
    assert (
        emulated.conv1d(
            x.reshape(1, 1, -1), np.ones((1, 1, 2), np.float16), dilation=x.size - 1
        ).item()
        == 7
    )


def test_reports_label_emulation_and_give_no_timings():
    report = check("cupy:emulated", ops="affine_grid2d", dtypes="float32", cases=3, bench=True)
    assert report.ok and report.backends[0].emulated
    assert not report.timings and report.results[0].backend_seconds is None


@pytest.mark.parametrize(
    ("name", "environment", "message"),
    [
        ("cupy:emulated", {"CXX": "no-such-compiler"}, "install g++"),
        ("cupy", {"CUDA_VISIBLE_DEVICES": ""}, "needs an NVIDIA card and driver"),
        (
            "cupy",
            {"PYTHONPATH": "."},
            "cupy is not installed; install convspec with its [cuda13] or [cuda12] extra",
        ),
    ],
)
def test_what_is_missing_takes_one_line(command, tmp_path, name, environment, message):
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    options = {
        "env": os.environ | environment,
        "cwd": tmp_path,
        "capture_output": True,
        "text": True,
    }
    result = subprocess.run([command, "check", name], **options)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1

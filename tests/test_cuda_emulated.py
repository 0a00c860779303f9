"""The emulator catches planted bugs, and the launch guard catches what CuPy would let through."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from convspec import check
from convspec.backends.cupy import emulated
from convspec.backends.cupy.emulator import Emulator, RaceError
from convspec.backends.cupy.moving import copied
from convspec.backends.cupy.operators import functions_on
from convspec.backends.cupy.planning.launch import length_fields
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import built_in_kernels, read_kernels
from convspec.backends.numpy import conv2d_backward, deform_conv2d_backward
from convspec.spec.model.catalog import built_in

PLANT = """
from convspec.backends.cupy.planning.sources import built_in_kernels, read_kernels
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
            "values[k] = read(",
            "values[k] = Sum<T>(read(from.data + source + position + 1) == 1234) + read(",
        ),
        (
            "values[k] = read(",
            "values[k] = Sum<T>(read(from.data + source - 1) == 1234) + read(",
        ),
    ],
    ids=["past the end", "before the start"],
)
def test_an_out_of_bounds_read_is_caught(backend, right, wrong):
    path = backend(PLANT.format(kernel="copy", right=right, wrong=wrong, op="conv1d"))
    (finding,) = check(path, cases=6).results[0].findings
    assert finding.kind == "crash" and "SIGSEGV" in finding.message and "copy<" in finding.output


def transposed_copy(right, wrong, is_wide=False):
    source = built_in_kernels()["copy_transposed"].source
    assert right in source
    kernel = read_kernels(source.replace(right, wrong))["copy_transposed"]

    def host_code(plan, values):
        target = plan.empty(values.shape, values.dtype).transpose()
        plan.launch(kernel, 256, values, target, 1, 1, is_wide=is_wide)
        return target

    values = np.arange(32 * 32, dtype=np.float32).reshape(32, 32)
    return Emulator().planned(host_code)(values), values


def test_a_missing_barrier_is_caught():
    assert np.array_equal(*transposed_copy("__syncthreads();", "__syncthreads();"))
    with pytest.raises(RaceError, match="depends on the order of threads"):
        transposed_copy("__syncthreads();", "")


def test_shared_memory_starts_as_nan():
    target, _ = transposed_copy("tile[row][lane] = read", "tile[row][TILE] = 0 * read")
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
        transposed_copy("const Index a = first_a + row,", "const int a = first_a + row,", True)


def roi_arguments():
    x, rois, y = (np.zeros(shape, np.float32) for shape in [(1, 2, 2, 4), (1, 5), (1, 1, 1, 4)])
    return [x, rois, None, y, 1, 1.0, 2, False, 0.0]


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (5, 1, "spatial_scale is declared Sum<T>, but was given 1"),
        (5, np.float64(1), "spatial_scale is declared"),
        (6, 2.0, "sampling_ratio is declared Index"),
        (6, np.int32(2), "sampling_ratio is declared Index"),
        (7, 0, "aligned is declared bool"),
        (1, np.zeros((1, 5)), "rois must be float32"),
        (0, np.zeros((1, 2, 2, 8), np.float32)[..., ::2], "x must be dense along its last axis"),
        (0, np.zeros(17, np.float32)[1:].reshape(1, 2, 2, 4), "aligned to 4 elements"),
        (slice(7, 8), [], "takes 10 arguments, not 9"),
    ],
)
def test_a_wrong_argument_never_reaches_a_kernel(position, value, message):
    def host_code(plan, *arguments):
        plan.launch("roi_align", 1, *arguments, VEC=4)
        return ()

    launch = Emulator().planned(host_code)
    arguments = roi_arguments()
    # The plan of a right call must not serve for a wrong one that compares equal.
    assert launch(*arguments) == ()
    arguments[position] = value
    with pytest.raises((TypeError, ValueError), match=message):
        launch(*arguments)


@pytest.mark.parametrize(
    ("is_wide", "sizes"),
    [
        (False, (4, 104, 104, 104, 104, 12, 4, 4, 1, 4)),
        (True, (8, 152, 152, 152, 152, 16, 4, 8, 1, 4)),
    ],
)
def test_a_launch_has_parameters_of_the_declared_sizes(is_wide, sizes):
    plan = Plan(scratch_bytes=0, is_wide=is_wide)
    arguments = [
        plan.empty(each.shape, each.dtype) if isinstance(each, np.ndarray) else each
        for each in roi_arguments()
    ]
    plan.launch("roi_align", 0, *arguments, VEC=4)
    plan.launch("roi_align", 257, *arguments, VEC=4)
    (launch,) = plan.steps
    assert (launch.blocks, tuple(value.nbytes for value in launch.values)) == (2, sizes)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 100))
def test_a_prepared_divisor_gives_exact_quotients(number, divisor):
    _, multiplier, shift = length_fields(divisor)
    for each in (number, number - number % divisor, max(number - number % divisor - 1, 0)):
        high = (each * multiplier >> 32) + each
        assert max(multiplier, high) < 2**32 and high >> shift == each // divisor


def test_a_call_is_planned_once_for_each_layout_and_alignment():
    plans = []

    def host_code(plan, x):
        plans.append(plan)
        return copied(plan, x)

    copy = Emulator().planned(host_code)
    memory = np.arange(64, dtype=np.float32)
    for x in (memory[:8], memory[8:16], memory[1:9], memory[:16:2], memory[:8]):
        assert np.array_equal(copy(x), x)
    assert len(plans) == 3


def test_an_attribute_may_be_a_numpy_scalar():
    x = np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1)
    assert emulated.depth_to_space(x, block_size=np.int64(2)).tolist() == [[[[0, 1], [2, 3]]]]


def test_an_array_of_another_library_is_named():
    with pytest.raises(TypeError, match=r"expected numpy\.ndarray, not .*Foreign"):
        emulated.depth_to_space(type("Foreign", (), {"__dlpack__": None})(), block_size=2)


@given(st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=4), st.randoms())
def test_copies_between_any_layouts(shape, random):
    assume(np.prod(shape) < 100_000)
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 1024
    source = source.transpose(random.sample(range(len(shape)), len(shape)))[
        :: random.choice([1, 2, -1])
    ]
    assert np.array_equal(Emulator().planned(copied)(source, np.dtype(np.float16)), source)


def test_every_operator_is_right_with_64_bit_indices(backend):
    path = backend("""
        from convspec.backends.cupy.emulator import Emulator
        from convspec.backends.cupy.operators import functions_on
        Emulator.is_wide = True
        globals().update(functions_on(Emulator()))
    """)
    report = check(path, cases=12)
    assert report.exit_code == 0 and len(report.results) == len(built_in())


def test_chunks_that_split_an_item_give_the_same_gradients():
    device = Emulator()
    device.scratch_bytes = 3000
    functions = functions_on(device)
    shapes = [(3, 4, 5, 6), (3, 8, 5, 6), (3, 18, 5, 6), (4, 8, 3, 3)]
    grad, x, offset, weight = (np.random.default_rng(0).normal(size=shape) for shape in shapes)
    for ours, reference, tensors in [
        (functions["conv2d_backward"], conv2d_backward, (grad, x, weight)),
        (functions["deform_conv2d_backward"], deform_conv2d_backward, (grad, x, offset, weight)),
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

"""What only a real GPU shows. `make gpu` runs these, and a machine without a card skips them."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convspec import bench, check
from convspec.spec.errors import ArgumentError

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="it needs an NVIDIA card")

STRAY_WRITE = """
    import cupy
    stray = cupy.RawKernel('extern "C" __global__ void stray() { *(volatile int*)8 = 1; }', "stray")
    def fault_if(condition):
        if condition:
            stray((1,), (1,), ())
"""
FAULTING = {
    "cupy": """
    import convspec.backends.cupy as card
    ARRAYS = "cupy"
    def depth_to_space(x, *, block_size):
        y = card.depth_to_space(x, block_size=block_size)
        fault_if(block_size > 2)
        return y
    """,
    "numpy wrapper": """
    def depth_to_space(x, *, block_size):
        fault_if(block_size > 2)
        return cupy.array(right.depth_to_space(x, block_size=block_size)).get()
    """,
    "jax": """
    import jax
    ARRAYS = "jax"
    def depth_to_space(x, *, block_size):
        y = right.depth_to_space(np.asarray(x), block_size=block_size)
        fault_if(block_size > 2)
        cupy.cuda.runtime.deviceSynchronize()
        return jax.device_put(y)
    """,
}
ON_A_SIDE_STREAM = {
    "torch": """
    import torch
    ARRAYS = "torch:cuda"
    side = torch.cuda.Stream()
    def depth_to_space(x, *, block_size):
        own = torch.cuda.current_stream()
        if {waits_for_inputs}:
            side.wait_stream(own)
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000)
            y = torch.nn.functional.pixel_shuffle(x, block_size).clone()
        if {is_joined}:
            own.wait_stream(side)
        return y.detach()
    """,
    "cupy": """
    import cupy
    import convspec.backends.cupy as card
    ARRAYS = "cupy"
    side = cupy.cuda.Stream(non_blocking=True)
    def depth_to_space(x, *, block_size):
        own = cupy.cuda.get_current_stream()
        if {waits_for_inputs}:
            side.wait_event(own.record())
        with side:
            for _ in range(5):
                y = card.depth_to_space(x * 1, block_size=block_size)
        if {is_joined}:
            own.wait_event(side.record())
        return y
    """,
}


@pytest.mark.parametrize("kind", FAULTING)
def test_an_illegal_address_is_one_finding_with_a_script_that_fails(backend, run_script, kind):
    if kind == "jax":
        pytest.importorskip("jax")
    report = check(backend(STRAY_WRITE + FAULTING[kind]), cases=60, budget=10)
    (finding,) = report.results[0].findings
    assert finding.count <= 5 and finding.case.variables["block_size"] > 2
    assert "illegal" in run_script(finding).stderr.lower()


@pytest.mark.parametrize("library", ON_A_SIDE_STREAM)
@pytest.mark.parametrize(("waits_for_inputs", "is_joined"), [(False, True), (True, False)])
def test_a_side_stream_that_is_not_ordered_fails(backend, library, waits_for_inputs, is_joined):
    path = backend(ON_A_SIDE_STREAM[library].format(**locals()))
    findings = check(path, cases=100, budget=10).results[0].findings
    assert findings and all("when its stream is busy" in each.message for each in findings)
    assert findings[0].reproduced


@pytest.mark.parametrize("library", ON_A_SIDE_STREAM)
def test_a_side_stream_that_is_ordered_passes(backend, library):
    path = backend(ON_A_SIDE_STREAM[library].format(waits_for_inputs=True, is_joined=True))
    assert check(path, cases=100).exit_code == 0


def test_work_left_on_another_stream_gets_no_figure(backend):
    source = ON_A_SIDE_STREAM["torch"].format(waits_for_inputs=True, is_joined="x.numel() < 1e6")
    assert [timing.status for timing in check(backend(source), cases=2, bench=True).timings] == [
        "wrong"
    ]


def test_bench_fills_the_card_and_times_the_host_apart():
    report = bench("cupy", "torch:cuda", ops="depth_to_space", cases=2)
    assert report.exit_code == 0 and len(report.timings) == 8
    for timing in report.timings:
        assert timing.scale > 1 and timing.host_seconds and timing.speedup


def test_an_invalid_box_raises_and_the_next_call_works():
    import cupy

    from convspec.backends.cupy import roi_align

    x = cupy.ones((2, 4, 5, 5), "float32")
    with pytest.raises(ArgumentError, match=r"batch index in \[0, 2\)"):
        roi_align(x, cupy.array([[2, 0, 0, 3, 3]], "float32"), output_size=2)
    assert (roi_align(x, cupy.array([[1, 0, 0, 3, 3]], "float32"), output_size=2) == 1).all()


def test_threads_with_their_own_streams_share_a_plan():
    import cupy

    from convspec.backends.cupy import conv2d

    def is_right(value):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.full((2, 8, 9, 9), value, "float32")
            weight = cupy.ones((8, 8, 3, 3), "float32")
            return all(np.all(conv2d(x, weight).get() == 72 * value) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 9)))


def test_a_missing_compiler_is_not_a_failure_of_the_kernels(backend):
    path = backend("""
        import cupy
        def missing(): raise RuntimeError("libnvrtc.so.13: cannot open shared object file")
        cupy.cuda.nvrtc.getVersion = missing
        from convspec.backends.cupy import ARRAYS, conv1d
    """)
    command = [sys.executable, "-m", "convspec", "check", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "[ctk] extra" in result.stderr

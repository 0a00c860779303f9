"""Wrong kernels fail with a small case whose script reproduces; correct but unusual ones pass."""

from math import prod
from pathlib import Path

import pytest

from convspec import check
from convspec.conformance.report.model import Report
from convspec.spec.model.catalog import built_in, operator_named

FAULTS = {
    "flipped kernel": ("value", "y", 4, "def conv1d(x, w): return right.conv1d(x, w[..., ::-1])"),
    "swapped axes": ("shape", "y", 4,
    "def conv2d(x, w, stride): return right.conv2d(x, w, stride=stride[::-1])"),
    "promoted result": ("dtype", "y", 2,
    "def conv1d(x, w): return right.conv1d(x, w).astype(float)"),
    "nothing returned": ("missing", None, 2, "def conv1d(x, w): right.conv1d(x, w)"),
    "tail dropped": (
        "value", "y", 20,
        """
        def conv1d(x, w):
            y = right.conv1d(x, w)
            y[..., max(y.shape[2] // 16 * 16, 16):] = 0
            return y
        """,
    ),
    "strides ignored": (
        "value", "y", 8,
        """
        def conv2d(x, w):
            dense = np.lib.stride_tricks.as_strided(x, x.shape, np.empty_like(x, order="C").strides)
            return right.conv2d(x if 0 in x.strides else dense, w)
        """,
    ),
    "operands rounded to 10 bits": (
        "value", "y", 80,
        """
        SUPPORTS = {"conv2d": "K == 3 and C % 4 == 0"}
        def ten_bits(a): return ((a.copy().view(np.int32) + 4096) & -8192).view(np.float32)
        def conv2d(x, w): return right.conv2d(ten_bits(x), ten_bits(w))
        """,
    ),
    "narrow accumulator": (
        "value", "y", 9000,
        """
        DTYPES = ["float16"]
        SUPPORTS = {"conv1d": "K == 1"}
        def conv1d(x, w): return np.cumsum(x[:, None] * w[None], axis=2, dtype=x.dtype)[:, :, -1]
        """,
    ),
    "coordinates in half": (
        "value", "y", 8,
        "def grid_sample2d(x, g): return right.grid_sample2d(x, g.clip(-99, "
        "99).astype('f2').astype('f4'))",
    ),
    "ties rounded up": (
        "value", "y", 8,
        """
        def grid_sample2d(x, g, mode):
            return right.grid_sample2d(x, g + (mode == "nearest") * np.float32(3e-7), mode=mode)
        """,
    ),
    "input overwritten": (
        "modified_input", None, 2,
        """
        def conv1d(x, w):
            y = right.conv1d(x, w)
            x[...] = 0
            return y
        """,
    ),
    "padding wins": (
        "value", "y", 2,
        """
        SUPPORTS = {"max_pool1d": "2 * padding <= kernel_size"}
        def max_pool1d(x, kernel_size, padding):
            padded = np.pad(x, [(0, 0), (0, 0), padding * 2])
            return right.max_pool1d(padded, kernel_size=kernel_size)[0]
        """,
    ),
    "indices through the whole tensor": (
        "value", "indices", 2,
        """
        def max_pool1d(x, kernel_size):
            y, at = right.max_pool1d(x, kernel_size=kernel_size)
            return y, at + x.shape[2] * np.arange(x.shape[1])[:, None]
        """,
    ),
    "every tie gets the gradient": (
        "value", "dx", 4,
        """
        SUPPORTS = {"max_pool1d": "kernel_size == L"}
        def max_pool1d(x, kernel_size): return x.max(axis=2, keepdims=True)
        def max_pool1d_backward(grad, x, kernel_size):
            return {"x": grad * (x == max_pool1d(x, kernel_size))}
        """,
    ),
    "no slope at whole pixels": (
        "value", "doffset", 12,
        """
        def deform_conv2d(x, offset, w): return right.deform_conv2d(x, offset, w)
        def deform_conv2d_backward(grad, x, offset, w):
            gradients = right.deform_conv2d_backward(grad, x, offset, w)
            return gradients | {"offset": gradients["offset"] * (offset % 1 != 0)}
        """,
    ),
    "first image only": (
        "value", "y", 8,
        """
        def roi_align(x, rois, output_size):
            on_first = rois * np.float32([0, 1, 1, 1, 1])
            return right.roi_align(x[:1], on_first, output_size=output_size)
        """,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("kind", "tensor", "elements", "source"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_caught_shrunk_and_reproduced(
    backend, run_script, kind, tensor, elements, source
):
    report = check(backend(source), cases=200)
    assert report.exit_code == 1
    finding = next(f for f in report.results[0].findings if (f.kind, f.tensor) == (kind, tensor))
    assert sum(prod(stored.shape) for stored in finding.case.tensors.values()) <= elements
    assert "AssertionError" in run_script(finding).stderr


def test_a_script_passes_once_the_kernel_is_fixed(backend, run_script):
    path = Path(backend(FAULTS["flipped kernel"][3]))
    (finding,) = check(path, cases=20).results[0].findings
    path.write_text(path.read_text().replace("::-1", ":"))
    assert "convspec" not in finding.script.replace(str(path.parent), "")
    assert run_script(finding).returncode == 0


def test_the_report_alone_restores_a_finding(backend, tmp_path):
    check(backend(FAULTS["strides ignored"][3]), cases=100).write_json(tmp_path / "report.json")
    (finding,) = (
        Report.model_validate_json((tmp_path / "report.json").read_text()).results[0].findings
    )
    case = finding.case.restore(operator_named("conv2d"), must_be_valid=True)
    assert case.layout("x") != "contiguous"
    assert case.outputs["y"].value[finding.element.index] == finding.element.expected


def test_other_tie_choices_and_subgradients_conform(backend):
    report = check(
        backend("""
        SUPPORTS = {"max_pool1d": "kernel_size == L"}
        def max_pool1d(x, kernel_size):
            last = x.shape[2] - 1 - x[..., ::-1].argmax(axis=2, keepdims=True)
            return x.max(axis=2, keepdims=True), last
        def max_pool1d_backward(grad, x, kernel_size):
            ties = np.float32(x == x.max(axis=2, keepdims=True))
            return {"x": grad * ties / ties.sum(axis=2, keepdims=True)}

        # Mirrored, so that every kink takes the left slope.
        def grid_sample2d(x, grid, padding_mode, align_corners):
            options = {"padding_mode": padding_mode, "align_corners": align_corners}
            return right.grid_sample2d(x[..., ::-1, ::-1], -grid, **options)
        def grid_sample2d_backward(grad, x, grid, **options):
            options = {key: options[key] for key in ("padding_mode", "align_corners")}
            mirrored = right.grid_sample2d_backward(grad, x[..., ::-1, ::-1], -grid, **options)
            return {"x": mirrored["x"][..., ::-1, ::-1], "grid": -mirrored["grid"]}
        """),
        cases=150,
    )
    assert [result.status for result in report.results] == ["pass", "pass"]


@pytest.mark.parametrize("family", sorted({operator.spec.name for operator in built_in().values()}))
def test_the_built_in_backends_conform_and_agree(family):
    report = check("numpy", "torch", "cupy:emulated", ops=family, cases=12, seed=7)
    assert report.ok
    assert {result.status for result in report.results if result.backend != "torch"} == {"pass"}
    assert all(
        result.status != "unsupported" for result in report.results if result.dtype == "float32"
    )
    assert report.agreement and not any(pair.disagreeing for pair in report.agreement)

"""No pass without evidence, and a last line that says what a pass leaves out."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from convspec import ConvspecError, check, read_report
from convspec.conformance.linting.lint import lint
from convspec.conformance.report.shards import merged
from convspec.conformance.report.verdict import last_line
from convspec.spec.model.catalog import read_operators

RIGHT = "def conv1d(x, w): return right.conv1d(x, w)\n"
SEGMENTS = """
name: segment_heads
about: The first element of each segment.
dimensions: {L: {about: length}, S: {about: segments, role: kernel}}
inputs:
  x: {shape: L}
  lengths: {shape: S, type: int, draw: "lengths[s] = 1 + random_integer(3, s)"}
rules: {room: L >= 3 * S}
outputs: {y: {shape: S}}
indices: {s: S}
forward: |
  start = sum(lengths[j] for j in range(s))
  y[s] = x[START]
"""


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("def maxPool2D(x): ...", "max_pool2d"),
        ("def roi_allign(x): ...", "roi_align"),
        ("def conv2d_transpose(x): ...", "conv_transpose2d"),
        ("def resize(x): ...", "resize1d or"),
        ("deform_conv2d_fwd = right.deform_conv2d", "deform_conv2d"),
        ("def conv1d_bwd(grad, x): ...", "conv1d_backward"),
        ("def conv1d_backwards(grad, x): ...", "conv1d_backward"),
        ("def maxpool1d(x): ...\nif __name__ == '__main__': maxpool1d(0)", "max_pool1d"),
        ("DTYPE = ['float16']", "DTYPES"),
        ("SUPPORTED_DTYPES = ['float16']", "DTYPES"),
        ("GRADS = True", "GRADIENTS"),
        ("gradients = True", "GRADIENTS"),
        ("SUPPORT = {'conv1d': 'K == 3'}", "SUPPORTS"),
        ("LOWPRECISION = {'conv1d': ['sums']}", "LOW_PRECISION"),
    ],
)
def test_a_near_miss_is_a_mistake(backend, line, meant):
    with pytest.raises(ConvspecError, match=f"be named {meant}"):
        check(backend(RIGHT + line), cases=1)


def test_helpers_are_not_near_misses(backend):
    path = backend("""
        DTYPE, arrays, gradients = np.float32, [], {}
        def grid_sample(x): return x.astype(DTYPE)
        def conv1d_forward(x, w): ...
        def conv(x, w): ...
        def conv2d_reference(x, w): ...
        def ps_roi_align(x): ...
        def _maxpool1d(x): ...
        class Conv3d: ...
        import json as conv2d
        from numpy import resize
        def space_to_depth(x): ...
        def conv1d(x, w): return grid_sample(right.conv1d(x, w))
    """)
    report = check(path, cases=2)
    assert (
        report.ok
        and "conv1d_forward, conv, conv2d_reference, ps_roi_align, space_to_depth (no operator"
        in last_line(report)
    )


def test_a_dtype_that_never_ran_gives_no_verdict(backend):
    report = check(backend(RIGHT), dtypes="FP32, bf16", cases=2)
    assert report.exit_code == 2 and "bfloat16 never ran" in report.problem and not report
    assert check(backend(RIGHT), dtypes="Fp32", cases=2)


def test_an_empty_list_of_backends_is_a_mistake():
    with pytest.raises(ConvspecError, match="empty"):
        check([])


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        ("[tool.convspec]\nbackends = ['mine.py']", "[tool.ruff]", "names backends"),
        ("", "[tool.conv-spec]\nbackends = ['mine.py']", "be named [tool.convspec]"),
        ("", "[tools.convspec]\nbackends = ['mine.py']", "be named [tool.convspec]"),
        ("", "[convspec]\nbackends = ['mine.py']", "be named [tool.convspec]"),
        ("", "[tool.convspec]\nbackends = []", "is empty"),
    ],
)
def test_the_built_in_backends_never_stand_in_for_the_users(
    command, tmp_path, outer, inner, message
):
    (tmp_path / "sub").mkdir()
    (tmp_path / "pyproject.toml").write_text(outer)
    (tmp_path / "sub/pyproject.toml").write_text(inner)
    result = subprocess.run(
        [command, "check"], capture_output=True, text=True, cwd=tmp_path / "sub"
    )
    assert result.returncode == 2 and message in result.stderr


def test_a_sum_of_integers_is_an_exact_subscript(backend, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(SEGMENTS.replace("START", "start"))
    (result,) = check(
        backend("def segment_heads(x, n): return x[n.cumsum() - n]"), spec=spec, cases=20
    ).results
    assert (result.status, result.unjudged) == ("pass", {})
    assert not check(
        backend("def segment_heads(x, n): return x[:len(n)].copy()"), spec=spec, cases=20
    )


def test_lint_names_the_line_that_leaves_a_result_unjudged(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        SEGMENTS.replace("START", "floor((start + 1) / 3.3 * 3.3) - 1")
    )
    (problem,) = lint(*read_operators(tmp_path / "spec.yaml").values())
    assert "spec.yaml:13: this leaves 100% of y unjudged" in problem


def test_a_run_that_is_mostly_unjudged_is_no_pass(backend, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(
        SEGMENTS.replace("x[START]", "unjudged(x[0]) if S == 7 else x[start]")
    )
    source = "SUPPORTS = {'segment_heads': 'S == 7'}\ndef segment_heads(x, n): return x[:7] * 0"
    report = check(backend(RIGHT + source), spec=spec, cases=10)
    assert report.exit_code == 2 and "100% of y is unjudged" in report.problem


DECLINING = """
    def conv2d(x, w, stride, padding_mode):
        if max(stride) > 1 or padding_mode == "circular":
            raise NotImplementedError
        return right.conv2d(x, w, padding_mode=padding_mode)
    def resize1d(x, size): raise NotImplementedError
"""


def test_the_last_line_says_what_was_left_out(backend, cli, tmp_path):
    path = backend(DECLINING)
    in_pytest = [sys.executable, "-m", "pytest", f"--convspec={path}", "--convspec-cases=60"]
    for result in (
        cli("check", path, "--cases=60"),
        subprocess.run(in_pytest, capture_output=True, text=True, cwd=tmp_path),
    ):
        line = result.stdout.splitlines()[-1]
        assert (
            result.returncode == 0
            and "gradients (forward only)" in line
            and "resize1d (unsupported)" in line
        )
        assert "% of the cases (declined: any(stride > 1) or padding_mode == 'circular')" in line


def test_a_short_run_names_the_options_that_it_missed(backend):
    assert "among them" in last_line(
        check(backend("depth_to_space = right.depth_to_space"), cases=1)
    )


def test_coverage_counts_only_what_was_judged(backend):
    path = backend("""
        def grid_sample2d(x, grid):
            if abs(grid).max() > 1.001 or not x.flags.c_contiguous:
                raise NotImplementedError
            return right.grid_sample2d(x, grid)
    """)
    coverage = check(path, cases=30).results[0].coverage
    assert "layout(x) == 'sliced'" in coverage["layouts"].missed
    assert "a position far above on axis 0" in coverage["boundaries and ties"].missed


def test_only_the_shards_of_one_kernel_merge_into_a_pass(backend, tmp_path):
    (tmp_path / "helper.py").write_text("SHIFT = 0")
    path = backend(f"def _later(): import helper\nDTYPES = ['float32', 'float64']\n{RIGHT}")
    first, second = (check(path, cases=2, shard=f"{number}/2") for number in (1, 2))
    assert merged([first, second]).ok
    assert merged(
        [
            first,
            check(path.replace("/backend", "/./backend"), cases=2, shard="2/2", dtypes="fp32,fp64"),
        ]
    ).ok
    assert "twice" in merged([first, second, first]).problem
    other_library = second.model_copy(deep=True)
    other_library.backends[0].versions["numpy"] = "1.0"
    assert "numpy" in merged([first, other_library]).problem
    (tmp_path / "helper.py").write_text("SHIFT = 1000")
    assert "different versions" in merged([first, check(path, cases=2, shard="2/2")]).problem


def test_a_repeated_run_is_no_more_evidence(backend):
    report = check(backend(RIGHT), cases=4)
    assert merged([report, report]).results[0].cases == 4


@pytest.mark.parametrize("mistake", ["missing.py", "--cases=0", "--cases=many", "--op=nothing"])
def test_a_failed_start_replaces_an_older_pass(backend, cli, tmp_path, mistake):
    path = backend(RIGHT)
    check(path, cases=1).write_json(tmp_path / "report.json")
    (tmp_path / "junit.xml").write_text("<testsuites/>")
    assert cli("check", path, mistake, "--json", "report.json", "--junit=junit.xml").returncode == 2
    assert (
        read_report(tmp_path / "report.json").exit_code == 2
        and 'errors="1"' in (tmp_path / "junit.xml").read_text()
    )


def test_a_backend_that_pytest_cannot_load_leaves_no_pass(backend, tmp_path):
    arguments = (
        f"--convspec={backend(RIGHT)}",
        "--convspec=missing.py",
        "--convspec-cases=2",
        "--convspec-json=r.json",
    )
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *arguments]
    subprocess.run(command, capture_output=True, cwd=tmp_path)
    assert (
        json.loads((tmp_path / "r.json").read_text())["results"]
        and read_report(tmp_path / "r.json").exit_code == 2
    )


def test_a_pytest_option_never_runs_nothing(backend, tmp_path):
    command = [sys.executable, "-m", "pytest", "--convspec-cases=2"]
    assert (
        subprocess.run(command, capture_output=True, cwd=tmp_path).returncode
        == pytest.ExitCode.USAGE_ERROR
    )
    wrong = backend("def conv1d(x, w): return right.conv1d(x, w) + 1")
    (tmp_path / "pyproject.toml").write_text(f"[tool.convspec]\nbackends = [{wrong!r}]")
    assert subprocess.run(command, capture_output=True, cwd=tmp_path).returncode == 1


def test_gradients_that_the_spec_lacks_are_named(backend, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(SEGMENTS.replace("START", "start"))
    path = backend(
        "def segment_heads(x, n): return x[n.cumsum() - n]\ndef segment_heads_backward(grad, x, "
        "n): ..."
    )
    assert "gradients (the spec has none)" in last_line(check(path, spec=spec, cases=2))


def test_a_report_that_is_also_the_input_survives_a_mistake(backend, cli, tmp_path):
    check(backend(RIGHT), cases=1).write_json(tmp_path / "report.json")
    before = Path(tmp_path / "report.json").read_text()
    assert cli("report", "report.json", "missing.json", "--json=report.json").returncode == 2
    assert (tmp_path / "report.json").read_text() == before

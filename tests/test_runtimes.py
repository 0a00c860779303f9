"""Code that we did not write, and kernels outside Python."""

import json
from pathlib import Path

import numpy as np
import pytest

import convspec.backends.numpy as right
from convspec import check

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_onnx_runtime_conforms():
    report = check("onnxruntime", dtypes="float32", cases=10)
    assert report.ok and len(report.results) == 24
    assert "unsupported" not in {result.status for result in report.results}


def test_jax_conforms_with_its_gradients():
    ops = ["conv1d", "causal_conv1d", "conv_transpose2d", "max_pool1d", "resize2d", "grid_sample2d"]
    report = check("jax", ops=ops, cases=4)
    assert {result.status for result in report.results} <= {"pass", "known"}
    assert not [
        gap
        for result in report.results
        if "conv" in result.op
        for gap in result.not_exercised
        if "grad" in gap
    ]


def test_without_its_known_failures_a_runtime_fails(exit_code_of, tmp_path):
    (tmp_path / "none.yaml").touch()
    options = {"ops": "ps_roi_pool", "dtypes": "float32", "cases": 10}
    assert check("torch", **options).results[0].status == "known"
    assert exit_code_of("torch", known=tmp_path / "none.yaml", **options) == 1


def test_the_c_kernel_conforms():
    assert check(EXAMPLES / "c_kernel/backend.py", cases=60).results[0].status == "pass"


@pytest.mark.parametrize(("disabled", "code"), [("0", 0), ("1", 1)])
def test_torch_compile_passes_only_if_compiled_code_ran(monkeypatch, exit_code_of, disabled, code):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", disabled)
    assert exit_code_of(EXAMPLES / "torch_compile.py", ops="resize1d", cases=1, timeout=300) == code


def test_exported_cases_judge_a_kernel_without_convspec(cli, tmp_path):
    arguments = "export", "--op=max_pool1d", "--op=conv1d", "--cases=6", "--out=cases"
    assert cli(*arguments).returncode == 0
    cases = json.loads((tmp_path / "cases/cases.json").read_text())["cases"]
    assert len(cases) == 12

    def conforms(observed, files):
        expected, bound = (
            np.load(tmp_path / "cases" / files[key]) for key in ("expected", "bound")
        )
        return (np.abs(observed - expected) <= bound).all()

    for case in cases:
        arguments = {
            name: np.load(tmp_path / "cases" / file) for name, file in case["inputs"].items()
        }
        arguments |= case["attributes"]
        y = getattr(right, case["op"])(**arguments)
        gradients = getattr(right, f"{case['op']}_backward")(
            np.load(tmp_path / "cases" / case["grad"]), **arguments
        )
        assert conforms(y[0] if isinstance(y, tuple) else y, case["outputs"]["y"])
        assert not conforms(np.nan, case["outputs"]["y"])
        assert all(conforms(gradients[name], files) for name, files in case["gradients"].items())
    assert "is not empty" in cli("export", "--op=conv1d", "--out=cases").stderr

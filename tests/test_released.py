"""What users stored or wrote with release 0.1 keeps working. released/format-1 was made by it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import convspec.backends.numpy as right
from convspec import cases, check, fuzz, read_report, replay
from convspec.conformance.cases.case import Case
from convspec.conformance.linting.lint import lint
from convspec.conformance.report.shards import merged
from convspec.spec.model.catalog import operator_named, read_operators
from convspec.spec.numerics.precision import PRECISIONS

RELEASED = Path(__file__).with_name("released") / "format-1"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def statuses(report):
    return {result.op: result.status for result in report.results}


def assert_contains(new, old, place=""):
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for ours, theirs in zip(new, old):
            assert_contains(ours, theirs, place)
    else:
        assert (new, type(new)) == (old, type(old)), place


@pytest.mark.parametrize("name", ["report.json", "shard-1.json", "shard-2.json"])
def test_a_report_opens_whole(name):
    assert_contains(json.loads(read_report(name).as_json()), json.loads(Path(name).read_text()))


def test_a_report_is_shown_in_every_format(cli):
    result = cli("report", "report.json", "--html=r.html", "--junit=r.xml", "--markdown=r.md")
    assert result.returncode == 1 and "rule boundaries" in result.stdout
    for text in (result.stdout, *(path.read_text() for path in Path().glob("r.*"))):
        assert "Only when padding" in text


def test_shards_merge():
    whole = merged([read_report("shard-1.json"), read_report("shard-2.json")])
    assert whole.ok
    assert statuses(whole) == {"conv1d": "pass", "max_pool1d": "known", "resize1d": "pass"}


def test_a_finding_replays_until_it_is_fixed(monkeypatch, run_script):
    (finding,) = read_report("report.json").results[1].findings
    assert replay("report.json").exit_code == run_script(finding).returncode == 1
    monkeypatch.setenv("FIXED", "1")
    assert replay("report.json").exit_code == run_script(finding).returncode == 0


def test_a_backend_and_its_known_failures_give_the_same_verdicts():
    assert statuses(check("kernels.py", cases=40)) == statuses(read_report("report.json"))
    assert statuses(check("kernels.py", cases=40, known="known.yaml"))["max_pool1d"] == "known"


def test_a_spec_is_sound():
    operators = read_operators(Path("avg_pool.yaml"))
    assert list(operators) == ["avg_pool1d", "avg_pool2d"]
    assert lint(operators["avg_pool1d"]) == []


def test_a_fuzz_database_is_tried_first(monkeypatch):
    options = {"ops": "max_pool1d", "time": 0.001, "database": "fuzz-database"}
    (result,) = fuzz("kernels.py", **options).results
    assert (result.status, result.cases) == ("fail", 1)
    monkeypatch.setenv("FIXED", "1")
    assert fuzz("kernels.py", **options).results[0].status == "pass"


def test_exported_cases_still_agree_with_the_spec():
    listed = json.loads(Path("exported/cases.json").read_text())["cases"]
    assert len(listed) == 3

    def load(name):
        return np.load(Path("exported", name))

    for entry in listed:
        inputs = {name: load(file) for name, file in entry["inputs"].items()}
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        call = operator_named(entry["op"]).bind(shapes, entry["attributes"])
        case = Case(call, PRECISIONS[entry["dtype"]], inputs | {"grad": load(entry["grad"])})
        for results, files in (
            (case.outputs, entry["outputs"]),
            (case.gradients, entry["gradients"]),
        ):
            assert results.keys() == files.keys()
            for name, expected in results.items():
                assert np.array_equal(expected.value, load(files[name]["expected"]))
                assert np.allclose(expected.bound + expected.slack, load(files[name]["bound"]))


@settings(max_examples=5)
@given(cases("conv1d"))
def test_a_case_has_the_documented_attributes(case):
    y = right.conv1d(**case.inputs, **case.call.attributes)
    gradients = right.conv1d_backward(case.grad, **case.inputs, **case.call.attributes)
    for observed, expected in ((y, case.outputs["y"]), (gradients["x"], case.gradients["x"])):
        assert np.all(np.abs(observed - expected.value) <= expected.bound + expected.slack)


def test_the_documented_names_can_be_imported():
    program = """if True:
        from convspec import ConvspecError, Report, bench, cases, check, fuzz, read_report, replay
        from convspec.backends.numpy import conv2d, conv2d_backward
        from convspec.backends.onnxruntime.nodes import run_node
    """
    subprocess.run([sys.executable, "-c", program], check=True)

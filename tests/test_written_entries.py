"""An entry that convspec writes or suggests covers its own fault, and no other."""

from pathlib import Path

import pytest

from convspec import check
from convspec.conformance.known.writing import add_entries
from convspec.conformance.report.failures import known_failure_entries
from convspec.conformance.report.verdict import last_line
from convspec.conformance.runs.tasks import Interrupted

SOURCE = """
memory = {{}}
def conv1d(x, w, stride, groups):
    y = right.conv1d(x, w, stride=stride, groups=groups)
    {fault}
    return y  # second
def conv1d_backward(grad, x, w, stride, groups):
    return right.conv1d_backward(grad, x, w, stride=stride, groups=groups)
"""
FAULTS = {
    "with a condition": "y[..., -1] += stride[0] > 1",
    "on a product of sizes": "y += x.shape[1] * w.shape[2] > 20",
    "always": "y += 1",
    "after other calls": "y = memory.setdefault((y.shape, w.shape), y).copy()",
}
SECOND_FAULTS = [
    "y * 0 + 7",
    "y * np.nan",
    "y[..., ::-1]",
    "y + (groups > 1)",
    "y + (stride[0] > 2)",
]
CASES = 80


def plant(path, second):
    Path(path).write_text(Path(path).read_text().replace("y  # second", second))


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_written_entry_covers_its_fault_and_hides_no_other(
    backend, exit_code_of, tmp_path, fault
):
    path, known = backend(SOURCE.format(fault=fault)), tmp_path / "known.yaml"
    report, original = check(path, cases=CASES), Path(path).read_text()
    assert (
        add_entries(report.new_entries, known) > 0 and add_entries(report.new_entries, known) == 0
    )
    assert last_line(check(path, cases=CASES, known=known)).startswith("No new failures")
    if all(finding.when for finding in report.results[0].findings):
        assert check(path, cases=CASES, known=known, seed=2).ok
    for second in SECOND_FAULTS:
        plant(path, second)
        assert exit_code_of(path, cases=CASES, known=known) == 1, second
        Path(path).write_text(original)


@pytest.mark.parametrize("second", ["y * 0 + 7", "y * np.nan"])
def test_a_suggested_entry_hides_no_gross_fault_inside_its_condition(
    backend, exit_code_of, tmp_path, second
):
    path, known = backend(SOURCE.format(fault=FAULTS["with a condition"])), tmp_path / "known.yaml"
    known.write_text(known_failure_entries(check(path, cases=CASES).results))
    assert check(path, cases=CASES, known=known, seed=3).ok
    plant(path, f"{second} if stride[0] > 1 else y")
    assert exit_code_of(path, cases=CASES, known=known, seed=3) == 1


def test_an_entry_from_an_interrupted_run_is_no_broader(
    backend, exit_code_of, monkeypatch, tmp_path
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("convspec.conformance.runs.attempts.confirmed", interrupt)
    path, known = backend(SOURCE.format(fault=FAULTS["with a condition"])), tmp_path / "known.yaml"
    with pytest.raises(Interrupted) as interruption:
        check(path, cases=20)
    add_entries(interruption.value.report.new_entries, known)
    assert exit_code_of(path, cases=20, known=known) == 0
    plant(path, "y + (np.arange(y.shape[2]) == y.shape[2] - 1) * np.float32(stride[0] > 1)")
    assert exit_code_of(path, cases=20, known=known) == 1


def test_gradients_that_go_wrong_with_an_output_are_one_finding_and_are_covered(backend, tmp_path):
    path = backend("""
        def conv1d(x, w, stride): return right.conv1d(x, w * np.float32(stride[0]), stride=stride)
        def conv1d_backward(grad, x, w, stride):
            return right.conv1d_backward(grad * stride[0], x, w, stride=stride)
    """)
    report = check(path, cases=40)
    (finding,) = (finding for finding in report.results[0].findings if finding.count > 3)
    assert [entry["tensor"] for entry in finding.entries] == ["y", "dx", "dweight"]
    add_entries(report.new_entries, tmp_path / "known.yaml")
    assert check(path, cases=40, seed=2, known=tmp_path / "known.yaml").ok


@pytest.mark.parametrize(
    "old",
    [
        "\ufeff# mine\r\n- op: conv2d\r\n  reason: Mine.",
        "[{op: conv2d, reason: Mine.}]",
        "  - op: conv2d\n    reason: Mine.\n",
    ],
)
def test_the_file_keeps_its_entries_and_works_from_any_folder(backend, cli, tmp_path, old):
    name = Path(backend("def conv1d(x, w): return right.conv1d(x, w) + 1")).name
    (known := tmp_path / "sub/known.yaml").parent.mkdir()
    known.write_text(old)
    assert cli("check", name, "--cases=3", "--write-known=sub/known.yaml").returncode == 1
    assert "Mine." in known.read_text() and ("# mine" in known.read_text()) == ("# mine" in old)
    assert (
        f"backend: ../{name}" in known.read_text()
        and check(tmp_path / name, cases=3, known=known).ok
    )

"""How `fuzz` shares its time, and how it stops."""

import signal
import subprocess
import sys

import pytest

from convspec import fuzz

CONV = "def conv1d(x, w, stride): {}; return right.conv1d(x, w, stride=max(stride[0], 1))"


@pytest.fixture
def run(tmp_path):
    def run(*backends, **options):
        return fuzz(*backends, seed=1, database=tmp_path / "found", **options).results

    return run


def test_a_slow_backend_does_not_hold_back_one_with_other_cases(backend, run):
    slow = backend("SUPPORTS = {'conv1d': 'K == 1'}\n" + CONV.format("time.sleep(0.3)"))
    quick = backend("SUPPORTS = {'conv1d': 'K > 1'}\n" + CONV.format("pass"))
    of_slow, of_quick = run(slow, quick, time=3)
    assert of_quick.cases > 2 * of_slow.cases > 0


def test_strict_cases_come_early(backend, run, tmp_path):
    log = tmp_path / "strides"
    run(
        backend(CONV.format(f"print(stride[0], file=open({str(log)!r}, 'a'))")),
        cases=60,
        strict=True,
    )
    assert log.read_text().split().index("0") < 60


def test_a_backend_that_crashes_gets_its_strict_cases_in_company(backend, run):
    crashing = backend(CONV.format("stride[0] == 2 and os.abort()"))
    healthy = backend("def conv1d(x, w, stride): return right.conv1d(x, w, stride=stride)")
    result, _ = run(crashing, healthy, cases=30, strict=True)
    assert {finding.kind for finding in result.findings} == {"crash", "accepted"}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_stop_that_python_drops_still_ends_the_run(backend, tmp_path, jobs):
    # The signal comes inside a finaliser, where its KeyboardInterrupt is ignored.
    program = f"""
import signal
from convspec.cli.main import app
from convspec.conformance.runs.unit_run import UnitRun

class Stopping:
    def __del__(self):
        signal.raise_signal({signal.SIGTERM if jobs == 1 else signal.SIGUSR1})

def run_case(self, *arguments):
    Stopping()
    return []

UnitRun.run_case = run_case
app()
"""
    arguments = ["fuzz", backend(CONV.format("pass")), "--time=10m", f"--jobs={jobs}"]
    command = [sys.executable, "-c", program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert "Exception ignored" in result.stderr and result.returncode == 2


def test_the_command_prints_no_warning(backend, cli):
    path = backend("depth_to_space = right.depth_to_space")
    # Hypothesis starts after 120 planned cases.
    result = cli("fuzz", path, "--dtype=float32", "--seed=1", "--cases=150")
    assert result.returncode == 0 and "Warning" not in result.stderr

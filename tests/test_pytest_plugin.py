import socket
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from convspec import check, read_report

SOURCE = """
    def conv1d(x, w, stride): return right.conv1d(x, w, stride=stride) + (stride[0] > 1)
    def conv2d(x, w): raise NotImplementedError("later")
    def max_pool1d(x, kernel_size): return right.max_pool1d(x, kernel_size=kernel_size)
"""


@pytest.fixture
def run(backend, tmp_path, monkeypatch):
    # pytest-benchmark switches itself off in an xdist worker.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(*arguments, path=backend(SOURCE)):  # noqa: B008
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            f"--convspec={path}",
            "--convspec-cases=10",
            *arguments,
        ]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return run


def test_one_test_for_each_operator_and_dtype(run, tmp_path):
    result = run("--junitxml=junit.xml")
    assert result.returncode == 1 and "Only when stride > 1" in result.stdout
    tests = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {test.get("name"): [child.tag for child in test] for test in tests} == {
        "conv1d-float32": ["failure"],
        "conv2d-float32": ["skipped"],
        "max_pool1d-float32": [],
    }
    assert "1 failed, 2 deselected" in run("--lf").stdout
    assert "1 passed, 2 deselected" in run("-k", "max_pool").stdout
    assert run("-k", "conv2d").returncode != 0


def test_known_failures_are_xfails(run, tmp_path):
    (tmp_path / "known.yaml").write_text("- {op: conv1d, when: stride > 1, reason: soon}")
    result = run("--convspec-known=known.yaml")
    assert result.returncode == 0 and "1 xfailed" in result.stdout


def test_a_mistake_is_a_short_error(run):
    result = run(path="nowhere.py")
    assert (
        result.returncode == 2
        and "no such file" in result.stdout
        and "Traceback" not in result.stdout
    )


def test_a_gateway_on_loopback_gives_the_same_verdicts(run, backend, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as server:
        try:
            server.stdout.readline()
            time.sleep(0.5)
            run(
                "-d",
                "--tx",
                f"socket={address}//chdir={tmp_path}",
                "--tx",
                "popen",
                "--convspec-json=report.json",
            )
        finally:
            server.kill()
    split, whole = read_report(tmp_path / "report.json"), check(backend(SOURCE), cases=10)
    assert [(r.op, r.status, r.cases) for r in split.results] == [
        (r.op, r.status, r.cases) for r in whole.results
    ]


def test_benchmarks_run_through_pytest_benchmark(run, tmp_path):
    result = run("--benchmark-only", "-k", "M5 or wav2vec", "--benchmark-save=first")
    assert "2 failed, 1 passed, 1 skipped" in result.stdout
    (saved,) = (tmp_path / ".benchmarks").rglob("*first.json")
    assert (
        "M5_raw_audio_network-forward" in saved.read_text() and "wav2vec" not in saved.read_text()
    )


def test_it_imports_nothing_until_asked():
    program = (
        "import sys, convspec.conformance.pytest_plugin; print({'numpy', "
        "'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"

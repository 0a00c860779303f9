"""Whatever a backend does, the run goes on and leaves nothing behind."""

import json
import os
import signal
import subprocess
import time

import pytest

from convspec import check

TEMPLATE = """
    def conv1d(x, w):
        if w.shape[2] >= 3:
            print("about to fail")
            {action}
        return right.conv1d(x, w)
    max_pool1d = right.max_pool1d
"""


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(0)", "crash", "exited with code 0"),
        ("sys.exit(4)", "crash", "SystemExit: 4"),
        ("time.sleep(600)", "timeout", "did not return within"),
        ("raise KeyError('oops')", "exception", "KeyError: 'oops'"),
        ("input()", "exception", "EOFError"),
    ],
)
def test_trouble_becomes_a_finding(backend, action, kind, message):
    broken, after = check(backend(TEMPLATE.format(action=action)), cases=20, timeout=1).results
    (finding,) = broken.findings
    assert (finding.kind, finding.case.tensors["weight"].shape) == (kind, (1, 1, 3))
    assert message in finding.message and "about to fail" in finding.output
    assert (after.status, after.cases) == ("pass", 20)


def test_output_cannot_disturb_the_run_or_the_terminal(backend, cli):
    result = cli(
        "check",
        "--cases=5",
        backend(r"""
        print("loading")
        def conv1d(x, w):
            os.write(1, b"\xff" * 300_000)
            os.write(2, b"\x1b[2J[bold]shout[/bold]")
            raise ValueError("\x1b]0;title\x07[/oops]")
        """),
    )
    assert result.returncode == 1 and result.stderr == ""
    assert r"\x1b[2J[bold]shout[/bold]" in result.stdout and "[/oops]" in result.stdout
    assert "\x1b" not in result.stdout and len(result.stdout) < 20_000


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True
    ).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_run_leaves_a_partial_report_and_no_process(
    backend, command, tmp_path, sent, jobs
):
    pids, report = tmp_path / "pids", tmp_path / "report.json"
    path = backend(f"""
        import subprocess
        conv1d = right.conv1d
        def conv2d(x, w):
            time.sleep({2 * (jobs - 1)})
            child = subprocess.Popen(["sleep", "600"])
            with open({str(pids)!r}, "w") as file:
                file.write(f"{{os.getpid()}} {{os.getppid()}} {{child.pid}}")
            child.wait()
    """)
    process = subprocess.Popen(
        [command, "check", path, "--cases=5", f"--jobs={jobs}", "--json", report],
        stdout=subprocess.PIPE,
        text=True,
        # A shell starts background commands with Ctrl-C ignored.
        preexec_fn=lambda: [
            signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    wait_until(lambda: pids.exists() and pids.read_text())
    os.kill(process.pid, sent)
    output, _ = process.communicate(timeout=30)
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
    if sent != signal.SIGKILL:
        saved = json.loads(report.read_text())
        assert saved["interrupted"] and [(r["op"], r["status"]) for r in saved["results"]] == [
            ("conv1d", "pass")
        ]
        assert process.returncode == 2 and "interrupted" in output

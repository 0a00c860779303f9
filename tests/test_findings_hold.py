"""A finding can be reproduced, does not depend on its company, and is never lost."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from convspec import ConvspecError, check, read_report, replay
from convspec.backends.loading import Backend
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve
from convspec.conformance.judging.failure import Failure
from convspec.conformance.reproducers.preamble import ScriptOptions
from convspec.conformance.reproducers.scripts import write_script
from convspec.conformance.worker.protocol import Request, TensorArgument
from convspec.spec.model.catalog import built_in, families_of
from convspec.spec.numerics.precision import PRECISIONS

WRONG = "def conv1d(x, w): return right.conv1d(x, w) + 1"


def only_finding(report):
    ((finding,),) = (result.findings for result in report.results)
    return finding


def test_a_script_poisons_the_heap_if_the_fault_needs_it(backend, run_script):
    path = backend("""
        import ctypes
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.POINTER(ctypes.c_float)
        def conv1d(x, w): return right.conv1d(x, w) + np.float32(0 * malloc(64)[9])
    """)
    finding = only_finding(check(path, cases=3))
    assert finding.reproduced and "AssertionError: nan" in run_script(finding).stderr


def test_a_script_that_does_not_fail_is_not_called_a_reproducer(backend, cli):
    output = cli(
        "check",
        backend(f"{WRONG} * ('convspec.conformance.worker.server' in sys.modules)"),
        "--cases=2",
    ).stdout
    assert "did not fail when it was run" in output and "To reproduce" not in output


@pytest.mark.parametrize(
    ("arrays", "wait"), [("cupy", "deviceSynchronize()"), ("torch:cuda", "synchronize('cuda:0')")]
)
def test_a_script_waits_for_the_device(arrays, wait):
    description = replace(
        Backend("numpy").describe(families_of(built_in())), arrays=arrays, device="cuda:0"
    )
    case = Recipe(solve(Domain.whole(built_in()["conv1d"]))).build(PRECISIONS["float32"])
    tensors = {
        name: TensorArgument(values, "contiguous", 0, True, values.shape)
        for name, values in case.inputs.items()
    }
    request = Request("conv1d", "float32", "forward", tensors, ("x", "weight"), {}, ("y",), {})
    script = write_script(
        description,
        case,
        request,
        Failure("exception", None, ""),
        [],
        ScriptOptions(has_poisoned_heap=True),
    )
    assert compile(script, "script", "exec") and wait in script.partition("backend.conv1d(")[2]


def test_a_rare_failure_is_cleared_only_by_enough_replays(backend, tmp_path):
    # The count outlives the process, so that no earlier calls explain the failure.
    path = Path(backend(f"""
        log = os.open({str(tmp_path / "calls")!r}, os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        def depth_to_space(x, block_size):
            os.write(log, b".")
            is_wrong = os.fstat(log).st_size % 97 == 20
            return right.depth_to_space(x, block_size=block_size) + is_wrong
    """))  # fmt: skip
    report = check(path, cases=60)
    finding = only_finding(report)
    assert (finding.repeats, finding.reproduced, replay(report).exit_code) == (False, True, 1)
    path.write_text(path.read_text().replace("== 20", "== -1"))
    assert replay(report, budget=0.01).exit_code == 2 and replay(report).exit_code == 0


def test_after_a_sticky_error_no_innocent_case_is_blamed(backend):
    path = backend("""
        broken = []
        def conv1d(x, w):
            broken.extend([1] * (w.shape[2] > 2))
            if broken:
                raise RuntimeError("device lost")
            return right.conv1d(x, w)
    """)
    report = check(path)
    finding = only_finding(report)
    assert (finding.when, finding.count, finding.earlier) == ("K > 2", 5, []) and report.results[
        0
    ].cases < 60


def test_a_verdict_does_not_depend_on_the_operators_before_it(backend):
    path = backend("""
        seen = []
        def conv1d(x, w): return seen.append(1) or right.conv1d(x, w)
        def resize1d(x, size): return right.resize1d(x, size=size) + bool(seen)
    """)
    assert (
        check(path, cases=3).results[1].status
        == check(path, cases=3, ops="resize1d").results[0].status
    )


def test_a_cache_that_ignores_the_dtype_is_caught(backend):
    path = backend("""
        DTYPES, buffers = ["float32", "float16"], {}
        def depth_to_space(x, **options):
            staged = buffers.setdefault(x.shape, np.empty_like(x))
            staged[...] = x
            return right.depth_to_space(staged, **options).astype(x.dtype)
    """)
    assert only_finding(check(path, cases=3, dtypes="float32")).earlier[0].dtype == "float16"


def test_a_slow_import_changes_no_finding(backend):
    source = "def conv1d(x, w, stride): return right.conv1d(x, w, stride=stride) + (stride[0] > 2)"
    quick, slow = (
        only_finding(check(backend(f"time.sleep({wait})\n{source}"), cases=30)) for wait in (0, 2)
    )
    assert (slow.when, slow.case) == (quick.when, quick.case) and quick.when == "stride > 2"


@pytest.mark.parametrize("name", ["../backend0.py", "this", "sub/link.py"])
def test_a_report_does_not_choose_what_is_imported(backend, tmp_path, monkeypatch, name):
    report = check(path := backend(WRONG), cases=1)
    report.results[0].backend = name
    (here := tmp_path / "here/sub").mkdir(parents=True)
    (here / "link.py").symlink_to(path)
    report.write_json(tmp_path / "report.json")
    monkeypatch.chdir(here.parent)
    with pytest.raises(ConvspecError, match="If you trust it"):
        replay(read_report(tmp_path / "report.json"))
    assert replay(tmp_path / "report.json", path).exit_code == 1


def test_replay_imports_a_backend_that_the_settings_name(backend, command, tmp_path):
    check(path := backend(WRONG), cases=1).write_json(tmp_path / "report.json")
    (tmp_path / "pyproject.toml").write_text(f"[tool.convspec]\nbackends = [{Path(path).name!r}]")
    (tmp_path / "sub").mkdir()
    assert (
        subprocess.run(
            [command, "replay", "../report.json"], cwd=tmp_path / "sub", capture_output=True
        ).returncode
        == 1
    )


def test_text_that_is_not_unicode_loses_no_report(cli, tmp_path):
    name = os.fsdecode(b"caf\xe9.py")
    (tmp_path / name).write_text("def conv1d(x, w): raise OSError(__file__)")
    result = cli(
        "check",
        name,
        "--cases=2",
        "--json=r.json",
        "--junit=r.xml",
        "--html=r.html",
        "--markdown=r.md",
    )
    assert (result.returncode, result.stderr) == (1, "") and len(list(tmp_path.glob("r.*"))) == 4
    assert "caf\\udce9.py" in only_finding(read_report(tmp_path / "r.json")).message


@pytest.mark.parametrize(("source", "code"), [(WRONG, 1), ("conv1d = right.conv1d", 0)])
def test_a_closed_pipe_or_a_full_disk_changes_nothing(backend, command, tmp_path, source, code):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
        for stream in (pipe, full):
            arguments = [
                command,
                "check",
                backend(source),
                "--cases=2",
                "--json",
                tmp_path / "r.json",
            ]
            result = subprocess.run(arguments, stdout=stream, stderr=subprocess.PIPE)
            assert (
                result.returncode,
                result.stderr,
                read_report(tmp_path / "r.json").exit_code,
            ) == (code, b"", code)


def test_endless_output_is_capped(backend, tmp_path):
    path = backend(f"""
        def conv1d(x, w):
            for _ in range(100):
                os.write(1, b"x" * 300_000)
                time.sleep(0.01)
            open({str(tmp_path / "size")!r}, "w").write(str(os.fstat(1).st_size))
            return right.conv1d(x, w)
    """)
    assert (
        check(path, cases=1, budget=0.5).results
        and int((tmp_path / "size").read_text()) < 15_000_000
    )

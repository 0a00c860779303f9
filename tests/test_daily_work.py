"""Scaffolding, settings, replay, fuzzing and split runs, as a team uses them."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convspec import ConvspecError, check, fuzz, read_report, replay
from convspec.conformance.project import project_settings
from convspec.conformance.report.shards import merged
from convspec.spec.model.catalog import built_in
from convspec.spec.pages.starter import starter_file

WRONG = """
    DTYPES = ["float32", "float64"]
    def conv1d(x, w, stride): return right.conv1d(x, w, stride=stride) + (stride[0] > 1)
    max_pool1d = right.max_pool1d
"""


def fix(path):
    Path(path).write_text(Path(path).read_text().replace("(stride[0] > 1)", "0"))


def verdicts(report):
    return [
        (result.op, result.dtype, result.status, result.cases, result.weak)
        for result in report.results
    ]


def test_a_starter_is_never_overwritten_and_gives_no_verdict(cli, tmp_path):
    assert cli("new", "mine.py", "--op=grid_sample2d").returncode == 0
    text = (tmp_path / "mine.py").read_text()
    assert "def grid_sample2d(x, grid, *, mode, padding_mode, align_corners):" in text
    again = cli("new", "mine.py", "--op=conv1d")
    assert (again.returncode, (tmp_path / "mine.py").read_text()) == (
        2,
        text,
    ) and "already exists" in again.stderr
    assert check(tmp_path / "mine.py", cases=1).exit_code == 2


@pytest.mark.parametrize("arrays", ["numpy", "cupy", "jax", "torch:cuda"])
def test_every_starter_is_python(arrays):
    assert compile(starter_file(list(built_in().values()), arrays), "starter.py", "exec")


def test_settings_come_from_the_nearest_pyproject_and_options_win(tmp_path, monkeypatch):
    text = (
        '[tool.convspec]\nBackend = "k/mine.py"\nop = ["conv1d"]\ncases = 7\nknown = "known.yaml"\n'
        "strict = true\n"
    )
    (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "k").mkdir()
    monkeypatch.chdir(tmp_path / "k")
    settings = project_settings({"cases": 9, "strict": False, "seed": None}, Path.cwd())
    assert (settings.backends, settings.ops, settings.known) == (
        ("mine.py",),
        ("conv1d",),
        Path("../known.yaml"),
    )
    assert (settings.cases, settings.strict, settings.seed) == (9, False, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("case = 3", "Did you mean 'cases'"),
        ("cases = 'many'", "cases should be"),
        ("op = 3", "a name"),
        ("=", "line 2"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, line, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.convspec]\n{line}\n")
    with pytest.raises(ConvspecError, match=f"pyproject.toml.*{message}"):
        project_settings({}, tmp_path)


def test_replay_fails_until_the_kernel_is_fixed(backend, cli, tmp_path):
    path = backend(WRONG)
    check(path, cases=10, ops="conv1d").write_json(tmp_path / "report.json")
    assert (
        cli("replay", "report.json").returncode
        == cli("replay", "report.json", "--in-process").returncode
        == 1
    )
    assert cli("replay", "report.json", "numpy").returncode == 0
    assert replay(tmp_path / "report.json", backend("conv2d = right.conv2d")).exit_code == 2
    fix(path)
    assert cli("replay", "report.json").returncode == 0


def test_jobs_and_merged_shards_match_one_process(backend, cli, tmp_path):
    path = backend(WRONG)
    whole = verdicts(check(path, cases=15))
    assert verdicts(check(path, cases=15, jobs=2)) == whole
    for shard in (1, 2):
        check(path, cases=15, shard=f"{shard}/2").write_json(tmp_path / f"{shard}.json")
    assert cli("report", "1.json", "2.json", "--json=all.json").returncode == 1
    assert verdicts(read_report(tmp_path / "all.json")) == whole


def test_merged_runs_add_up():
    runs = [check("numpy", ops="conv1d", dtypes="float32", cases=2, seed=seed) for seed in (1, 2)]
    (first,), (second,), (total,) = (each.results for each in (*runs, merged(runs)))
    assert total.cases == 4
    assert total.backend_seconds == first.backend_seconds + second.backend_seconds
    assert sum(total.laws.values()) == sum(first.laws.values()) + sum(second.laws.values()) > 0


def test_a_missing_shard_gives_no_verdict(cli, tmp_path):
    for shard in (1, 2):
        report = check("numpy", ops="conv1d", dtypes="float32", cases=2, shard=f"{shard}/2")
        assert report.ok
        report.write_json(tmp_path / f"{shard}.json")
    alone = cli("report", "1.json")
    assert alone.returncode == 2 and "shard 2/2 is missing" in alone.stdout
    assert cli("report", "2.json", "1.json").returncode == 0


def test_fuzzing_goes_on_after_a_failure_and_tries_it_first_next_time(backend, tmp_path):
    path, options = backend(WRONG), {"dtypes": "float32", "database": tmp_path / "found", "seed": 1}
    wrong, right = fuzz(path, cases=70, **options).results
    assert (len(wrong.findings), wrong.cases, right.status) == (1, 70, "pass") and wrong.findings[
        0
    ].count > 5
    assert fuzz(path, time=0.001, **options).exit_code == 1
    fix(path)
    assert fuzz(path, cases=1, **options).ok
    assert not [
        file
        for file in (tmp_path / "found").rglob("*")
        if file.is_file() and b"weight" in file.read_bytes()
    ]


def test_fuzzing_outlives_crashes(backend, tmp_path):
    path = backend(
        "def conv1d(x, w, stride): return os.abort() if stride[0] > 1 else right.conv1d(x, w)"
    )
    (result,) = fuzz(path, cases=40, seed=1, database=tmp_path / "found").results
    assert result.cases == 40 and [finding.kind for finding in result.findings] == ["crash"]


def test_a_killed_fuzz_run_keeps_what_it_found(backend, command, tmp_path):
    path = backend(WRONG)
    process = subprocess.Popen(
        [command, "fuzz", path, "--time=100s", "--json=report.json"], cwd=tmp_path
    )
    while not (tmp_path / "report.json").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert read_report(tmp_path / "report.json").exit_code == 1
    assert fuzz(path, time=0.001, database=tmp_path / ".hypothesis/examples").exit_code == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1, "seed": 1, "resu', "damaged"),
        ("[]", "not a convspec report"),
        (json.dumps({"format": 2, "results": []}), "upgrade"),
        (
            json.dumps({"format": 1, "seed": 1, "results": [{"backend": "a"}]}),
            "damaged at results.0.op",
        ),
        pytest.param("[" * 100_000, "damaged", id="nested"),
    ],
)
def test_a_bad_report_gets_a_clear_message(tmp_path, content, message):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(ConvspecError, match=message):
        read_report(tmp_path / "report.json")


def test_a_gradient_that_is_now_declined_is_not_fixed(backend, tmp_path):
    source = "def conv1d(x, w): return right.conv1d(x, w)\ndef conv1d_backward(grad, x, w): {}"
    path = Path(backend(source.format("return {'x': x * 0}")))
    report = fuzz(path, cases=5, seed=1, database=tmp_path / "found")
    wrong = path.read_text()
    path.write_text(wrong.replace("return {'x': x * 0}", "raise NotImplementedError"))
    assert (report.exit_code, replay(report).exit_code) == (1, 2)
    assert fuzz(path, cases=1, database=tmp_path / "found").ok
    path.write_text(wrong)
    assert fuzz(path, time=0.001, database=tmp_path / "found").exit_code == 1


def test_a_known_failure_that_turns_into_another_fails_on_replay(backend, tmp_path):
    (tmp_path / "known.yaml").write_text("- {op: conv1d, kind: value, reason: r}")
    path = Path(backend("def conv1d(x, w): return right.conv1d(x, w) + 1"))
    report = check(path, cases=3, known=tmp_path / "known.yaml")
    assert report.ok and replay(report).ok
    path.write_text(path.read_text().replace("+ 1", "+ None"))
    assert replay(report).exit_code == 1


def test_shards_of_different_runs_do_not_add_up(backend):
    path = backend('DTYPES = ["float32", "float64"]\nconv1d = right.conv1d')
    parts = [check(path, cases=1, shard="1/2"), check(path, cases=1, shard="2/2", dtypes="float64")]
    assert merged(parts).exit_code == 2


def test_a_late_mistake_keeps_the_results_before_it(backend, cli, tmp_path):
    path = backend('SUPPORTS = {"conv2d": "N < 0"}\nconv1d, conv2d = right.conv1d, right.conv2d')
    assert cli("check", path, "--cases=30", "--json=report.json").returncode == 2
    report = read_report(tmp_path / "report.json")
    assert ([result.op for result in report.results], report.exit_code) == (["conv1d"], 2)


def test_a_stub_does_not_pass_in_company(backend):
    stub = backend("def conv1d(x, w): raise NotImplementedError")
    assert check(backend("conv1d = right.conv1d"), stub, cases=1).exit_code == 2


def test_output_never_replaces_the_users_own_files(cli, tmp_path):
    (tmp_path / "index.md").write_text("mine")
    assert (
        cli("docs", "--op=conv1d", "--out=.").returncode
        == cli("check", "--json=mine.py").returncode
        == 2
    )
    assert [path.name for path in tmp_path.iterdir()] == ["index.md"]


def test_a_stored_invalid_call_meets_the_known_failures(backend, tmp_path):
    path = backend("def conv1d(x, w, stride): return right.conv1d(x, w, stride=max(stride[0], 1))")
    options = {"cases": 2, "seed": 1, "strict": True, "database": tmp_path / "found"}
    assert fuzz(path, **options).exit_code == 1
    (tmp_path / "known.yaml").write_text("- {op: all, demand: refuse, kind: accepted, reason: r}")
    assert fuzz(path, known=tmp_path / "known.yaml", **options).results[0].status == "known"


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_caller_with_threads_gets_no_warning(backend, recwarn, jobs):
    path = backend("conv1d = right.conv1d")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int)
        assert check(path, dtypes="float32", cases=100, jobs=jobs).exit_code == 0
    assert [str(each.message) for each in recwarn] == []

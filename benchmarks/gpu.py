"""Does everything that needs a card, the most valuable work first: `make gpu`.

Each piece of work adds a line to a journal as it ends. A run that is cut short loses little, and
--resume does only what the journal lacks.
"""

import argparse
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

import gpu_speed
from gpu_speed import OURS, PEER, Contestant, Job

from convspec import ConvspecError, Report
from convspec.conformance import defaults
from convspec.conformance.report.formats.terminal import output_console, say, show_report
from convspec.conformance.report.joining import joined
from convspec.conformance.runs.checking import check_unit
from convspec.conformance.runs.jobs import Task
from convspec.conformance.runs.loop import Deliver, Progress, no_progress
from convspec.conformance.runs.run import Run, Unit
from convspec.conformance.runs.tasks import run_tasks
from convspec.conformance.settings import Settings
from convspec.spec.model.catalog import built_in, select

STAGES = ("check", "speed", "test", "sanitize")
DTYPE_ORDER = ("float32", "float16", "bfloat16", "tf32", "float64")
TIMED_DTYPES = ("float32", "float16")
PEAK_DTYPES = ("float32", "tf32", "float16", "bfloat16")
# The jobs take turns on one card, and more of them only wait for it.
MOST_JOBS = 16
JOBS = min(os.cpu_count() or 1, MOST_JOBS)
# A call waits for the other jobs too.
TIMEOUT = 120
# Enough to launch every kernel, which the sanitizer makes tens of times slower.
SANITIZED_CASES = 20


@dataclass(frozen=True)
class Journal:
    """Reports, one on each line."""

    path: Path

    def add(self, part: Report) -> None:
        # One write to a file that is open for appending, so that jobs do not interleave.
        with self.path.open("ab", buffering=0) as file:
            file.write(part.model_dump_json().encode() + b"\n")

    def report(self) -> Report:
        # What follows the last newline was cut off.
        lines = self.path.read_bytes().split(b"\n")[:-1]
        return joined([*map(Report.model_validate_json, lines), Report(seed=defaults.SEED)])


def check_and_record(
    journal: Journal, unit: Unit, run: Run, progress: Progress, deliver: Deliver
) -> None:
    parts = [run.report()]
    check_unit(unit, run, progress, parts.append)
    # An interrupted unit does not get here, and so is done again.
    journal.add(joined(parts))


def remaining_tasks(journal: Journal, units: list[Unit]) -> list[Task]:
    done = {Unit(result.op, result.dtype) for result in journal.report().results}
    ordered = sorted(units, key=lambda unit: DTYPE_ORDER.index(unit.dtype))
    return [partial(check_and_record, journal, unit) for unit in ordered if unit not in done]


def check(journal: Journal, options: argparse.Namespace) -> None:
    values = {
        name: vars(options)[name] for name in ("backends", "ops", "dtypes", "cases", "strict")
    }
    settings = Settings.of(values | {"timeout": TIMEOUT, "jobs": JOBS})
    run_tasks(Run.of("check", settings), partial(remaining_tasks, journal), no_progress)


def remaining_jobs(report: Report, options: argparse.Namespace) -> Iterator[Job]:
    """A wrong kernel's speed means nothing."""
    wrong = {result.op for result in report.results if result.status == "fail"}
    done = {(timing.op, timing.workload, timing.dtype) for timing in report.timings}
    operators = select(built_in(), options.ops) if options.ops else built_in().values()
    for dtype in TIMED_DTYPES:
        for operator in (each for each in operators if each.name not in wrong):
            for number, workload in enumerate(operator.workloads):
                if (operator.name, workload.about, dtype) not in done:
                    yield Job(operator.name, number, dtype)


def speed(journal: Journal, options: argparse.Namespace) -> None:
    report = journal.report()
    # The pool is forked before this process touches the card.
    with multiprocessing.get_context("fork").Pool(JOBS) as pool:
        items = pool.map(gpu_speed.prepared, remaining_jobs(report, options), chunksize=1)
    contestants = [Contestant(name) for name in options.backends]
    if not report.peaks:
        peer = Contestant(PEER)
        peaks = [gpu_speed.peak_of(peer, dtype) for dtype in PEAK_DTYPES]
        journal.add(Report(seed=report.seed, peaks=peaks))
    for item in items:
        try:
            timings = [each for one in contestants for each in gpu_speed.timings_of(one, item)]
        except Exception:
            # The rest is still worth the card's time. The run will count as unfinished.
            print(f"{item.job} could not be timed:\n{traceback.format_exc()}", flush=True)
        else:
            journal.add(Report(seed=report.seed, timings=timings))


def run_logged(command: Sequence[str], log: Path) -> None:
    """It leaves the log only if it finishes."""
    if log.exists() or not shutil.which(command[0]):
        return
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    log.write_bytes(result.stdout + f"\nexit code {result.returncode}\n".encode())


def test_command() -> list[str]:
    tests = Path(__file__).parents[1] / "tests/test_on_a_card.py"
    return [sys.executable, "-m", "pytest", "-q", f"--numprocesses={JOBS}", str(tests)]


def sanitizer_command(ops: Sequence[str]) -> list[str]:
    backend = Path(__file__).with_name("unpooled_cupy.py")
    command = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=9"]
    command += [sys.executable, "-m", "convspec", "check", str(backend), "--dtype=float32"]
    command += [f"--cases={SANITIZED_CASES}", f"--timeout={TIMEOUT}", f"--jobs={JOBS}"]
    return command + [f"--op={op}" for op in ops]


def card_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=[OURS, PEER])
    parser.add_argument("--op", dest="ops", action="append", default=[])
    parser.add_argument("--dtype", dest="dtypes", action="append", default=[])
    parser.add_argument("--cases", type=int, default=defaults.CASES)
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--stage", dest="stages", action="append", choices=STAGES)
    parser.add_argument("--seconds", type=int, default=0, help="stop after so long")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("build/gpu"))
    return parser.parse_args()


def main() -> int:
    options = parsed_options()
    options.out.mkdir(parents=True, exist_ok=True)
    journal = Journal(options.out / "journal.jsonl")
    logs = {stage: options.out / f"{stage}.log" for stage in ("test", "sanitize")}
    if not options.resume:
        for path in (journal.path, *logs.values()):
            path.unlink(missing_ok=True)
    journal.path.touch()
    stages = {
        "check": partial(check, journal, options),
        "speed": partial(speed, journal, options),
        "test": partial(run_logged, test_command(), logs["test"]),
        "sanitize": partial(run_logged, sanitizer_command(options.ops), logs["sanitize"]),
    }
    unfinished = [name for name in STAGES if name in (options.stages or STAGES)]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(options.seconds)
    with suppress(KeyboardInterrupt):
        while unfinished:
            start = monotonic()
            stages[unfinished[0]]()
            print(f"{unfinished.pop(0)} took {monotonic() - start:.0f} s", flush=True)
    signal.alarm(0)

    report = gpu_speed.compared(journal.report())
    endings = {
        stage: log.read_text().splitlines()[-1] if log.exists() else "not run"
        for stage, log in logs.items()
    }
    facts = [f"card: {card_name()}", *(f"{stage}: {ending}" for stage, ending in endings.items())]
    for backend in report.backends[:1]:
        backend.notes.append("; ".join(facts))
    if unfinished:
        report.incomplete = f"it stopped during the stage {unfinished[0]}; go on with --resume"
    elif "speed" in (options.stages or STAGES) and next(remaining_jobs(report, options), None):
        report.incomplete = "some workloads could not be timed"
    report.write_json(options.out / "report.json")
    show_report(output_console(), report.model_copy(update={"timings": []}))
    gpu_speed.print_figures(report)
    print(*facts, sep="\n")
    problems = set(endings.values()) - {"exit code 0"}
    if problems - {"not run"}:
        return 1
    return report.exit_code or (2 if problems else 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ConvspecError as error:
        say(output_console(), f"error: {error}")
        sys.exit(2)

"""Does everything that needs a card, and writes one report: `make gpu`."""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import monotonic

from convspec import ConvspecError, Report, check
from convspec.conformance.bench import measure
from convspec.conformance.subject import Subject
from convspec.conformance.terminal import output_console, say, show_report
from convspec.conformance.worker import Worker
from convspec.spec.catalog import built_in

SANITIZER_SECONDS = 150
TIMED_DTYPES = ("float32", "float16")
# Each job holds two CUDA contexts and about two cores.
MOST_JOBS = 8


def check_one(backends: list[str], cases: int, op: str) -> Report:
    return check(backends, ops=op, cases=cases, timeout=120)


def merged(reports: list[Report]) -> Report:
    lists = ("requested_ops", "results", "agreement", "stale_known_failures")
    return reports[0].model_copy(update={key: [item for r in reports for item in getattr(r, key)] for key in lists})


def start_sanitizer(log: Path) -> subprocess.Popen[bytes] | None:
    if not shutil.which("compute-sanitizer"):
        return None
    command = ["timeout", str(SANITIZER_SECONDS), "compute-sanitizer", "--target-processes=all", "--error-exitcode=9"]
    backend = str(Path(__file__).with_name("unpooled_cupy.py"))
    program = "from convspec.cli.main import app; app()"
    command += [sys.executable, "-c", program, "check", backend, "--dtype=float32", "--cases=7", "--timeout=100"]
    with log.open("wb") as output:
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)


def add_timings(report: Report) -> None:
    """One call at a time, once the card is otherwise idle."""
    for info in (info for info in report.backends if not info.emulated):
        with closing(Worker(info.name, built_in(), 60)) as worker:
            subject = Subject(worker, built_in())
            for result in report.results:
                if result.backend == info.name and result.dtype in TIMED_DTYPES and result.status in ("pass", "known"):
                    result.benchmark = measure(subject, built_in()[result.op], result.dtype)


def card_name() -> str:
    if not shutil.which("nvidia-smi"):
        return "no card"
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["cupy", "torch:cuda"])
    parser.add_argument("--op", action="append")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"))
    options, start = parser.parse_args(), monotonic()
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "sanitizer.log"

    check(options.backends, ops=next(iter(built_in())), cases=1)  # Says what is missing before anything is started.
    sanitizer = start_sanitizer(log)
    jobs = min(max((os.cpu_count() or 1) // 2, 1), MOST_JOBS)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        report = merged(list(pool.map(partial(check_one, options.backends, options.cases), options.op or built_in())))
    code = sanitizer.wait() if sanitizer else None
    add_timings(report)

    verdicts = {None: "not installed", 0: "no errors", 124: "did not finish"}
    facts = [f"card: {card_name()}", f"compute-sanitizer: {verdicts.get(code, f'failed; see {log.name}')}"]
    report.backends[0].notes += [*facts, f"the whole run took {monotonic() - start:.0f} s"]
    report.write_json(options.out / "report.json")
    show_report(output_console(), report)
    return report.exit_code or (0 if code == 0 else 2 if code in verdicts else 1)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ConvspecError as error:
        say(output_console(), f"error: {error}")
        sys.exit(2)

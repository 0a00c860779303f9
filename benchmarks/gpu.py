"""Does everything that needs a card, and writes one report: `make gpu`."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from time import monotonic

from speed import CUDA_ROWS, print_rows

from convspec import ConvspecError, bench, check
from convspec.conformance.report.formats.terminal import output_console, say, show_report
from convspec.spec.model.catalog import built_in

SANITIZER_SECONDS = 150
# Each job holds two CUDA contexts and about two cores.
MOST_JOBS = 8


def start_sanitizer(log: Path) -> subprocess.Popen[bytes] | None:
    if not shutil.which("compute-sanitizer"):
        return None
    command = [
        "timeout",
        str(SANITIZER_SECONDS),
        "compute-sanitizer",
        "--target-processes=all",
        "--error-exitcode=9",
    ]
    backend = str(Path(__file__).with_name("unpooled_cupy.py"))
    program = "from convspec.cli.main import app; app()"
    command += [
        sys.executable,
        "-c",
        program,
        "check",
        backend,
        "--dtype=float32",
        "--cases=7",
        "--timeout=100",
    ]
    with log.open("wb") as output:
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)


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

    check(
        options.backends, ops=next(iter(built_in())), cases=1
    )  # Says what is missing before anything is started.
    sanitizer = start_sanitizer(log)
    jobs = min(max((os.cpu_count() or 1) // 2, 1), MOST_JOBS)
    report = check(
        options.backends, ops=options.op or (), cases=options.cases, timeout=120, jobs=jobs
    )
    code = sanitizer.wait() if sanitizer else None
    # One call at a time, once the card is otherwise idle.
    timed = bench(options.backends, ops=options.op or (), dtypes="float32", cases=1, timeout=120)
    report.timings, report.peaks, report.baseline = timed.timings, timed.peaks, timed.baseline

    verdicts = {None: "not installed", 0: "no errors", 124: "did not finish"}
    facts = [
        f"card: {card_name()}",
        f"compute-sanitizer: {verdicts.get(code, f'failed; see {log.name}')}",
    ]
    report.backends[0].notes += [*facts, f"the whole run took {monotonic() - start:.0f} s"]
    report.write_json(options.out / "report.json")
    show_report(output_console(), report)
    print_rows(report, CUDA_ROWS, options.backends[0])
    return report.exit_code or (0 if code == 0 else 2 if code in verdicts else 1)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ConvspecError as error:
        say(output_console(), f"error: {error}")
        sys.exit(2)

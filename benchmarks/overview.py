"""NumPy, PyTorch and CuPy on every operator, against the spec and each other: `make check`."""

import argparse
import shutil
import sys
from pathlib import Path

from convspec import ConvspecError, Report, check
from convspec.conformance.files import make_folder, write_atomically
from convspec.conformance.report import tables, verdict
from convspec.conformance.report.formats.html import as_html
from convspec.conformance.report.formats.terminal import (
    error_console,
    output_console,
    print_table,
    say,
    show_report,
)
from convspec.conformance.report.tables import Cell, Table

# A fifth of a full check: most options and layouts, and the broadest of the real sizes.
CASES = 100
# Seconds for one operator, which only the emulator runs out of.
BUDGET = 2


def throughput(report: Report) -> Table:
    """A row for each operator's first workload, and a column for each backend."""
    names = list(dict.fromkeys(timing.backend for timing in report.timings))
    rows: dict[str, list[Cell]] = {}
    for timing in report.timings:
        blank = [Cell(timing.op), Cell(timing.workload), *[Cell("")] * len(names)]
        figures = Cell("", timing.status)
        if timing.seconds:
            rates = f"{timing.gflops:7.1f} {timing.gigabytes_per_second:6.1f}"
            figures = Cell(f"{timing.seconds * 1e3:7.2f} {rates}")
        rows.setdefault(timing.op, blank)[2 + names.index(timing.backend)] = figures
    legend = ["Each cell: ms, GFLOP/s and GB/s of a forward call."]
    if any(timing.scale > 1 for timing in report.timings):
        legend.append("On a GPU the batch is larger, so compare rates and not times.")
    return Table(["operator", "workload", *names], list(rows.values()), legend)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--op", action="append", default=[])
    parser.add_argument("--html", type=Path, default=Path("build/report.html"))
    options = parser.parse_args()
    make_folder(options.html.parent)
    has_card = shutil.which("nvidia-smi")
    backends = ["numpy", *(["torch:cuda", "cupy"] if has_card else ["torch", "cupy:emulated"])]
    with error_console().status("starting") as status:
        report = check(
            backends,
            ops=options.op,
            dtypes="float32",
            cases=CASES,
            budget=BUDGET,
            bench=True,
            jobs=options.jobs,
            progress=lambda label, done: status.update(f"{done:.0%} {label}"),
        )
    write_atomically(options.html, as_html(report))
    console = output_console()
    if not report.ok:
        show_report(console, report)
        return report.exit_code
    print_table(console, tables.verdicts(report))
    say(console)
    print_table(console, throughput(report))
    say(console, f"\nThe whole report is in {options.html}.")
    say(console, verdict.last_line(report), "bold green")
    return report.exit_code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ConvspecError as error:
        say(error_console(), f"error: {error}")
        sys.exit(2)

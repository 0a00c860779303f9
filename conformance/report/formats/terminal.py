"""Shows a report in a terminal. Users' text is never read as markup or control codes."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from convspec.conformance.report import failures, tables, verdict
from convspec.conformance.report.model import Report, Result
from convspec.conformance.report.notes import notes_of
from convspec.conformance.report.tables import Cell, Table
from convspec.spec.text import printable

_STATUS_STYLES = {"pass": "green", "fail": "bold red", "wrong": "bold red", "known": "yellow"}
# Wide enough that a table with several backends is not folded.
_WIDTH_OF_A_LOG = 200


class _Console(Console):
    """A closed pipe, or a full disk, changes neither the verdict nor the exit code."""

    def _check_buffer(self) -> None:
        try:
            super()._check_buffer()
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        # Python flushes the stream once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def output_console() -> Console:
    console = _Console()
    return console if console.is_terminal else _Console(width=_WIDTH_OF_A_LOG)


def error_console() -> Console:
    return _Console(stderr=True)


def say(console: Console, text: str = "", style: str = "") -> None:
    shown = printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(Text(shown, style), soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    shown = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for heading in table.headings:
        shown.add_column(Text(printable(heading)), overflow="fold")
    for row in table.rows:
        shown.add_row(*map(_styled, row))
    console.print(shown)
    for line in table.legend:
        say(console, line, "dim")


def _styled(cell: Cell) -> Text:
    status = cell.status and cell.status.ljust(5)
    return Text.assemble((status, _STATUS_STYLES.get(cell.status, "dim")), printable(cell.text))


def show_report(console: Console, report: Report) -> None:
    if report.results and not (report.command == "bench" and report.timings and report.ok):
        print_table(console, tables.verdicts(report))
    if report.timings:
        say(console)
        print_table(console, tables.timings(report))
    for heading, notes in notes_of(report).items():
        say(console, f"\n{heading}", "bold")
        for about, text in notes:
            say(console, f"  {about}\n    {text}")
    _show_failures(console, report.results)
    for timing in (timing for timing in report.timings if timing.is_failure):
        say(console, f"\nFAIL {failures.timing_headline(timing)}", "bold red")
    say(console, f"\n{verdict.last_line(report)}", "bold green" if report.ok else "bold red")


def _show_failures(console: Console, results: list[Result]) -> None:
    shown: dict[tuple[str, str], Counter[Hashable]] = defaultdict(Counter)
    in_full: dict[Hashable, str] = {}
    for result in results:
        # Another dtype's findings are likely the same faults; this one's are distinct.
        in_other_dtypes = shown[result.backend, result.op]
        in_this_dtype: Counter[Hashable] = Counter()
        for finding in failures.new_findings(result):
            say(console, f"\nFAIL {failures.finding_headline(result, finding)}", "bold red")
            kind = (finding.kind, finding.tensor)
            in_this_dtype[kind] += 1
            share = f"{finding.count} of {result.cases} cases"
            if in_this_dtype[kind] <= in_other_dtypes[kind]:
                say(console, f"  As above, in {share}; --json has this one too.", "dim")
                continue
            first_op = in_full.setdefault(failures.across_ranks(result, finding), result.op)
            if first_op != result.op:
                when = f" when {finding.when}," if finding.when else ""
                say(
                    console,
                    f"  As in {first_op},{when} in {share}; --json has this one too.",
                    "dim",
                )
                continue
            for line in (*failures.explanation(result, finding), *failures.reproducer(finding)):
                say(console, line.text, line.style)
        in_other_dtypes |= in_this_dtype
    if entries := failures.known_failure_entries(results):
        say(console, f"\n{failures.ENTRIES_INTRODUCTION}\n")
        say(console, entries.rstrip(), "cyan")

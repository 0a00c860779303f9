"""Shows a report in a terminal. Text from backends and specs is never read as markup or control codes."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from convspec.conformance.judge import Element
from convspec.conformance.report import Agreement, Finding, Report, Result, StoredCase, StoredTensor
from convspec.spec.precision import PRECISIONS

_STATUS_STYLES = {"pass": "green", "fail": "bold red", "known": "yellow", "unsupported": "dim"}
_LONGEST_SCRIPT = 6000
_MOST_ELEMENTS = 64
_MOST_EARLIER = 8
_MOST_MISSED = 6
_WIDTH_OF_A_LOG = 200


def output_console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=_WIDTH_OF_A_LOG)


def inert(text: str, style: str = "") -> Text:
    """Text with its control characters spelt out.

    >>> inert("[red]\\x1b[2J").plain
    '[red]\\\\x1b[2J'
    """
    controls = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return Text(re.sub(controls, lambda match: match[0].encode("unicode_escape").decode(), text), style)


def say(console: Console, text: str = "", style: str = "") -> None:
    console.print(inert(text, style), soft_wrap=True)


def print_table(console: Console, headings: Iterable[str], rows: Iterable[Iterable[str | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(inert(heading), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else inert(cell) for cell in row))
    console.print(table)


def show_report(console: Console, report: Report) -> None:
    for name, reason in report.unavailable.items():
        say(console, f"{name} cannot run here: {reason}", "dim")
    if report.results:
        _show_verdicts(console, report)
        _show_benchmarks(console, report.results)
    _show_notes(console, report)
    _show_failures(console, report.results)
    counts = {status: sum(result.status == status for result in report.results) for status in _STATUS_STYLES}
    summary = ", ".join(f"{count} {status}" for status, count in counts.items() if count) or "no results"
    verdict = ("Conforms", "Does not conform", f"No verdict: {report.problem}")[report.exit_code]
    if report.interrupted and report.exit_code == 1:
        verdict += f"; {report.problem}"
    say(console, f"\n{verdict} ({summary}; seed {report.seed}).", "bold green" if report.ok else "bold red")


def _verdict_cell(result: Result | None) -> Text:
    if result is None:
        return Text("")
    cell = Text(result.status.ljust(5), _STATUS_STYLES[result.status])
    figures = "" if result.status == "unsupported" else f" {result.cases:>4}"
    if result.accuracy and result.status in ("pass", "known"):
        figures += f" {result.accuracy.error_over_bound:4.2f} {_short(result.accuracy.ulp):>4}"
    return Text.assemble(cell, figures)


def _short(number: float) -> str:
    if number >= 1e4:
        return f"{number:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{number:.1f}" if number < 10 else f"{number:.0f}"


def _show_verdicts(console: Console, report: Report) -> None:
    names = [backend.name for backend in report.backends]
    rows: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        rows[result.op, result.dtype][result.backend] = result
    pairs: dict[tuple[str, str], list[Agreement]] = defaultdict(list)
    for agreement in report.agreement:
        pairs[agreement.op, agreement.dtype].append(agreement)

    def apart(key: tuple[str, str]) -> list[str]:
        return [f"{max(pair.worst for pair in pairs[key]):.2g}" if pairs[key] else ""] if report.agreement else []

    print_table(
        console,
        ["operator", "dtype", *names, *(["apart"] if report.agreement else [])],
        ([*key, *(_verdict_cell(row.get(name)) for name in names), *apart(key)] for key, row in rows.items()),
    )
    say(
        console,
        "Each cell: verdict, cases, worst error over its bound, 90th-percentile error in ULP of the largest term.",
        "dim",
    )
    if held := [cases for result in report.results for cases in result.laws.values() if cases]:
        laws = {(result.op, law) for result in report.results for law, cases in result.laws.items() if cases}
        say(console, f"{len(laws)} laws also held, on {sum(held)} cases.", "dim")
    _show_coverage(console, report.results)
    if report.agreement:
        say(console, "apart: the widest gap between two backends, over what two correct kernels may differ by.", "dim")


def _show_coverage(console: Console, results: list[Result]) -> None:
    reached, totals = Counter[str](), Counter[str]()
    for result in (result for result in results if result.status != "unsupported"):
        for kind, reach in result.coverage.items():
            reached[kind] += reach.reached
            totals[kind] += reach.reached + len(reach.missed)
    parts = [
        f"{reached[kind]}{f' of {total}' * (total > reached[kind])} {kind}" for kind, total in totals.items() if total
    ]
    if parts:
        say(console, f"Covered: {', '.join(parts)}.", "dim")


def _show_benchmarks(console: Console, results: list[Result]) -> None:
    rows = []
    for result in results:
        if timing := result.benchmark:
            figures = [f"{(timing.seconds or 0) * 1e3:.2f}", f"{timing.gflops or 0:.1f}"]
            figures.append(f"{timing.gigabytes_per_second or 0:.1f}")
            rows.append([result.op, result.dtype, result.backend, *(figures if timing.seconds else ["-"] * 3)])
    if rows:
        say(console, "\nForward pass on each operator's workload", "bold")
        print_table(console, ["operator", "dtype", "backend", "ms", "GFLOP/s", "GB/s"], rows)


def _show_notes(console: Console, report: Report) -> None:
    sections: dict[str, dict[tuple[str, str], dict[str, list[str]]]] = defaultdict(dict)

    def note(heading: str, result: Result, text: str) -> None:
        dtypes = sections[heading].setdefault((result.backend, text), {}).setdefault(result.op, [])
        dtypes.append(result.dtype)

    for result in report.results:
        for gap in result.not_exercised:
            note("Not exercised", result, gap)
        missed = [goal for reach in result.coverage.values() for goal in reach.missed]
        if missed and result.status in ("pass", "known"):
            more = f"; and {len(missed) - _MOST_MISSED} more" * (len(missed) > _MOST_MISSED)
            note("Not reached", result, "; ".join(missed[:_MOST_MISSED]) + more)
        if result.declined:
            reason = next(iter(result.declined_reasons))
            note("Declined", result, f"{result.declined} cases: {reason}")
        if result.weak * 2 > result.cases and result.status == "pass":
            note("Weak evidence", result, "an all-zero output would pass most cases")
        if result.benchmark and result.benchmark.note:
            note("Workloads", result, result.benchmark.note)
        for finding in result.findings:
            if finding.known is not None:
                note("Known failures", result, finding.known.strip())
    for heading, notes in sections.items():
        say(console, f"\n{heading}", "bold")
        for (backend, text), ops in notes.items():
            dtypes = [dtype for dtype in PRECISIONS if any(dtype in listed for listed in ops.values())]
            say(console, f"  {backend} {', '.join(ops)} ({', '.join(dtypes)})\n    {text}")
    for entry in report.stale_known_failures:
        heading = f"\n{entry.place}: this known failure did not occur on {entry.backend}"
        say(console, f"{heading} in the {entry.cases} cases it covers:\n    {entry.reason.strip()}", "yellow")
    for info in report.backends:
        if info.emulated:
            say(console, f"\n{info.name} is emulated on the CPU: it was not run on a GPU, and is not timed.", "dim")
        for text in info.notes:
            say(console, f"\n{info.name}: {text}", "yellow")


def _show_failures(console: Console, results: list[Result]) -> None:
    shown: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for result in results:
        # Another dtype's findings are likely the same faults; this one's are distinct.
        earlier, repeated = (
            shown[result.backend, result.op],
            Counter((f.kind, f.tensor) for f in shown[result.backend, result.op]),
        )
        for finding in result.findings:
            if finding.known is not None:
                continue
            headline, _, detail = finding.message.partition("\n")
            say(console, f"\nFAIL {result.backend} {result.op} {result.dtype}: {headline}", "bold red")
            repeated[finding.kind, finding.tensor] -= 1
            if repeated[finding.kind, finding.tensor] >= 0:
                say(console, f"  As above, in {finding.count} of {result.cases} cases; --json has this one too.", "dim")
                continue
            if detail:
                say(console, detail)
            _show_finding(console, finding, result.cases)
            earlier.append(finding)


def _show_finding(console: Console, finding: Finding, cases: int) -> None:
    if finding.when:
        say(console, f"  Only when {finding.when}", "bold")
    for hint in finding.hints:
        say(
            console,
            f"  {hint[0].upper()}{hint[1:]}." if not hint.startswith(f"{finding.tensor} ") else f"  {hint}.",
            "bold",
        )
    which = "The smallest" if finding.repeats else "This one did not fail when run again, alone or after the same calls"
    if finding.earlier:
        calls = f"{len(finding.earlier)} earlier call{'s' * (len(finding.earlier) > 1)}"
        say(console, f"  It passes in a fresh process, and fails after {calls}:", "bold")
        for earlier in finding.earlier[:_MOST_EARLIER]:
            say(console, f"    {_difference(earlier, finding.case)}")
        which = "One of them"
    say(console, f"  {finding.count} of {max(cases, finding.count)} cases failed like this. {which}:")
    for name, tensor in finding.case.tensors.items():
        say(console, _tensor_text(name, tensor))
    say(console, "    " + ", ".join(f"{name}={value!r}" for name, value in finding.case.variables.items()))
    if finding.element:
        say(console, "  " + _element_text(finding.tensor, finding.element), "bold")
    if finding.output.strip():
        say(console, "  The backend printed:\n" + textwrap.indent(finding.output.strip(), "    "))
    if len(finding.script) > _LONGEST_SCRIPT:
        say(console, "  The script that reproduces it is too long to show; --json FILE saves it.")
    else:
        say(console, "  To reproduce it without convspec:\n")
        say(console, finding.script.rstrip(), "cyan")


def _difference(earlier: StoredCase, case: StoredCase) -> str:
    """An earlier call, told by how it differs from the failing one."""
    name = earlier.op + "_backward" * ("grad" in earlier.tensors)
    parts = [f"{key}={value!r}" for key, value in earlier.variables.items() if value != case.variables.get(key)]
    parts += [earlier.dtype] * (earlier.dtype != case.dtype)
    parts += [f"no {key}" for key in case.tensors if key not in (*earlier.tensors, "grad")]
    for key, tensor in earlier.tensors.items():
        ours = case.tensors.get(key)
        if ours and ours.shape == tensor.shape:
            parts += [f"other values in {key}"] * (ours.values != tensor.values)
            parts += [f"{key} {tensor.layout}"] * (ours.layout != tensor.layout)
        elif not ours and key != "grad":
            parts.append(f"{key} given")
    return f"{name} with {', '.join(parts) or 'the same arguments'}"


def _tensor_text(name: str, tensor: StoredTensor) -> str:
    heading = f"    {name} {tensor.shape}{'' if tensor.layout == 'contiguous' else ', ' + tensor.layout} = "
    values = np.reshape(tensor.values, tensor.shape)
    if values.size > 4 and (values == values.flat[0]).all():
        return f"{heading}all {values.flat[0]:.9g}"
    text = np.array2string(values, 10**6, threshold=_MOST_ELEMENTS, separator=", ", formatter={"all": "{:.9g}".format})
    return heading + " ".join(text.split())


def _element_text(name: str | None, element: Element) -> str:
    places = " + ".join(f"{name}{list(index)}" for index in (element.index, *element.also)[:8])
    expected = " or ".join(f"{value:.9g}" for value in (element.expected, *element.alternatives))
    if element.slack:
        expected = f"{element.expected - element.slack:.9g} to {element.expected + element.slack:.9g}"
    difference = abs(element.observed - element.expected)
    close = f", off by {difference:.2g}" if difference < 1e-4 * abs(element.expected) else ""
    more = " + ..." if len(element.also) > 7 else ""
    return f"{places}{more}: expected {expected}, observed {element.observed:.9g}{close}, bound {element.bound:.2g}"

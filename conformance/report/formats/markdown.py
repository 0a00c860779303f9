"""A report as Markdown for a CI job's page: verdict and failures first, long tables folded."""

from collections.abc import Iterator

from convspec.conformance.report import failures, tables, verdict
from convspec.conformance.report.model import Report
from convspec.conformance.report.notes import notes_of
from convspec.spec.text import markdown_block, markdown_table, markdown_text

# GitHub drops a summary of over 1 MiB.
_MOST_FINDINGS = 20
_LONGEST_BLOCK = 12_000
# A longer table would push the rest off the screen.
_MOST_OPEN_ROWS = 12


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _cell(cell: tables.Cell) -> str:
    status = f"**{cell.status}**" if cell.status in ("fail", "wrong") else cell.status
    return f"{status} {markdown_text(cell.text)}".strip()


def _table(title: str, table: tables.Table) -> str:
    headings = list(map(markdown_text, table.headings))
    rows = [list(map(_cell, row)) for row in table.rows]
    text = "\n\n".join([markdown_table(headings, rows), *map(markdown_text, table.legend)])
    return text if len(rows) <= _MOST_OPEN_ROWS else _folded(title, text)


def _failures(report: Report) -> Iterator[str]:
    found = failures.all_new_findings(report)
    for result, finding in found[:_MOST_FINDINGS]:
        yield f"### {markdown_text(failures.finding_headline(result, finding))}"
        explanation = "\n".join(line.text for line in failures.explanation(result, finding))
        yield markdown_block(explanation[:_LONGEST_BLOCK])
        if len(finding.script) <= _LONGEST_BLOCK:
            yield _folded(failures.script_title(finding), markdown_block(finding.script, "python"))
    if rest := found[_MOST_FINDINGS:]:
        yield f"{len(rest)} more findings are in the JSON report."
    if found:
        entries = markdown_block(failures.known_failure_entries(report.results), "yaml")
        yield _folded("Known-failure entries that would cover these", entries)
    for timing in report.timings:
        if timing.is_failure:
            yield f"### {markdown_text(failures.timing_headline(timing))}"


def as_markdown(report: Report) -> str:
    parts = [f"## convspec {report.command}", f"**{markdown_text(verdict.headline(report))}**"]
    parts += _failures(report)
    if report.results:
        parts.append(_table("Every operator and dtype", tables.verdicts(report)))
    if report.timings:
        parts.append(_table("Timings", tables.timings(report)))
    for heading, notes in notes_of(report).items():
        items = (markdown_text(f"{about}: {text}") for about, text in notes)
        parts.append(_folded(heading, "\n".join(f"- {item}" for item in items)))
    parts.append(markdown_text(verdict.last_line(report)))
    return "\n\n".join(parts) + "\n"

"""A report as Markdown for a CI job's page: the verdict and failures first, and the long tables folded."""

from convspec.conformance.report import failures, tables, verdict
from convspec.conformance.report.model import Report
from convspec.conformance.report.notes import notes_of
from convspec.spec.text import markdown_block, markdown_table, markdown_text

# GitHub drops a summary of over 1 MiB.
_MOST_FINDINGS = 20
_LONGEST_BLOCK = 12_000
_MOST_OPEN_ROWS = 12


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _table(title: str, table: tables.Table) -> str:
    def cell(status: str, text: str) -> str:
        return f"{f'**{status}**' if status in ('fail', 'wrong') else status} {markdown_text(text)}".strip()

    rows = [[cell(status, text) for text, status in row] for row in table.rows]
    parts = [
        markdown_table(list(map(markdown_text, table.headings)), rows),
        *map(markdown_text, table.legend),
    ]
    return (
        "\n\n".join(parts) if len(rows) <= _MOST_OPEN_ROWS else _folded(title, "\n\n".join(parts))
    )


def as_markdown(report: Report) -> str:
    parts = [f"## convspec {report.command}", f"**{markdown_text(verdict.headline(report))}**"]
    found = [
        (result, finding) for result in report.results for finding in failures.new_findings(result)
    ]
    for result, finding in found[:_MOST_FINDINGS]:
        lines = (text for text, _ in failures.explanation(result, finding))
        parts += [f"### {markdown_text(failures.finding_headline(result, finding))}"]
        parts += [markdown_block("\n".join(lines)[:_LONGEST_BLOCK])]
        if len(finding.script) <= _LONGEST_BLOCK:
            parts.append(
                _folded(failures.script_title(finding), markdown_block(finding.script, "python"))
            )
    if found[_MOST_FINDINGS:]:
        parts.append(f"{len(found) - _MOST_FINDINGS} more findings are in the JSON report.")
    if found:
        entries = failures.known_failure_entries(report.results)
        parts.append(
            _folded("Known-failure entries that would cover these", markdown_block(entries, "yaml"))
        )
    parts += [
        f"### {markdown_text(failures.timing_headline(t))}" for t in report.timings if t.is_failure
    ]
    parts += [_table("Every operator and dtype", tables.verdicts(report))] if report.results else []
    parts += [_table("Timings", tables.timings(report))] if report.timings else []
    for heading, notes in notes_of(report).items():
        parts.append(
            _folded(
                heading,
                "\n".join(f"- {markdown_text(f'{about}: {text}')}" for about, text in notes),
            )
        )
    return "\n\n".join([*parts, markdown_text(verdict.last_line(report))]) + "\n"

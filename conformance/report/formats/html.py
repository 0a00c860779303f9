"""A report as one HTML file that needs no network and runs no script."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from convspec.conformance.report import failures, tables, verdict
from convspec.conformance.report.formats import charts
from convspec.conformance.report.model import Report
from convspec.conformance.report.notes import notes_of
from convspec.spec.text import printable


def _inert(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def as_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = list(dict.fromkeys(row.backend for row in report.timings))
    return environment.get_template("report.html").render(
        report=report,
        found=failures.all_new_findings(report),
        sections=notes_of(report),
        timed_backends=names,
        charts=charts,
        failures=failures,
        tables=tables,
        verdict=verdict,
    )

"""A report as JUnit XML: a suite for each backend, and a test for each operator and dtype."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from convspec.conformance.report.failures import (
    failure_text,
    finding_headline,
    new_findings,
    timing_headline,
)
from convspec.conformance.report.model import Report, Result
from convspec.conformance.report.verdict import last_line
from convspec.spec.text import printable


def why_skipped(result: Result) -> str:
    if result.status == "known":
        return " ".join(
            dict.fromkeys(finding.known.strip() for finding in result.findings if finding.known)
        )
    return (
        "; ".join(
            [*filter(None, [result.no_verdict]), *result.declined_reasons, *result.not_exercised]
        )
        or "too few cases were judged"
    )


def _child(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    child = SubElement(
        parent, tag, {key: printable(str(value)) for key, value in attributes.items()}
    )
    child.text = printable(text)
    return child


def as_junit(report: Report) -> str:
    root = Element("testsuites", name="convspec")
    suites: dict[str, Element] = {}

    def add_test(backend: str, name: str, seconds: float = 0) -> Element:
        if backend not in suites:
            suites[backend] = _child(root, "testsuite", name=backend)
        return _child(
            suites[backend], "testcase", classname=backend, name=name, time=f"{seconds:.3f}"
        )

    for result in report.results:
        test = add_test(result.backend, f"{result.op}-{result.dtype}", result.seconds)
        if result.status == "fail":
            message = "; ".join(
                finding_headline(result, finding) for finding in new_findings(result)
            )
            _child(test, "failure", failure_text(result), message=message)
        if result.status in ("known", "unsupported"):
            _child(test, "skipped", message=why_skipped(result), type=result.status)
    for timing in (timing for timing in report.timings if timing.is_failure):
        test = add_test(timing.backend, f"{timing.op}-{timing.dtype}-{timing.workload}")
        _child(test, "failure", message=timing_headline(timing))
    if report.problem:
        _child(add_test("convspec", "the run gives a verdict"), "error", message=report.problem)
    for suite in list(suites.values())[-1:]:
        _child(suite, "system-out", last_line(report))
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *suites.values()):
        element.attrib |= {
            key: str(len(element.findall(f".//{tag}"))) for key, tag in counted.items()
        }
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"

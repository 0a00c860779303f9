"""The words for one failure, which every format shares."""

import re
import textwrap
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.stored import StoredCase, StoredTensor
from convspec.conformance.judging.failure import Element
from convspec.conformance.known.entries import PASSED, EntryData
from convspec.conformance.known.writing import as_yaml
from convspec.conformance.report.model import Finding, Report, Result, Timing
from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.text import printable

# What is shown should fit on a few screens. The JSON report has the rest.
_LONGEST_SCRIPT = 6000
_LONGEST_CASE_LIST = 1500
_MOST_ELEMENTS = 64
_MOST_LISTED = 8
# Up to this many equal elements are as short written out.
_LONGEST_REPEATED_LIST = 4
# Nine digits tell any two float32 values apart.
_DIGITS = ".9g"
# Where values agree in more digits than this, their difference is given too.
_CLOSE = 1e-4
# Suggested entries are pasted from a terminal, which would break folded lines.
_NO_FOLDING = 10_000

ENTRIES_INTRODUCTION = (
    "To pass until this is fixed, put these known failures in a file and give it as --known:"
)


class Line(NamedTuple):
    text: str
    style: str = ""
    """In a terminal."""


def new_findings(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.known is None]


def all_new_findings(report: Report) -> list[tuple[Result, Finding]]:
    return [(result, finding) for result in report.results for finding in new_findings(result)]


def finding_headline(result: Result, finding: Finding) -> str:
    summary = finding.message.partition("\n")[0]
    return f"{result.backend} {result.op} {result.dtype}: {summary}"


def across_ranks(result: Result, finding: Finding) -> Hashable:
    """The same for one fault in the operators of a family, whichever axis its condition names."""
    family = re.sub(r"\dd$", "", result.op)
    clauses = re.sub(r"\[\d\]|\b(any|all|prod)\(|[()]", "", finding.when or "").split(" and ")
    return result.backend, family, finding.kind, finding.tensor, frozenset(clauses)


def timing_headline(timing: Timing) -> str:
    unit = f"{timing.backend} {timing.op} {timing.dtype}"
    return f"{unit}, {timing.passes} on {timing.workload}: {timing.note}"


def explanation(result: Result, finding: Finding) -> Iterator[Line]:
    if detail := finding.message.partition("\n")[2]:
        yield Line(detail)
    if finding.when:
        yield Line(f"  Only when {finding.when}", "bold")
    for hint in finding.hints:
        if not hint.startswith(f"{finding.tensor} "):
            hint = hint[:1].upper() + hint[1:]
        yield Line(f"  {hint}.", "bold")
    if finding.earlier:
        count = len(finding.earlier)
        calls = f"{count} earlier {'call' if count == 1 else 'calls'}"
        yield Line(f"  It passes in a fresh process, and fails after {calls}:", "bold")
        for earlier in finding.earlier[:_MOST_LISTED]:
            yield Line(f"    {_difference(earlier, finding.case)}")
    share = f"{finding.count} of {max(result.cases, finding.count)} cases"
    yield Line(f"  {share} failed like this. {_which_case(finding)}:")
    for name, tensor in finding.case.tensors.items():
        yield Line(_tensor_text(name, tensor))
    if distinct_items := finding.case.distinct_items:
        yield Line(f"    Their items repeat along {' and '.join(distinct_items)}, to these sizes:")
    variables = (f"{name}={value!r}" for name, value in finding.case.variables.items())
    yield Line(f"    {', '.join(variables)}")
    if finding.element:
        copy = ", there or in a repeat" if distinct_items else ""
        yield Line(f"  {_element_text(finding.tensor, finding.element)}{copy}", "bold")
    if output := finding.output.strip():
        yield Line(f"  The backend printed:\n{textwrap.indent(output, '    ')}")


def _which_case(finding: Finding) -> str:
    if finding.earlier:
        return "One of them"
    if finding.repeats:
        return "The smallest"
    return "This one did not fail when run again, alone or after the same calls"


def script_title(finding: Finding) -> str:
    if finding.reproduced is None:
        return "To reproduce it without convspec (this script has not been run to its end)"
    if finding.reproduced:
        return "To reproduce it without convspec"
    return (
        "This script makes the same calls, but did not fail when it was run; try `convspec replay`"
    )


def reproducer(finding: Finding) -> Iterator[Line]:
    if len(finding.script) > _LONGEST_SCRIPT:
        yield Line("  The script that reproduces it is too long to show; the JSON report has it.")
    else:
        yield Line(f"  {script_title(finding)}:\n")
        yield Line(finding.script.rstrip(), "cyan")


def known_failure_entries(results: Iterable[Result]) -> str:
    """YAML that would excuse the new findings. Very long entries are left to --write-known."""
    shown: list[EntryData] = []
    too_long = 0
    for finding in chain.from_iterable(map(new_findings, results)):
        entries = [_shortened(entry) for entry in finding.entries]
        if all(len(entry.get("cases", "")) <= _LONGEST_CASE_LIST for entry in entries):
            shown += [entry for entry in entries if entry not in shown]
        else:
            too_long += 1
    text = as_yaml(shown, _NO_FOLDING)
    if too_long:
        text += (
            f"# {too_long} of the findings need a long list of cases. "
            "--write-known FILE writes entries for all.\n"
        )
    return text


def _shortened(entry: EntryData) -> EntryData:
    """A condition stands for the cases that failed, so only those that passed need listing."""
    if "when" not in entry:
        return entry
    cases = str(entry.get("cases", "")).split()
    passed = " ".join(case for case in cases if case.endswith(PASSED))
    return {key: value for key, value in (entry | {"cases": passed}).items() if value}


def failure_text(result: Result) -> str:
    """All that is wrong with one result, as plain text."""
    lines = []
    for finding in new_findings(result):
        lines.append(finding_headline(result, finding))
        lines += [line.text for line in (*explanation(result, finding), *reproducer(finding))]
        lines.append("")
    return printable("\n".join([*lines, ENTRIES_INTRODUCTION, known_failure_entries([result])]))


def _difference(earlier: StoredCase, case: StoredCase) -> str:
    """An earlier call, told by how it differs from the failing one."""
    parts = [
        f"{name}={value!r}"
        for name, value in earlier.variables.items()
        if value != case.variables.get(name)
    ]
    if earlier.dtype != case.dtype:
        parts.append(earlier.dtype)
    parts += [f"no {name}" for name in case.tensors if name not in (*earlier.tensors, GRAD)]
    for name, tensor in earlier.tensors.items():
        ours = case.tensors.get(name)
        if ours is None and name != GRAD:
            parts.append(f"{name} given")
        elif ours and ours.shape == tensor.shape:
            if ours.values != tensor.values:
                parts.append(f"other values in {name}")
            if ours.layout != tensor.layout:
                parts.append(f"{name} {tensor.layout}")
    function = earlier.op + BACKWARD if earlier.has_backward else earlier.op
    return f"{function} with {', '.join(parts) or 'the same arguments'}"


def _number(value: object) -> str:
    return format(value, _DIGITS)


def _tensor_text(name: str, tensor: StoredTensor) -> str:
    layout = "" if tensor.layout == CONTIGUOUS else f", {tensor.layout}"
    values = np.reshape(tensor.values, tensor.shape)
    if values.size > _LONGEST_REPEATED_LIST and (values == values.flat[0]).all():
        text = f"all {_number(values.flat[0])}"
    else:
        text = np.array2string(
            values, threshold=_MOST_ELEMENTS, separator=", ", formatter={"all": _number}
        )
    return f"    {name} {tensor.shape}{layout} = {' '.join(text.split())}"


def _element_text(name: str | None, element: Element) -> str:
    places = [f"{name}{list(index)}" for index in (element.index, *element.also)]
    if len(places) > _MOST_LISTED:
        places[_MOST_LISTED:] = ["..."]
    expected = " or ".join(map(_number, (element.expected, *element.alternatives)))
    if element.slack:
        lowest = element.expected - element.slack
        highest = element.expected + element.slack
        expected = f"{_number(lowest)} to {_number(highest)}"
    observed = _number(element.observed)
    difference = abs(element.observed - element.expected)
    if difference < _CLOSE * abs(element.expected):
        observed += f", off by {difference:.2g}"
    figures = f"expected {expected}, observed {observed}, bound {element.bound:.2g}"
    return f"{' + '.join(places)}: {figures}"

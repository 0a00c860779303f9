"""The words for one failure, which every format shares."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from convspec.conformance.cases.stored import StoredCase, StoredTensor
from convspec.conformance.judging.comparison import Element
from convspec.conformance.known.entries import PASSED
from convspec.conformance.report.model import Finding, Result, Timing
from convspec.conformance.triage.entries import as_yaml
from convspec.spec.text import printable

_LONGEST_SCRIPT = 6000
_MOST_ELEMENTS = 64
_MOST_EARLIER = 8
_LONGEST_CASE_LIST = 1500

Line = tuple[str, str]
"""Text, and its style in a terminal."""


def new_findings(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.known is None]


def headline(result: Result, finding: Finding) -> str:
    return f"{result.backend} {result.op} {result.dtype}: {finding.message.partition(chr(10))[0]}"


def timing_headline(timing: Timing) -> str:
    return f"{timing.backend} {timing.op} {timing.dtype}, {timing.passes} on {timing.workload}: {timing.note}"


def explanation(result: Result, finding: Finding) -> Iterator[Line]:
    if detail := finding.message.partition("\n")[2]:
        yield detail, ""
    if finding.when:
        yield f"  Only when {finding.when}", "bold"
    for hint in finding.hints:
        yield f"  {hint if hint.startswith(f'{finding.tensor} ') else hint[:1].upper() + hint[1:]}.", "bold"
    which = "The smallest" if finding.repeats else "This one did not fail when run again, alone or after the same calls"
    if finding.earlier:
        calls = f"{len(finding.earlier)} earlier call{'s' * (len(finding.earlier) > 1)}"
        yield f"  It passes in a fresh process, and fails after {calls}:", "bold"
        for earlier in finding.earlier[:_MOST_EARLIER]:
            yield f"    {_difference(earlier, finding.case)}", ""
        which = "One of them"
    yield f"  {finding.count} of {max(result.cases, finding.count)} cases failed like this. {which}:", ""
    for name, tensor in finding.case.tensors.items():
        yield _tensor_text(name, tensor), ""
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in finding.case.variables.items()}
    yield "    " + ", ".join(f"{name}={value!r}" for name, value in values.items()), ""
    if finding.element:
        yield "  " + _element_text(finding.tensor, finding.element), "bold"
    if finding.output.strip():
        yield "  The backend printed:\n" + textwrap.indent(finding.output.strip(), "    "), ""


def script_title(finding: Finding) -> str:
    if finding.reproduced is None:
        return "To reproduce it without convspec (this script has not been run to its end)"
    if finding.reproduced:
        return "To reproduce it without convspec"
    return "This script makes the same calls, but did not fail when it was run; try `convspec replay`"


def reproducer(finding: Finding) -> Iterator[Line]:
    if len(finding.script) > _LONGEST_SCRIPT:
        yield "  The script that reproduces it is too long to show; the JSON report has it.", ""
    else:
        yield f"  {script_title(finding)}:\n", ""
        yield finding.script.rstrip(), "cyan"


def known_failure_entries(results: Iterable[Result]) -> str:
    """YAML that would excuse the new findings. Entries that are too long to show are left to --write-known."""
    shown: list[dict[str, Any]] = []
    too_long = 0
    for finding in (finding for result in results for finding in new_findings(result)):
        entries = [_shortened(entry) for entry in finding.entries]
        if all(len(entry.get("cases", "")) <= _LONGEST_CASE_LIST for entry in entries):
            shown += [entry for entry in entries if entry not in shown]
        else:
            too_long += 1
    remark = f"# {too_long} of the findings need a long list of cases. --write-known FILE writes entries for all.\n"
    return as_yaml(shown, width=10_000) + remark * bool(too_long)


def _shortened(entry: dict[str, Any]) -> dict[str, Any]:
    """A condition stands for the cases that failed, so only those that meet it and passed need listing."""
    if "when" not in entry:
        return entry
    passed = " ".join(case for case in str(entry.get("cases", "")).split() if case.endswith(PASSED))
    return {key: value for key, value in (entry | {"cases": passed}).items() if value}


ENTRIES_INTRODUCTION = "To pass until this is fixed, put these known failures in a file and give it as --known:"


def failure_text(result: Result) -> str:
    """All that is wrong with one result, as plain text."""
    lines = []
    for finding in new_findings(result):
        lines += [headline(result, finding)]
        lines += [text for text, _ in (*explanation(result, finding), *reproducer(finding))] + [""]
    return printable("\n".join([*lines, ENTRIES_INTRODUCTION, known_failure_entries([result])]))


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

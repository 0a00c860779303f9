"""Words a fault as the report's finding, with known-failure entries that cover it alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from convspec.conformance.cases.conditions import holds_in
from convspec.conformance.cases.stored import StoredCase
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.requests import failing_request
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.entries import PASSED, EntryData
from convspec.conformance.report.model import ErrorMap, Finding
from convspec.conformance.reproducers.testing import Reproduction, Script, plain_script
from convspec.conformance.triage.faults import Fault
from convspec.conformance.triage.hints import hints_for
from convspec.spec.language.values import Scope

_REASON = "Not fixed yet."


class SentCase(NamedTuple):
    """What is kept of each case, so that an entry can list those that passed."""

    digest: str
    scope: Scope


def finding_of(runner: Runner, reproduction: Reproduction, script: Script) -> Finding:
    """For a single failure."""
    case = reproduction.case
    failure = reproduction.failure
    return Finding(
        kind=failure.kind,
        tensor=failure.tensor,
        message=failure.message,
        element=failure.element,
        case=StoredCase.of(failing_request(runner.backend, case, failure), case),
        earlier=[StoredCase.of(call) for call in reproduction.earlier],
        error_map=ErrorMap.of([failure.pattern]),
        output=failure.output,
        script=script.text,
        reproduced=script.failed,
    )


def finding_of_fault(runner: Runner, fault: Fault, sent: Sequence[SentCase] = ()) -> Finding:
    reproduction = Reproduction(fault.case, fault.failure, fault.earlier)
    finding = finding_of(runner, reproduction, fault.script or plain_script(runner, reproduction))
    finding.count = fault.count
    finding.repeats = fault.repeats
    finding.when = fault.condition or None
    if fault.excuse:
        finding.known = fault.excuse.entry.reason
        finding.error_map = None
    else:
        finding.hints = hints_for(fault)
        finding.entries = list(_entries(fault, runner.backend.name, sent))
        finding.error_map = ErrorMap.of(fault.patterns) or finding.error_map
    return finding


def _entries(fault: Fault, backend: str, sent: Sequence[SentCase]) -> Iterator[EntryData]:
    """One for the fault's own result, and one for each gradient that went wrong with it.

    Each lists the cases that failed and how, so that on those cases any second fault shows. A
    condition extends it to the cases of other seeds. Without one, it covers the listed cases alone.
    """
    operator = fault.case.operator
    when = fault.condition
    failures: dict[tuple[str, str | None], dict[str, Failure]] = {}
    trials = [each for each in fault.members if each.is_trial]
    for member in [each for each in fault.members if not each.is_trial] or trials:
        for failure in (member.failure, *member.also_wrong):
            failures.setdefault(failure.signature, {})[member.case.digest] = failure
    covered = []
    if when and fault.may_be_steady:
        covered = [each.digest for each in sent if holds_in(when, operator, each.scope)]
    demands: list[str] = []
    if fault.case.demand != "conform":
        demands = sorted({member.case.demand for member in fault.members})
    for (kind, tensor), by_case in failures.items():
        fresh = (each.failure for each in trials if each.failure.tensor == tensor)
        seen = [*by_case.values(), *fresh]
        entry: EntryData = {
            "op": operator.name,
            "backend": backend,
            "dtype": fault.case.precision.name,
            "kind": kind,
            "tensor": tensor or "",
            "when": when,
            "demand": demands,
            "observed": _symptoms(seen) if kind == "value" else [],
            "raises": sorted({failure.raised for failure in seen if failure.raised}),
            "reason": _REASON,
            "cases": _listing(covered, by_case, fault.may_be_steady),
        }
        yield {key: value for key, value in entry.items() if value}


def _symptoms(failures: Iterable[Failure]) -> list[str]:
    seen = {symptom for each in failures if each.pattern for symptom in each.pattern.symptoms}
    # Another seed's cases may be small enough for a few NaN to fill them.
    return sorted({"finite", *("nan" if each == "partly_nan" else each for each in seen)})


def _listing(covered: Iterable[str], failures: Mapping[str, Failure], is_steady: bool) -> str:
    words = {digest: f"{digest}:{PASSED}" for digest in covered}
    for digest, failure in failures.items():
        pattern = failure.pattern if is_steady else None
        words[digest] = f"{digest}:{pattern.fingerprint}" if pattern else digest
    return " ".join(words.values())

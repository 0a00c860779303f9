"""Sorts one backend's failures on one operator and dtype into distinct faults."""

from collections import Counter
from collections.abc import Callable, Sequence

from convspec.conformance.case import Case
from convspec.conformance.investigation import Fault, Investigator, Occurrence
from convspec.conformance.judge import Failure
from convspec.conformance.known import KnownFailure
from convspec.conformance.protocol import Request
from convspec.conformance.report import ErrorMap, Finding
from convspec.conformance.reproducer import write_script
from convspec.conformance.sizing import cost
from convspec.conformance.stored import StoredCase
from convspec.conformance.subject import Subject, is_backward

_MOST_PENDING = 300
_MOST_FAULTS = 4

Key = KnownFailure | tuple[str, str | None, str]
"""Failures under different keys are never the same fault."""


class Findings:
    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._counts: Counter[Key] = Counter()
        self._pending: dict[Key, list[Occurrence]] = {}
        self._faults: dict[Key, list[Fault]] = {}
        self.on_new: Callable[[Occurrence], None] = lambda occurrence: None
        """Told at once of each failure that no fault so far explains."""

    def __bool__(self) -> bool:
        return bool(self._counts)

    @property
    def are_all_known(self) -> bool:
        return all(isinstance(key, KnownFailure) for key in self._counts)

    def add(self, occurrence: Occurrence) -> None:
        case = occurrence.case
        key = occurrence.excuse or (
            *occurrence.failure.signature,
            case.about if case.demand == "refuse" else case.demand,
        )
        self._counts[key] += 1
        if not self._hand_over(occurrence, self._faults.get(key, ())):
            pending = self._pending.setdefault(key, [])
            pending.append(occurrence)
            if len(pending) > _MOST_PENDING:
                pending.remove(max(pending, key=_size))
            self.on_new(occurrence)

    @property
    def has_news(self) -> bool:
        return bool(self._pending)

    def foresees_a_hang(self, case: Case) -> bool:
        faults = (fault for faults in self._faults.values() for fault in faults)
        return any(fault.failure.kind == "timeout" and fault.may_explain(case) for fault in faults)

    def investigate(self) -> None:
        """Every kind of failure gets a first look before any gets a second."""
        while self._pending:
            keys = list(self._pending)
            for number, key in enumerate(keys):
                self._take_one(key, share=1 / (len(keys) - number))

    def _take_one(self, key: Key, share: float) -> None:
        pending, faults = self._pending[key], self._faults.setdefault(key, [])
        if faults and (len(faults) >= _MOST_FAULTS or not self._investigator.has_time):
            faults[-1].admit(*pending)
            pending.clear()
        else:
            first = min(pending, key=_size)
            fault = self._investigator.examine(first, faults, share)
            pending.remove(first)
            if same := next((other for other in faults if other.is_like(fault)), None):
                same.absorb(fault)
            else:
                faults.append(fault)
            pending[:] = [occurrence for occurrence in pending if not self._hand_over(occurrence, faults)]
        if not pending:
            del self._pending[key]

    @staticmethod
    def _hand_over(occurrence: Occurrence, faults: Sequence[Fault]) -> bool:
        if fault := next((fault for fault in faults if fault.may_explain(occurrence.case)), None):
            fault.admit(occurrence)
        return fault is not None

    def report(self) -> list[Finding]:
        findings = []
        for key, count in self._counts.items():
            # Ctrl-C may have come before the investigation.
            faults = self._faults.get(key) or [Fault.of(min(self._pending[key], key=_size))]
            uncounted = count - sum(fault.count for fault in faults)
            findings += [self._finding(fault, uncounted * (fault is faults[0])) for fault in faults]
        return findings

    def _finding(self, fault: Fault, uncounted: int) -> Finding:
        subject, case, failure, excuse = self._investigator.subject, fault.case, fault.failure, fault.members[0].excuse
        finding = finding_of(subject, case, failure, fault.earlier)
        finding.count, finding.repeats, finding.when = fault.count + uncounted, fault.repeats, fault.condition()
        finding.hints, finding.known = ([], excuse.entry.reason) if excuse else (fault.hints(), None)
        finding.error_map = None if excuse else ErrorMap.of(member.failure.spread for member in fault.members)
        return finding


def finding_of(subject: Subject, case: Case, failure: Failure, earlier: Sequence[Request] = ()) -> Finding:
    request, before = subject.request(case, is_backward(failure, case)), list(earlier)
    if before and is_backward(failure, case) and not case.backward_first:
        before.append(subject.request(case))
    return Finding(
        kind=failure.kind,
        tensor=failure.tensor,
        message=failure.message,
        element=failure.element,
        case=StoredCase.of(request, case),
        earlier=[StoredCase.of(call) for call in earlier],
        error_map=ErrorMap.of([failure.spread]),
        output=failure.output,
        script=write_script(subject.description, case, request, failure, before),
    )


def _size(occurrence: Occurrence) -> int:
    return cost(occurrence.case.call) if occurrence.case.is_judged else 0

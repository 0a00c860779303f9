"""Sorts one backend's failures on one operator and dtype into distinct faults."""

from collections import Counter
from collections.abc import Sequence

from convspec.conformance.investigation import Fault, Investigator, Occurrence
from convspec.conformance.known import KnownFailure
from convspec.conformance.report import Finding, StoredCase
from convspec.conformance.reproducer import write_script
from convspec.conformance.sizing import cost

_MOST_KEPT = 300
_MOST_FAULTS = 4

Key = KnownFailure | tuple[str, str | None, str]
"""Failures under different keys are never the same fault."""


class Findings:
    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._counts: Counter[Key] = Counter()
        self._pending: dict[Key, list[Occurrence]] = {}
        self._faults: dict[Key, list[Fault]] = {}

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
        if self._counts[key] <= _MOST_KEPT:
            self._pending.setdefault(key, []).append(occurrence)

    def investigate(self) -> None:
        """Every kind of failure gets a first look before any gets a second."""
        while self._pending:
            keys = list(self._pending)
            for number, key in enumerate(keys):
                self._take_one(key, share=1 / (len(keys) - number))

    def _take_one(self, key: Key, share: float) -> None:
        pending, faults = self._pending[key], self._faults.setdefault(key, [])
        self._hand_out(pending, faults)
        if pending and faults and (len(faults) >= _MOST_FAULTS or not self._investigator.has_time):
            faults[-1].members += pending
            pending.clear()
        if pending:
            first = min(pending, key=_size)
            fault = self._investigator.examine(first, faults, share)
            pending.remove(first)
            if same := next((other for other in faults if other.is_like(fault)), None):
                same.absorb(fault)
            else:
                faults.append(fault)
            self._hand_out(pending, faults)
        if not pending:
            del self._pending[key]

    @staticmethod
    def _hand_out(pending: list[Occurrence], faults: Sequence[Fault]) -> None:
        for occurrence in list(pending):
            if fault := next((fault for fault in faults if fault.may_explain(occurrence.case)), None):
                fault.members.append(occurrence)
                pending.remove(occurrence)

    def report(self) -> list[Finding]:
        findings = []
        for key, count in self._counts.items():
            # Ctrl-C may have come before the investigation.
            faults = self._faults.get(key) or [Fault.of(min(self._pending[key], key=_size))]
            uncounted = count - sum(len(fault.members) for fault in faults)
            findings += [self._finding(fault, uncounted * (fault is faults[0])) for fault in faults]
        return findings

    def _finding(self, fault: Fault, uncounted: int) -> Finding:
        subject, case, failure, excuse = self._investigator.subject, fault.case, fault.failure, fault.members[0].excuse
        is_backward = failure.tensor is not None and failure.tensor not in case.call.operator.spec.outputs
        request, before = subject.request(case, is_backward), list(fault.earlier)
        if before and is_backward and not case.backward_first:
            before.append(subject.request(case))
        return Finding(
            kind=failure.kind,
            tensor=failure.tensor,
            message=failure.message,
            element=failure.element,
            case=StoredCase.of(request, case),
            earlier=[StoredCase.of(earlier) for earlier in fault.earlier],
            count=len(fault.members) + uncounted,
            repeats=fault.repeats,
            when=fault.condition(),
            hints=[] if excuse else fault.hints(),
            known=excuse.entry.reason if excuse else None,
            output=failure.output,
            script=write_script(subject.description, case, request, failure, before),
        )


def _size(occurrence: Occurrence) -> int:
    return cost(occurrence.case.call) if occurrence.case.is_judged else 0

"""Sorts one backend's failures on one operator and dtype into distinct faults."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.stored import StoredCase
from convspec.conformance.judging.outcome import tries_needed
from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.report.model import ErrorMap, Finding
from convspec.conformance.runs.counts import Sent
from convspec.conformance.triage.entries import entries_for
from convspec.conformance.triage.faults import MOST_MEMBERS, Fault, Occurrence
from convspec.conformance.triage.investigation import Investigator
from convspec.conformance.triage.reproducer import Scene, Script, plain_script, tested_script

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
            if len(pending) > MOST_MEMBERS:
                pending.remove(max(pending, key=_size))
            self.on_new(occurrence)

    @property
    def has_news(self) -> bool:
        return bool(self._pending)

    def foresees_a_hang(self, case: Case) -> bool:
        faults = (fault for faults in self._faults.values() for fault in faults)
        return any(fault.failure.kind == "timeout" and fault.may_explain(case) for fault in faults)

    def investigate(self, cases: int, deadline: float = inf) -> None:
        """Every kind of failure gets a first look before any gets a second. `cases` is how many have run."""
        investigator = self._investigator
        investigator.begin(deadline)
        while self._pending:
            for key in list(self._pending):
                self._take_one(key)
        faults = [fault for faults in self._faults.values() for fault in faults if not fault.excuse]
        new = [fault for fault in faults if fault.script is None]
        # Testing what will be said has an allowance of its own, so that a long search cannot use it up.
        investigator.begin(deadline)
        investigator.conclude(new, faults)
        for fault in new:
            tries = 1 if fault.repeats else tries_needed(False, fault.count, cases)
            scene = Scene(fault.case, fault.failure, fault.earlier, tries, investigator.short_timeout())
            fault.script = tested_script(investigator.subject, scene, investigator.seconds)

    def _take_one(self, key: Key) -> None:
        pending, faults = self._pending[key], self._faults.setdefault(key, [])
        if faults and (len(faults) >= _MOST_FAULTS or not self._investigator.has_room()):
            faults[-1].admit(pending)
            pending.clear()
        else:
            first = min(pending, key=_size)
            fault = self._investigator.examine(first, faults)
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
            fault.admit([occurrence])
        return fault is not None

    def report(self, sent: Sequence[Sent] = ()) -> list[Finding]:
        findings = []
        for key, count in self._counts.items():
            # Ctrl-C may have come before the investigation.
            faults = self._faults.get(key) or [Fault.of(min(self._pending[key], key=_size))]
            uncounted = count - sum(fault.count for fault in faults)
            findings += [self._finding(fault, uncounted * (fault is faults[0]), sent) for fault in faults]
        return findings

    def _finding(self, fault: Fault, uncounted: int, sent: Sequence[Sent]) -> Finding:
        subject, scene = self._investigator.subject, Scene(fault.case, fault.failure, fault.earlier)
        finding = finding_of(subject, scene, fault.script or plain_script(subject, scene))
        finding.count, finding.repeats = fault.count + uncounted, fault.repeats
        finding.when = " and ".join(fault.clauses()) or None
        if fault.excuse:
            finding.known, finding.error_map = fault.excuse.entry.reason, None
        else:
            finding.hints, finding.entries = fault.hints(), entries_for(fault, subject.name, sent)
            finding.error_map = ErrorMap.of(member.failure.spread for member in fault.members)
        return finding


def finding_of(subject: Subject, scene: Scene, script: Script) -> Finding:
    failure = scene.failure
    return Finding(
        kind=failure.kind,
        tensor=failure.tensor,
        message=failure.message,
        element=failure.element,
        case=StoredCase.of(subject.request(scene.case, failure.wanted, failure.usage), scene.case),
        earlier=[StoredCase.of(call) for call in scene.earlier],
        error_map=ErrorMap.of([failure.spread]),
        output=failure.output,
        script=script.text,
        reproduced=script.failed,
    )


def _size(occurrence: Occurrence) -> int:
    return cost(occurrence.case.call) if occurrence.case.is_judged else 0

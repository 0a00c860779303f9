"""Sorts a case's failures into new ones, known ones, and those that follow from another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.failure import Failure, FailureKind
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.worker.protocol import Request


@dataclass(frozen=True)
class SortedFailure:
    failure: Failure
    excuse: KnownFailure | None
    also_wrong: tuple[Failure, ...] = ()
    """The gradients that are wrong in the same way. They are most likely the same fault."""


def excuse_for(
    known: Sequence[KnownFailure],
    runner: Runner,
    case: Case,
    failure: Failure,
    sample: Case | None = None,
) -> KnownFailure | None:
    """The entry that covers a failure. A sample stands in for a case too large to run again."""
    for entry in known:
        if not (entry.applies_to(case) and entry.describes(case, failure)):
            continue
        control = entry.control(sample or case, failure)
        if control is None:
            return entry
        is_unpoisoned = control.has_zeroed_heap and not case.has_zeroed_heap
        if is_unpoisoned:
            # A library may keep scratch memory from call to call, with the poison in it.
            runner.worker.stop()
        # Without its poison, memory that was never written is still wrong, and the same entry may
        # allow for that.
        others = [other for other in known if other is not entry or is_unpoisoned]
        if _passes_control(others, runner, control, failure):
            return entry
    return None


def _passes_control(
    known: Sequence[KnownFailure], runner: Runner, control: Case, failure: Failure
) -> bool:
    outcome = runner.run(control, with_gradients=bool(failure.wanted))
    if outcome.why_silent_on(failure.tensor):
        return False
    # A crash in the control is no sign that the values are right.
    left = (
        again
        for again in outcome.failures
        if again.tensor == failure.tensor or again.kind != "value"
    )
    return all(excuse_for(known, runner, control, again) for again in left)


class FailureSorter:
    def __init__(self, runner: Runner, known: Sequence[KnownFailure]) -> None:
        self._runner = runner
        self._known = known
        self._risky: WeakKeyDictionary[Request, KnownFailure] = WeakKeyDictionary()
        """The calls that a known crash covers. One that returned may have damaged the heap."""

    def entries_for(self, case: Case) -> list[KnownFailure]:
        return [entry for entry in self._known if entry.applies_to(case)]

    def sort(
        self, case: Case, outcome: Outcome, history: Sequence[Request] = ()
    ) -> list[SortedFailure]:
        """`history` holds the calls that the same process had made before."""
        for known in self._known:
            if "crash" in known.entry.kind and known.applies_to(case):
                self._risky.update(dict.fromkeys(outcome.requests, known))
        excuses = [self._excuse(case, failure, history) for failure in outcome.failures]
        if any(excuse and "crash" in excuse.entry.kind for excuse in excuses):
            self._runner.worker.stop()
        return _with_gradients_grouped(map(SortedFailure, outcome.failures, excuses))

    def _excuse(
        self, case: Case, failure: Failure, history: Sequence[Request]
    ) -> KnownFailure | None:
        excuse = excuse_for(self._known, self._runner, case, failure)
        if excuse is None and failure.kind == "crash":
            return self._earlier_crash_to_blame(case, history)
        return excuse

    def _earlier_crash_to_blame(
        self, case: Case, history: Sequence[Request]
    ) -> KnownFailure | None:
        """A known crash, if this case crashes only in a process that made the calls it covers."""
        risky = [self._risky[call] for call in history if call in self._risky]
        if not risky:
            return None
        self._runner.restart_with(call for call in history if call not in self._risky)
        return None if self._runner.run(case).has_failure("crash") else risky[-1]


def _with_gradients_grouped(failures: Iterable[SortedFailure]) -> list[SortedFailure]:
    """A new failure of a backward call joins a new one of its kind in a forward call."""
    grouped: list[SortedFailure] = []
    leaders: dict[FailureKind, int] = {}
    for each in failures:
        kind = each.failure.kind
        if not each.excuse and each.failure.wanted and kind in leaders:
            leader = grouped[leaders[kind]]
            grouped[leaders[kind]] = replace(leader, also_wrong=(*leader.also_wrong, each.failure))
            continue
        if not each.excuse and not each.failure.wanted:
            leaders.setdefault(kind, len(grouped))
        grouped.append(each)
    return grouped

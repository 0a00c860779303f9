"""Runs a case on a backend, and sorts its failures into new ones, known ones, and those that follow from another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.entries import KnownFailure, excuse_for
from convspec.conformance.worker.protocol import Request


@dataclass
class Sorted:
    failure: Failure
    excuse: KnownFailure | None
    followers: list[Failure] = field(default_factory=list)
    """The gradients that are wrong in the same way. They are most likely the same fault."""


class Excuser:
    def __init__(self, subject: Subject, known: Sequence[KnownFailure]) -> None:
        self._subject, self._known = subject, known
        self._risky: WeakKeyDictionary[Request, KnownFailure] = WeakKeyDictionary()
        """The calls that a known crash covers. One that returned may still have damaged the heap."""

    def entries_for(self, case: Case) -> list[KnownFailure]:
        return [entry for entry in self._known if entry.applies_to(case)]

    def sort(self, case: Case, trial: Trial, history: Sequence[Request] = ()) -> list[Sorted]:
        """`history` holds the calls that the same process had made before."""
        for entry in (entry for entry in self._known if "crash" in entry.entry.kind and entry.applies_to(case)):
            self._risky.update(dict.fromkeys(trial.requests, entry))
        failures: list[Sorted] = []
        for failure in trial.failures:
            excuse = excuse_for(self._known, self._subject, case, failure) or self._aftermath(case, failure, history)
            leaders = (s for s in failures if not (s.excuse or s.failure.wanted) and s.failure.kind == failure.kind)
            if failure.wanted and not excuse and (leader := next(leaders, None)):
                leader.followers.append(failure)
            else:
                failures.append(Sorted(failure, excuse))
        if any(each.excuse and "crash" in each.excuse.entry.kind for each in failures):
            self._subject.worker.stop()
        return failures

    def _aftermath(self, case: Case, failure: Failure, history: Sequence[Request]) -> KnownFailure | None:
        """The known crash to blame, if this case crashes only in a process that made the calls it covers."""
        risky = [self._risky[call] for call in history if call in self._risky] if failure.kind == "crash" else []
        if not risky:
            return None
        self._subject.repeat([call for call in history if call not in self._risky])
        return None if any(again.kind == "crash" for again in self._subject.run(case).failures) else risky[-1]

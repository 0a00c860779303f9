"""Sorts one backend's failures on one operator and dtype into distinct faults."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.judging.failure import FailureKind
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.triage.faults import MOST_MEMBERS, Fault, Occurrence
from convspec.conformance.triage.investigation import investigate
from convspec.conformance.triage.reruns import Rerunner

# Of one kind. Past this, further ones are more likely the same fault, badly diagnosed.
_MOST_FAULTS = 4
# For all the faults of an operator and dtype: three or so get their full share.
_STEPS = 5000


class _Kind(NamedTuple):
    kind: FailureKind
    tensor: str | None
    demand: str


_Key = KnownFailure | _Kind
"""Failures under different keys are never the same fault."""


def _key_of(occurrence: Occurrence) -> _Key:
    case = occurrence.case
    # Each broken rule that a backend accepts is a fault of its own.
    demand = case.about if case.demand == "refuse" else case.demand
    return occurrence.excuse or _Kind(occurrence.failure.kind, occurrence.failure.tensor, demand)


class FailureLog:
    def __init__(self) -> None:
        self._counts: Counter[_Key] = Counter()
        self._unexplained: dict[_Key, list[Occurrence]] = {}
        self._faults: dict[_Key, list[Fault]] = {}

    @property
    def has_new_failures(self) -> bool:
        return any(isinstance(key, _Kind) for key in self._counts)

    @property
    def has_known_failures(self) -> bool:
        return any(isinstance(key, KnownFailure) for key in self._counts)

    @property
    def has_unexplained(self) -> bool:
        return bool(self._unexplained)

    def add(self, occurrence: Occurrence) -> bool:
        """Returns whether it is news, in that no fault so far explains it."""
        key = _key_of(occurrence)
        self._counts[key] += 1
        if self._add_to_its_fault(key, occurrence):
            return False
        unexplained = self._unexplained.setdefault(key, [])
        unexplained.append(occurrence)
        if len(unexplained) > MOST_MEMBERS:
            unexplained.remove(max(unexplained, key=attrgetter("size")))
        return True

    def _add_to_its_fault(self, key: _Key, occurrence: Occurrence) -> bool:
        faults = self._faults.get(key, [])
        for number, fault in enumerate(faults):
            if fault.may_explain(occurrence.case):
                faults[number] = fault.with_members([occurrence])
                return True
        return False

    def foresees_a_hang(self, case: Case) -> bool:
        faults = chain.from_iterable(self._faults.values())
        return any(fault.failure.kind == "timeout" and fault.may_explain(case) for fault in faults)

    def explain(self, domain: Domain, rerunner: Rerunner) -> None:
        """Makes faults of the failures. Each kind gets a first look before any gets a second."""
        may_go_on = rerunner.budget.part(_STEPS)
        while self._unexplained:
            for key in list(self._unexplained):
                faults = self._faults.setdefault(key, [])
                if faults and (len(faults) >= _MOST_FAULTS or not may_go_on()):
                    faults[-1] = faults[-1].with_members(self._unexplained.pop(key))
                else:
                    self._explain_smallest(key, domain, rerunner)

    def _explain_smallest(self, key: _Key, domain: Domain, rerunner: Rerunner) -> None:
        faults = self._faults[key]
        smallest = min(self._unexplained[key], key=attrgetter("size"))
        new = investigate(smallest, faults, domain, rerunner)
        alike = [number for number, fault in enumerate(faults) if fault.is_like(new)]
        if alike:
            faults[alike[0]] = faults[alike[0]].merged_with(new)
        else:
            faults.append(new)
        others = (each for each in self._unexplained[key] if each is not smallest)
        self._unexplained[key] = [each for each in others if not self._add_to_its_fault(key, each)]
        if not self._unexplained[key]:
            del self._unexplained[key]

    def revise(self, revised: Callable[[list[Fault]], list[Fault]]) -> None:
        """Replaces the faults that are not known failures, one for one."""
        groups = [faults for key, faults in self._faults.items() if isinstance(key, _Kind)]
        replacements = iter(revised(list(chain.from_iterable(groups))))
        for faults in groups:
            faults[:] = islice(replacements, len(faults))

    def faults(self) -> list[Fault]:
        faults = []
        for key, count in self._counts.items():
            explained = self._faults.get(key)
            # Ctrl-C may have come before the investigation.
            first, *others = explained or [
                Fault.of(min(self._unexplained[key], key=attrgetter("size")))
            ]
            # Failures that were not kept, or not looked into, count towards the first.
            faults += [replace(first, count=count - sum(each.count for each in others)), *others]
        return faults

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
_STEPS = 7000
# A result's failures join another's fault if this share of them is in its cases, and they are in
# this share of its cases. That is less, as an optional tensor's gradient is in only some.
_SHARED = 0.7
_COVERED = 0.3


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


def _apart_from(
    new: Fault, old: Fault, domain: Domain, rerunner: Rerunner
) -> tuple[Fault, list[Occurrence]] | None:
    """The old fault's condition may have been stretched over some of the new one's cases.

    If the two are distinct without those, this is the old fault anew, and failures still to place.
    """
    if not (new.is_explained and old.is_explained and new.condition and len(old.diagnoses) == 1):
        return None
    own = [each for each in old.members if not new.may_explain(each.case)]
    if not own or any(each.failure.tensor != old.failure.tensor for each in old.members):
        return None
    fault, further = investigate(own, [new], domain, rerunner)
    if not fault.is_explained or fault.is_like(new):
        return None
    return fault, [*(each for each in old.members if each is not own[0]), *further]


def _with_vague_ones_merged(faults: list[Fault]) -> list[Fault]:
    """Without an exact condition for either, nothing shows that two faults are not one."""
    kept: list[Fault] = []
    for fault in faults:
        is_vague = fault.diagnoses and not fault.is_explained
        vague = [n for n, each in enumerate(kept) if each.diagnoses and not each.is_explained]
        same = [n for n in vague if is_vague and not (fault.condition and kept[n].condition)]
        if same:
            kept[same[0]] = kept[same[0]].merged_with(fault)
        else:
            kept.append(fault)
    return kept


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
            for key in sorted(self._unexplained, key=self._counts.__getitem__, reverse=True):
                faults = self._faults.setdefault(key, [])
                if not faults and self._joins_another_result(key):
                    continue
                looks = sum(len(fault.diagnoses) or 1 for fault in faults)
                if faults and (looks >= _MOST_FAULTS or not may_go_on()):
                    faults[-1] = faults[-1].with_members(self._unexplained.pop(key))
                else:
                    self._explain_smallest(key, domain, rerunner)
        for faults in self._faults.values():
            faults[:] = _with_vague_ones_merged(faults)

    def _joins_another_result(self, key: _Key) -> bool:
        """One fault often spoils several results. They then fail in much the same cases.

        A gradient that is wrong along with an output is filed with it, and so shows here only in
        the few cases whose data hid the output's error.
        """
        if not isinstance(key, _Kind):
            return False
        occurrences = self._unexplained[key]
        digests = {each.case.digest for each in occurrences}
        for other, faults in self._faults.items():
            if not isinstance(other, _Kind) or other._replace(tensor=key.tensor) != key:
                continue
            for number, fault in enumerate(faults):
                theirs = {each.case.digest for each in fault.members if not each.is_trial}
                shared = len(digests & theirs)
                is_alike = shared >= _SHARED * len(digests) and shared >= _COVERED * len(theirs)
                is_named = fault.is_explained and key.tensor in fault.also_wrong
                if (is_alike or is_named) and all(
                    fault.may_explain(each.case) for each in occurrences
                ):
                    joined = fault.with_members(occurrences)
                    faults[number] = replace(joined, count=joined.count - shared)
                    self._counts[other] += len(occurrences) - shared
                    del self._counts[key], self._unexplained[key], self._faults[key]
                    return True
        return False

    def _explain_smallest(self, key: _Key, domain: Domain, rerunner: Rerunner) -> None:
        faults = self._faults[key]
        occurrences = sorted(self._unexplained[key], key=attrgetter("is_trial", "size"))
        new, further = investigate(occurrences, faults, domain, rerunner)
        alike = [number for number, fault in enumerate(faults) if fault.is_like(new)]
        if alike and (parted := _apart_from(new, faults[alike[0]], domain, rerunner)):
            faults[alike[0]], returned = parted
            faults.append(new)
            further += returned
        elif alike:
            faults[alike[0]] = faults[alike[0]].merged_with(new)
        else:
            faults.append(new)
        others = [*occurrences[1:], *further]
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
        # One that only a diagnosis met has been seen all the same.
        return [fault if fault.count else replace(fault, count=1) for fault in faults]

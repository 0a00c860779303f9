"""A fault: the failures that seem to have one cause, and all that has been learnt about them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from convspec.conformance import defaults
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.judging.failure import Failure
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.reproducers.testing import Script
from convspec.conformance.triage.diagnosis import Diagnosis, magnitude_clauses
from convspec.conformance.worker.protocol import Request

MOST_MEMBERS = 2 * defaults.CASES
"""A default run's cases, with its laws and strict cases. A fuzzing run must not grow for ever."""


@dataclass(frozen=True, eq=False)
class Occurrence:
    """One failure of one case."""

    recipe: Recipe
    case: Case
    failure: Failure
    excuse: KnownFailure | None = None
    history: Sequence[Request] = ()
    """The calls that the same process had made before."""
    also_wrong: Sequence[Failure] = ()
    """The gradients that were wrong along with an output."""

    @property
    def size(self) -> int:
        return cost(self.case.call) if self.case.is_judged else 0


@dataclass(frozen=True, eq=False)
class Fault:
    case: Case
    failure: Failure
    """The smallest case that shows it, and how that fails."""
    members: tuple[Occurrence, ...]
    count: int = 1
    diagnoses: tuple[Diagnosis, ...] = ()
    earlier: Sequence[Request] = ()
    """The calls that must come first."""
    repeats: bool = True
    remarks: tuple[str, ...] = ()
    """Hints that took calls of their own to find."""
    counterexamples: tuple[Occurrence, ...] = ()
    """Failures among the fresh cases that its condition was tested on."""
    is_steady: bool = False
    """Its cases give the same wrong results each time."""
    script: Script | None = None

    @property
    def may_be_steady(self) -> bool:
        """True until it has been tested, so that an interrupted run writes the narrowest entry."""
        return self.is_steady or self.script is None

    @classmethod
    def of(cls, occurrence: Occurrence) -> "Fault":
        return cls(occurrence.case, occurrence.failure, (replace(occurrence, history=()),))

    @property
    def excuse(self) -> KnownFailure | None:
        return self.members[0].excuse

    @property
    def stands_alone(self) -> bool:
        """Whether its case has right values, and shows the fault each time with no earlier call."""
        return self.case.is_judged and self.repeats and not self.earlier

    def may_explain(self, case: Case) -> bool:
        return not self.diagnoses or any(each.may_explain(case) for each in self.diagnoses)

    def is_like(self, newer: "Fault") -> bool:
        if newer.earlier or not newer.repeats:
            return False
        ours = self._causes()
        theirs = newer._causes()
        if not theirs or self.clauses() == newer.clauses():
            return True
        return bool(ours) and (ours <= theirs or theirs <= ours)

    def _causes(self) -> set[str]:
        return self.diagnoses[0].causes if self.diagnoses else set()

    def with_members(self, occurrences: Sequence[Occurrence]) -> "Fault":
        # Nothing more is worked out about a known failure, so its cases are only counted.
        room = 0 if self.excuse else MOST_MEMBERS - len(self.members)
        kept = [replace(occurrence, history=()) for occurrence in occurrences[:room]]
        return replace(self, members=(*self.members, *kept), count=self.count + len(occurrences))

    def merged_with(self, newer: "Fault") -> "Fault":
        return replace(self.with_members(newer.members), diagnoses=self.diagnoses + newer.diagnoses)

    def with_remarks(self, remarks: Iterable[str]) -> "Fault":
        return replace(self, remarks=(*self.remarks, *remarks))

    def clauses(self) -> list[str]:
        """What every failing case meets."""
        failing = [self.case, *(each.case for each in (*self.members, *self.counterexamples))]
        diagnosed = self.diagnoses[0].clauses(failing) if self.diagnoses else []
        return [*diagnosed, *magnitude_clauses(failing)]

    @property
    def condition(self) -> str:
        return " and ".join(self.clauses())

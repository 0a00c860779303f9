"""A fault: the failures that seem to have one cause, and all that has been learnt about them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.triage import hints as symptoms
from convspec.conformance.triage.diagnosis import Diagnosis, magnitudes
from convspec.conformance.triage.reproducer import Script
from convspec.conformance.worker.protocol import Request

# As many as a default run has cases, and then some for laws and strict cases. A fuzzing run must not grow.
MOST_MEMBERS = 600


@dataclass(frozen=True, eq=False)
class Occurrence:
    recipe: Recipe
    case: Case
    failure: Failure
    excuse: KnownFailure | None
    history: Sequence[Request] = ()
    """The calls that the same process had made before."""
    followers: Sequence[Failure] = ()
    """The gradients that were wrong along with an output."""


@dataclass
class Fault:
    case: Case
    failure: Failure
    members: list[Occurrence]
    diagnoses: list[Diagnosis] = field(default_factory=list)
    earlier: Sequence[Request] = ()
    repeats: bool = True
    remarks: list[str] = field(default_factory=list)
    """Hints that took calls of their own to find."""
    count: int = 1
    strays: list[Occurrence] = field(default_factory=list)
    """Failures among the fresh cases that its condition was tested on."""
    is_steady: bool = False
    """Its cases give the same wrong results each time."""
    script: Script | None = None

    @classmethod
    def of(cls, occurrence: Occurrence) -> "Fault":
        return cls(occurrence.case, occurrence.failure, [replace(occurrence, history=())])

    @property
    def excuse(self) -> KnownFailure | None:
        return self.members[0].excuse

    def may_explain(self, case: Case) -> bool:
        return not self.diagnoses or any(diagnosis.may_explain(case) for diagnosis in self.diagnoses)

    def is_like(self, other: "Fault") -> bool:
        if other.earlier or not other.repeats:
            return False
        ours, theirs = (fault.diagnoses[0].causes if fault.diagnoses else set() for fault in (self, other))
        return not theirs or self.clauses() == other.clauses() or bool(ours and (ours <= theirs or theirs <= ours))

    def admit(self, occurrences: Iterable[Occurrence]) -> None:
        for occurrence in occurrences:
            self.count += 1
            if not self.excuse and len(self.members) < MOST_MEMBERS:
                self.members.append(replace(occurrence, history=()))

    def absorb(self, other: "Fault") -> None:
        self.admit(other.members)
        self.diagnoses += other.diagnoses

    def clauses(self) -> list[str]:
        """What every failing case meets."""
        failing = [self.case, *(member.case for member in (*self.members, *self.strays))]
        return [*(self.diagnoses[0].clauses(failing) if self.diagnoses else ()), *magnitudes(failing)]

    def hints(self) -> list[str]:
        hints, operator = list(self.remarks), self.case.call.operator
        if self.case.is_judged and not self.earlier:
            styles = [(m.recipe.values, m.recipe.positions)[: 1 + bool(operator.family.draws)] for m in self.members]
            hints += symptoms.data(styles)
        spreads = [member.failure.spread for member in self.members if member.failure.spread]
        if spreads and self.failure.tensor and self.failure.spread:
            hints += [*symptoms.places(operator, self.failure.tensor, spreads), *symptoms.values(spreads)]
        if others := sorted({str(failure.tensor) for member in self.members for failure in member.followers}):
            hints.append(f"also wrong in these cases: {', '.join(others)}")
        return hints

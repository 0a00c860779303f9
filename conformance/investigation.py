"""Looks into one failure: whether it repeats, how small it gets, and what it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from convspec.conformance import symptoms
from convspec.conformance.case import Case
from convspec.conformance.data import Recipe
from convspec.conformance.diagnosis import Diagnosis, Prober, magnitudes
from convspec.conformance.history import shortest_history
from convspec.conformance.judge import Failure
from convspec.conformance.known import KnownFailure, excuse_for
from convspec.conformance.protocol import Request
from convspec.conformance.shrink import Shrinker
from convspec.conformance.subject import Subject, Trial
from convspec.spec.operator import Operator

_OPERATOR_SECONDS = 18.0
_SHORTEST_LOOK = 0.5
_KNOWN_SECONDS = 0.25
_ROUNDING_SAMPLES = 8
_MOST_MEMBERS = 300


@dataclass(frozen=True, eq=False)
class Occurrence:
    recipe: Recipe
    case: Case
    failure: Failure
    excuse: KnownFailure | None
    history: Sequence[Request]
    """The calls that the same process had made before."""


@dataclass
class Fault:
    case: Case
    failure: Failure
    members: list[Occurrence]
    diagnoses: list[Diagnosis] = field(default_factory=list)
    earlier: Sequence[Request] = ()
    repeats: bool = True
    memory_hints: Sequence[str] = ()
    count: int = 1

    @classmethod
    def of(cls, occurrence: Occurrence) -> "Fault":
        return cls(occurrence.case, occurrence.failure, [occurrence])

    def may_explain(self, case: Case) -> bool:
        return not self.diagnoses or any(diagnosis.may_explain(case) for diagnosis in self.diagnoses)

    def is_like(self, other: "Fault") -> bool:
        if other.earlier or not other.repeats:
            return False
        ours, theirs = (fault.diagnoses[0].causes if fault.diagnoses else set() for fault in (self, other))
        return not theirs or self.condition() == other.condition() or bool(ours and (ours <= theirs or theirs <= ours))

    def admit(self, *occurrences: Occurrence) -> None:
        self.count += len(occurrences)
        room = 0 if self.members[0].excuse else max(_MOST_MEMBERS - len(self.members), 0)
        self.members += [replace(occurrence, history=()) for occurrence in occurrences[:room]]

    def absorb(self, other: "Fault") -> None:
        self.admit(*other.members)
        self.diagnoses += other.diagnoses

    def condition(self) -> str | None:
        failing = [self.case, *(member.case for member in self.members)]
        clauses = [diagnosis.condition(failing) for diagnosis in self.diagnoses[:1]]
        return " and ".join(filter(None, [*clauses, *magnitudes(failing)])) or None

    def hints(self) -> list[str]:
        hints, operator = list(self.memory_hints), self.case.call.operator
        if self.case.is_judged and not self.earlier:
            styles = [(m.recipe.values, m.recipe.positions)[: 1 + bool(operator.family.draws)] for m in self.members]
            hints += symptoms.data(styles)
        spreads = [member.failure.spread for member in self.members if member.failure.spread]
        if spreads and self.failure.tensor and self.failure.spread:
            hints += [*symptoms.places(operator, self.failure.tensor, spreads), *symptoms.values(spreads)]
            samples = [(member.case, member.failure) for member in self.members if member.failure.spread]
            hints += symptoms.rounding([(self.case, self.failure), *samples[:_ROUNDING_SAMPLES]])
        return hints


class Investigator:
    """`run` makes a case's calls with a timeout. All dtypes of an operator share one allowance of time."""

    def __init__(
        self,
        subject: Subject,
        operator: Operator,
        known: Sequence[KnownFailure],
        run: Callable[[Case, float | None], Trial],
    ) -> None:
        self.subject, self._domain, self._known, self._run = subject, subject.domains[operator.name], known, run
        self.slowest_call = 0.0

    @property
    def _seconds_left(self) -> float:
        spent = self.subject.investigation_seconds[self._domain.operator.name]
        return min(_OPERATOR_SECONDS - spent, self.subject.deadline - monotonic())

    @property
    def has_time(self) -> bool:
        return self._seconds_left > 2 * _SHORTEST_LOOK

    def examine(self, occurrence: Occurrence, others: Sequence[Fault], share: float) -> Fault:
        """Takes at most that share of most of the time left, and keeps clear of the faults found so far."""
        start, fault = monotonic(), Fault.of(occurrence)
        if occurrence.case.is_judged and occurrence.excuse:
            shrinker = self._shrinker(occurrence, [])
            shrinker.shrink(_KNOWN_SECONDS)
            fault.case, fault.failure = shrinker.case, shrinker.failure
        elif occurrence.case.is_judged:
            self._look_into(fault, others, start + max(0.75 * share * self._seconds_left, _SHORTEST_LOOK))
            self.subject.investigation_seconds[self._domain.operator.name] += monotonic() - start
        fault.members = [replace(occurrence, history=())]
        return fault

    def _look_into(self, fault: Fault, others: Sequence[Fault], deadline: float) -> None:
        occurrence = fault.members[0]
        afresh = partial(self._afresh, occurrence)
        if not afresh(occurrence.case):
            earlier = shortest_history(occurrence.history, lambda calls: bool(afresh(occurrence.case, calls)), deadline)
            # A failure that comes and goes by itself would make any calls look guilty.
            if earlier and afresh(occurrence.case, earlier) and not afresh(occurrence.case):
                fault.earlier = earlier
                fault.failure = afresh(occurrence.case, earlier) or fault.failure
            else:
                fault.repeats = False
            return
        shrinker = self._shrinker(occurrence, others)
        shrinker.shrink(0.55 * (deadline - monotonic()))
        # A slow call may miss the short timeout, and a smaller case may have failed through the calls before it.
        if not (confirmed := afresh(shrinker.case, patience=4)):
            return
        fault.case, fault.failure = shrinker.case, confirmed
        fault.memory_hints = list(symptoms.memory(fault.case, confirmed, partial(self._retry, occurrence)))
        prober = Prober(self._domain, fault.case.precision, partial(self._fails, occurrence), deadline)
        as_found = replace(shrinker.recipe, values=occurrence.recipe.values, positions=occurrence.recipe.positions)
        fault.diagnoses = [prober.diagnose(as_found, shrinker.recipe)]

    def _shrinker(self, occurrence: Occurrence, others: Sequence[Fault]) -> Shrinker:
        def retry(case: Case) -> Failure | None:
            return None if any(other.may_explain(case) for other in others) else self._retry(occurrence, case)

        return Shrinker(self._domain, occurrence.recipe, occurrence.case, occurrence.failure, retry)

    def _timeout(self, occurrence: Occurrence, patience: float = 1) -> float:
        """While shrinking a hang, it is scaled from the calls that returned."""
        full = self.subject.worker.timeout
        if occurrence.failure.kind != "timeout":
            return full
        return min(full, patience * (max(0.25, 10 * self.slowest_call) if self.slowest_call else full / 30))

    def _same_failure(self, occurrence: Occurrence, case: Case, trial: Trial) -> Failure | None:
        for failure in (failure for failure in trial.failures if failure.signature == occurrence.failure.signature):
            if excuse_for(self._known, case, failure) is occurrence.excuse:
                return failure
        return None

    def _retry(self, occurrence: Occurrence, case: Case, patience: float = 1) -> Failure | None:
        return self._same_failure(occurrence, case, self._run(case, self._timeout(occurrence, patience)))

    def _fails(self, occurrence: Occurrence, case: Case) -> bool | None:
        """None if the case says nothing, because it was declined or another failure came first."""
        trial = self._run(case, self._timeout(occurrence))
        if self._same_failure(occurrence, case, trial):
            return True
        return None if trial.declined is not None or trial.failures else False

    def _afresh(
        self, occurrence: Occurrence, case: Case, earlier: Sequence[Request] = (), patience: float = 1
    ) -> Failure | None:
        self.subject.repeat(earlier)
        return self._retry(occurrence, case, patience)

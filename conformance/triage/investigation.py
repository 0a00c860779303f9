"""Looks into one failure: whether it repeats, how small it gets, and what it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from random import Random

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.generation.builder import ordinary
from convspec.conformance.generation.plan import planned
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.judging.pacing import Pace
from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.excusing import Excuser, Sorted
from convspec.conformance.triage import hints as symptoms
from convspec.conformance.triage.advice import advise
from convspec.conformance.triage.budget import Allowance
from convspec.conformance.triage.diagnosis import Prober, holds
from convspec.conformance.triage.faults import Fault, Occurrence
from convspec.conformance.triage.history import shortest_history
from convspec.conformance.triage.shrink import Shrinker
from convspec.conformance.worker.protocol import Request

# In steps, each about 3 ms on a quick backend: for all the faults of an operator and dtype, and for the parts of one.
_STEPS = 5000
_SHRINKING_STEPS = 900
_DIAGNOSIS_STEPS = 700
_HISTORY_STEPS = 4000
_KNOWN_STEPS = 40
_CONDITION_STEPS = 600
_ADVICE_STEPS = 3000
# What counts as one step more: so much `cost`. A new process, and waiting for a hang, count as many.
_COST_PER_STEP = 10_000
_RESTART_STEPS = 5
_HANG_STEPS = 25
# A small budget is meant for the cases, and should still leave time to shrink one.
_SHORTEST_BACKSTOP = 20.0
# A call that takes this many times the slowest that returned is taken to hang, once one hang has been confirmed.
_HANG_FACTOR = 10
_SHORTEST_TIMEOUT = 0.25
_CASES_PER_CLAUSE = 15
_FRESH_CASES = 300
_COSTLIEST_FRESH_CASE = 150_000
_STEADINESS_TRIES = 8
# No run's own seed, which is an integer.
_FRESH_SEED = "fresh"


class Investigator:
    def __init__(self, subject: Subject, domain: Domain, excuser: Excuser, pace: Pace, budget: float) -> None:
        self.subject, self._domain, self._excuser, self._pace = subject, domain, excuser, pace
        self.seconds = max(budget, _SHORTEST_BACKSTOP)
        self.begin()

    def begin(self, deadline: float = inf) -> None:
        """Starts a new allowance. The deadline is on the monotonic clock."""
        self._allowance = Allowance(self.seconds, lambda: self.subject.worker.start_up_seconds, deadline)
        self.has_room = self._allowance.part(_STEPS)

    def short_timeout(self, patience: float = 4) -> float:
        """For a call that is expected to hang. It is scaled from the calls that returned."""
        full = self.subject.worker.timeout
        usual = max(_SHORTEST_TIMEOUT, _HANG_FACTOR * self._pace.slowest) if self._pace.slowest else full / 30
        return min(full, patience * usual)

    def examine(self, occurrence: Occurrence, others: Sequence[Fault]) -> Fault:
        """Keeps clear of the faults found so far."""
        fault = Fault.of(occurrence)
        if occurrence.case.is_judged and occurrence.excuse:
            shrinker = self._shrinker(occurrence, [])
            shrinker.shrink(self._allowance.part(_KNOWN_STEPS))
            fault.case, fault.failure = shrinker.case, shrinker.failure
        elif occurrence.case.is_judged and self._afresh(occurrence, occurrence.case, patience=4):
            self._shrink_and_diagnose(fault, occurrence, others)
        elif occurrence.case.is_judged:
            self._find_earlier_calls(fault, occurrence)
        if self._allowance.was_cut_by_the_clock and not occurrence.excuse:
            fault.remarks.append("time ran out while it was looked into, so it may shrink further or need more")
        return fault

    def _find_earlier_calls(self, fault: Fault, occurrence: Occurrence) -> None:
        afresh = partial(self._afresh, occurrence, occurrence.case)
        may_go_on = self._allowance.part(_HISTORY_STEPS)
        earlier = shortest_history(occurrence.history, lambda calls: bool(afresh(calls)), may_go_on)
        # A failure that comes and goes by itself would make any calls look guilty.
        if earlier and (failure := afresh(earlier)) and not afresh() and afresh(earlier):
            fault.earlier, fault.failure = earlier, failure
        else:
            fault.repeats = False

    def _shrink_and_diagnose(self, fault: Fault, occurrence: Occurrence, others: Sequence[Fault]) -> None:
        shrinker = self._shrinker(occurrence, others)
        shrinker.shrink(self._allowance.part(_SHRINKING_STEPS))
        # A slow call may miss the short timeout, and a smaller case may have failed through the calls before it.
        if not (confirmed := self._afresh(occurrence, shrinker.case, patience=4)):
            fault.repeats = bool(self._afresh(occurrence, occurrence.case, patience=4))
            return
        fault.case, fault.failure = shrinker.case, confirmed
        fault.remarks += symptoms.memory(fault.case, confirmed, partial(self._retry, occurrence))
        may_go_on = self._allowance.part(_DIAGNOSIS_STEPS)
        prober = Prober(self._domain, fault.case.precision, partial(self._fails, occurrence), may_go_on)
        as_found = replace(shrinker.recipe, values=occurrence.recipe.values, positions=occurrence.recipe.positions)
        fault.diagnoses = [prober.diagnose(as_found, shrinker.recipe)]

    def conclude(self, faults: Sequence[Fault], others: Sequence[Fault]) -> None:
        """Tests what will be said of these new faults. `others` are all those of the operator and dtype."""
        for fault in (fault for fault in faults if fault.case.is_judged and fault.repeats and not fault.earlier):
            fault.is_steady = self._is_steady(fault)
            self._test_condition(fault, [other for other in others if other is not fault])
        may_go_on = self._allowance.part(_ADVICE_STEPS)

        def run(case: Case) -> tuple[Trial, list[Failure]] | None:
            if not may_go_on():
                return None
            trial, failures = self._run(case)
            return trial, [f for each in failures if not each.excuse for f in (each.failure, *each.followers)]

        advise(faults, run)

    def _is_steady(self, fault: Fault) -> bool:
        """Whether a crash or a stray write shows depends on what lies in memory, so those never are."""
        if fault.failure.ends_worker or fault.failure.kind == "modified_input":
            return False
        members = sorted(fault.members, key=lambda member: cost(member.case.call))
        for member in (members * _STEADINESS_TRIES)[:_STEADINESS_TRIES]:
            again = self._retry(member, member.case) if self._allowance.has_time else None
            before, after = member.failure.spread, again and again.spread
            if again is None or (before and not (after and after.fingerprint.matches(before.fingerprint))):
                return False
        return True

    def _test_condition(self, fault: Fault, others: Sequence[Fault]) -> None:
        """Runs fresh cases that do not meet the condition. Each that fails removes the clauses that it breaks."""
        occurrence, clauses, may_go_on = fault.members[0], fault.clauses(), self._allowance.part(_CONDITION_STEPS)
        rivals = [other.clauses() for other in others if other.failure.signature == fault.failure.signature]
        for recipe in self._fresh_recipes(clauses, fault.case.precision.name):
            if not (clauses and may_go_on()):
                break
            if cost(recipe.call) > _COSTLIEST_FRESH_CASE or longest_axis(recipe.call) > fault.case.precision.farthest:
                continue
            case = replace(recipe, demand=fault.case.demand).build(fault.case.precision)
            is_explained = any(all(holds(clause, case) for clause in each) for each in (clauses, *rivals))
            if not is_explained and self._is_quick(case) and (failure := self._retry(occurrence, case)):
                fault.strays.append(Occurrence(recipe, replace(case), failure, None))
                clauses = fault.clauses()

    def _is_quick(self, case: Case) -> bool:
        return self._pace.is_safe(case.call) or self._pace.slowest < _SHORTEST_TIMEOUT

    def _fresh_recipes(self, clauses: Sequence[str], dtype: str) -> Iterator[Recipe]:
        """First those that break one clause alone, then those of another seed's run."""
        rng = Random(_FRESH_SEED)
        on_sizes = [clause for clause in clauses if not clause.startswith(("layout(", "largest("))]
        for broken in on_sizes:
            aim = " and ".join(f"not all({c})" if c == broken else f"({c})" for c in on_sizes)
            for _ in range(_CASES_PER_CLAUSE):
                if not (recipe := ordinary(self._domain.steered(aim), rng)):
                    break
                yield recipe
        yield from filter(None, islice(planned(self._domain, _FRESH_SEED, dtype), _FRESH_CASES))

    def _shrinker(self, occurrence: Occurrence, others: Sequence[Fault]) -> Shrinker:
        def retry(case: Case) -> Failure | None:
            return None if any(other.may_explain(case) for other in others) else self._retry(occurrence, case)

        return Shrinker(self._domain, occurrence.recipe, occurrence.case, occurrence.failure, retry)

    def _run(self, case: Case, timeout: float | None = None, with_gradients: bool = True) -> tuple[Trial, list[Sorted]]:
        trial = self.subject.run(case, timeout, with_gradients)
        lost = [failure.kind for failure in trial.failures if failure.ends_worker]
        self._allowance.steps += 1 + cost(case.call) // _COST_PER_STEP
        self._allowance.steps += _RESTART_STEPS * len(lost) + _HANG_STEPS * lost.count("timeout")
        return trial, self._excuser.sort(case, trial)

    def _outcome(self, occurrence: Occurrence, case: Case, patience: float) -> tuple[Trial, Failure | None]:
        original = occurrence.failure
        # Another fault's hang should not hold up this one's search for long, but a new process compiles again.
        worker = self.subject.worker
        timeout = self.short_timeout(patience) if original.kind == "timeout" else worker.timeout + worker.setup_seconds
        trial, failures = self._run(case, timeout, bool(original.wanted))
        same = (
            s.failure for s in failures if s.failure.signature == original.signature and s.excuse is occurrence.excuse
        )
        return trial, next(same, None)

    def _retry(self, occurrence: Occurrence, case: Case, patience: float = 1) -> Failure | None:
        return self._outcome(occurrence, case, patience)[1]

    def _fails(self, occurrence: Occurrence, case: Case) -> bool | None:
        """None if the case says nothing, because it was declined or another failure came first."""
        trial, failure = self._outcome(occurrence, case, 1)
        if failure:
            return True
        return None if trial.declined is not None or trial.limit or trial.failures else False

    def _afresh(
        self, occurrence: Occurrence, case: Case, earlier: Sequence[Request] = (), patience: float = 1
    ) -> Failure | None:
        self._allowance.steps += _RESTART_STEPS + len(earlier) // 2
        self.subject.repeat(earlier)
        return self._retry(occurrence, case, patience)

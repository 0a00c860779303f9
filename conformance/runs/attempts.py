"""Runs cases of one operator on one backend, and files and investigates their failures."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import ORDINARY_COST, cost
from convspec.conformance.judging.outcome import TOO_SLOW, Outcome
from convspec.conformance.judging.pacing import CallTimes, is_cliff
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.known.excusing import FailureSorter, SortedFailure
from convspec.conformance.report.model import Finding, KnownFailureUse
from convspec.conformance.runs.run import LoadedBackend
from convspec.conformance.triage.budget import StepBudget
from convspec.conformance.triage.confirmation import confirmed
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.triage.findings import SentCase, finding_of_fault
from convspec.conformance.triage.grouping import FailureLog
from convspec.conformance.triage.reruns import Rerunner
from convspec.conformance.worker.protocol import Request
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Precision

# In seconds. A small budget is meant for the cases, and should still leave time to shrink one.
_SHORTEST_INVESTIGATION = 20.0


class Attempt(NamedTuple):
    outcome: Outcome
    failures: Sequence[SortedFailure] = ()

    @property
    def is_excused(self) -> bool:
        """Whether a known failure covers something that went wrong."""
        return any(each.excuse for each in self.failures)


class Attempts:
    def __init__(
        self, backend: LoadedBackend, domain: Domain, on_news: Callable[[Occurrence], None]
    ) -> None:
        """`on_news` is told at once of each failure that no fault so far explains."""
        self._runner = backend.runner
        self._domain = domain
        self._on_news = on_news
        self._sorter = FailureSorter(backend.runner, backend.known)
        self.times = CallTimes(domain, backend.runner.worker.timeout)
        self.log = FailureLog()
        self._cases_by_entry: Counter[KnownFailure] = Counter()
        self._failures_by_entry: Counter[KnownFailure] = Counter()
        self._confirmed_hangs: set[KnownFailure] = set()

    def run(self, recipe: Recipe, case: Case, with_gradients: bool = True) -> Attempt:
        if self.log.foresees_a_hang(case):
            return Attempt(Outcome(declined="like an earlier case that hung"))
        runner = self._runner
        case = runner.backend.as_declared(case)
        history = runner.worker.history
        entries = self._sorter.entries_for(case)
        is_hang_expected = not self._confirmed_hangs.isdisjoint(entries)
        timeout = None
        if is_hang_expected:
            # Each further case of a known hang is still run, but not waited for as long.
            timeout = self.times.hang_timeout()
        elif any("timeout" in known.entry.kind for known in entries):
            # Nor is the first one given the extra time that compiling gets.
            timeout = runner.worker.timeout
        is_large = case.is_judged and (recipe.is_tiled or cost(case.call) > ORDINARY_COST.budget)
        run = runner.run_if_within_limits if is_large else runner.run
        outcome = run(case, timeout, with_gradients)
        if outcome.has_failure("timeout") and case.is_judged and not is_hang_expected:
            outcome = self._unless_only_slow(recipe, case.precision, outcome)
        if not outcome.has_failure("timeout"):
            self.times.note(case.call, outcome)
        if outcome.declined is None and with_gradients:
            self._cases_by_entry.update(entries)
        return self.record(recipe, case, outcome, history)

    def _unless_only_slow(self, recipe: Recipe, precision: Precision, outcome: Outcome) -> Outcome:
        def probe(call: Call, timeout: float) -> Outcome:
            return self._runner.run_blind(replace(recipe, call=call).build(precision), timeout)

        if is_cliff(self._domain, recipe.call, outcome.seconds, probe):
            return outcome
        failures = tuple(failure for failure in outcome.failures if failure.kind != "timeout")
        return replace(outcome, failures=failures, limit=TOO_SLOW)

    def record(
        self, recipe: Recipe, case: Case, outcome: Outcome, history: Sequence[Request]
    ) -> Attempt:
        """Files the failures of a case that has been run."""
        failures = self._sorter.sort(case, outcome, history)
        for each in failures:
            if each.excuse:
                self._failures_by_entry[each.excuse] += 1
            if each.excuse and each.failure.kind == "timeout":
                self._confirmed_hangs.add(each.excuse)
            occurrence = Occurrence(
                recipe, case.without_results(), each.failure, each.excuse, history, each.also_wrong
            )
            if self.log.add(occurrence):
                self._on_news(occurrence)
        return Attempt(outcome, failures)

    def investigate(self, cases: int, budget: float, deadline: float) -> None:
        """Turns the failures so far into faults. `cases` is how many have been judged."""
        seconds = max(budget, _SHORTEST_INVESTIGATION)

        def rerunner() -> Rerunner:
            steps = StepBudget(self._runner.worker, seconds, deadline)
            return Rerunner(self._runner, self._sorter, self.times, steps)

        self.log.explain(self._domain, rerunner())
        # Testing what will be said has a budget of its own, so that a long search cannot use it up.
        self.log.revise(lambda faults: confirmed(faults, rerunner(), cases, seconds))

    def findings(self, sent: Sequence[SentCase] = ()) -> list[Finding]:
        return [finding_of_fault(self._runner, fault, sent) for fault in self.log.faults()]

    def known_failure_uses(self) -> list[KnownFailureUse]:
        return [
            KnownFailureUse(
                backend=self._runner.backend.name,
                place=str(known.place),
                reason=known.entry.reason,
                cases=self._cases_by_entry[known],
                failures=self._failures_by_entry[known],
            )
            for known in self._cases_by_entry | self._failures_by_entry
        ]

"""Runs cases to see whether a failure comes back, and charges them to a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from convspec.conformance.call_tables.work import WORK_PER_STEP, work
from convspec.conformance.cases.case import Case
from convspec.conformance.judging.errors import zeros_would_pass
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.judging.pacing import CallTimes
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.excusing import FailureSorter, SortedFailure
from convspec.conformance.triage.budget import StepBudget
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.worker.protocol import Request

# What counts as one step more: so many earlier calls that are not judged.
_EARLIER_CALLS_PER_STEP = 2
# What a new process, and waiting for a hang, take in steps.
_RESTART_STEPS = 5
_HANG_STEPS = 25
# Enough tries for a failure that came back at once, but shows in only one call in five: 0.8^30 is
# 0.1%.
_FEWEST_TRIES = 30
# Seen once in n cases, a failure may be four times rarer and still be missed under 1% of the time.
_TRIES_PER_CASE_SEEN = 20


@dataclass(frozen=True)
class Rerunner:
    runner: Runner
    sorter: FailureSorter
    times: CallTimes
    budget: StepBudget

    def run(
        self, case: Case, timeout: float | None = None, with_gradients: bool = True
    ) -> tuple[Outcome, list[SortedFailure]]:
        outcome = self.runner.run_if_within_limits(case, timeout, with_gradients)
        lost = [failure.kind for failure in outcome.failures if failure.ends_worker]
        self.budget.spend(1 + int(work(case.call, bool(case.distinct_items)) / WORK_PER_STEP))
        self.budget.spend(_RESTART_STEPS * len(lost) + _HANG_STEPS * lost.count("timeout"))
        return outcome, self.sorter.sort(case, outcome)

    def same_failure(self, original: Occurrence, case: Case) -> Failure | None:
        """How the case fails, if it does so in the same way."""
        return self._look_for(original, case, patience=1)[1]

    def result_for(self, original: Occurrence, case: Case) -> Failure | bool:
        """How the case fails in the same way, or else whether it shows that it does not.

        It shows nothing if it was declined, another failure came first, or the result is all zero.
        """
        outcome, failure = self._look_for(original, case, patience=1)
        if failure or outcome.declined is not None or outcome.limit:
            return failure or False
        tensor = str(original.failure.tensor)
        if original.failure.kind != "value":
            return not outcome.failures
        if tensor not in outcome.compared or any(f.tensor == tensor for f in outcome.failures):
            return False
        return not zeros_would_pass(outcome.compared[tensor].expected)

    def in_fresh_process(
        self, original: Occurrence, case: Case, earlier: Sequence[Request] = (), patience: float = 1
    ) -> Failure | None:
        self.budget.spend(_RESTART_STEPS + len(earlier) // _EARLIER_CALLS_PER_STEP)
        self.runner.restart_with(earlier)
        return self._look_for(original, case, patience)[1]

    def _look_for(
        self, original: Occurrence, case: Case, patience: float
    ) -> tuple[Outcome, Failure | None]:
        worker = self.runner.worker
        # Another fault's hang should not hold this search up, but a new process compiles again.
        timeout = worker.timeout + worker.setup_seconds
        if original.failure.kind == "timeout":
            timeout = self.times.hang_timeout(patience)
        outcome, failures = self.run(case, timeout, with_gradients=bool(original.failure.wanted))
        for each in failures:
            is_same_kind = each.failure.signature == original.failure.signature
            if is_same_kind and each.excuse is original.excuse:
                return outcome, each.failure
        return outcome, None


def tries_needed(repeats: bool, failures: int, cases: int) -> int:
    """How many passes in a row show that a failure is gone."""
    if repeats:
        return _FEWEST_TRIES
    return max(_FEWEST_TRIES, _TRIES_PER_CASE_SEEN * cases // max(failures, 1))


def until_it_fails(
    runner: Runner, case: Case, tensor: str | None, tries: int, seconds: float
) -> tuple[Outcome, str | None]:
    """The last outcome, and why it does not settle whether a failure is gone, if it does not."""
    outcome = runner.run(case)
    # Counted from now, because the first call may have compiled.
    deadline = monotonic() + seconds
    for done in range(1, tries):
        if outcome.failures or outcome.why_silent_on(tensor):
            break
        if monotonic() > deadline:
            if tries == _FEWEST_TRIES:
                return outcome, None
            return outcome, f"the budget allowed only {done} of the {tries} tries that it needs"
        outcome = runner.run(case)
    return outcome, outcome.why_silent_on(tensor)

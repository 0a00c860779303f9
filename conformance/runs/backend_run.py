"""One backend on one operator and dtype: which cases it takes, and when it has had enough."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.generation.strict import StrictCase
from convspec.conformance.judging.outcome import OUT_OF_MEMORY, TOO_SLOW, Gap, Outcome
from convspec.conformance.report.model import Status
from convspec.conformance.runs.attempts import Attempt, Attempts
from convspec.conformance.runs.counts import Counts
from convspec.conformance.runs.run import LoadedBackend, Unit
from convspec.conformance.runs.status import Totals, status_of
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.worker.protocol import Request
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import PRECISIONS

NEWS = logging.getLogger("convspec")
"""Told at once of the first failure of each operator and dtype, as triage takes a while."""

# Each crash costs a new process, and a few are enough to shrink from. One hang counts for all.
_MOST_CRASHES = 5
# A backend that declines nine cases in ten still gets its number of them. With nothing of substance
# judged after twice that number, a pass is out of reach. A short run gets the fewest all the same.
_DRAWS_PER_CASE = 10
_DRAWS_PER_CASE_WITHOUT_RESULTS = 2
_FEWEST_DRAWS = 200
# A case that would take more than its own share of the budget waits until the cheap ones are done.
# With few cases, or no limit on them, it may take this share.
_LARGEST_SHARE = 1 / 60
# They are run again if it turns out that the backend has gradients elsewhere.
_MOST_KEPT_WITHOUT_GRADIENTS = 50


class Limits(NamedTuple):
    cases: int
    budget: float
    """Backend seconds."""
    is_open_ended: bool = False
    """The clock ends the run in place of the budget."""


OnNews = Callable[["BackendRun", Occurrence], None]
"""Told at once of each failure that no fault so far explains."""


class BackendRun:
    """Its own cases are those planned for its domain. Those planned for other backends come on top,
    so that a verdict does not weaken in company."""

    def __init__(
        self,
        backend: LoadedBackend,
        unit: Unit,
        limits: Limits,
        on_news: OnNews | None = None,
        is_silent: bool = False,
    ) -> None:
        capabilities = backend.capabilities
        self.backend = backend
        self.runner = backend.runner
        self.unit = unit
        self.limits = limits
        self.domain = capabilities.domains[unit.op]
        self.precision = capabilities.declared_precision(unit.op, PRECISIONS[unit.dtype])
        self.counts = Counts(self.domain, capabilities.description.has_layouts)
        self._on_news = on_news
        self._has_announced = is_silent
        self.attempts = Attempts(backend, self.domain, self._notify)
        self._own_cases = 0
        self._postponed: list[Recipe] = []
        self._without_gradients: list[tuple[Recipe, Gap]] = []
        self._crashes = 0
        self._ran_out_of_budget = False

    def _notify(self, occurrence: Occurrence) -> None:
        if not (self._has_announced or occurrence.excuse):
            self._has_announced = True
            summary = occurrence.failure.message.partition("\n")[0]
            NEWS.info("Found in %s %s: %s. Details follow.", self.backend.name, self.unit, summary)
        if self._on_news:
            self._on_news(self, occurrence)

    @property
    def progress(self) -> float:
        return (self._own_cases + len(self._postponed)) / self.limits.cases

    @property
    def is_healthy(self) -> bool:
        return self._crashes < _MOST_CRASHES

    @property
    def _seconds_left(self) -> float:
        return self.limits.budget - (0 if self.limits.is_open_ended else self.attempts.times.spent)

    def may_go_on(self) -> bool:
        """To be asked only when there is more to run, as a no for lack of time is reported."""
        self._ran_out_of_budget |= self._seconds_left <= 0
        return self.is_healthy and self._seconds_left > 0

    def wants_cases(self) -> bool:
        counts = self.counts
        has_results = counts.judged > counts.weak
        per_case = _DRAWS_PER_CASE if has_results else _DRAWS_PER_CASE_WITHOUT_RESULTS
        most_draws = max(per_case * self.limits.cases, _FEWEST_DRAWS)
        draws = self._own_cases + counts.declined.total()
        return self.progress < 1 and draws < most_draws and self.may_go_on()

    def take_postponed(self) -> Recipe | None:
        """The cheapest of the cases that were put off as slow."""
        self._postponed.sort(key=lambda recipe: cost(recipe.call))
        return self._postponed.pop(0) if self._postponed else None

    def take_on(self, recipe: Recipe, is_own: bool, was_postponed: bool) -> bool:
        """Times smaller versions, and returns whether there is time and memory for the case.

        If not, one of its own is counted as too large, or is put off, once, if it is only slow.
        """
        if not self.may_go_on():
            return False
        obstacle = self._obstacle(recipe, was_postponed)
        if obstacle == OUT_OF_MEMORY:
            # A process's peak memory never falls, and would hide the growth towards the next case.
            self.runner.worker.stop()
        may_postpone = not (was_postponed or self.limits.is_open_ended)
        if is_own and obstacle == TOO_SLOW and may_postpone:
            self._postponed.append(recipe)
        elif is_own and obstacle:
            self._own_cases += 1
            self.counts.add_too_large(recipe.call, obstacle)
        return obstacle is None and self.is_healthy

    def _obstacle(self, recipe: Recipe, was_postponed: bool) -> str | None:
        if longest_axis(recipe.call) > self.precision.farthest:
            return f"too long for positions in {self.unit.dtype}"
        share = _LARGEST_SHARE
        if not self.limits.is_open_ended:
            share = min(share, 1 / self.limits.cases)
        seconds = self._seconds_left if was_postponed else self.limits.budget * share
        seconds = min(seconds, self.runner.worker.timeout / 2)
        return self.attempts.times.obstacle(recipe.call, seconds, partial(self._probe, recipe))

    def _probe(self, recipe: Recipe, smaller: Call, timeout: float) -> Outcome:
        """A smaller version of a case is only timed, unless it goes wrong."""
        recipe = replace(recipe, call=smaller)
        case = recipe.build(self.precision)
        outcome = self.runner.run_blind(case, timeout)
        if outcome.failures:
            return self.attempt(recipe, case).outcome
        self.attempts.times.note(smaller, outcome)
        return outcome

    def attempt(self, recipe: Recipe, case: Case, with_gradients: bool = True) -> Attempt:
        """Runs a case and keeps its failures. It does not count as one of the cases asked for."""
        attempt = self.attempts.run(recipe, case, with_gradients)
        self._count_crashes(case, attempt)
        return attempt

    def record(self, case: Case, outcome: Outcome, earlier: Sequence[Request]) -> Attempt:
        """Counts a stored case that has been run again, and keeps its failures."""
        if outcome.declined is None and case.is_judged:
            self.counts.add_judged(case, outcome)
        recipe = Recipe(case.call, layouts=case.layouts, frozen=case.frozen, usage=case.usage)
        attempt = self.attempts.record(recipe, case, outcome, earlier)
        self._count_crashes(case, attempt)
        return attempt

    def _count_crashes(self, case: Case, attempt: Attempt) -> None:
        for each in attempt.failures:
            if each.failure.ends_worker and case.is_judged and not each.excuse:
                self._crashes += _MOST_CRASHES if each.failure.kind == "timeout" else 1

    def run(self, recipe: Recipe, case: Case, is_own: bool) -> Attempt:
        """Runs a case and counts it."""
        attempt = self.attempt(recipe, case)
        outcome = attempt.outcome
        if outcome.declined is not None:
            if is_own:
                self.counts.add_declined(outcome.declined, case)
            return attempt
        self._own_cases += is_own
        if outcome.limit:
            self.counts.add_too_large(case.call, outcome.limit)
        else:
            self.counts.add_judged(case, outcome)
            self._follow_autodiff(recipe, outcome)
        return attempt

    def _follow_autodiff(self, recipe: Recipe, outcome: Outcome) -> None:
        """Cases that looked forward only are failures after all, once another has gradients."""
        if self.runner.has_autodiff(*self.unit):
            while self._without_gradients:
                earlier, gap = self._without_gradients.pop()
                self.counts.forget_gap(gap)
                self.attempt(earlier, earlier.build(self.precision))
        elif len(self._without_gradients) < _MOST_KEPT_WITHOUT_GRADIENTS:
            self._without_gradients += [(recipe, g) for g in outcome.gaps if g.is_forward_only]

    def run_strict(self, strict: StrictCase) -> None:
        """These come on top, and cannot turn `unsupported` into `pass`."""
        if self.may_go_on() and self.attempt(strict.recipe, strict.case).outcome.declined is None:
            self.counts.add_strict(strict.kind)

    def investigate(self, deadline: float) -> None:
        self.attempts.investigate(self.counts.judged, self.limits.budget, deadline)

    def forgive_crashes(self) -> None:
        self._crashes = 0

    def totals(self) -> Totals:
        counts = self.counts
        return Totals(
            wanted=self.limits.cases,
            judged=counts.judged,
            returned=counts.returned,
            telling=counts.telling,
            declined=counts.declined.total(),
            too_large=counts.too_large.total(),
            unjudged=counts.unjudged,
            has_new_failures=self.attempts.log.has_new_failures,
            has_known_failures=self.attempts.log.has_known_failures,
            has_low_precision=bool(self.precision.low),
            is_open_ended=self.limits.is_open_ended,
            ran_out_of_budget=self._ran_out_of_budget,
        )

    @property
    def status(self) -> Status:
        return status_of(self.totals())

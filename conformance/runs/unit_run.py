"""One operator and dtype on every backend. Each case goes to all that accept it."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import combinations

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.plan import planned
from convspec.conformance.generation.strict import strict_cases
from convspec.conformance.judging.errors import disagreement
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.report.model import Agreement, Report, Result
from convspec.conformance.runs.attempts import Attempt
from convspec.conformance.runs.backend_run import BackendRun, Limits, OnNews
from convspec.conformance.runs.lookahead import PlannedCase, is_worth_looking_ahead, looking_ahead
from convspec.conformance.runs.results import result_of
from convspec.conformance.runs.run import Run, Unit
from convspec.spec.errors import ConvspecError
from convspec.spec.numerics.precision import PRECISIONS, Precision

# If so many planned cases find nothing valid, SUPPORTS leaves nothing.
_DRAWS_TO_FIND_A_CASE = 20


class UnitRun:
    def __init__(
        self, run: Run, unit: Unit, seed: int, limits: Limits, on_news: OnNews | None = None
    ) -> None:
        self.unit = unit
        self.seed = seed
        self.with_huge_cases = run.settings.huge
        self.runs: list[BackendRun] = []
        self._run = run
        self._latest: PlannedCase = (None, None)
        self._unsupported: list[Result] = []
        for backend in run.backends:
            capabilities = backend.capabilities
            has_operator = unit.op in capabilities.domains
            has_dtype = unit.dtype in capabilities.description.dtypes
            if has_operator and has_dtype:
                self.runs.append(BackendRun(backend, unit, limits, on_news))
            elif (has_operator or run.named_ops) and (has_dtype or run.named_dtypes):
                self._unsupported.append(_unsupported(backend.name, unit, has_operator))
        self.owners: dict[Domain, list[BackendRun]] = {}
        """Backends with the same domain share one sequence of cases."""
        for each in self.runs:
            self.owners.setdefault(each.domain, []).append(each)
        self._awaiting_strict_cases = set(self.owners) if run.settings.strict else set()
        self._agreements = {
            (a, b): Agreement(
                backends=(a.backend.name, b.backend.name), op=unit.op, dtype=unit.dtype
            )
            for a, b in combinations(self.runs, 2)
        }

    def planned(
        self, domain: Domain, may_look_ahead: bool = False
    ) -> Generator[Recipe | None, None, None]:
        has_found_one = False
        with closing(self._plan(domain, may_look_ahead)) as plan:
            for number, self._latest in enumerate(plan):
                recipe, _ = self._latest
                has_found_one |= recipe is not None
                if not has_found_one and number >= _DRAWS_TO_FIND_A_CASE:
                    raise ConvspecError(
                        f"{self.owners[domain][0].backend.name}: no valid case of {self.unit.op} "
                        f"was found that meets SUPPORTS ({domain.supports}) with only the keywords "
                        "that the function names"
                    )
                yield recipe

    def _plan(self, domain: Domain, may_look_ahead: bool) -> Generator[PlannedCase, None, None]:
        plan = partial(planned, domain, self.seed, self.unit.dtype)
        settings = self._run.settings
        if not (may_look_ahead and is_worth_looking_ahead(settings.cases, settings.jobs)):
            return ((recipe, None) for recipe in plan())
        owners = self.owners[domain]
        with_gradients = any(
            each.runner.backend.may_have_gradients(self.unit.op) for each in owners
        )
        return looking_ahead(
            plan, domain.operator, owners[0].precision, with_gradients, settings.cases
        )

    def _case_of(self, recipe: Recipe, precision: Precision) -> Case:
        case = recipe.build(precision)
        latest, foreseen = self._latest
        if foreseen and latest is recipe:
            foreseen.give_to(case)
        return case

    def run_case(
        self, recipe: Recipe | None, owners: Sequence[BackendRun], was_postponed: bool = False
    ) -> list[Outcome]:
        """Runs it on its owners, and on any backend with another domain that accepts it too."""
        if recipe is None:
            for owner in owners:
                owner.counts.add_declined("no case near the planned one meets SUPPORTS")
            return []
        others = [] if was_postponed else [r for r in self.runs if r.domain != owners[0].domain]
        accepting = [*owners, *(each for each in others if each.domain.admits(recipe.call))]
        runs = [each for each in accepting if each.take_on(recipe, each in owners, was_postponed)]
        # Backends share a case's expected values, unless their LOW_PRECISION differs.
        case_in = cache(partial(self._case_of, recipe))
        attempts = {
            each: each.run(recipe, case_in(each.precision), each in owners) for each in runs
        }
        self._compare(attempts)
        return [attempt.outcome for attempt in attempts.values()]

    def _compare(self, attempts: Mapping[BackendRun, Attempt]) -> None:
        # A wider bound, or a known failure, explains any gap between two backends.
        results = {
            run: attempt.outcome.compared
            for run, attempt in attempts.items()
            if not (attempt.is_excused or attempt.outcome.limit or run.precision.low)
        }
        for (a, b), agreement in self._agreements.items():
            ours = results.get(a, {})
            theirs = results.get(b, {})
            gaps = [
                disagreement(ours[name].expected, ours[name].observed, theirs[name].observed)
                for name in ours.keys() & theirs.keys()
            ]
            if gaps:
                agreement.cases += 1
                agreement.disagreeing += max(gaps) > 1
                agreement.worst = max(agreement.worst, *gaps)

    def run_strict_cases(self, domain: Domain, seed: int) -> Iterator[None]:
        """If the settings ask for them. It pauses after each."""
        owners = [owner for owner in self.owners[domain] if owner.status != "unsupported"]
        if self._run.settings.strict and owners:
            for strict in strict_cases(domain, PRECISIONS[self.unit.dtype], seed):
                for owner in owners:
                    owner.run_strict(strict)
                yield
        self._awaiting_strict_cases.discard(domain)

    def report(self, seconds: float, is_complete: bool) -> Report:
        """A unit that was cut short can show a failure, but not a pass."""
        runs = [each for each in self.runs if is_complete or each.status == "fail"]
        waiting = self._awaiting_strict_cases if is_complete else set()
        results = [result_of(each, seconds, each.domain in waiting) for each in runs]
        return Report(
            seed=self.seed,
            results=results + self._unsupported,
            known_failures=[use for each in runs for use in each.attempts.known_failure_uses()],
            agreement=[each.model_copy() for each in self._agreements.values() if each.cases],
        )


def _unsupported(backend: str, unit: Unit, has_operator: bool) -> Result:
    reason = f"{unit.dtype}: not in DTYPES" if has_operator else "there is no such function"
    return Result(
        backend=backend, op=unit.op, dtype=unit.dtype, status="unsupported", not_exercised=[reason]
    )

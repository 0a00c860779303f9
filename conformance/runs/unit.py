"""Runs the planned cases of one operator and dtype on every backend, and compares the backends with each other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from random import Random
from time import monotonic

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, least_cost
from convspec.conformance.cases.solver import solve
from convspec.conformance.coverage.boundaries import Sighting
from convspec.conformance.generation.builder import small
from convspec.conformance.generation.plan import planned
from convspec.conformance.generation.strict import strict_cases
from convspec.conformance.judging.comparison import disagreement
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.report.model import Agreement, Report, Result
from convspec.conformance.runs.backend_run import Tally
from convspec.conformance.runs.laws import check_laws
from convspec.spec.errors import ConvspecError
from convspec.spec.numerics.precision import PRECISIONS, Precision

_DRAWS_TO_FIND_A_CASE = 20
# What is kept from a narrower type shows best. bfloat16 comes last, as it takes half a second to import.
_NARROWEST_FIRST = ("float16", "tf32", "float32", "float64", "bfloat16")


def _run_after_another_dtype(tally: Tally, seed: int) -> None:
    """A cache that is keyed on shapes alone shows only when one process sees them in two dtypes."""
    rng = Random(f"{seed}/{tally.operator.name}/{tally.dtype}/dtypes")
    others = [dtype for dtype in _NARROWEST_FIRST if dtype != tally.dtype and dtype in tally.subject.description.dtypes]
    for dtype in others[:1]:
        if (recipe := small(tally.domain, rng)) and tally.may_go_on():
            recipe = replace(recipe, values="dense", layouts={})
            before = tally.subject.run_blind(recipe.build(PRECISIONS[dtype]), tally.investigator.short_timeout())
            if before.failures:
                # That is the other dtype's failure, and its own run reports it.
                tally.subject.worker.stop()
            tally.attempt(recipe, recipe.build(tally.precision))


class Round:
    """Each backend gets the cases of its own domain, and those of the others that it also accepts."""

    def __init__(self, tallies: Sequence[Tally], lacking: Sequence[Result], seed: int, is_strict: bool) -> None:
        self.tallies, self._lacking, self.seed, self.is_strict = tallies, lacking, seed, is_strict
        self.is_complete, self.seconds = False, 0.0
        self.owners: dict[Domain, list[Tally]] = {}
        for tally in tallies:
            self.owners.setdefault(tally.domain, []).append(tally)
        self.agreement = {
            (a, b): Agreement(backends=(a.subject.name, b.subject.name), op=a.operator.name, dtype=a.dtype)
            for a, b in combinations(tallies, 2)
        }

    def run(self, advance: Callable[[float], None]) -> None:
        start = monotonic()
        for tally in self.tallies:
            call = solve(tally.domain, {}) if least_cost(tally.domain) else None
            tally.subject.worker.reset(tally.subject.request(Recipe(call).build(tally.precision)) if call else None)
        for number, (domain, owners) in enumerate(self.owners.items()):
            recipes = self.plan(domain)
            while any(tally.wants_cases or tally.postponed for tally in owners):
                advance((number + min(tally.progress for tally in owners)) / len(self.owners))
                if wanting := [tally for tally in owners if tally.wants_cases]:
                    self.run_case(next(recipes), wanting)
                else:
                    self._run_cheapest_postponed(owners)
            for _ in self.run_strict(domain, self.seed):
                pass
        for tally in self.tallies:
            if tally.status != "unsupported":
                check_laws(tally, self.seed)
                _run_after_another_dtype(tally, self.seed)
            tally.findings.investigate(tally.evidence.judged)
        self.is_complete, self.seconds = True, monotonic() - start

    def _run_cheapest_postponed(self, owners: list[Tally]) -> None:
        tally = next(tally for tally in owners if tally.postponed)
        tally.postponed.sort(key=lambda recipe: cost(recipe.call))
        self.run_case(tally.postponed.pop(0), [tally], is_last_chance=True)

    def add_to(self, report: Report) -> None:
        for tally in self.tallies:
            # A round that was cut short can show a failure, but not a pass.
            if self.is_complete or tally.status == "fail":
                report.results.append(tally.result(self.seconds))
                report.add_known_failures(tally.known_failure_uses())
        report.results += self._lacking
        report.agreement += [agreement for agreement in self.agreement.values() if agreement.cases]

    def plan(self, domain: Domain) -> Iterator[Recipe | None]:
        first, is_found = self.owners[domain][0], False
        for index, recipe in enumerate(planned(domain, self.seed, first.dtype)):
            is_found |= recipe is not None
            if not is_found and index >= _DRAWS_TO_FIND_A_CASE:
                raise ConvspecError(
                    f"{first.subject.name}: no valid case of {domain.operator.name} was found that meets "
                    f"SUPPORTS ({domain.supports}) with only the keywords that the function names"
                )
            yield recipe

    def run_strict(self, domain: Domain, seed: int) -> Iterator[None]:
        """Pauses after each case."""
        owners = [tally for tally in self.owners[domain] if tally.status != "unsupported"]
        if self.is_strict and owners:
            for kind, recipe, case in strict_cases(domain, PRECISIONS[owners[0].dtype], seed):
                for tally in owners:
                    tally.run_strict(kind, recipe, case)
                yield

    def run_case(self, recipe: Recipe | None, owners: list[Tally], is_last_chance: bool = False) -> None:
        if recipe is None:
            for tally in owners:
                tally.evidence.declined["no case near the planned one meets SUPPORTS"] += 1
            return
        domain = owners[0].domain
        guests = [t for t in self.tallies if t.domain != domain and t.domain.admits(recipe.call) and not is_last_chance]
        if not (takers := [t for t in owners + guests if t.admits_now(recipe, t in owners, is_last_chance)]):
            return
        # Backends share a case's expected values, unless their LOW_PRECISION differs.
        cases: dict[Precision, tuple[Case, Sighting]] = {}
        trials: dict[Tally, Trial] = {}
        for tally in takers:
            if tally.precision not in cases:
                case = recipe.build(tally.precision)
                cases[tally.precision] = case, Sighting(case, [taker.evidence.landmarks for taker in takers])
            case, sighting = cases[tally.precision]
            if trial := tally.run(recipe, case, is_own=tally in owners):
                tally.evidence.landmarks.add(sighting)
                # A wider bound, or a known failure, explains any gap between two backends.
                trials |= {} if trial.is_excused or case.precision.low else {tally: trial}
        self._compare(trials)

    def _compare(self, trials: dict[Tally, Trial]) -> None:
        for (a, b), agreement in self.agreement.items():
            if a in trials and b in trials:
                theirs = trials[b].observed
                gaps = [
                    disagreement(expected, observed, theirs[name][1])
                    for name, (expected, observed) in trials[a].observed.items()
                    if name in theirs
                ]
                if gaps:
                    agreement.cases += 1
                    agreement.disagreeing += max(gaps) > 1
                    agreement.worst = max(agreement.worst, *gaps)

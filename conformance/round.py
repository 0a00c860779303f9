"""Runs the planned cases of one operator and dtype on every backend, and compares the backends with each other."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from time import monotonic

from convspec.conformance.data import Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.judge import disagreement
from convspec.conformance.laws import check_laws
from convspec.conformance.plan import planned
from convspec.conformance.report import Agreement, Report, Result
from convspec.conformance.strict import strict_cases
from convspec.conformance.subject import Trial
from convspec.conformance.tally import Tally
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import PRECISIONS

_DRAWS_TO_FIND_A_CASE = 20


class Round:
    """Each backend gets the cases of its own domain, and those of the others that it also accepts."""

    def __init__(self, tallies: Sequence[Tally], lacking: Sequence[Result], seed: int, is_strict: bool) -> None:
        self.tallies, self._lacking, self.seed, self.is_strict = tallies, lacking, seed, is_strict
        self.is_complete, self.seconds = False, 0.0
        self.owners: dict[Domain, list[Tally]] = {}
        for tally in tallies:
            self.owners.setdefault(tally.domain, []).append(tally)
            tally.landmarks = self.owners[tally.domain][0].landmarks
        self.agreement = {
            (a, b): Agreement(backends=(a.subject.name, b.subject.name), op=a.operator.name, dtype=a.dtype)
            for a, b in combinations(tallies, 2)
        }

    def run(self, advance: Callable[[float], None]) -> None:
        start = monotonic()
        for number, (domain, owners) in enumerate(self.owners.items()):
            recipes = self.plan(domain)
            while unfinished := [tally for tally in owners if not tally.is_finished]:
                advance((number + min(tally.progress for tally in unfinished)) / len(self.owners))
                self.run_case(next(recipes), unfinished)
            for _ in self.run_strict(domain, self.seed):
                pass
        for tally in self.tallies:
            if tally.status in ("pass", "known"):
                check_laws(tally, self.seed)
            tally.findings.investigate()
        self.is_complete, self.seconds = True, monotonic() - start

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

    def run_case(self, recipe: Recipe | None, owners: list[Tally]) -> None:
        if recipe is None:
            for tally in owners:
                tally.declined["no case near the planned one meets SUPPORTS"] += 1
            return
        case, domain = recipe.build(PRECISIONS[owners[0].dtype]), owners[0].domain
        owners[0].landmarks.watch(case)
        guests = [t for t in self.tallies if t.domain != domain and t.is_healthy and t.domain.admits(case.call)]
        trials = {tally: tally.run(recipe, case, is_own=tally in owners) for tally in owners + guests}
        owners[0].landmarks.note_ties(case)
        self._compare({tally: trial for tally, trial in trials.items() if trial})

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

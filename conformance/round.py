"""Runs the planned cases of one operator and dtype on every backend, and compares the backends with each other."""

from collections.abc import Callable, Sequence
from itertools import combinations

from convspec.conformance.data import Recipe
from convspec.conformance.judge import disagreement
from convspec.conformance.plan import planned
from convspec.conformance.report import Agreement
from convspec.conformance.strict import strict_cases
from convspec.conformance.subject import Trial
from convspec.conformance.tally import Tally
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import PRECISIONS

_DRAWS_TO_FIND_A_CASE = 20


class Round:
    def __init__(self, tallies: Sequence[Tally], seed: int, is_strict: bool) -> None:
        self.tallies, self.seed, self.is_strict = tallies, seed, is_strict
        self.agreement = {
            (a, b): Agreement(backends=(a.subject.name, b.subject.name), op=a.operator.name, dtype=a.dtype)
            for a, b in combinations(tallies, 2)
        }

    def run(self, advance: Callable[[float], None]) -> None:
        """Each backend gets the cases of its own domain, and those of the others that it also accepts."""
        domains = list(dict.fromkeys(tally.domain for tally in self.tallies))
        for number, domain in enumerate(domains):
            owners, is_found = [tally for tally in self.tallies if tally.domain == domain], False
            for tally in owners:
                tally.landmarks = owners[0].landmarks
            for index, recipe in enumerate(planned(domain, self.seed, owners[0].dtype)):
                if recipe is not None:
                    is_found = True
                    self._run_case(recipe, owners)
                elif not is_found and index >= _DRAWS_TO_FIND_A_CASE:
                    raise ConvspecError(
                        f"{owners[0].subject.name}: no valid case of {domain.operator.name} was found that meets "
                        f"SUPPORTS ({domain.supports}) with only the keywords that the function names"
                    )
                else:
                    for tally in owners:
                        tally.declined["no case near the planned one meets SUPPORTS"] += 1
                if not (owners := [tally for tally in owners if not tally.is_finished]):
                    break
                advance((number + min(tally.progress for tally in owners)) / len(domains))
            if self.is_strict:
                self._run_strict([t for t in self.tallies if t.domain == domain and t.status != "unsupported"])

    def _run_strict(self, owners: list[Tally]) -> None:
        for first in owners[:1]:
            for kind, recipe, case in strict_cases(first.domain, PRECISIONS[first.dtype], self.seed):
                for tally in owners:
                    tally.run_strict(kind, recipe, case)

    def _run_case(self, recipe: Recipe, owners: list[Tally]) -> None:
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

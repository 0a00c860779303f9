"""Runs the planned cases of one operator and dtype on every backend, and compares the backends with each other."""

from collections.abc import Callable, Sequence
from itertools import combinations, count

from convspec.conformance.judge import disagreement
from convspec.conformance.plan import planned
from convspec.conformance.report import Agreement
from convspec.conformance.subject import Trial
from convspec.conformance.tally import Tally
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import PRECISIONS

_DRAWS_TO_FIND_A_CASE = 20


class Round:
    def __init__(self, tallies: Sequence[Tally], seed: int) -> None:
        self.tallies, self.seed = tallies, seed
        self.agreement = {
            (a, b): Agreement(backends=(a.subject.name, b.subject.name), op=a.operator.name, dtype=a.dtype)
            for a, b in combinations(tallies, 2)
        }

    def run(self, advance: Callable[[float], None]) -> None:
        """Each backend gets the cases of its own domain, and those of the others that it also accepts."""
        found = set()
        for index in count():
            waiting = [tally for tally in self.tallies if not tally.is_finished]
            if not waiting:
                return
            for domain in dict.fromkeys(tally.domain for tally in waiting):
                owners = [tally for tally in waiting if tally.domain == domain and not tally.is_finished]
                recipe = planned(domain, self.seed, waiting[0].dtype, index) if owners else None
                if recipe is None:
                    for tally in owners:
                        tally.declined["no case near the planned one meets SUPPORTS"] += 1
                        if domain not in found and index >= _DRAWS_TO_FIND_A_CASE:
                            raise ConvspecError(
                                f"{tally.subject.name}: no valid case of {domain.operator.name} was found that meets "
                                f"SUPPORTS ({domain.supports}) with only the keywords that the function names"
                            )
                    continue
                found.add(domain)
                case = recipe.build(PRECISIONS[waiting[0].dtype])
                guests = [t for t in self.tallies if t.domain != domain and t.is_healthy and t.domain.admits(case.call)]
                trials = {tally: tally.run(recipe, case, is_own=tally in owners) for tally in owners + guests}
                self._compare({tally: trial for tally, trial in trials.items() if trial})
            advance(min(tally.progress for tally in waiting))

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

"""Counts what one backend was sent and how much of it was judged, and says what a pass would leave out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import cost
from convspec.conformance.coverage.boundaries import Landmarks
from convspec.conformance.coverage.goals import LAID_OUT, Coverage
from convspec.conformance.judging.comparison import MOST_UNJUDGED, Accuracy, is_weak, unjudged_share
from convspec.conformance.judging.outcome import Gap, Trial
from convspec.conformance.report import model as report
from convspec.conformance.report.model import Reach
from convspec.conformance.runs.declines import decline_condition
from convspec.spec.language.expressions import Scope
from convspec.spec.model.operator import Call
from convspec.spec.text import percent

# Enough for ten default runs, so that a fuzzing run does not grow.
_REMEMBERED_CASES = 3000
# Far-away positions and jumps leave a little open in any run. Less than this stays out of the last line.
_NOTABLY_UNJUDGED = 0.05


class Omission(NamedTuple):
    """Something that a run left out."""

    kind: str
    brief: str
    """For the last line."""
    full: str
    """For the notes, unless they have a section of their own for it."""


class Sent(NamedTuple):
    digest: str
    scope: Scope


@dataclass
class _Unjudged:
    total: float = 0.0
    cases: int = 0


class Evidence:
    def __init__(self, domain: Domain, has_layouts: bool) -> None:
        self._domain, self._has_layouts = domain, has_layouts
        self.judged = self.weak = 0
        self.returned = 0
        """The cases whose outputs were compared with the spec's. A crash is judged, but returns none."""
        self.telling = 0
        """Those of them that are mostly judged, and that zeros would not pass."""
        self.sent: list[Sent] = []
        self.declined: Counter[str] = Counter()
        self.strict: Counter[str] = Counter()
        self.landmarks = Landmarks()
        self._declined_scopes: list[Scope] = []
        self._too_large: Counter[str] = Counter()
        self._smallest_too_large: dict[str, Call] = {}
        self._gaps: Counter[str] = Counter()
        self._first_gaps: dict[str, Gap] = {}
        """Both by the gap's brief form."""
        self._unjudged: dict[str, _Unjudged] = defaultdict(_Unjudged)
        self._coverage = Coverage(domain)
        self._has_gradients = False
        self._worst = Accuracy()
        self._ulps: Counter[float] = Counter()
        """Rounded, so that a long run does not grow."""

    def add_declined(self, case: Case, reason: str) -> None:
        self.declined[reason or "no reason given"] += 1
        if len(self._declined_scopes) < _REMEMBERED_CASES:
            self._declined_scopes.append(case.scope)

    def add_too_large(self, call: Call, reason: str) -> None:
        self._too_large[reason] += 1
        self._smallest_too_large[reason] = min(call, self._smallest_too_large.get(reason, call), key=cost)

    @property
    def too_large(self) -> int:
        return self._too_large.total()

    def add(self, case: Case, trial: Trial) -> None:
        operator = self._domain.operator
        self.judged += 1
        self.weak += (weak := is_weak(case.outputs[operator.family.differentiated]))
        self._gaps.update({gap.brief for gap in trial.gaps})
        self._first_gaps |= {gap.brief: gap for gap in trial.gaps if gap.brief not in self._first_gaps}
        if len(self.sent) < _REMEMBERED_CASES:
            self.sent.append(Sent(case.digest, case.scope))
        if not trial.observed:
            return
        shares = {
            name: unjudged_share(expected) for name, (expected, _) in trial.observed.items() if expected.value.size
        }
        for name, share in shares.items():
            self._unjudged[name].total += share
            self._unjudged[name].cases += 1
        self.returned += 1
        self.telling += not weak and shares.get(operator.family.differentiated, 0) <= MOST_UNJUDGED
        has_gradients = bool(trial.observed.keys() - operator.spec.outputs.keys())
        self._has_gradients |= has_gradients
        names = [name for name in case.tensors if name != GRAD or has_gradients]
        self._coverage.add(case.call, {name: case.layout(name) if self._has_layouts else CONTIGUOUS for name in names})
        if not trial.failures:
            self._worst |= trial.accuracy
            self._ulps[float(f"{trial.accuracy.ulp:.2g}")] += 1

    def forget_gap(self, gap: Gap) -> None:
        del self._gaps[gap.brief]

    @property
    def unjudged(self) -> dict[str, float]:
        """For each result, the share of its elements that was left open, as a mean over the cases."""
        return {name: tensor.total / tensor.cases for name, tensor in self._unjudged.items() if tensor.total}

    def declined_when(self) -> str | None:
        return decline_condition(self._domain.operator, self._declined_scopes, [sent.scope for sent in self.sent])

    def limits(self) -> Iterator[Omission]:
        for reason, count in self._too_large.items():
            call = self._smallest_too_large[reason]
            shapes = ", ".join(f"{name} {call.shapes[name]}" for name in call.operator.required_inputs)
            yield Omission("limits", f"large cases ({reason})", f"{count} large cases: {reason}, from {shapes} on")

    def omissions(self, declined_when: str | None) -> Iterator[Omission]:
        domain = self._domain
        if unnamed := ", ".join(name for name in domain.operator.keywords if name not in domain.keywords):
            yield Omission(
                "keywords",
                f"the keywords {unnamed}",
                f"{unnamed}: not among the function's parameters, so left at the default",
            )
        if domain.supports:
            yield Omission("supports", "cases outside SUPPORTS", f"cases outside SUPPORTS: {domain.supports}")
        # Only some cases have an optional tensor, so what is said of its gradient needs no count.
        optional = {f"d{name}" for name in domain.operator.optional_inputs}
        for brief, count in self._gaps.items():
            extent = f", in {count} of {self.judged} cases" * (count < self.returned and brief not in optional)
            yield Omission("results", f"{brief}{extent}", f"{self._first_gaps[brief]}{extent}")
        if declined := self.declined.total():
            portion = percent(declined / (declined + self.judged))
            yield Omission(
                "declined", f"{portion} of the cases (declined{f': {declined_when}' * bool(declined_when)})", ""
            )
        name, share = max(self.unjudged.items(), key=lambda item: item[1], default=("", 0.0))
        if share >= _NOTABLY_UNJUDGED:
            yield Omission("unjudged", f"{percent(share)} of {name} (unjudged)", "")

    def reach(self) -> dict[str, Reach]:
        reach = {kind: Reach(reached=n, missed=missed) for kind, (n, missed) in self._coverage.by_kind().items()}
        if not self._has_layouts:
            reach.pop(LAID_OUT, None)
        elif LAID_OUT in reach and not self._has_gradients:
            reach[LAID_OUT].missed = [goal for goal in reach[LAID_OUT].missed if f"({GRAD})" not in goal]
        if self.landmarks.reached:
            # Without drawn positions, only the rules decide which can occur.
            missed = self.landmarks.missed() if self._domain.operator.family.draws else []
            reach["boundaries and ties"] = Reach(reached=len(self.landmarks.reached), missed=missed)
        return reach | {kind: Reach(reached=count) for kind, count in self.strict.items()}

    def accuracy(self) -> report.Accuracy | None:
        if not self._ulps:
            return None
        typical = sorted(self._ulps.elements())[self._ulps.total() * 9 // 10]
        return report.Accuracy(error_over_bound=self._worst.of_bound, ulp=typical, worst_ulp=self._worst.ulp)

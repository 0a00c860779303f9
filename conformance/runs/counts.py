"""Counts what one backend was sent on one operator and dtype, and how much of it was judged."""

from collections import Counter, defaultdict

from convspec.conformance import defaults
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import cost
from convspec.conformance.coverage.boundaries import BoundaryCoverage
from convspec.conformance.coverage.goals import Goal
from convspec.conformance.coverage.reached import GoalCount, GoalCoverage
from convspec.conformance.diagnosis.declines import decline_condition
from convspec.conformance.judging.comparison import WorstError
from convspec.conformance.judging.errors import MOST_UNJUDGED, unjudged_share, zeros_would_pass
from convspec.conformance.judging.outcome import NO_REASON, Gap, Outcome
from convspec.conformance.report.model import Accuracy
from convspec.conformance.triage.findings import SentCase
from convspec.spec.arguments import GRAD
from convspec.spec.language.values import Scope
from convspec.spec.model.call import Call

# Enough for ten default runs, so that a fuzzing run does not grow.
_REMEMBERED_CASES = 10 * defaults.CASES
_HUGE = "cases past 2^31 elements"
_BOUNDARIES = "boundaries and ties"


class Counts:
    def __init__(self, domain: Domain, has_layouts: bool) -> None:
        self.operator = domain.operator
        self._has_layouts = has_layouts
        self.judged = 0
        self.weak = 0
        """The judged cases that an output of zeros would have passed."""
        self.returned = 0
        """The cases whose outputs were compared. A crash is judged, but returns none."""
        self.telling = 0
        """Those of them that are not weak, and whose output is mostly judged."""
        self.sent: list[SentCase] = []
        self.declined: Counter[str] = Counter()
        """By reason."""
        self.too_large: Counter[str] = Counter()
        self.smallest_too_large: dict[str, Call] = {}
        """Both by reason."""
        self.gaps: Counter[str] = Counter()
        self.first_gaps: dict[str, Gap] = {}
        """Both by the gap's brief form."""
        self.laws: dict[str, int] = {}
        """The cases on which each law held."""
        self.huge = 0
        self.huge_left_out: list[str] = []
        """The cases past 2^31 elements that were judged, and why the others were not."""
        self.has_gradients = False
        self._strict: Counter[str] = Counter()
        self._declined_scopes: list[Scope] = []
        self._unjudged_totals: dict[str, float] = defaultdict(float)
        self._cases_by_result: Counter[str] = Counter()
        self._goals = GoalCoverage(domain)
        self._boundaries = BoundaryCoverage()
        self._worst = WorstError()
        self._ulps: Counter[float] = Counter()
        """Rounded, so that a long run does not grow."""

    def add_declined(self, reason: str, case: Case | None = None) -> None:
        self.declined[reason or NO_REASON] += 1
        if case and len(self._declined_scopes) < _REMEMBERED_CASES:
            self._declined_scopes.append(case.scope)

    def add_too_large(self, call: Call, reason: str) -> None:
        self.too_large[reason] += 1
        smallest = self.smallest_too_large.get(reason, call)
        self.smallest_too_large[reason] = min(call, smallest, key=cost)

    def add_strict(self, kind: str) -> None:
        self._strict[kind] += 1

    def add_huge(self, why_not_judged: str | None) -> None:
        if why_not_judged:
            self.huge_left_out.append(why_not_judged)
        else:
            self.huge += 1

    def add_law(self, name: str, cases: int) -> None:
        self.laws[name] = cases

    def add_judged(self, case: Case, outcome: Outcome) -> None:
        is_weak = zeros_would_pass(case.outputs[self.operator.family.differentiated])
        self.judged += 1
        self.weak += is_weak
        self.gaps.update({gap.brief for gap in outcome.gaps})
        for gap in outcome.gaps:
            self.first_gaps.setdefault(gap.brief, gap)
        if len(self.sent) < _REMEMBERED_CASES:
            self.sent.append(SentCase(case.digest, case.scope))
        if outcome.compared:
            self._add_returned(outcome, is_weak)
            self._add_coverage(case, outcome)

    def _add_returned(self, outcome: Outcome, is_weak: bool) -> None:
        shares = {
            name: unjudged_share(expected)
            for name, (expected, _) in outcome.compared.items()
            if expected.value.size
        }
        for name, share in shares.items():
            self._unjudged_totals[name] += share
            self._cases_by_result[name] += 1
        self.returned += 1
        if not is_weak and shares.get(self.operator.family.differentiated, 0) <= MOST_UNJUDGED:
            self.telling += 1
        if not outcome.failures:
            self._worst |= outcome.worst_error
            self._ulps[float(f"{outcome.worst_error.ulp:.2g}")] += 1

    def _add_coverage(self, case: Case, outcome: Outcome) -> None:
        has_gradients = outcome.has_gradients(self.operator)
        self.has_gradients |= has_gradients
        sent = case.tensors if has_gradients else case.inputs
        layouts = {name: case.layout(name) for name in sent} if self._has_layouts else {}
        self._goals.add(case.call, layouts)
        self._boundaries.add(case.forward)

    def forget_gap(self, gap: Gap) -> None:
        del self.gaps[gap.brief]

    @property
    def unjudged(self) -> dict[str, float]:
        """For each result, the share of its elements left unjudged, as a mean over the cases."""
        totals = self._unjudged_totals
        return {name: totals[name] / self._cases_by_result[name] for name in totals if totals[name]}

    def declined_when(self) -> str | None:
        taken = [sent.scope for sent in self.sent]
        return decline_condition(self.operator, self._declined_scopes, taken)

    def coverage(self) -> dict[str, GoalCount]:
        coverage = self._goals.by_kind(self._can_be_sent)
        if reached := self._boundaries.reached:
            # Without drawn positions, only the rules decide which can occur.
            missed = self._boundaries.missed() if self.operator.family.draws else []
            coverage[_BOUNDARIES] = GoalCount(reached=len(reached), missed=missed)
        if self.huge:
            coverage[_HUGE] = GoalCount(reached=self.huge)
        return coverage | {kind: GoalCount(reached=count) for kind, count in self._strict.items()}

    def _can_be_sent(self, goal: Goal) -> bool:
        if goal.layout is None:
            return True
        tensor, _ = goal.layout
        return self._has_layouts and (tensor != GRAD or self.has_gradients)

    def accuracy(self) -> Accuracy | None:
        if not self._ulps:
            return None
        ulps = sorted(self._ulps.elements())
        return Accuracy(
            error_over_bound=self._worst.of_bound,
            ulp=ulps[len(ulps) * 9 // 10],
            worst_ulp=self._worst.ulp,
        )

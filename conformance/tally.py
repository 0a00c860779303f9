"""Collects one backend's trials on one operator and dtype into a result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from convspec.conformance import report
from convspec.conformance.case import Case
from convspec.conformance.coverage import LAID_OUT, Coverage
from convspec.conformance.data import Recipe
from convspec.conformance.findings import Findings
from convspec.conformance.investigation import Investigator, Occurrence
from convspec.conformance.judge import Accuracy, is_weak
from convspec.conformance.known import KnownFailure
from convspec.conformance.landmarks import Landmarks
from convspec.conformance.report import KnownFailureUse, Reach, Result, Status
from convspec.conformance.subject import Subject, Trial
from convspec.spec.operator import Operator
from convspec.spec.precision import Array

_MOST_CRASHES = 5
_DRAWS_PER_CASE = 10
_FEWEST_DRAWS = 200


class Tally:
    def __init__(self, subject: Subject, operator: Operator, dtype: str, wanted: int, known: Sequence[KnownFailure]):
        self.subject, self.operator, self.dtype, self.wanted, self.known = subject, operator, dtype, wanted, known
        self.domain = subject.domains[operator.name]
        self.judged = self.weak = 0
        self.is_open_ended = False
        """Time ends the run, so the cases that were drawn count as those wanted."""
        self._own_judged = 0
        """Cases from other backends' domains come on top, so that a verdict does not weaken in company."""
        self.laws: dict[str, int] = {}
        """The cases on which each law held."""
        self.declined: Counter[str] = Counter()
        self._not_exercised: Counter[str] = Counter()
        self._investigator = Investigator(subject, operator, known, self._trial)
        self.findings = Findings(self._investigator)
        self._coverage, self.landmarks = Coverage(self.domain), Landmarks()
        self._strict: Counter[str] = Counter()
        self._worst = Accuracy()
        self._ulps: Counter[float] = Counter()
        """Rounded, so that a long run does not grow."""
        self._matched: Counter[KnownFailure] = Counter()
        self._excused: Counter[KnownFailure] = Counter()
        self._backend_seconds = 0.0
        self._crashes = 0
        self._avoided: set[KnownFailure] = set()

    @property
    def progress(self) -> float:
        return self._own_judged / self.wanted

    @property
    def is_healthy(self) -> bool:
        return self._crashes < _MOST_CRASHES

    def forgive_crashes(self) -> None:
        self._crashes = 0

    @property
    def is_finished(self) -> bool:
        # With nothing of substance judged after twice the cases wanted, a tenth of them is out of reach.
        draws = self.wanted * (_DRAWS_PER_CASE if self.judged > self.weak else 2)
        out_of_draws = self._own_judged + self.declined.total() >= max(draws, _FEWEST_DRAWS)
        return self.progress >= 1 or out_of_draws or not self.is_healthy

    def run(self, recipe: Recipe, case: Case, is_own: bool) -> Trial | None:
        """Returns the trial if it can be compared with other backends'."""
        trial = self._attempt(recipe, case)
        if trial.declined is not None:
            self.declined[trial.declined or "no reason given"] += is_own
            return None
        self.judged += 1
        self._own_judged += is_own
        self.weak += is_weak(case.outputs[self.operator.family.differentiated])
        self._not_exercised.update(trial.not_exercised)
        self._coverage.add(case.call, case.wished_layouts)
        if not trial.failures:
            self._worst |= trial.accuracy
            self._ulps[float(f"{trial.accuracy.ulp:.2g}")] += 1
        return None if trial.is_excused else trial

    def run_strict(self, kind: str, recipe: Recipe, case: Case) -> None:
        """These come on top, and cannot turn `unsupported` into `pass`."""
        if self.is_healthy and self._attempt(recipe, case).declined is None:
            self._strict[kind] += 1

    def run_stored(self, recipe: Recipe, case: Case) -> Trial:
        trial = self._attempt(recipe, case)
        self.judged += trial.declined is None
        return trial

    def outputs_for_law(self, recipe: Recipe, case: Case) -> dict[str, Array]:
        """The outputs of a call that a law makes, or nothing unless they conform."""
        if not (self.is_healthy and self.domain.admits(case.call)):
            return {}
        trial = self._attempt(recipe, case, with_gradients=False)
        return {} if trial.failures else {name: observed for name, (_, observed) in trial.observed.items()}

    def _attempt(self, recipe: Recipe, case: Case, with_gradients: bool = True) -> Trial:
        applicable = [entry for entry in self.known if entry.applies_to(case)]
        if self._avoided.intersection(applicable):
            return Trial(declined="known to crash or hang")
        if self.findings.foresees_a_hang(case):
            return Trial(declined="like an earlier case that hung")
        history = tuple(self.subject.worker.history)
        trial = self._trial(case, None, with_gradients, applicable)
        self._backend_seconds += trial.seconds
        self._investigator.slowest_call = max(self._investigator.slowest_call, trial.seconds)
        self._matched.update(applicable if trial.declined is None and with_gradients else ())
        for failure in trial.failures:
            excuses = [entry for entry in applicable if entry.explains(failure)]
            self._excused.update(excuses)
            trial.is_excused |= bool(excuses)
            if failure.kind in ("crash", "timeout") and case.is_judged:
                self._avoided.update(excuses[:1])
                self._crashes += 0 if excuses else _MOST_CRASHES if failure.kind == "timeout" else 1
            # A copy leaves the evaluation behind, which is large.
            self.findings.add(Occurrence(recipe, replace(case), failure, excuses[0] if excuses else None, history))
        return trial

    def _trial(
        self,
        case: Case,
        timeout: float | None,
        with_gradients: bool = True,
        applicable: Sequence[KnownFailure] | None = None,
    ) -> Trial:
        trial = self.subject.run(case, timeout, with_gradients)
        if applicable is None:
            applicable = [entry for entry in self.known if entry.applies_to(case)]
        if any("crash" in entry.entry.kind for entry in applicable):
            # What did not crash may still have corrupted the heap, and the next case would take the blame.
            self.subject.worker.stop()
        return trial

    @property
    def status(self) -> Status:
        if self.findings:
            return "known" if self.findings.are_all_known else "fail"
        # A backend may decline everything but the calls with nothing to compute, and those prove nothing.
        only_weak = self.weak == self.judged and self.declined.total() > self.judged
        wanted = max(self.judged + self.declined.total(), 1) if self.is_open_ended else self.wanted
        return "unsupported" if only_weak or self.judged * 10 < wanted else "pass"

    def _gaps(self) -> list[str]:
        gaps = (
            ["all of it: the time ran out first"] if self.is_open_ended and not (self.judged or self.declined) else []
        )
        if unnamed := [name for name in self.operator.keywords if name not in self.domain.keywords]:
            gaps.append(f"{', '.join(unnamed)}: not among the function's parameters, so left at the default")
        if self.domain.supports:
            gaps.append(f"cases outside SUPPORTS: {self.domain.supports}")
        if unchecked := [law for law, cases in self.laws.items() if not cases]:
            gaps.append(f"laws with no case that it could complete: {', '.join(unchecked)}")
        for gap, count in self._not_exercised.items():
            is_partial = gap.startswith("gradients") and count < self.judged and not self.findings
            gaps.append(f"{gap}, in {count} of {self.judged} cases" if is_partial else gap)
        return gaps

    def _reach(self) -> dict[str, Reach]:
        reach = {kind: Reach(reached=n, missed=missed) for kind, (n, missed) in self._coverage.by_kind().items()}
        if not self.subject.description.has_layouts:
            reach.pop(LAID_OUT, None)
        if self.landmarks.reached:
            # Without drawn positions, only the rules decide which can occur.
            missed = self.landmarks.missed() if self.operator.family.draws else []
            reach["boundaries and ties"] = Reach(reached=len(self.landmarks.reached), missed=missed)
        return reach | {kind: Reach(reached=count) for kind, count in self._strict.items()}

    def _accuracy(self) -> report.Accuracy | None:
        if not self._ulps:
            return None
        typical = sorted(self._ulps.elements())[self._ulps.total() * 9 // 10]
        return report.Accuracy(error_over_bound=self._worst.of_bound, ulp=typical, worst_ulp=self._worst.ulp)

    def known_failure_uses(self) -> list[KnownFailureUse]:
        return [
            KnownFailureUse(
                backend=self.subject.name,
                place=str(item.place),
                reason=item.entry.reason,
                cases=self._matched[item],
                failures=self._excused[item],
            )
            for item in self._matched | self._excused
        ]

    def result(self, seconds: float) -> Result:
        return Result(
            backend=self.subject.name,
            op=self.operator.name,
            dtype=self.dtype,
            status=self.status,
            cases=self.judged,
            declined=self.declined.total(),
            findings=self.findings.report(),
            coverage=self._reach(),
            accuracy=self._accuracy(),
            weak=self.weak,
            declined_reasons=dict((+self.declined).most_common(5)),
            not_exercised=self._gaps(),
            seconds=seconds,
            laws=self.laws,
            backend_seconds=None if self.subject.description.is_emulated else self._backend_seconds,
        )

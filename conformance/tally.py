"""Collects one backend's trials on one operator and dtype into a result, shrinking what fails."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from time import monotonic

from convspec.conformance import report
from convspec.conformance.case import Case
from convspec.conformance.data import Recipe
from convspec.conformance.judge import Accuracy, Failure, is_weak
from convspec.conformance.known import KnownFailure
from convspec.conformance.report import Finding, Result, Status, StoredCase
from convspec.conformance.reproducer import write_script
from convspec.conformance.shrink import Shrinker
from convspec.conformance.subject import Subject, Trial
from convspec.spec.operator import Operator
from convspec.spec.precision import Array

_SHRINK_SECONDS = 10.0
_KNOWN_SHRINK_SECONDS = 0.25
_MOST_CRASHES = 5
_DRAWS_PER_CASE = 10
_FEWEST_DRAWS = 200


class Tally:
    def __init__(self, subject: Subject, operator: Operator, dtype: str, wanted: int, known: Sequence[KnownFailure]):
        self.subject, self.operator, self.dtype, self.wanted, self.known = subject, operator, dtype, wanted, known
        self.domain = subject.domains[operator.name]
        self.judged = self.weak = 0
        self._own_judged = 0
        """Cases from other backends' domains come on top, so that a verdict does not weaken in company."""
        self.seconds = 0.0
        self.laws: dict[str, int] = {}
        """The cases on which each law held."""
        self.declined: Counter[str] = Counter()
        self._not_exercised: Counter[str] = Counter()
        self._findings: dict[object, Finding] = {}
        self._accuracies: list[Accuracy] = []
        self._backend_seconds = self._slowest_call = 0.0
        self._shrink_seconds = _SHRINK_SECONDS
        self._crashes = 0
        self._avoided: set[KnownFailure] = set()

    @property
    def progress(self) -> float:
        return self._own_judged / self.wanted

    @property
    def is_healthy(self) -> bool:
        return self._crashes < _MOST_CRASHES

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
        if not trial.failures:
            self._accuracies.append(trial.accuracy)
        return None if trial.is_excused else trial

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
        trial = self._trial(case, applicable, None, with_gradients)
        self._backend_seconds += trial.seconds
        self._slowest_call = max(self._slowest_call, trial.seconds)
        for entry in applicable if trial.declined is None and with_gradients else ():
            entry.matched += 1
        for failure in trial.failures:
            excuses = [entry for entry in applicable if entry.explains(failure)]
            for entry in excuses:
                entry.failed += 1
            trial.is_excused |= bool(excuses)
            self._record(recipe, case, failure, excuses[0] if excuses else None)
        return trial

    def _trial(
        self, case: Case, applicable: Sequence[KnownFailure], timeout: float | None, with_gradients: bool = True
    ) -> Trial:
        trial = self.subject.run(case, timeout, with_gradients)
        if any("crash" in entry.entry.kind for entry in applicable):
            # What did not crash may still have corrupted the heap, and the next case would take the blame.
            self.subject.worker.stop()
        return trial

    def _record(self, recipe: Recipe, case: Case, failure: Failure, excuse: KnownFailure | None) -> None:
        if failure.kind in ("crash", "timeout"):
            if excuse:
                self._avoided.add(excuse)
            else:
                self._crashes += _MOST_CRASHES if failure.kind == "timeout" else 1
        key = excuse or failure.signature
        if key in self._findings:
            self._findings[key].count += 1
            return
        # Recorded before shrinking, which Ctrl-C may cut short.
        self._findings[key] = self._finding(case, failure, excuse)

        def retry(candidate: Case, timeout: float | None = None) -> Failure | None:
            applicable = [entry for entry in self.known if entry.applies_to(candidate)]
            for other in self._trial(candidate, applicable, timeout).failures:
                other_excuse = next((entry for entry in applicable if entry.explains(other)), None)
                if other.signature == failure.signature and other_excuse is excuse:
                    return other
            return None

        is_hang = failure.kind == "timeout"
        if not is_hang and retry(case) is None:
            self._findings[key].repeats = False
            return
        shrinker = Shrinker(self.domain, recipe, case, failure, partial(retry, timeout=self._patience(is_hang)))
        start = monotonic()
        shrinker.shrink(_KNOWN_SHRINK_SECONDS if excuse else max(self._shrink_seconds, 1))
        self._shrink_seconds -= monotonic() - start
        # A hang is shrunk with a short timeout, which a call that is merely slow may also miss.
        if confirmed := retry(shrinker.case) if is_hang else shrinker.failure:
            self._findings[key] = self._finding(shrinker.case, confirmed, excuse)

    def _patience(self, is_hang: bool) -> float:
        """The timeout while shrinking."""
        full = self.subject.worker.timeout
        if not is_hang:
            return full
        return min(full, max(0.5, 10 * self._slowest_call) if self._slowest_call else full / 10)

    def _finding(self, case: Case, failure: Failure, excuse: KnownFailure | None) -> Finding:
        is_backward = failure.tensor is not None and failure.tensor not in self.operator.spec.outputs
        request = self.subject.request(case, is_backward)
        return Finding(
            kind=failure.kind,
            tensor=failure.tensor,
            message=failure.message,
            element=failure.element,
            case=StoredCase.of(case, request),
            known=excuse.entry.reason if excuse else None,
            output=failure.output,
            script=write_script(self.subject.description, case, request, failure),
        )

    @property
    def status(self) -> Status:
        findings = self._findings.values()
        if any(finding.known is None for finding in findings):
            return "fail"
        if findings:
            return "known"
        # A backend may decline everything but the calls with nothing to compute, and those prove nothing.
        only_weak = self.weak == self.judged and self.declined.total() > self.judged
        return "unsupported" if only_weak or self.judged * 10 < self.wanted else "pass"

    def _gaps(self) -> list[str]:
        gaps = []
        if unnamed := [name for name in self.operator.keywords if name not in self.domain.keywords]:
            gaps.append(f"{', '.join(unnamed)}: not among the function's parameters, so left at the default")
        if self.domain.supports:
            gaps.append(f"cases outside SUPPORTS: {self.domain.supports}")
        if unchecked := [law for law, cases in self.laws.items() if not cases]:
            gaps.append(f"laws with no case that it could complete: {', '.join(unchecked)}")
        for gap, count in self._not_exercised.items():
            is_partial = gap.startswith("gradients") and count < self.judged and not self._findings
            gaps.append(f"{gap}, in {count} of {self.judged} cases" if is_partial else gap)
        return gaps

    def _accuracy(self) -> report.Accuracy | None:
        if not self._accuracies:
            return None
        ulps, worst = sorted(a.ulp for a in self._accuracies), max(a.of_bound for a in self._accuracies)
        return report.Accuracy(error_over_bound=worst, ulp=ulps[len(ulps) * 9 // 10], worst_ulp=ulps[-1])

    def result(self) -> Result:
        return Result(
            backend=self.subject.name,
            op=self.operator.name,
            dtype=self.dtype,
            status=self.status,
            cases=self.judged,
            declined=self.declined.total(),
            findings=list(self._findings.values()),
            accuracy=self._accuracy(),
            weak=self.weak,
            declined_reasons=dict((+self.declined).most_common(5)),
            not_exercised=self._gaps(),
            seconds=self.seconds,
            laws=self.laws,
            backend_seconds=None if self.subject.description.is_emulated else self._backend_seconds,
        )

"""Runs one backend's cases of one operator and dtype, and turns what became of them into a result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, sqrt

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import longest_axis
from convspec.conformance.judging.comparison import MOST_UNJUDGED
from convspec.conformance.judging.outcome import FORWARD_ONLY, OUT_OF_MEMORY, TOO_SLOW, Gap, Trial
from convspec.conformance.judging.pacing import Pace, is_cliff
from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.known.excusing import Excuser
from convspec.conformance.report.model import KnownFailureUse, Result, Status
from convspec.conformance.runs.counts import Evidence, Omission
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.triage.findings import Findings
from convspec.conformance.triage.investigation import Investigator
from convspec.conformance.worker.protocol import Request
from convspec.spec.model.operator import Call, Operator
from convspec.spec.numerics.precision import PRECISIONS, Array
from convspec.spec.text import percent

_MOST_CRASHES = 5
_DRAWS_PER_CASE = 10
_FEWEST_DRAWS = 200
# A pass needs this share of the cases asked for or, when the budget ends the run, this many.
_LEAST_SHARE = 0.1
_FEWEST_WITHIN_BUDGET = 5
# A case that would take more than its own share of the budget waits until the cheap ones are done. With few cases, or
# no limit on them, it may take this share.
_LARGEST_SHARE = 1 / 60
# They are run again if it turns out that the backend has gradients elsewhere.
_MOST_KEPT_WITHOUT_GRADIENTS = 50


class Tally:
    def __init__(
        self,
        subject: Subject,
        operator: Operator,
        dtype: str,
        wanted: int,
        known: Sequence[KnownFailure],
        budget: float,
    ) -> None:
        self.subject, self.operator, self.dtype = subject, operator, dtype
        self.wanted, self.known, self.budget = wanted, known, budget
        self.domain = subject.domains[operator.name]
        self.is_open_ended = False
        """Time ends the run in place of the budget, so the cases that were drawn count as those wanted."""
        self.evidence = Evidence(self.domain, subject.description.has_layouts)
        self.laws: dict[str, int] = {}
        """The cases on which each law held."""
        self.postponed: list[Recipe] = []
        self._own_cases = 0
        """Cases from other backends' domains come on top, so that a verdict does not weaken in company."""
        self.precision = PRECISIONS[dtype].lowered(subject.low_precision.get(operator.name, ()))
        self._pace, self._excuser = Pace(self.domain, subject.worker.timeout), Excuser(subject, known)
        self.investigator = Investigator(subject, self.domain, self._excuser, self._pace, budget)
        self.findings = Findings(self.investigator)
        self._matched: Counter[KnownFailure] = Counter()
        self._excused: Counter[KnownFailure] = Counter()
        self._known_hangs: set[KnownFailure] = set()
        self._without_gradients: list[tuple[Recipe, Gap]] = []
        self._crashes = 0
        self._was_cut_short = False

    @property
    def progress(self) -> float:
        return (self._own_cases + len(self.postponed)) / self.wanted

    @property
    def is_healthy(self) -> bool:
        return self._crashes < _MOST_CRASHES

    def forgive_crashes(self) -> None:
        self._crashes = 0

    @property
    def _seconds_left(self) -> float:
        return self.budget - (0 if self.is_open_ended else self._pace.spent)

    def may_go_on(self) -> bool:
        """Asked when there is more to run, so a no for lack of time is noted."""
        self._was_cut_short |= self._seconds_left <= 0
        return self.is_healthy and self._seconds_left > 0

    @property
    def wants_cases(self) -> bool:
        # With nothing of substance judged after twice the cases wanted, a tenth of them is out of reach.
        draws = self.wanted * (_DRAWS_PER_CASE if self.evidence.judged > self.evidence.weak else 2)
        has_draws = self._own_cases + self.evidence.declined.total() < max(draws, _FEWEST_DRAWS)
        return self.progress < 1 and has_draws and self.may_go_on()

    def admits_now(self, recipe: Recipe, is_own: bool, is_last_chance: bool) -> bool:
        """Whether there is time and memory for a case. One of its own that is slow waits for a last chance."""
        if not self.may_go_on():
            return False
        timeout = self.subject.worker.timeout
        share = _LARGEST_SHARE if self.is_open_ended else min(_LARGEST_SHARE, 1 / self.wanted)
        seconds = min(self._seconds_left if is_last_chance else self.budget * share, timeout / 2)
        obstacle = self._out_of_range(recipe.call) or self._pace.obstacle(
            recipe.call, seconds, partial(self._rung, recipe)
        )
        if obstacle == OUT_OF_MEMORY:
            # A process's peak memory never falls, and would hide the next ladder's growth.
            self.subject.worker.stop()
        if obstacle == TOO_SLOW and is_own and not (is_last_chance or self.is_open_ended):
            self.postponed.append(recipe)
        elif obstacle and is_own:
            self._own_cases += 1
            self.evidence.add_too_large(recipe.call, obstacle)
        return obstacle is None and self.is_healthy

    def _out_of_range(self, call: Call) -> str | None:
        """A kernel that holds positions in float16 cannot hold the length of a very long axis."""
        if longest_axis(call) > self.precision.farthest:
            return f"too long for positions in {self.dtype}"
        return None

    def _timed(self, recipe: Recipe, call: Call, timeout: float) -> Trial:
        return self.subject.run_blind(replace(recipe, call=call).build(self.precision), timeout)

    def _rung(self, recipe: Recipe, call: Call, timeout: float) -> Trial:
        """A smaller case that is only timed, unless it goes wrong."""
        trial = self._timed(recipe, call, timeout)
        if trial.failures:
            smaller = replace(recipe, call=call)
            return self.attempt(smaller, smaller.build(self.precision))
        self._pace.note(call, trial)
        return trial

    def run(self, recipe: Recipe, case: Case, is_own: bool) -> Trial | None:
        """Returns the trial if its results were judged."""
        trial = self.attempt(recipe, case)
        if trial.declined is not None:
            if is_own:
                self.evidence.add_declined(case, trial.declined)
            return None
        self._own_cases += is_own
        if trial.limit:
            self.evidence.add_too_large(case.call, trial.limit)
            return None
        self.evidence.add(case, trial)
        self._follow_autodiff(recipe, trial)
        return trial if trial.observed else None

    def _follow_autodiff(self, recipe: Recipe, trial: Trial) -> None:
        """Cases that looked forward only are failures after all, once another has gradients."""
        if (self.operator.name, self.dtype) in self.subject.differentiated:
            while self._without_gradients:
                earlier, gap = self._without_gradients.pop()
                self.evidence.forget_gap(gap)
                self.attempt(earlier, earlier.build(self.precision))
        elif len(self._without_gradients) < _MOST_KEPT_WITHOUT_GRADIENTS:
            self._without_gradients += [(recipe, gap) for gap in trial.gaps if gap.reason.startswith(FORWARD_ONLY)]

    def run_strict(self, kind: str, recipe: Recipe, case: Case) -> None:
        """These come on top, and cannot turn `unsupported` into `pass`."""
        if self.may_go_on() and self.attempt(recipe, case).declined is None:
            self.evidence.strict[kind] += 1

    def outputs_for_law(self, recipe: Recipe, case: Case) -> dict[str, Array]:
        """The outputs of a call that a law makes, or nothing unless they conform."""
        if not (self.domain.admits(case.call) and self.may_go_on()):
            return {}
        trial = self.attempt(recipe, case, with_gradients=False)
        return {} if trial.failures else {name: observed for name, (_, observed) in trial.observed.items()}

    def attempt(self, recipe: Recipe, case: Case, with_gradients: bool = True) -> Trial:
        """Runs a case and keeps its failures. It does not count as one of the cases asked for."""
        if self.findings.foresees_a_hang(case):
            return Trial(declined="like an earlier case that hung")
        case, history = self.subject.as_declared(case), tuple(self.subject.worker.history)
        entries = self._excuser.entries_for(case)
        # Each further case of a known hang is still run, but not waited for as long.
        is_hang_expected = bool(self._known_hangs.intersection(entries))
        timeout = self.subject.worker.timeout if any("timeout" in entry.entry.kind for entry in entries) else None
        trial = self.subject.run(
            case, self.investigator.short_timeout() if is_hang_expected else timeout, with_gradients
        )
        hangs = [failure for failure in trial.failures if failure.kind == "timeout"]
        if hangs and case.is_judged and not is_hang_expected and not self._is_hang(recipe, trial):
            trial.failures.remove(hangs.pop())
            trial.limit = TOO_SLOW
        if not hangs:
            self._pace.note(case.call, trial)
        self.record(recipe, case, trial, history)
        self._matched.update(entries if trial.declined is None and with_gradients else ())
        return trial

    def _is_hang(self, recipe: Recipe, trial: Trial) -> bool:
        return is_cliff(self.domain, recipe.call, trial.seconds, partial(self._timed, recipe))

    def record(self, recipe: Recipe, case: Case, trial: Trial, history: Sequence[Request] = ()) -> None:
        for each in self._excuser.sort(case, trial, history):
            failure, excuse = each.failure, each.excuse
            if excuse:
                self._excused[excuse] += 1
                trial.is_excused = True
                self._known_hangs |= {excuse} if failure.kind == "timeout" else set()
            elif failure.ends_worker and case.is_judged:
                self._crashes += _MOST_CRASHES if failure.kind == "timeout" else 1
            # A copy leaves the evaluation behind, which is large.
            self.findings.add(Occurrence(recipe, replace(case), failure, excuse, history, each.followers))

    def _too_little(self) -> str | None:
        """Why the evidence is not enough for a pass, if it is not."""
        evidence = self.evidence
        declined = evidence.declined.total()
        is_limited = self.is_open_ended or self._was_cut_short or evidence.too_large
        # Time and memory excuse the cases that never ran, but not those that were declined or crashed.
        wanted = min(evidence.judged + declined, self.wanted) if is_limited else self.wanted
        fewest = (
            1 if self.is_open_ended or not is_limited else min(_FEWEST_WITHIN_BUDGET, ceil(self.wanted * _LEAST_SHARE))
        )
        if evidence.returned < max(wanted * _LEAST_SHARE, fewest):
            return f"too few cases gave results ({evidence.returned})" + "; raise --budget" * self._was_cut_short
        # A backend may decline everything but the calls with nothing to compute, and those prove nothing.
        if not evidence.telling and declined + evidence.judged - evidence.returned > evidence.returned:
            return "only cases with nothing to compute gave results"
        return None

    def _mostly_unjudged(self) -> str | None:
        """LOW_PRECISION leaves long axes open by its nature, so there it is enough that some cases tell."""
        evidence = self.evidence
        if self.precision.low and evidence.telling >= evidence.returned * _LEAST_SHARE:
            return None
        # A mean of n shares strays by under 1 / sqrt(n), and a short run must not lose its verdict by chance.
        margin = 1 / sqrt(max(evidence.returned, 1))
        for name, share in evidence.unjudged.items():
            if share > MOST_UNJUDGED + margin:
                return f"{percent(share)} of {name} is unjudged"
        return None

    @property
    def status(self) -> Status:
        if not self.findings.are_all_known:
            return "fail"
        if self._too_little() or self._mostly_unjudged():
            return "unsupported"
        return "known" if self.findings else "pass"

    def _stops(self) -> Iterator[Omission]:
        judged = self.evidence.judged
        if self.is_open_ended and not (judged or self.evidence.declined):
            yield Omission("limits", "all of it", "all of it: the time ran out first")
        if self._was_cut_short:
            full = f"the budget of {self.budget:g} s ran out after {judged} of {self.wanted} cases"
            yield Omission("limits", f"what came after {judged} cases (the budget ran out)", full)
        yield from self.evidence.limits()

    def _omissions(self, declined_when: str | None) -> Iterator[Omission]:
        yield from self._stops()
        yield from self.evidence.omissions(declined_when)
        subject, has_backward = self.subject, self.operator.name in self.subject.backward_keywords
        if not self.operator.spec.gradients and subject.may_have_gradients(self.operator.name):
            yield Omission("results", "gradients (the spec has none)", "")
        elif has_backward and subject.description.arrays not in ("numpy", "cupy"):
            yield Omission("results", "autodiff (the backward function ran in its place)", "")
        if parts := " and ".join(sorted(self.precision.low)):
            yield Omission(
                "precision",
                f"errors within LOW_PRECISION ({parts})",
                f"errors within LOW_PRECISION: {parts} are held in the tensors' own type",
            )
        if (unchecked := [law for law, cases in self.laws.items() if not cases]) and self.status != "fail":
            yield Omission("laws", "", f"laws with no case that it could complete: {', '.join(unchecked)}")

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
        evidence, status, declined_when = self.evidence, self.status, self.evidence.declined_when()
        omissions = list(self._omissions(declined_when))
        # A backend may decline an operator. Anything else that leaves one untested is no choice of its own.
        is_declined = (
            evidence.declined.total() >= max(evidence.judged - evidence.returned, 1) and not self._was_cut_short
        )
        shortfall = self._mostly_unjudged() or (None if is_declined else self._too_little())
        return Result(
            backend=self.subject.name,
            op=self.operator.name,
            dtype=self.dtype,
            status=status,
            cases=evidence.judged,
            declined=evidence.declined.total(),
            findings=self.findings.report(evidence.sent),
            coverage=evidence.reach(),
            accuracy=evidence.accuracy(),
            weak=evidence.weak,
            unjudged=evidence.unjudged,
            declined_reasons=dict(evidence.declined.most_common(5)),
            declined_when=declined_when,
            not_exercised=[omission.full for omission in omissions if omission.full],
            left_out=[(omission.kind, omission.brief) for omission in omissions if omission.brief],
            stopped="; ".join(stop.full for stop in self._stops()) or None,
            no_verdict=shortfall if status == "unsupported" and (evidence.judged or not self.is_open_ended) else None,
            seconds=seconds,
            laws=self.laws,
            backend_seconds=None if self.subject.description.is_emulated else self._pace.spent,
        )

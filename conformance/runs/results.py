"""Words one backend's run as the report's result, with all that a pass would leave out."""

from collections.abc import Iterator
from typing import NamedTuple

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import describe_shapes
from convspec.conformance.report.model import Result
from convspec.conformance.runs.backend_run import BackendRun
from convspec.conformance.runs.counts import Counts
from convspec.conformance.runs.status import Totals, status_of, why_no_verdict
from convspec.spec.text import percent

# Far-away positions and jumps leave a little unjudged in any run. Less than this stays out of the
# last line.
_NOTABLY_UNJUDGED = 0.05
# A reason may quote the case's sizes, and so differ every time.
_MOST_REASONS = 5


class _Omission(NamedTuple):
    """Something that a run left out."""

    kind: str
    brief: str = ""
    """For the last line."""
    full: str = ""
    """For the notes, unless they have a section of their own for it."""


def result_of(run: BackendRun, seconds: float, lacks_strict_cases: bool = False) -> Result:
    counts = run.counts
    totals = run.totals()
    declined_when = counts.declined_when()
    stops = list(_stops(run, totals))
    omissions = [
        *stops,
        *_outside_the_domain(run.domain),
        *_not_judged(counts, declined_when),
        *_not_asked_for(run),
    ]
    if lacks_strict_cases:
        brief = "some of the strict cases"
        omissions.append(_Omission("limits", brief, f"{brief}: the time ran out first"))
    is_emulated = run.backend.capabilities.description.is_emulated
    return Result(
        backend=run.backend.name,
        op=run.unit.op,
        dtype=run.unit.dtype,
        status=status_of(totals),
        cases=counts.judged,
        declined=totals.declined,
        findings=run.attempts.findings(counts.sent),
        coverage=counts.coverage(),
        accuracy=counts.accuracy(),
        weak=counts.weak,
        unjudged=counts.unjudged,
        declined_reasons=dict(counts.declined.most_common(_MOST_REASONS)),
        declined_when=declined_when,
        not_exercised=[each.full for each in omissions if each.full],
        left_out=[(each.kind, each.brief) for each in omissions if each.brief],
        stopped="; ".join(stop.full for stop in stops) or None,
        no_verdict=why_no_verdict(totals),
        seconds=seconds,
        laws=counts.laws,
        huge_cases=counts.huge,
        backend_seconds=None if is_emulated else run.attempts.times.spent,
    )


def _stops(run: BackendRun, totals: Totals) -> Iterator[_Omission]:
    """Where time or memory ran out."""
    if totals.is_open_ended and not (totals.judged or totals.declined):
        yield _Omission("limits", "all of it", "all of it: the time ran out first")
    if totals.ran_out_of_budget:
        yield _Omission(
            "limits",
            f"what came after {totals.judged} cases (the budget ran out)",
            f"the budget of {run.limits.budget:g} s ran out after {totals.judged} of "
            f"{totals.wanted} cases",
        )
    for reason in run.counts.huge_left_out:
        brief = "huge gradients" if reason.startswith("gradients") else "huge cases"
        yield _Omission("limits", f"some {brief}", f"a case past 2^31 elements: {reason}")
    for reason, count in run.counts.too_large.items():
        shapes = describe_shapes(run.counts.smallest_too_large[reason])
        full = f"{count} large cases: {reason}, from {shapes} on"
        yield _Omission("limits", f"large cases ({reason})", full)


def _outside_the_domain(domain: Domain) -> Iterator[_Omission]:
    if unnamed := ", ".join(domain.unnamed_keywords):
        full = f"{unnamed}: not among the function's parameters, so left at the default"
        yield _Omission("keywords", f"the keywords {unnamed}", full)
    if domain.supports:
        brief = "cases outside SUPPORTS"
        yield _Omission("supports", brief, f"{brief}: {domain.supports}")


def _not_judged(counts: Counts, declined_when: str | None) -> Iterator[_Omission]:
    # Only some cases have an optional tensor, so what is said of its gradient needs no count.
    optional = {f"d{name}" for name in counts.operator.optional_inputs}
    for brief, count in counts.gaps.items():
        is_partial = count < counts.returned and brief not in optional
        extent = f", in {count} of {counts.judged} cases" if is_partial else ""
        yield _Omission("results", f"{brief}{extent}", f"{counts.first_gaps[brief]}{extent}")
    if declined := counts.declined.total():
        portion = percent(declined / (declined + counts.judged))
        when = f": {declined_when}" if declined_when else ""
        yield _Omission("declined", f"{portion} of the cases (declined{when})")
    name, share = max(counts.unjudged.items(), key=lambda item: item[1], default=("", 0.0))
    if share >= _NOTABLY_UNJUDGED:
        yield _Omission("unjudged", f"{percent(share)} of {name} (unjudged)")


def _not_asked_for(run: BackendRun) -> Iterator[_Omission]:
    backend = run.backend.capabilities
    op = run.unit.op
    if not run.domain.operator.spec.gradients and backend.may_have_gradients(op):
        yield _Omission("results", "gradients (the spec has none)")
    elif backend.has_backward_function(op) and backend.may_have_autodiff:
        yield _Omission("results", "autodiff (the backward function ran in its place)")
    if parts := " and ".join(sorted(run.precision.low)):
        yield _Omission(
            "precision",
            f"errors within LOW_PRECISION ({parts})",
            f"errors within LOW_PRECISION: {parts} are held in the tensors' own type",
        )
    unchecked = ", ".join(law for law, cases in run.counts.laws.items() if not cases)
    if unchecked and run.status != "fail":
        full = f"the laws {unchecked}: no case had right results for all of their calls"
        yield _Omission("laws", full=full)

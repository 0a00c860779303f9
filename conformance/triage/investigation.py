"""Looks into one failure: whether it repeats, how small it gets, and what it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite, isnan

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.pacing import CONFIRMING_PATIENCE
from convspec.conformance.triage.diagnosis import diagnose
from convspec.conformance.triage.faults import Fault, Occurrence
from convspec.conformance.triage.history import shortest_history
from convspec.conformance.triage.reruns import Rerunner
from convspec.conformance.triage.shrink import FailingCase, Retry, shrink

# In steps of the budget. Shrinking and diagnosis each need a few hundred for a usual fault. A
# search of the history repeats many calls for each try, and a known failure needs only a readable
# example.
_SHRINKING_STEPS = 900
_DIAGNOSIS_STEPS = 700
_HISTORY_STEPS = 4000
_KNOWN_FAILURE_STEPS = 40


def investigate(
    occurrence: Occurrence, others: Sequence[Fault], domain: Domain, rerunner: Rerunner
) -> Fault:
    """The fault behind a failure. Its case keeps clear of the `others` that have been found."""
    if occurrence.excuse:
        if not occurrence.case.is_judged:
            return Fault.of(occurrence)
        smallest = _shrunk(occurrence, [], domain, rerunner, _KNOWN_FAILURE_STEPS)
        return replace(Fault.of(occurrence), case=smallest.case, failure=smallest.failure)
    if not occurrence.case.is_judged:
        fault = Fault.of(occurrence)
    elif _confirmed(occurrence, occurrence.case, rerunner):
        fault = _shrunk_and_diagnosed(occurrence, others, domain, rerunner)
    else:
        fault = _with_earlier_calls(occurrence, rerunner)
    if rerunner.budget.was_cut_by_the_clock:
        remark = "time ran out while it was looked into, so it may shrink further or need more"
        fault = fault.with_remarks([remark])
    return fault


def _confirmed(occurrence: Occurrence, case: Case, rerunner: Rerunner) -> Failure | None:
    return rerunner.in_fresh_process(occurrence, case, patience=CONFIRMING_PATIENCE)


def _shrunk(
    occurrence: Occurrence, others: Sequence[Fault], domain: Domain, rerunner: Rerunner, steps: int
) -> FailingCase:
    def retry(case: Case) -> Failure | None:
        if any(other.may_explain(case) for other in others):
            return None
        return rerunner.same_failure(occurrence, case)

    start = FailingCase(occurrence.recipe, occurrence.case, occurrence.failure)
    return shrink(domain, start, retry, rerunner.budget.part(steps))


def _shrunk_and_diagnosed(
    occurrence: Occurrence, others: Sequence[Fault], domain: Domain, rerunner: Rerunner
) -> Fault:
    smallest = _shrunk(occurrence, others, domain, rerunner, _SHRINKING_STEPS)
    # A slow call may miss the short timeout, and a smaller case may have failed through the calls
    # before it.
    failure = _confirmed(occurrence, smallest.case, rerunner)
    if failure is None:
        repeats = bool(_confirmed(occurrence, occurrence.case, rerunner))
        return replace(Fault.of(occurrence), repeats=repeats)
    remarks = tuple(
        _memory_hints(smallest.case, failure, partial(rerunner.same_failure, occurrence))
    )
    original = occurrence.recipe
    with_original_data = replace(
        smallest.recipe, values=original.values, positions=original.positions
    )
    diagnosis = diagnose(
        domain,
        smallest.case.precision,
        [with_original_data, smallest.recipe],
        partial(rerunner.fails_alike, occurrence),
        rerunner.budget.part(_DIAGNOSIS_STEPS),
    )
    return replace(
        Fault.of(occurrence),
        case=smallest.case,
        failure=failure,
        remarks=remarks,
        diagnoses=(diagnosis,),
    )


def _with_earlier_calls(occurrence: Occurrence, rerunner: Rerunner) -> Fault:
    fails_after = partial(rerunner.in_fresh_process, occurrence, occurrence.case)
    may_go_on = rerunner.budget.part(_HISTORY_STEPS)
    earlier = shortest_history(occurrence.history, fails_after, may_go_on)
    failure = fails_after(earlier) if earlier else None
    # A failure that comes and goes by itself would make any calls look guilty.
    if failure and not fails_after([]) and fails_after(earlier):
        return replace(Fault.of(occurrence), earlier=earlier, failure=failure)
    return replace(Fault.of(occurrence), repeats=False)


def _memory_hints(case: Case, failure: Failure, retry: Retry) -> Iterator[str]:
    """The memory around the inputs, and fresh memory, hold NaN or infinity."""
    if failure.element is None or isfinite(failure.element.observed):
        return
    for name in case.tensors:
        again = retry(replace(case, zero_margins=frozenset([name])))
        if again is None or again.element is None or isfinite(again.element.observed):
            yield f"it reads outside {name}: the result depends on the memory beside its elements"
            return
    if isnan(failure.element.observed):
        yield (
            "fresh memory is filled with NaN, so this element may never have been written, or "
            "cleared before a sum"
        )

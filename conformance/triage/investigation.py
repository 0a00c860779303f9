"""Looks into one failure: whether it repeats, how small it gets, and what it needs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import is_huge
from convspec.conformance.diagnosis.search import Diagnosis, diagnose
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.pacing import CONFIRMING_PATIENCE
from convspec.conformance.triage.faults import Fault, Occurrence
from convspec.conformance.triage.history import shortest_history
from convspec.conformance.triage.reruns import Rerunner
from convspec.conformance.triage.shrink import FailingCase, shrink
from convspec.conformance.triage.trials import trials_for

# In steps of the budget. Shrinking and diagnosis each need a few hundred for a usual fault, and the
# tests of a condition come on top of its search. A search of the history repeats many calls for
# each try, and a known failure needs only a readable example.
_SHRINKING_STEPS = 900
_DIAGNOSIS_STEPS = 1000
_TESTING_STEPS = 700
_HISTORY_STEPS = 4000
_KNOWN_FAILURE_STEPS = 40
# More of a run's own failures would outweigh the calls that a diagnosis chooses.
_MOST_FAILURES_AS_EVIDENCE = 16


def investigate(
    occurrences: Sequence[Occurrence], others: Sequence[Fault], domain: Domain, rerunner: Rerunner
) -> tuple[Fault, list[Occurrence]]:
    """The fault behind the first failure, and any further failures that came up on the way.

    The rest of the failures are of the same kind. Its case keeps clear of the `others`.
    """
    occurrence = occurrences[0]
    fault = Fault.of(occurrence)
    further: list[Occurrence] = []
    if not occurrence.case.is_judged or is_huge(occurrence.case.call):
        return fault, []
    if occurrence.excuse:
        smallest = _shrunk(occurrence, [], domain, rerunner, _KNOWN_FAILURE_STEPS)
        return replace(fault, case=smallest.case, failure=smallest.failure), []
    if _confirmed(occurrence, occurrence.case, rerunner):
        fault, further = _shrunk_and_diagnosed(occurrences, others, domain, rerunner)
    else:
        fault = _with_earlier_calls(occurrence, rerunner)
    if rerunner.budget.was_cut_by_the_clock:
        remark = "time ran out while it was looked into, so it may shrink further or need more"
        fault = fault.with_remarks([remark])
    return fault, further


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
    occurrences: Sequence[Occurrence], others: Sequence[Fault], domain: Domain, rerunner: Rerunner
) -> tuple[Fault, list[Occurrence]]:
    occurrence = occurrences[0]
    smallest = _shrunk(occurrence, others, domain, rerunner, _SHRINKING_STEPS)
    # A slow call may miss the short timeout, and a smaller case may have failed through the calls
    # before it.
    failure = _confirmed(occurrence, smallest.case, rerunner)
    if failure is None:
        smallest = FailingCase(occurrence.recipe, occurrence.case, occurrence.failure)
        failure = _confirmed(occurrence, smallest.case, rerunner)
    if failure is None:
        return replace(Fault.of(occurrence), repeats=False), []
    fault = replace(Fault.of(occurrence), case=smallest.case, failure=failure)

    # Plain data first, on which a fault that needs nothing of the data always shows.
    original = occurrence.recipe
    recipes = [
        replace(smallest.recipe, values="sharp", positions="inside"),
        replace(smallest.recipe, values="sharp", positions="around"),
        replace(smallest.recipe, values=original.values, positions=original.positions),
        smallest.recipe,
        original,
    ]
    may_search = rerunner.budget.part(_DIAGNOSIS_STEPS)
    may_test = rerunner.budget.part(_DIAGNOSIS_STEPS + _TESTING_STEPS)
    trials = trials_for(occurrence, recipes, occurrences[1:], rerunner, may_test)
    if trials is None:
        return replace(fault, diagnoses=(Diagnosis(),)), []
    spacing = -(-len(occurrences) // _MOST_FAILURES_AS_EVIDENCE)
    cases = [smallest.case, *(each.case for each in occurrences[::spacing])]
    calls = ((case.call, {name: case.layout(name) for name in case.tensors}) for case in cases)
    avoided = [other.condition_on_calls for other in others if other.condition_on_calls]
    needs_luck = trials.seeds > 1 or trials.template is not recipes[0]
    diagnosis = diagnose(CallTable.of(domain, calls), avoided, trials.run, may_search, needs_luck)
    return replace(fault, diagnoses=(diagnosis,)), trials.failures


def _with_earlier_calls(occurrence: Occurrence, rerunner: Rerunner) -> Fault:
    fails_after = partial(rerunner.in_fresh_process, occurrence, occurrence.case)
    may_go_on = rerunner.budget.part(_HISTORY_STEPS)
    earlier = shortest_history(occurrence.history, fails_after, may_go_on)
    failure = fails_after(earlier) if earlier else None
    # A failure that comes and goes by itself would make any calls look guilty.
    if failure and not fails_after([]) and fails_after(earlier):
        return replace(Fault.of(occurrence), earlier=earlier, failure=failure)
    return replace(Fault.of(occurrence), repeats=False)

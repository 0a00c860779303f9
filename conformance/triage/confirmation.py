"""Tests what will be said of each new fault: its hints, any advice, and its reproducer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from operator import attrgetter

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.sizing import is_huge
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.reproducers.testing import Reproduction, tested_script
from convspec.conformance.triage.advice import RunForAdvice, best_advice
from convspec.conformance.triage.explanations import tested_explanations
from convspec.conformance.triage.faults import Fault
from convspec.conformance.triage.reruns import Rerunner, tries_needed

# In steps of the budget. Advice runs every failing case again for each weaker arithmetic.
_ADVICE_STEPS = 3000
# A result that varies in one call of three is taken for steady 4% of the time.
_STEADINESS_TRIES = 8


def confirmed(
    faults: Sequence[Fault], rerunner: Rerunner, cases: int, seconds: float
) -> list[Fault]:
    """The faults of one operator and dtype, each with its script. Those that have one stay as is.

    `cases` is how many have been run, and `seconds` how long a script may take.
    """
    result = list(faults)
    new = [number for number, fault in enumerate(faults) if fault.script is None]
    # A huge case takes too long to run again and again.
    quick = [number for number in new if not is_huge(result[number].case.call)]
    for number in (number for number in quick if result[number].stands_alone):
        fault = replace(result[number], is_steady=_is_steady(result[number], rerunner))
        result[number] = fault.with_remarks(tested_explanations(fault, rerunner))
    advice, cured = best_advice([result[number] for number in quick], _advice_runner(rerunner))
    for number in new:
        fault = result[number]
        tries = 1 if fault.repeats else tries_needed(False, fault.count, cases)
        hang_seconds = rerunner.times.hang_timeout()
        goal = Reproduction(fault.case, fault.failure, fault.earlier, tries, hang_seconds)
        advised = fault.with_remarks([advice]) if fault in cured else fault
        result[number] = replace(advised, script=tested_script(rerunner.runner, goal, seconds))
    return result


def _advice_runner(rerunner: Rerunner) -> RunForAdvice:
    may_go_on = rerunner.budget.part(_ADVICE_STEPS)

    def run(case: Case) -> Outcome | None:
        if not may_go_on():
            return None
        outcome, failures = rerunner.run(case)
        new = (each for each in failures if not each.excuse)
        flat = (failure for each in new for failure in (each.failure, *each.also_wrong))
        return replace(outcome, failures=tuple(flat))

    return run


def _is_steady(fault: Fault, rerunner: Rerunner) -> bool:
    # Whether a crash or a stray write shows depends on what lies in memory.
    if fault.failure.ends_worker or fault.failure.kind == "modified_input":
        return False
    smallest_first = sorted(fault.members, key=attrgetter("size"))
    for member in islice(cycle(smallest_first), _STEADINESS_TRIES):
        again = rerunner.same_failure(member, member.case) if rerunner.budget.has_time() else None
        if again is None:
            return False
        before = member.failure.pattern
        if before and not (again.pattern and again.pattern.fingerprint.matches(before.fingerprint)):
            return False
    return True

"""Tests what will be said of each new fault: its condition, any advice, and its reproducer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import cycle, islice
from operator import attrgetter
from random import Random

from convspec.conformance import defaults
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.conditions import holds_for
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.generation.plan import planned
from convspec.conformance.generation.random_cases import ordinary_recipe
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.reproducers.testing import Reproduction, tested_script
from convspec.conformance.triage.advice import RunForAdvice, best_advice
from convspec.conformance.triage.faults import Fault, Occurrence
from convspec.conformance.triage.reruns import Rerunner, tries_needed
from convspec.spec.language.functions import DATA_FACTS

# In steps of the budget. Advice runs every failing case again for each weaker arithmetic.
_CONDITION_STEPS = 600
_ADVICE_STEPS = 3000
# A clause that is not needed is disproved by most cases that break it alone.
_CASES_PER_CLAUSE = 15
# In units of `cost`. This leaves out only the few longest cases of a plan.
_COSTLIEST_FRESH_CASE = 150_000
# A result that varies in one call of three is taken for steady 4% of the time.
_STEADINESS_TRIES = 8
# No run's own seed, which is an integer.
_FRESH_SEED = "fresh"


def confirmed(
    faults: Sequence[Fault], domain: Domain, rerunner: Rerunner, cases: int, seconds: float
) -> list[Fault]:
    """The faults of one operator and dtype, each with its script. Those that have one stay as is.

    `cases` is how many have been run, and `seconds` how long a script may take.
    """
    result = list(faults)
    new = [number for number, fault in enumerate(faults) if fault.script is None]
    for number in new:
        fault = result[number]
        if fault.stands_alone:
            others = [other for other in result if other is not fault]
            fault = replace(fault, is_steady=_is_steady(fault, rerunner))
            result[number] = _with_condition_tested(fault, others, domain, rerunner)
    advice, cured = best_advice([result[number] for number in new], _advice_runner(rerunner))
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


def _with_condition_tested(
    fault: Fault, others: Sequence[Fault], domain: Domain, rerunner: Rerunner
) -> Fault:
    """Runs fresh cases that do not meet its condition. One that fails removes clauses from it."""
    precision = fault.case.precision
    clauses = fault.clauses()
    may_go_on = rerunner.budget.part(_CONDITION_STEPS)
    signature = fault.failure.signature
    rivals = [other.clauses() for other in others if other.failure.signature == signature]
    for recipe in _fresh_recipes(domain, clauses, precision.name):
        if not (clauses and may_go_on()):
            break
        call = recipe.call
        if cost(call) > _COSTLIEST_FRESH_CASE or longest_axis(call) > precision.farthest:
            continue
        case = replace(recipe, demand=fault.case.demand).build(precision)
        is_explained = any(_meets_all(each, case) for each in (clauses, *rivals))
        if is_explained or not rerunner.times.is_quick(call):
            continue
        if failure := rerunner.same_failure(fault.members[0], case):
            counterexample = Occurrence(recipe, case.without_results(), failure)
            fault = replace(fault, counterexamples=(*fault.counterexamples, counterexample))
            clauses = fault.clauses()
    return fault


def _meets_all(clauses: Iterable[str], case: Case) -> bool:
    return all(holds_for(clause, case) for clause in clauses)


def _fresh_recipes(domain: Domain, clauses: Sequence[str], dtype: str) -> Iterator[Recipe]:
    """First those that break one clause alone, then those of another seed's run."""
    rng = Random(_FRESH_SEED)
    on_data = tuple(f"{fact}(" for fact in DATA_FACTS)
    on_sizes = [clause for clause in clauses if not clause.startswith(on_data)]
    for broken in on_sizes:
        parts = (f"not all({each})" if each == broken else f"({each})" for each in on_sizes)
        aimed = domain.aimed_at(" and ".join(parts))
        for _ in range(_CASES_PER_CLAUSE):
            if not (recipe := ordinary_recipe(aimed, rng)):
                break
            yield recipe
    yield from _fresh_plan(domain, dtype)


# Every fault of an operator and dtype is tried on the same one.
@lru_cache(maxsize=16)
def _fresh_plan(domain: Domain, dtype: str) -> list[Recipe]:
    return list(filter(None, islice(planned(domain, _FRESH_SEED, dtype), defaults.CASES)))

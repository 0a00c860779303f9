"""Runs the calls that a diagnosis asks for, on data that is likely to show the fault."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, log

from convspec.conformance.call_tables.table import Layouts
from convspec.conformance.call_tables.work import WORK_PER_STEP, work
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.cases.tiling import distinct_items_for
from convspec.conformance.judging.failure import Failure
from convspec.conformance.triage.budget import MayGoOn
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.triage.reruns import Rerunner
from convspec.spec.model.call import Call

# Seeds that a failure rate is estimated from. A call gets at most twice as many.
_SAMPLES = 5
# In units of `cost`: a call that takes a few milliseconds.
_CHEAP = 30_000
# The chance that a call which can fail is taken to pass.
_MISS_RATE = 0.03
# A fault that depends on the data has more chances in a larger call. From this many times the
# smallest one's size on, a call gets fewer seeds in proportion.
_SIZE_FOR_FEWER_SEEDS = 8
# Two items that a kernel mixes up are equal in a third of tiled cases, and so in 1% of so many.
_SEEDS_IF_TILING_HIDES = 4


@dataclass
class Trials:
    original: Occurrence
    rerunner: Rerunner
    template: Recipe
    """Its styles of data, and its ways of calling, are kept."""
    seeds: int
    """So many have to pass before a call like the template is taken to."""
    seeds_if_tiled: int
    may_go_on: MayGoOn
    failures: list[Occurrence] = field(default_factory=list)
    count: int = 0

    def run(self, call: Call, layouts: Layouts) -> bool | None:
        precision = self.original.case.precision
        if longest_axis(call) > precision.farthest or not self.rerunner.times.is_quick(call):
            return None
        recipe = _on_call(self.template, call, layouts)
        share = min(_SIZE_FOR_FEWER_SEEDS * cost(self.template.call) / max(cost(call), 1), 1)
        passes = 0
        fewest = self.seeds_if_tiled if recipe.is_tiled else 1
        for _ in range(max(ceil(self.seeds * share), fewest)):
            if not self.may_go_on():
                return None
            self.count += 1
            recipe = replace(recipe, seed=self.count)
            case = recipe.build(precision)
            result = self.rerunner.result_for(self.original, case)
            if isinstance(result, Failure):
                self.failures.append(
                    Occurrence(recipe, case.without_results(), result, is_trial=True)
                )
                return True
            passes += result
        return False if passes else None


def _on_call(recipe: Recipe, call: Call, layouts: Layouts) -> Recipe:
    """Items that a kernel mixes up may be equal in a tiled case, so only a costly one is tiled."""
    is_tiled = work(call, is_tiled=False) > WORK_PER_STEP
    return replace(recipe, call=call, layouts=layouts, is_tiled=is_tiled)


def trials_for(
    original: Occurrence,
    recipes: Sequence[Recipe],
    others: Sequence[Occurrence],
    rerunner: Rerunner,
    may_go_on: MayGoOn,
) -> Trials | None:
    """With the first of the recipes whose data always fails, or else the one that does most often.

    Data that shows the fault in the smallest call alone would give it that call's accidents as a
    condition, so it is tried on some of the other failing calls too.
    """
    cheap = [each.recipe for each in others if each.size <= _CHEAP]
    cheap = cheap[:: len(cheap) // _SAMPLES + 1]

    def failure_rate(recipes: Sequence[Recipe]) -> float:
        precision = original.case.precision
        cases = (replace(each, seed=seed).build(precision) for seed, each in enumerate(recipes))
        failures = [rerunner.same_failure(original, case) for case in cases if may_go_on()]
        return sum(map(bool, failures)) / len(recipes) if recipes else 1

    def trials_with(recipe: Recipe, seeds: int) -> Trials:
        tiled = [replace(recipe, is_tiled=True)] * 2 * _SAMPLES
        tiling_hides_it = bool(distinct_items_for(recipe.call)) and failure_rate(tiled) < 1
        seeds_if_tiled = _SEEDS_IF_TILING_HIDES if tiling_hides_it else 1
        return Trials(original, rerunner, recipe, seeds, seeds_if_tiled, may_go_on)

    rates = []
    for recipe in recipes:
        own = failure_rate([_on_call(recipe, recipe.call, recipe.layouts)] * _SAMPLES)
        elsewhere = [_on_call(recipe, each.call, each.layouts) for each in cheap]
        rates.append((own and own * failure_rate(elsewhere), own))
        if rates[-1][0] == 1:
            return trials_with(recipe, seeds=1)
    _, rate = max(rates)
    if not rate:
        return None
    seeds = 2 if rate == 1 else min(ceil(log(_MISS_RATE) / log(1 - rate)), 2 * _SAMPLES)
    return trials_with(recipes[rates.index(max(rates))], seeds)

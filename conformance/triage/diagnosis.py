"""Finds the condition under which a kernel fails, which reports print as "Only when ...".

1. The smallest failing case is run with several seeds. If it does not always fail, each later
   variation gets as many tries as it takes to trust a pass.
2. Each layout and variable in turn is given other values, with the rest left as they are.
3. Where some values fail and others pass, the variable has a Requirement: a few clauses that tell
   them apart, such as `stride[1] > 1` and the looser `any(stride > 1)`.
4. The condition is chosen last, when all the failing cases are known. Of the clauses that hold on
   every one of them, it takes the few that rule out the variations that passed (a greedy set
   cover).

It is inferred from samples, and varies one thing at a time, so it cannot find a threshold on a
product. confirmation.py tests it on fresh cases.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, floor, inf, log, log10
from statistics import fmean
from typing import NamedTuple, TypeVar, cast

from convspec.backends.layouts import CONTIGUOUS, LAYOUTS
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.conditions import has_option, holds_for, off_default
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import varied
from convspec.conformance.triage.budget import MayGoOn
from convspec.spec.arguments import Option, VariableValue
from convspec.spec.model.variables import Component, Variable
from convspec.spec.numerics.precision import Precision
from convspec.spec.numerics.real import largest

# Seeds that the failure rate is estimated from. A variation gets at most twice as many.
_SAMPLES = 6
# The chance that a variation which does fail is taken to pass.
_MISS_RATE = 0.03
# Of vectors, warps and tiles.
_WIDTHS = (2, 4, 8, 16, 32, 64, 128)
_SMALL_VALUES = (1, 2, 3, 4)
_ALIGNED_SIZE = 8
# A variation may cost this many times the smallest case, and about ten milliseconds more.
_MOST_GROWTH = 4
_NEGLIGIBLE_COST = 20_000
# Past float16's range, and so past anything that ordinary data has.
_HUGE = 1e5

FailsAlike = Callable[[Case], bool | None]
"""Whether a case fails in the same way. None if it says nothing."""
Tried = TypeVar("Tried")


class Requirement(NamedTuple):
    """What the failure needs of one variable or tensor."""

    name: str
    clauses: Sequence[str]
    """Ways to say it, some looser than others."""
    is_unusual: bool
    """The operator's smallest case would not meet it."""
    is_weak: bool = False
    """It only asks for a few pixels to read, as nearly any fault does."""


@dataclass(frozen=True)
class Diagnosis:
    requirements: Sequence[Requirement] = ()
    passing: Sequence[Case] = ()
    """The variations that passed."""

    @property
    def _strong(self) -> list[Requirement]:
        return [each for each in self.requirements if not each.is_weak]

    @property
    def causes(self) -> set[str]:
        return {each.name for each in self._strong if each.is_unusual}

    def may_explain(self, case: Case) -> bool:
        return all(any(holds_for(text, case) for text in each.clauses) for each in self._strong)

    def clauses(self, failing: Sequence[Case]) -> list[str]:
        """The few clauses that hold on every failing case and rule out the passing variations."""
        candidates = (text for each in self._strong or self.requirements for text in each.clauses)
        true = [text for text in candidates if all(holds_for(text, case) for case in failing)]
        rules_out = {
            text: {number for number, case in enumerate(self.passing) if not holds_for(text, case)}
            for text in true
        }
        return sorted(_greedy_cover(rules_out), key=true.index)


def magnitude_clauses(failing: Sequence[Case]) -> Iterator[str]:
    """For tensors that are huge in every failing case, though shrinking prefers small numbers."""
    for name in failing[0].inputs if failing[0].is_judged else ():
        least = min(largest(case.tensors[name]) if name in case.tensors else 0 for case in failing)
        if _HUGE <= least < inf:
            yield f"largest({name}) >= 1e{floor(log10(least))}"


def _greedy_cover(rules_out: Mapping[str, set[int]]) -> list[str]:
    """Clauses that together rule out as much as all do. The earlier of two equals wins."""
    chosen = []
    left = set[int]().union(*rules_out.values())
    while left:
        chosen.append(max(rules_out, key=lambda text: len(rules_out[text] & left)))
        left -= rules_out[chosen[-1]]
    return chosen


def diagnose(
    domain: Domain,
    precision: Precision,
    recipes: Iterable[Recipe],
    fails: FailsAlike,
    may_go_on: MayGoOn,
) -> Diagnosis:
    """The recipes differ in their data. The first that fails with fresh seeds too is varied."""

    def reseeded(recipe: Recipe, count: int) -> Iterator[Case]:
        for offset in range(count):
            if may_go_on():
                yield replace(recipe, seed=recipe.seed + offset).build(precision)

    for recipe in recipes:
        outcomes = [bool(fails(case)) for case in reseeded(recipe, _SAMPLES)]
        if any(outcomes):
            tries = _tries_to_trust_a_pass(fmean(outcomes))
            return _Variations(domain, recipe, precision, fails, reseeded, tries).diagnosis()
    return Diagnosis()


def _tries_to_trust_a_pass(failure_rate: float) -> int:
    if failure_rate == 1:
        return 1
    return min(ceil(log(_MISS_RATE) / log(1 - failure_rate)), 2 * _SAMPLES)


@dataclass
class _Variations:
    domain: Domain
    recipe: Recipe
    precision: Precision
    fails: FailsAlike
    reseeded: Callable[[Recipe, int], Iterator[Case]]
    tries: int
    passing: list[Case] = field(default_factory=list)

    def diagnosis(self) -> Diagnosis:
        requirements = list(self._layout_requirements())
        for variable in self._variables():
            find = self._integer_requirement if variable.is_integer else self._option_requirement
            requirements.append(find(variable))
        return Diagnosis([each for each in requirements if each.clauses], self.passing)

    def _variables(self) -> list[Variable]:
        """What is off its default comes first, in case the budget runs out."""
        keywords = [each for each in self.domain.variables if not each.is_dimension]
        unusual = [each for each in keywords if not self.recipe.call.is_default(each.name)]
        return list(dict.fromkeys([*unusual, *self.domain.variables]))

    def _split(self, variations: Iterable[tuple[Tried, Recipe]]) -> tuple[list[Tried], list[Tried]]:
        """The values that fail, and those that pass."""
        failing = []
        passing = []
        for value, recipe in variations:
            passes = []
            for case in self.reseeded(recipe, self.tries):
                fails = self.fails(case)
                if fails:
                    failing.append(value)
                if fails is not False:
                    break
                passes.append(case)
            if len(passes) == self.tries:
                passing.append(value)
                self.passing.append(passes[0].without_results())
        return failing, passing

    def _split_values(
        self, variable: Variable, values: Mapping[Tried, VariableValue]
    ) -> tuple[list[Tried], list[Tried]]:
        """The keys of the values that fail, and of those that pass."""
        call = self.recipe.call
        limit = _MOST_GROWTH * cost(call) + _NEGLIGIBLE_COST
        calls = {key: varied(self.domain, call, variable.name, v) for key, v in values.items()}
        return self._split(
            (key, replace(self.recipe, call=other))
            for key, other in calls.items()
            if other and cost(other) <= limit
        )

    def _layout_requirements(self) -> Iterator[Requirement]:
        recipe = self.recipe
        case = recipe.build(self.precision)
        for name in case.tensors:
            current = case.layout(name)
            if current == CONTIGUOUS:
                continue
            failing, passing = self._split(
                (layout, replace(recipe, layouts={**recipe.layouts, name: layout}))
                for layout in LAYOUTS
                if layout != current
            )
            if CONTIGUOUS in passing:
                clauses = _among(f"layout({name})", [current, *failing], [CONTIGUOUS])
                yield Requirement(name, clauses, is_unusual=True)

    def _option_requirement(self, variable: Variable) -> Requirement:
        call = self.recipe.call
        current = cast(Option, call.value(variable.name))
        others = {option: option for option in variable.options if option != current}
        failing, passing = self._split_values(variable, others)
        if not passing:
            clauses = []
        elif isinstance(current, bool):
            clauses = [has_option(variable, current)]
        else:
            clauses = _among(variable.name, [current, *failing], passing)
        return Requirement(variable.name, clauses, is_unusual=not call.is_default(variable.name))

    def _integer_requirement(self, variable: Variable) -> Requirement:
        name = variable.name
        sizes = self.recipe.call.integers(name)
        if variable.is_extent:
            is_raised = max(sizes) > max(variable.minimum, 1)
        else:
            is_raised = not self.recipe.call.is_default(name)
        clauses: list[str] = []
        smaller_passes = False
        for component, size in zip(variable.components, sizes):
            values = {
                other: variable.value_of(
                    [*sizes[: component.axis], other, *sizes[component.axis + 1 :]]
                )
                for other in _nearby(variable, size)
            }
            failing, passing = self._split_values(variable, values)
            for relation in _relations([size, *failing], passing):
                smaller_passes |= min(passing) < size
                clauses += _wordings(component, relation, size)
        if clauses and self._needs_unequal_axes(variable):
            clauses.insert(0, f"min({name}) != max({name})")
        is_unusual = is_raised and smaller_passes
        if clauses and is_raised and not variable.is_extent:
            is_unusual = True
            clauses.append(off_default(variable))
        is_spatial = variable.is_extent and variable.per_axis and variable.role == "size"
        is_weak = is_spatial and 1 < max(sizes) <= max(_SMALL_VALUES)
        return Requirement(name, clauses, is_unusual, is_weak)

    def _needs_unequal_axes(self, variable: Variable) -> bool:
        sizes = sorted(set(self.recipe.call.integers(variable.name)))
        if len(sizes) == 1:
            return False
        equal = {size: (size,) * variable.axes for size in sizes}
        failing, passing = self._split_values(variable, equal)
        return bool(passing) and not failing


def _nearby(variable: Variable, size: int) -> list[int]:
    """Other values that tell a threshold from a remainder."""
    nearby = {*_SMALL_VALUES, size - 1, size + 1, size + 2, 2 * size}
    nearby.add(_ALIGNED_SIZE if variable.is_extent else variable.minimum)
    if size > max(_SMALL_VALUES):
        # The smallest failing size is often one past a tile. These are whole tiles, and one past.
        tile = size - 1
        nearby |= {2 * tile, 2 * tile + 1, 3 * tile}
    return [other for other in sorted(nearby - {size}) if other >= variable.minimum]


def _wordings(component: Component, relation: str, size: int) -> list[str]:
    """On this axis, on every axis, and on any."""
    on_every_axis = f"{component.name} {relation}"
    if component.variable.axes == 1:
        return [on_every_axis]
    wordings = [f"{component} {relation}", on_every_axis]
    if size > component.variable.minimum:
        wordings.append(f"any({on_every_axis})")
    return wordings


def _among(subject: str, failing: Sequence[Option], passing: Sequence[Option]) -> list[str]:
    """
    >>> _among("mode", ["a"], ["b"])
    ["mode == 'a'", "mode != 'b'"]
    """
    listed = (
        f"{subject} == {failing[0]!r}" if len(failing) == 1 else f"{subject} in {tuple(failing)}"
    )
    unlike = f"{subject} != {passing[0]!r}"
    # The shorter comes first, and so wins if both hold.
    return [unlike, listed] if len(failing) > 2 else [listed, unlike]


def _relations(failing: Sequence[int], passing: Sequence[int]) -> list[str]:
    """What tells the failing sizes from the passing ones.

    >>> _relations([33, 34, 65], [1, 8, 32, 64])
    ['> 32', '% 64 != 0']
    """
    low = min(failing)
    high = max(failing)
    lower_bound = f"> {low - 1}"
    rules_out = {lower_bound: {size for size in passing if size < low}}
    if low == high:
        rules_out[f"== {low}"] = {size for size in passing if size != low}
    for width in reversed(_WIDTHS) if len(failing) > 1 else ():
        if width < high and all(size % width for size in failing):
            rules_out[f"% {width} != 0"] = {size for size in passing if size % width == 0}
        if not any(size % width for size in failing):
            rules_out[f"% {width} == 0"] = {size for size in passing if size % width}
    rules_out[f"<= {high}"] = {size for size in passing if size > high}
    chosen = _greedy_cover(rules_out)
    # It may be the only one that holds on the other failing cases too.
    if rules_out[lower_bound] and lower_bound not in chosen:
        chosen.append(lower_bound)
    return chosen

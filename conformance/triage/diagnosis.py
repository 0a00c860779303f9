"""Varies a small failing case, one thing at a time, to find the condition under which it fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, floor, inf, log, log10
from typing import Any

from convspec.backends.layouts import CONTIGUOUS, LAYOUTS
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import declared, is_extent, is_integer, options, slot_name
from convspec.conformance.coverage.goals import option_text
from convspec.conformance.generation.walks import varied
from convspec.conformance.known.entries import case_condition
from convspec.spec.language.expressions import Scope
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Precision
from convspec.spec.numerics.real import largest

_SAMPLES = 6
_MISS_RATE = 0.03
_WIDTHS = (2, 4, 8, 16, 32, 64, 128)
_TINY = 4
_HUGE = 1e5


@dataclass
class Need:
    """What the failure needs of one variable or tensor."""

    name: str
    is_unusual: bool
    """The smallest case would not meet it."""
    is_weak: bool = False
    """It only asks for a few pixels to read, as nearly any fault does."""
    clauses: list[str] = field(default_factory=list)
    """Ways to say it, some looser than others."""


def holds(clause: str, case: Case) -> bool:
    return holds_in(clause, case.call.operator, case.scope)


def holds_in(clause: str, operator: Operator, scope: Scope) -> bool:
    return operator.family.evaluator.holds(case_condition(operator, clause), scope)


@dataclass
class Diagnosis:
    needs: list[Need] = field(default_factory=list)
    passes: list[Case] = field(default_factory=list)

    @property
    def causes(self) -> set[str]:
        return {need.name for need in self.needs if need.is_unusual and not need.is_weak}

    def may_explain(self, case: Case) -> bool:
        return all(any(holds(clause, case) for clause in need.clauses) for need in self.needs if not need.is_weak)

    def clauses(self, failing: Sequence[Case]) -> list[str]:
        """The few clauses that hold on every failing case and rule out most of the passing variations."""
        needs = [need for need in self.needs if not need.is_weak] or self.needs
        true = [clause for need in needs for clause in need.clauses if all(holds(clause, case) for case in failing)]
        excluded = {clause: {n for n, case in enumerate(self.passes) if not holds(clause, case)} for clause in true}
        return sorted(_cover(excluded), key=true.index)


def magnitudes(failing: Sequence[Case]) -> Iterator[str]:
    """Shrinking would have made these numbers small if it could."""
    for name in failing[0].inputs if failing[0].is_judged else ():
        least = min(largest(case.tensors[name]) if name in case.tensors else 0 for case in failing)
        if _HUGE <= least < inf:
            yield f"largest({name}) >= 1e{floor(log10(least))}"


def _cover(excluded: dict[str, set[int]]) -> list[str]:
    chosen, done = [], set[int]()
    while excluded and excluded[best := max(excluded, key=lambda clause: len(excluded[clause] - done))] - done:
        chosen.append(best)
        done |= excluded[best]
    return chosen


class Prober:
    """`fails` says whether a case fails in the same way, or None if the backend declines it."""

    def __init__(
        self, domain: Domain, precision: Precision, fails: Callable[[Case], bool | None], may_go_on: Callable[[], bool]
    ) -> None:
        self._domain, self._precision, self._fails, self._may_go_on = domain, precision, fails, may_go_on
        self._operator, self._diagnosis, self._tries = domain.operator, Diagnosis(), 1

    def diagnose(self, *recipes: Recipe) -> Diagnosis:
        """The recipes differ in their data. The first that fails with fresh seeds too is varied."""
        for recipe in recipes:
            if rate := self._failure_rate(recipe):
                self._tries = 1 if rate == 1 else min(ceil(log(_MISS_RATE) / log(1 - rate)), 2 * _SAMPLES)
                needs = [*self._layout_needs(recipe), *(self._need(recipe, name) for name in self._names(recipe))]
                self._diagnosis.needs = [need for need in needs if need.clauses]
                break
        return self._diagnosis

    def _names(self, recipe: Recipe) -> list[str]:
        """What is off its default comes first, in case time runs out."""
        keywords = [name for name in self._operator.keywords if name in self._domain.keywords]
        unusual = [name for name in keywords if not recipe.call.is_default(name)]
        return list(dict.fromkeys([*unusual, *self._operator.spec.dimensions, *keywords]))

    def _reseeded(self, recipe: Recipe, count: int) -> Iterator[Case]:
        for offset in range(count):
            if self._may_go_on():
                yield replace(recipe, seed=recipe.seed + offset).build(self._precision)

    def _failure_rate(self, recipe: Recipe) -> float:
        outcomes = [bool(self._fails(case)) for case in self._reseeded(recipe, _SAMPLES)]
        return sum(outcomes) / len(outcomes) if outcomes else 0

    def _split(self, variations: Iterable[tuple[Any, Recipe]]) -> tuple[list[Any], list[Any]]:
        """The values that fail and those that pass."""
        failing, passing = [], []
        for value, recipe in variations:
            passes = []
            for case in self._reseeded(recipe, self._tries):
                if (outcome := self._fails(case)) is not False:
                    failing += [value] * bool(outcome)
                    break
                passes.append(case)
            if len(passes) == self._tries:
                passing.append(value)
                self._diagnosis.passes.append(passes[0])
        return failing, passing

    def _with_values(self, recipe: Recipe, name: str, values: Iterable[Any]) -> Iterator[tuple[Any, Recipe]]:
        for value in values:
            call = varied(self._domain, recipe.call, name, value)
            if call and cost(call) <= 4 * cost(recipe.call) + 20_000:
                yield value, replace(recipe, call=call)

    def _layout_needs(self, recipe: Recipe) -> Iterator[Need]:
        case = recipe.build(self._precision)
        for name in (name for name in case.tensors if case.layout(name) != CONTIGUOUS):
            others = [layout for layout in LAYOUTS if layout != case.layout(name)]
            failing, passing = self._split((v, replace(recipe, layouts={**recipe.layouts, name: v})) for v in others)
            if CONTIGUOUS in passing:
                yield Need(name, True, clauses=_among(f"layout({name})", [case.layout(name), *failing], [CONTIGUOUS]))

    def _need(self, recipe: Recipe, name: str) -> Need:
        operator, call = self._operator, recipe.call
        if is_integer(operator, name):
            return self._integer_need(recipe, name)
        current = call.values.get(name, name in call.given)
        others = [value for value in options(operator, name) if value != current]
        failing, passing = self._split(self._with_values(recipe, name, others))
        clauses = (
            [option_text(operator, name, current)]
            if isinstance(current, bool)
            else _among(name, [current, *failing], passing)
        )
        return Need(name, not call.is_default(name), clauses=clauses if passing else [])

    def _integer_need(self, recipe: Recipe, name: str) -> Need:
        operator, value = self._operator, recipe.call.values[name]
        variable, sizes, is_size = declared(operator, name), components(value), is_extent(operator, name)
        is_unusual = max(sizes) > max(variable.min, 1) if is_size else not recipe.call.is_default(name)
        need = Need(name, False, is_size and variable.per_axis and variable.role == "size" and 1 < max(sizes) <= _TINY)
        for axis, size in enumerate(sizes):
            nearby = {1, 2, 3, 4, size - 1, size + 1, size + 2, 2 * size, variable.min if not is_size else 8}
            nearby |= {2 * size - 2, 2 * size - 1, 3 * size - 3} if size > _TINY else set()
            others = [
                (*sizes[:axis], other, *sizes[axis + 1 :]) for other in sorted(nearby - {size}) if other >= variable.min
            ]
            outcomes = self._split(
                self._with_values(recipe, name, others if variable.per_axis else [o[0] for o in others])
            )
            failing, passing = ([components(tried)[axis] for tried in part] for part in outcomes)
            for relation in _relations([size, *failing], passing):
                need.is_unusual |= is_unusual and min(passing) < size
                on_one_axis = f"{slot_name(operator, (name, axis))} {relation}"
                need.clauses += [on_one_axis if len(sizes) > 1 else f"{name} {relation}"]
                if len(sizes) > 1:
                    need.clauses += [f"{name} {relation}", *([f"any({name} {relation})"] * (size > variable.min))]
        if need.clauses and len(set(sizes)) > 1:
            failing, passing = self._split(
                self._with_values(recipe, name, [(size,) * len(sizes) for size in sorted(set(sizes))])
            )
            need.clauses[:0] = [f"min({name}) != max({name})"] * (bool(passing) and not failing)
        if need.clauses and not is_size and is_unusual:
            need.is_unusual = True
            need.clauses.append(option_text(operator, name, False))
        return need


def _among(subject: str, failing: list[Any], passing: list[Any]) -> list[str]:
    """
    >>> _among("mode", ["a"], ["b"])
    ["mode == 'a'", "mode != 'b'"]
    """
    listed = f"{subject} == {failing[0]!r}" if len(failing) == 1 else f"{subject} in {tuple(failing)}"
    unlike = [f"{subject} != {value!r}" for value in passing[:1]]
    return [*unlike, listed] if len(failing) > 2 else [listed, *unlike]


def _relations(failing: list[int], passing: list[int]) -> list[str]:
    """What tells the failing sizes from the passing ones. The first failing size is the smallest case's.

    >>> _relations([33, 34, 65], [1, 8, 32, 64])
    ['> 32', '% 64 != 0']
    """
    low, high = min(failing), max(failing)
    tests: dict[str, Callable[[int], bool]] = {f"> {low - 1}": lambda size: size >= low}
    if low == high:
        tests[f"== {low}"] = lambda size: size == low
    for width in reversed(_WIDTHS) if len(failing) > 1 else ():
        if width < high and all(size % width for size in failing):
            tests[f"% {width} != 0"] = lambda size, width=width: size % width != 0  # type: ignore[misc]
        if not any(size % width for size in failing):
            tests[f"% {width} == 0"] = lambda size, width=width: size % width == 0  # type: ignore[misc]
    if high < max(passing, default=0):
        tests[f"<= {high}"] = lambda size: size <= high
    chosen = _cover({text: {size for size in passing if not test(size)} for text, test in tests.items()})
    lower_bound = [f"> {low - 1}"] if passing and min(passing) < low else []
    return list(dict.fromkeys(chosen + lower_bound))

"""Runs of cases that differ in one thing, to catch a kernel that remembers an earlier call."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Literal, NamedTuple

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import SMALL_COST, cost
from convspec.conformance.cases.solver import varied
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.outline import Outline
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.model.call import Call

# More changes than this would leave a default run too few unrelated cases.
_STEPS = 4
# A plain walk stays on a fast path, which is where kernels keep their caches.
_UNUSUAL_IN_A_PLAIN_WALK = 2
# A step may cost this many times the one before, plus a little so that tiny cases can grow.
_MOST_GROWTH = 8
_NEGLIGIBLE_COST = 100


class _Change(NamedTuple):
    kind: Literal["value", "axis order", "data", "layout"]
    name: str
    """Of a variable or a tensor."""


class Walker:
    """Its walks get through every change between them."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._domain = selector.domain
        self._rng = selector.rng
        self._untried: list[_Change] = []

    def walk(self, is_plain: bool) -> list[Recipe]:
        """A case, then a few steps that each change one thing, then the first case again."""
        rng = self._rng
        if is_plain:
            selection = self._selector.plain.select(0, most_unusual=_UNUSUAL_IN_A_PLAIN_WALK)
        else:
            selection = self._selector.free.select(most_growth=0)
        first = Outline.of(self._domain, selection, rng).filled_out(rng).recipe(rng, SMALL_COST)
        if first is None:
            return []
        if len(self._untried) < _STEPS:
            changes = _changes_in(self._domain)
            self._untried += rng.sample(changes, len(changes))
        recipes = [first]
        for change in list(self._untried):
            if len(recipes) <= _STEPS and (step := self._changed(recipes[-1], change)):
                self._untried.remove(change)
                recipes.append(step)
        if len(recipes) <= _STEPS:
            # What is left may never be possible.
            self._untried.clear()
        return [*recipes, replace(first, backward_first=True)]

    def _changed(self, recipe: Recipe, change: _Change) -> Recipe | None:
        """The recipe with that one change, if the rules allow it."""
        name = change.name
        recipe = replace(recipe, backward_first=False)
        if change.kind == "data":
            if name != GRAD and name not in recipe.call.given:
                return None
            return replace(recipe, redrawn=(*recipe.redrawn, name), backward_first=True)
        if change.kind == "layout":
            is_contiguous = recipe.layouts.get(name, CONTIGUOUS) == CONTIGUOUS
            layout = "sliced" if is_contiguous else CONTIGUOUS
            return replace(recipe, layouts={**recipe.layouts, name: layout})
        for value in _other_values(recipe.call, change, self._rng):
            call = varied(self._domain, recipe.call, name, value)
            if call and _is_one_step(recipe.call, call, name):
                return replace(recipe, call=call)
        return None


def _changes_in(domain: Domain) -> list[_Change]:
    tensors = [name for name in domain.operator.spec.inputs if name in domain.inputs]
    return [
        *(_Change("value", variable.name) for variable in domain.variables),
        *(_Change("axis order", each.name) for each in domain.variables if each.axes > 1),
        *(_Change("data", name) for name in (*tensors, GRAD)),
        _Change("layout", tensors[0]),
    ]


def _is_one_step(before: Call, after: Call, changed: str) -> bool:
    others = (name for name in before.operator.spec.dimensions if name != changed)
    if any(before.values[name] != after.values[name] for name in others):
        return False
    return cost(after) <= _MOST_GROWTH * (cost(before) + _NEGLIGIBLE_COST)


def _other_values(call: Call, change: _Change, rng: Random) -> Iterator[VariableValue]:
    variable = call.operator.variables[change.name]
    if not variable.is_integer:
        others = [option for option in variable.options if option != call.value(change.name)]
        yield from rng.sample(others, len(others))
        return
    sizes = call.integers(change.name)
    if change.kind == "axis order":
        if sizes != sizes[::-1]:
            yield sizes[::-1]
        return
    axis = rng.randrange(len(sizes))
    size = sizes[axis]
    neighbours = [size + step for step in (*rng.sample([1, -1], 2), 2, -2)]
    # A rule on divisibility may leave only a multiple, or 1.
    for other in (*neighbours, 2 * size, 1):
        if other != size and other >= variable.minimum:
            yield variable.value_of([*sizes[:axis], other, *sizes[axis + 1 :]])

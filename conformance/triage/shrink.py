"""Makes a failing case small enough to check by hand: first its structure, then its numbers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import Wish, Wishes, declared, is_integer, solve, wishes_for
from convspec.conformance.judging.comparison import Failure
from convspec.spec.errors import ArgumentError
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call
from convspec.spec.numerics.precision import Array

# A smaller case must still be clearly wrong, not just over the line.
_CLEAR_EXCESS = 4
_MOST_PIECES = 64


class _OutOfStepsError(Exception):
    pass


class Shrinker:
    """`retry` runs a case and returns the same failure, or None. The best so far is in `case` and `failure`."""

    def __init__(
        self, domain: Domain, recipe: Recipe, case: Case, failure: Failure, retry: Callable[[Case], Failure | None]
    ) -> None:
        self.recipe, self.case, self.failure = recipe, case, failure
        self._domain, self._retry = domain, retry
        self._needed_excess = min(failure.excess, _CLEAR_EXCESS)
        self._tried: set[str] = set()
        self._may_go_on: Callable[[], bool] = bool

    def shrink(self, may_go_on: Callable[[], bool]) -> None:
        self._may_go_on = may_go_on
        try:
            while any([self._shrink_choices(), self._shrink_sizes()]):
                pass
            for name in list(self.case.tensors) * 2:
                self._shrink_numbers(name)
        except _OutOfStepsError:
            pass

    def _accept(self, case: Case) -> bool:
        if not self._may_go_on():
            raise _OutOfStepsError
        try:
            case.evaluation.check_data()
        except ArgumentError:
            return False
        failure = self._retry(case)
        if failure is None or failure.excess < self._needed_excess:
            return False
        self.case, self.failure = case, failure
        return True

    def _accept_recipe(self, recipe: Recipe) -> bool:
        key = repr((recipe.call.values, sorted(recipe.call.given), recipe.values, recipe.positions, recipe.layouts))
        if key in self._tried:
            return False
        self._tried.add(key)
        if any(map(self._accept, self._candidates(recipe))):
            self.recipe = recipe
        return self.recipe is recipe

    def _candidates(self, recipe: Recipe) -> Iterator[Case]:
        """The fault may need the right data, so what failed is tried first, cut to size, and then fresh data."""
        fresh = recipe.build(self.case.precision)
        if self.failure.kind not in ("value", "exception", "modified_input"):
            yield fresh
            return
        old, new = self.case.tensors, fresh.tensors
        fits = all(name in old and all(np.less_equal(new[name].shape, old[name].shape)) for name in new)
        if fits and (recipe.values, recipe.positions) == (self.recipe.values, self.recipe.positions):
            for cut in (lambda size: slice(size), lambda size: slice(-size, None) if size else slice(0)):
                yield replace(fresh, tensors={name: old[name][tuple(map(cut, new[name].shape))] for name in new})
        yield fresh
        for offset in range(1, min(10, 3000 // (_elements(recipe.call) + 1))):
            yield replace(recipe, seed=recipe.seed + offset).build(self.case.precision)

    def _accept_wishes(self, wishes: Wishes) -> bool:
        call = solve(self._domain, wishes)
        is_simpler = call is not None and _complexity(call) < _complexity(self.recipe.call)
        return call is not None and is_simpler and self._accept_recipe(replace(self.recipe, call=call))

    def _current_wishes(self) -> Wishes:
        call, spec = self.recipe.call, self._domain.operator.spec
        names = [*spec.dimensions, *(name for name in spec.attributes if not call.is_default(name))]
        return wishes_for(call.operator, {name: call.values[name] for name in names}, call.given)

    def _shrink_sizes(self) -> bool:
        operator, before = self._domain.operator, self.recipe
        dimensions = operator.spec.dimensions
        for name in (*operator.keywords, *dimensions):
            without = {key: wish for key, wish in self._current_wishes().items() if key != name}
            # Dropping an attribute often frees the sizes that it forced up.
            if not self._accept_wishes({key: wish for key, wish in without.items() if key not in dimensions}):
                self._accept_wishes(without)
            if name in self._current_wishes() and is_integer(operator, name):
                for axis in range(len(self._current_wishes()[name])):
                    while any(self._accept_wishes(wishes) for wishes in self._smaller(name, axis)):
                        pass
        return self.recipe is not before

    def _smaller(self, name: str, axis: int) -> Iterator[Wishes]:
        wishes, lowest = self._current_wishes(), declared(self._domain.operator, name).min
        sizes = components(self.recipe.call.values[name])
        gap, dimensions = sizes[axis] - lowest, self._domain.operator.spec.dimensions
        for step in sorted({gap, gap // 2, gap // 4, gap // 16, min(gap, 2), min(gap, 1)} - {0}, reverse=True):
            smaller = {name: tuple(Wish(size - step * (other == axis)) for other, size in enumerate(sizes))}
            yield wishes | smaller
            if name not in dimensions and step <= 2:
                # Sizes that had to suit the old value, as channels suit groups, would now grow.
                yield {key: wish for key, wish in wishes.items() if key not in dimensions} | smaller

    def _shrink_choices(self) -> bool:
        before = self.recipe
        for name in before.layouts:
            layouts = {other: layout for other, layout in self.recipe.layouts.items() if other != name}
            self._accept_recipe(replace(self.recipe, layouts=layouts))
        for style in ("ones", "integers"):
            if self.recipe.values == style or self._accept_recipe(replace(self.recipe, values=style)):
                break
        if self.recipe.positions != "lattice" and self._domain.operator.family.draws:
            self._accept_recipe(replace(self.recipe, positions="lattice"))
        return self.recipe is not before

    def _accept_numbers(self, name: str, values: Array) -> bool:
        """Also true if the tensor holds these values already."""
        current = self.case.tensors[name]
        values = values.astype(current.dtype) if current.dtype.kind == "i" else self.case.precision.round(values + 0.0)
        if np.array_equal(values, current):
            return True
        return self._accept(self.case.with_tensor(name, values))

    def _shrink_numbers(self, name: str) -> None:
        def current() -> Array:
            return self.case.tensors[name].astype(np.float64)

        shape, size = current().shape, current().size
        is_data = name == GRAD or name not in self._domain.operator.family.draws
        patterns = [np.zeros(shape)]
        if is_data:
            patterns = [np.ones(shape), np.arange(1.0, size + 1).reshape(shape)][: 2 if size <= 16 else 1]
        if any(self._accept_numbers(name, pattern) for pattern in patterns):
            return
        for steps in (1, 2, 4, 16):
            if self._accept_numbers(name, np.rint(current() * steps) / steps):
                break
        pieces = 2
        while pieces < 2 * min(size, _MOST_PIECES):
            for piece in np.array_split(np.arange(size), min(pieces, size)):
                values = current()
                for simple in (0, 1) if len(piece) == 1 else (0,):
                    values.flat[piece] = simple
                    if self._accept_numbers(name, values):
                        break
            pieces *= 2


def _elements(call: Call) -> int:
    return sum(prod(call.shapes[name]) for name in (*call.given, *call.operator.spec.outputs))


def _complexity(call: Call) -> int:
    """Falls with every step of shrinking, so that it ends."""
    operator = call.operator
    integers = [name for name in (*operator.spec.dimensions, *operator.spec.attributes) if is_integer(operator, name)]
    options = sum(not call.is_default(name) for name in operator.keywords)
    return _elements(call) + 50 * options + 8 * sum(sum(components(call.values[name])) for name in integers)

"""Makes a failing case small enough to check by hand: first its structure, then its numbers.

The search is greedy. It tries a simpler case, keeps it if it fails in the same way, and goes on
until nothing simpler does. Sizes are lowered through the solver, so every case tried is valid.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from operator import le
from typing import NamedTuple

import numpy as np

from convspec.conformance.call_tables.mutation import lowered
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.call_tables.work import elements_of, work
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.random_data import ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sharp_data import LONGEST_WRITTEN_OUT, SeededData
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Targets
from convspec.conformance.judging.failure import Failure
from convspec.conformance.triage.budget import MayGoOn
from convspec.spec.model.call import Call
from convspec.spec.model.variables import Component
from convspec.spec.numerics.precision import Array

# A smaller case must still be clearly wrong, not just over the line.
_CLEAR_EXCESS = 4
# A tensor is zeroed in up to this many pieces, which are single elements once it is small.
_MOST_PIECES = 64
# A fault may need the right data, so a small call gets several seeds: as many as fit in so many
# elements, up to the most.
_ELEMENTS_FOR_SEEDS = 3000
_MOST_SEEDS = 10
# Counting up is easier to follow by hand than random numbers, while the numbers stay small.
_LONGEST_COUNTING = 16
# In elements, what an option off its default and a unit of any integer make a case harder to read.
_OPTION_COMPLEXITY = 50
_INTEGER_COMPLEXITY = 8
# Numbers are rounded to the coarsest of these fractions that still fails.
_ROUNDING_STEPS = (1, 2, 4, 16)
# Simplifying one tensor may let an earlier one be simplified further.
_PASSES_OVER_TENSORS = 2
_SIMPLE_STYLES: tuple[ValueStyle, ...] = ("ones", "integers")
_SEEDED_STYLES: tuple[ValueStyle, ...] = ("ones", "sharp")
# A case with all its items reads more plainly, and is worth a few hundredths of a second a try.
_MOST_UNTILED_WORK = 1_000_000
# Of so many random ways to lower several sizes at once, so many may be tried in vain.
_PROPOSALS = 100
_MISSES_TOGETHER = 12

Retry = Callable[[Case], Failure | None]
"""Runs a case, and returns the same failure or None."""


class FailingCase(NamedTuple):
    recipe: Recipe
    """Of the case's call and layouts. Its numbers may have been changed since."""
    case: Case
    failure: Failure


class _OutOfStepsError(Exception):
    pass


def shrink(domain: Domain, start: FailingCase, retry: Retry, may_go_on: MayGoOn) -> FailingCase:
    shrinker = _Shrinker(domain, start, retry, may_go_on)
    with suppress(_OutOfStepsError):
        shrinker.run()
    return FailingCase(shrinker.recipe, shrinker.case, shrinker.failure)


class _Shrinker:
    """Holds the best case so far. Each `_try` method moves on to a new one if that fails too."""

    def __init__(
        self, domain: Domain, start: FailingCase, retry: Retry, may_go_on: MayGoOn
    ) -> None:
        self.recipe, self.case, self.failure = start
        self._domain = domain
        self._operator = domain.operator
        self._retry = retry
        self._may_go_on = may_go_on
        self._needed_excess = min(start.failure.excess, _CLEAR_EXCESS)
        self._tried: set[str] = set()
        self._rng = np.random.default_rng(0)

    def run(self) -> None:
        before = None
        while self.recipe is not before:
            before = self.recipe
            if self.recipe.is_tiled:
                # Whatever else is tried, it is quicker on a smaller case.
                self._lower_together()
                self._untile()
            self._shrink_styles()
            self._shrink_variables()
            if self.recipe is before:
                self._lower_together()
        for name in list(self.case.tensors) * _PASSES_OVER_TENSORS:
            self._shrink_numbers(name)

    def _try_case(self, case: Case) -> bool:
        if not self._may_go_on():
            raise _OutOfStepsError
        failure = None if case.broken_data_rules() else self._retry(case)
        if failure is None or failure.excess < self._needed_excess:
            return False
        self.case = case
        self.failure = failure
        return True

    def _try_recipe(self, recipe: Recipe) -> bool:
        call = recipe.call
        key = repr(
            (
                call.values,
                sorted(call.given),
                recipe.values,
                recipe.positions,
                recipe.layouts,
                recipe.is_tiled,
            )
        )
        if key in self._tried:
            return False
        self._tried.add(key)
        if not any(map(self._try_case, self._cases_of(recipe))):
            return False
        self.recipe = recipe
        return True

    def _cases_of(self, recipe: Recipe) -> Iterator[Case]:
        """The data that failed, cut to size from either end, and then fresh data."""
        fresh = recipe.build(self.case.precision)
        if self.failure.kind not in ("value", "exception", "modified_input"):
            # The others seldom depend on the data, and a crash or a hang is slow to try.
            yield fresh
            return
        old = self.case.tensors
        shapes = {name: tensor.shape for name, tensor in fresh.tensors.items()}
        fits = all(name in old and all(map(le, shapes[name], old[name].shape)) for name in shapes)
        styles = (recipe.values, recipe.positions)
        # Cutting would part a large tensor from its seed.
        if (
            fits
            and not (self._is_large() and self.case.sources)
            and styles == (self.recipe.values, self.recipe.positions)
        ):
            for cut in (_head, _tail):
                tensors = {name: old[name][tuple(map(cut, shapes[name]))] for name in shapes}
                yield replace(fresh, tensors=tensors, sources={})
        yield fresh
        seeds = min(_MOST_SEEDS, _ELEMENTS_FOR_SEEDS // (_elements(recipe.call) + 1))
        for offset in range(1, seeds):
            yield replace(recipe, seed=recipe.seed + offset).build(self.case.precision)

    def _try_targets(self, targets: Targets) -> bool:
        call = solve(self._domain, targets)
        if call is None or _complexity(call) >= _complexity(self.recipe.call):
            return False
        return self._try_recipe(replace(self.recipe, call=call))

    def _targets(self) -> Targets:
        """For the best call so far. Attributes at their default go on following it."""
        call = self.recipe.call
        return Targets.of_call(call).without(list(filter(call.is_default, self._operator.keywords)))

    def _is_large(self) -> bool:
        return any(tensor.size > LONGEST_WRITTEN_OUT for tensor in self.case.tensors.values())

    def _untile(self) -> None:
        if work(self.recipe.call, is_tiled=False) <= _MOST_UNTILED_WORK:
            self._try_recipe(replace(self.recipe, is_tiled=False))

    def _lower_together(self) -> None:
        """Sizes that a fault ties together, as in a depthwise layer, fall only together."""
        misses = 0
        while misses < _MISSES_TOGETHER:
            recipe = self.recipe
            table = CallTable.of(self._domain, [(recipe.call, {})] * _PROPOSALS)
            smaller = lowered(table, self._rng)
            smaller = smaller[smaller.is_valid & (elements_of(smaller) < elements_of(table))]
            smaller = replace(smaller, cells=np.unique(smaller.cells, axis=0))
            rows = self._rng.permutation(len(smaller))[: _MISSES_TOGETHER - misses]
            for row in rows.tolist():
                if self._try_targets(Targets.of_call(smaller.call(row)[0])):
                    break
                misses += 1
            if self.recipe is recipe:
                return

    def _shrink_styles(self) -> None:
        for name in self.recipe.layouts:
            layouts = {key: layout for key, layout in self.recipe.layouts.items() if key != name}
            self._try_recipe(replace(self.recipe, layouts=layouts))
        for style in _SIMPLE_STYLES if not self._is_large() else _SEEDED_STYLES:
            if self.recipe.values == style or self._try_recipe(replace(self.recipe, values=style)):
                break
        if self.recipe.positions != "lattice" and self._operator.family.draws:
            self._try_recipe(replace(self.recipe, positions="lattice"))

    def _shrink_variables(self) -> None:
        dimensions = self._operator.spec.dimensions
        for name in (*self._operator.keywords, *dimensions):
            dropped = self._targets().without([name])
            # Dropping an attribute often frees the sizes that it forced up.
            if not self._try_targets(dropped.without(dimensions)):
                self._try_targets(dropped)
            if name in self._targets():
                for component in self._operator.variables[name].components:
                    while any(map(self._try_targets, self._lowered(component))):
                        pass

    def _lowered(self, component: Component) -> Iterator[Targets]:
        """Large steps first."""
        call = self.recipe.call
        targets = self._targets() | Targets.exactly(
            self._operator, {component.name: call.values[component.name]}, ()
        )
        size = call.size(component)
        gap = size - component.variable.minimum
        steps = {gap, gap // 2, gap // 4, gap // 16, min(gap, 2), min(gap, 1)} - {0}
        for step in sorted(steps, reverse=True):
            smaller = targets.with_sizes({component: size - step})
            yield smaller
            if not component.variable.is_dimension and step <= 2:
                # Sizes that had to suit the old value, as channels suit groups, would now grow.
                yield smaller.without(self._operator.spec.dimensions)
        # Lowering a kernel alone makes the output larger, so its axis falls as a whole.
        if gap and component.variable.per_axis:
            whole_axis = [
                other
                for other in self._operator.extents
                if other.variable.per_axis and other.axis == component.axis
            ]
            yield targets.with_sizes(dict.fromkeys([component, *whole_axis], 0))

    def _try_numbers(self, name: str, values: Array) -> bool:
        """Also true if the tensor holds these values already."""
        # Adding 0 turns -0 into 0.
        values = self._operator.stored(name, values + 0.0, self.case.precision)
        if np.array_equal(values, self.case.tensors[name]):
            return True
        return self._try_case(self.case.with_tensor(name, values))

    def _numbers(self, name: str) -> Array:
        return self.case.tensors[name].astype(np.float64)

    def _shrink_numbers(self, name: str) -> None:
        shape = self.case.tensors[name].shape
        size = prod(shape)
        # Zeros suit any position or index, and would hide a fault in plain data.
        patterns = [np.zeros(shape) if name in self._operator.family.draws else np.ones(shape)]
        if name not in self._operator.family.draws and size <= _LONGEST_COUNTING:
            patterns.append(np.arange(1.0, size + 1).reshape(shape))
        if any(self._try_numbers(name, pattern) for pattern in patterns):
            return
        if size > LONGEST_WRITTEN_OUT and self._try_seeded(name):
            return
        for steps in _ROUNDING_STEPS:
            if self._try_numbers(name, np.rint(self._numbers(name) * steps) / steps):
                break
        pieces = 2
        while pieces < 2 * min(size, _MOST_PIECES):
            for piece in np.array_split(np.arange(size), min(pieces, size)):
                self._simplify_piece(name, piece)
            pieces *= 2

    def _try_seeded(self, name: str) -> bool:
        """Also true if the tensor is made from a seed already."""
        if name in self.case.sources:
            return True
        source = SeededData(self.recipe.seed, self.case.tensors[name].shape, 1, is_whole=False)
        if self._operator.holds_integers(name) or not self._try_numbers(name, source.values()):
            return False
        self.case = replace(self.case, sources={**self.case.sources, name: source})
        return True

    def _simplify_piece(self, name: str, positions: Array) -> None:
        values = self._numbers(name)
        for simple in (0, 1) if len(positions) == 1 else (0,):
            values.flat[positions] = simple
            if self._try_numbers(name, values):
                break


def _head(size: int) -> slice:
    return slice(size)


def _tail(size: int) -> slice:
    return slice(-size, None) if size else slice(0)


def _elements(call: Call) -> int:
    return sum(prod(call.shapes[name]) for name in (*call.given, *call.operator.spec.outputs))


def _complexity(call: Call) -> int:
    """Falls with every step of shrinking, so that it ends."""
    options = sum(not call.is_default(name) for name in call.operator.keywords)
    integers = sum(map(call.size, call.operator.components))
    return _elements(call) + _OPTION_COMPLEXITY * options + _INTEGER_COMPLEXITY * integers

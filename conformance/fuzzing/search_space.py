"""The cases that fuzzing can reach, as points with one coordinate for each choice.

A point gives a level of every factor, a few integers that leave the planned levels, and a limit on
the cost. Neighbouring coordinates give similar cases, so a search can climb.
"""

from collections.abc import Hashable, Sequence
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import CostLimits, cost
from convspec.conformance.fuzzing.strategies import without_mutations
from convspec.conformance.generation.covering import tickets
from convspec.conformance.generation.factors import (
    MOST_GROWTH,
    Level,
    Selection,
    Variant,
    factors_of,
)
from convspec.conformance.generation.outline import Outline
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.model.variables import Component, Variable
from convspec.spec.numerics.precision import PRECISIONS

# Up to so many integers take any value, each order of magnitude as often.
_MOST_FREE_SIZES = 3
# Such a value has up to this many bits. Libraries unroll a kernel's taps, and take minutes over
# thousands of them.
_EXTENT_BITS = 14
_KERNEL_BITS = 8
_ATTRIBUTE_BITS = 6
# From a few milliseconds to a few hundredths of a second.
_COSTS = (
    CostLimits(3_000, 12_000),
    CostLimits(10_000, 40_000),
    CostLimits(30_000, 100_000),
    CostLimits(60_000, 100_000),
)
# `cost` does not see a formula's inner loops, and in strange proportions those can be most of the
# work. This many terms take a few hundred megabytes.
_MOST_TERMS = 3_000_000


class FreeSize(NamedTuple):
    component: Component
    bits: int


class Point(NamedTuple):
    levels: Sequence[Level]
    """In the order of the factors."""
    free_sizes: Sequence[FreeSize | None]
    limits: CostLimits

    @property
    def coordinates(self) -> tuple[Hashable, ...]:
        return (*self.levels, *self.free_sizes, self.limits)


class SearchSpace:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._factors = factors_of(domain)
        self._levels = [tickets(levels) for levels in self._factors.values()]
        sizes = [
            FreeSize(component, bits)
            for variable in domain.variables
            for component in variable.components
            for bits in range(1, _most_bits(variable) + 1)
        ]
        # Half of these draws change nothing.
        self._free_sizes = [None] * len(sizes) + [*sizes]

    def points(self) -> st.SearchStrategy[Point]:
        levels = st.tuples(*map(st.sampled_from, self._levels))
        free_sizes = st.tuples(*[st.sampled_from(self._free_sizes)] * _MOST_FREE_SIZES)
        point = st.builds(Point, levels, free_sizes, st.sampled_from(_COSTS))
        return without_mutations(point)

    def random_point(self, rng: Random) -> Point:
        levels = [rng.choice(levels) for levels in self._levels]
        return Point(levels, rng.choices(self._free_sizes, k=_MOST_FREE_SIZES), rng.choice(_COSTS))

    def recipe(self, point: Point, rng: Random) -> Recipe | None:
        """`rng` picks among what kernels tend to treat alike, and gives the data its seed."""
        variants: dict[str, Variant] = {}
        growth = 0
        for name, level in zip(self._factors, point.levels):
            # A size that would make the case too large stays at its smallest.
            if growth + level.growth <= MOST_GROWTH:
                growth += level.growth
                variants[name] = rng.choice(level.variants)
        outline = Outline.of(self._domain, Selection.of(variants), rng)
        for component, bits in filter(None, point.free_sizes):
            outline = outline.keeping(component, rng.randrange(2 ** (bits - 1), 2**bits))
        recipe = outline.recipe(rng, point.limits)
        return recipe if recipe and _fits_in_memory(recipe) else None


def _most_bits(variable: Variable) -> int:
    if not variable.is_extent:
        return _ATTRIBUTE_BITS
    return _KERNEL_BITS if variable.role == "kernel" else _EXTENT_BITS


def _fits_in_memory(recipe: Recipe) -> bool:
    if cost(recipe.call) < _COSTS[0].budget:
        return True
    if recipe.call.scratch > _COSTS[-1].ceiling:
        return False
    case = recipe.build(PRECISIONS["float32"])
    return count_terms(case.call, case.inputs, case.tensors[GRAD]) <= _MOST_TERMS

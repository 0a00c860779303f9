"""Cases in which one size in turn is very long: past what a type can count, or a grid can hold."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from convspec.conformance.cases.random_data import PositionStyle, ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import LARGEST_PLANNED_COST, CostLimits
from convspec.conformance.cases.targets import Target, Targets
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.outline import Outline
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Component

# Past what bfloat16 can count, past what float16 can, and past CUDA's limit on a grid's y and z.
_PAST_BFLOAT16 = 300
_PAST_FLOAT16 = 4100
_PAST_A_GRID = 65_600
# A long size is raised by less than this, so that it leaves any remainder in a vector.
_VECTOR_WIDTH = 8
# Larger strides and paddings would multiply the cost of a long axis.
_LARGEST_ATTRIBUTE = 2
# One box or edge could miss the far part of a long axis.
_SEVERAL_ITEMS = 6
_LONG_COST = CostLimits(20_000, LARGEST_PLANNED_COST)
_ANY_POSITIONS: list[PositionStyle] = ["inside", "around"]


class _LongAxis(NamedTuple):
    component: Component
    size: int
    is_plain: bool = False
    """Everything else is at its default or smallest, which is a kernel's first fast path."""


def long_recipes(selector: Selector) -> Iterator[Recipe | None]:
    for subject in _subjects(selector.domain.operator):
        selection = replace(selector.select(most_growth=0), proportion=None)
        outline = Outline.of(selector.domain, selection, selector.rng)
        yield _long_recipe(outline, subject, selector.rng)


def _subjects(operator: Operator) -> list[_LongAxis]:
    """The most telling come first."""
    # Libraries unroll a kernel's taps, and take minutes over thousands of them.
    sizes = [each for each in operator.extents if each.variable.role != "kernel"]
    counts = [each for each in sizes if each.variable.role != "size"]
    return [
        *(_LongAxis(each, _PAST_FLOAT16) for each in sizes),
        *(_LongAxis(each, _PAST_BFLOAT16) for each in operator.extents),
        *(_LongAxis(each, _PAST_A_GRID) for each in sizes),
        *(_LongAxis(each, _PAST_FLOAT16, is_plain=True) for each in counts),
    ]


def _long_recipe(outline: Outline, long: _LongAxis, rng: Random) -> Recipe | None:
    operator = outline.domain.operator
    targets = Targets() if long.is_plain else _small_beside(long, outline, rng)
    if long.component.variable.role == "size":
        for variable in operator.variables.values():
            may_be_empty = variable.is_dimension and variable.minimum == 0
            if may_be_empty and variable is not long.component.variable:
                targets = targets.with_component(variable.components[0], Target(_SEVERAL_ITEMS))
    outline = replace(outline, targets=targets, kept=())
    outline = outline.keeping(long.component, long.size + rng.randrange(_VECTOR_WIDTH))
    # A float16 accumulator stalls on terms of one sign, and the far end must be read to be tested.
    values: ValueStyle = "positive" if long.size == _PAST_FLOAT16 else "sharp"
    positions = "inside" if long.size == _PAST_A_GRID else rng.choice(_ANY_POSITIONS)
    return replace(outline, values=values, positions=positions).recipe(rng, _LONG_COST)


def _small_beside(long: _LongAxis, outline: Outline, rng: Random) -> Targets:
    """Every argument is in play, but small enough to leave the budget to the long axis."""
    operator = outline.domain.operator
    targets = outline.targets.with_tensors(operator.optional_inputs)
    for each in operator.components:
        if each.variable.is_extent and each.variable.role == "kernel":
            # Only a kernel that reaches across a chunk's edge can show a fault there.
            size = rng.choice([2, 3]) if each.axis == long.component.axis else 1
            targets = targets.with_component(each, Target(size))
        elif each.variable.is_extent:
            targets = targets.with_component(each, Target(1, rng.choice([0, 1])))
        elif long.size == _PAST_A_GRID:
            targets = targets.without([each.name])
        elif each.name in targets:
            size = min(targets[each].at_least, _LARGEST_ATTRIBUTE)
            targets = targets.with_component(each, Target(size))
    return targets

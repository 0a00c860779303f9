"""Runs of cases that differ in one thing, to catch a kernel that remembers too much of an earlier call."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.case import GRAD
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import axis_count, declared, is_integer, options, solve, wishes_for
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call

Change = tuple[str, str]
"""What changes (`value`, `order`, `data` or `layout`), and of which variable or tensor."""

_MOST_GROWTH = 8


def changes_in(domain: Domain) -> list[Change]:
    operator = domain.operator
    variables = [*operator.spec.dimensions, *(name for name in operator.keywords if name in domain.keywords)]
    tensors = [name for name in operator.spec.inputs if name in (*operator.required_inputs, *domain.keywords)]
    return [
        *(("value", name) for name in variables),
        *(("order", name) for name in variables if is_integer(operator, name) and axis_count(operator, name) > 1),
        *(("data", name) for name in (*tensors, GRAD)),
        ("layout", tensors[0]),
    ]


def changed(domain: Domain, recipe: Recipe, change: Change, rng: Random) -> Recipe | None:
    """The recipe with that one change, if the rules allow it."""
    (kind, name), recipe = change, replace(recipe, backward_first=False)
    if kind == "data":
        redrawn = replace(recipe, redrawn=(*recipe.redrawn, name), backward_first=True)
        return redrawn if name in (*recipe.call.given, GRAD) else None
    if kind == "layout":
        layout = "sliced" if recipe.layouts.get(name, CONTIGUOUS) == CONTIGUOUS else CONTIGUOUS
        return replace(recipe, layouts={**recipe.layouts, name: layout})
    for value in _other_values(recipe.call, name, kind, rng):
        call = varied(domain, recipe.call, name, value)
        others = (size for size in domain.operator.spec.dimensions if size != name)
        is_alone = call and all(call.values[size] == recipe.call.values[size] for size in others)
        if call and is_alone and cost(call) <= _MOST_GROWTH * (cost(recipe.call) + 100):
            return replace(recipe, call=call)
    return None


def varied(domain: Domain, call: Call, name: str, value: object) -> Call | None:
    """The nearest valid call in which a variable has this value, or a tensor is present or not."""
    operator, following = call.operator, call.operator.family.defaults
    values = {
        key: call.values[key]
        for key in (*operator.spec.dimensions, *operator.spec.attributes)
        if not (key in following and call.is_default(key))
    }
    if name in operator.spec.inputs:
        result = solve(domain, wishes_for(operator, values, call.given | {name} if value else call.given - {name}), 1)
        return result if result and (name in result.given) == value else None
    result = solve(domain, wishes_for(operator, values | {name: value}, call.given), 1)
    return result if result and result.values[name] == value else None


def _other_values(call: Call, name: str, kind: str, rng: Random) -> Iterator[object]:
    operator = call.operator
    current = call.values.get(name, name in call.given)
    if not is_integer(operator, name):
        others = [value for value in options(operator, name) if value != current]
        yield from rng.sample(others, len(others))
    elif kind == "order":
        yield from {current[::-1]} - {current}
    else:
        parts, axis = components(current), rng.randrange(len(components(current)))
        for step in (*rng.sample([1, -1], 2), 2, -2, parts[axis], 1 - parts[axis]):
            if step and parts[axis] + step >= declared(operator, name).min:
                moved = tuple(part + step * (other == axis) for other, part in enumerate(parts))
                yield moved if type(current) is tuple else moved[0]

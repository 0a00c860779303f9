"""Calls that break exactly one thing that the spec asks of its arguments."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import prod
from random import Random
from typing import cast

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import solve
from convspec.conformance.generation.random_cases import small_outline, small_recipes
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.errors import ArgumentError
from convspec.spec.language.values import components
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.shapes import Shape

# A kernel may check a rule on one axis and forget another, so each is broken in several ways.
_WAYS = 4
# Not every draw can be made to break a given rule.
_DRAWS = 16
# The solver gives up sooner than usual on each, as there are further draws.
_ATTEMPTS = 12
# With a rule waived, nothing else keeps a tensor small.
_MOST_ELEMENTS = 1_000_000
# A box has five columns, each with a meaning of its own.
_MOST_COLUMNS = 5


def invalid_cases(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    broken = list(_broken_rules(domain, precision, rng))
    recipes = small_recipes(domain, rng, _DRAWS)
    valid = [replace(recipe, layouts={}).build(precision) for recipe in recipes]
    if valid:
        broken += _attributes_out_of_range(domain, valid[0])
        broken += _wrong_shapes(valid[0])
    for rule in domain.operator.spec.data_rules:
        ways_by_case = (_broken_data(case, rule, rng) for case in valid)
        broken += next(filter(None, ways_by_case), [])
    for case in broken:
        yield replace(case, demand="refuse")


def _broken_rules(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    for name, rule in domain.operator.family.rules.items():
        breaking = replace(domain.aimed_at(f"not all({rule.text})"), waived=name)
        outlines = (small_outline(breaking, rng) for _ in range(_DRAWS))
        # Not `affordable`: an invalid call has no cost, as its output may have no shape.
        calls = (solve(breaking, outline.targets, _ATTEMPTS) for outline in outlines)
        buildable = (call for call in calls if call and _can_be_built(call))
        about = f"the rule {name} needs {rule.text.strip()}"
        for call in islice(buildable, _WAYS):
            yield Case(call, precision, _plain_tensors(call, precision), about=about)


def _input_shapes(call: Call) -> dict[str, Shape]:
    facts = call.tensor_facts
    return {name: cast(Shape, facts[name].shape) for name in facts if name in call.given}


def _can_be_built(call: Call) -> bool:
    shapes = _input_shapes(call).values()
    return all(min(shape, default=0) >= 0 and prod(shape) < _MOST_ELEMENTS for shape in shapes)


def _plain_tensors(call: Call, precision: Precision) -> dict[str, Array]:
    operator = call.operator
    tensors = {GRAD: np.zeros(1, precision.storage)}
    for name, shape in _input_shapes(call).items():
        # Zeros suit any index or box; the draw formulas count on the rules.
        fill = 0 if name in operator.family.draws else 1
        tensors[name] = np.full(shape, fill, operator.dtype_of(name, precision))
    return tensors


def _attributes_out_of_range(domain: Domain, case: Case) -> Iterator[Case]:
    def with_value(name: str, value: VariableValue, about: str) -> Case:
        call = replace(case.call, values=case.call.values | {name: value})
        return replace(case, call=call, about=about)

    for variable in (variable for variable in domain.variables if not variable.is_dimension):
        name = variable.name
        for component in variable.components:
            sizes = list(case.call.integers(name))
            sizes[component.axis] = variable.minimum - 1
            about = f"{name} must be at least {variable.minimum}"
            yield with_value(name, variable.value_of(sizes), about)
        if variable.kind == "enum":
            unknown_word = "_".join(["not", *map(str, variable.options)])
            yield with_value(name, unknown_word, f"{name} must be one of its values")


def _wrong_shapes(case: Case) -> Iterator[Case]:
    shapes = {name: tensor.shape for name, tensor in case.inputs.items()}
    for name, tensor in case.inputs.items():
        axes = range(tensor.ndim) if tensor.size else ()
        one_longer = [np.concatenate([tensor, tensor.take([-1], axis)], axis) for axis in axes]
        for values in (*one_longer, tensor[None]):
            try:
                case.operator.bind(shapes | {name: values.shape}, case.call.attributes)
            except ArgumentError as error:
                about = str(error).removeprefix(f"{case.operator.name}: ")
                yield replace(case.with_tensor(name, values), about=about)


def _broken_data(case: Case, rule: str, rng: Random) -> list[Case]:
    """One element, or a whole tensor, is set to each likely number until only that rule breaks."""
    values = case.call.values.values()
    sizes = {size for value in values for size in components(value) if type(size) is int}
    # Negative, fractional, degenerate, and each one past the end of an axis.
    numbers = [-1, 0.5, 0, *sorted(sizes - {0})]
    uses = case.operator.family.data_rules[rule].uses

    def breaking(name: str, number: float) -> Case | None:
        for values in _with_number(case.tensors[name], number, rng):
            candidate = case.with_tensor(name, values)
            if candidate.broken_data_rules() == [rule]:
                return replace(candidate, about=f"the data breaks the rule {rule}")
        return None

    tries = (breaking(name, number) for name in case.inputs if name in uses for number in numbers)
    return list(islice(filter(None, tries), _WAYS))


def _with_number(tensor: Array, number: float, rng: Random) -> Iterator[Array]:
    first_row = range(min(tensor.shape[-1], _MOST_COLUMNS))
    elsewhere = rng.sample(range(tensor.size), min(tensor.size, 2))
    for position in (*first_row, *elsewhere) if tensor.size else ():
        values = tensor.copy()
        values.flat[position] = number
        yield values
    yield np.full_like(tensor, number)

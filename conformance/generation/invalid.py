"""Calls that break exactly one thing that the spec asks of its arguments."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import declared, is_integer
from convspec.conformance.generation.builder import small
from convspec.spec.errors import ArgumentError
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call
from convspec.spec.numerics.precision import Array, Precision

_WAYS = 4
_DRAWS = 16


def invalid_cases(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    broken = list(_broken_rules(domain, precision, rng))
    recipes = filter(None, (small(domain, rng) for _ in range(_DRAWS)))
    valid = [replace(recipe, layouts={}).build(precision) for recipe in recipes]
    for case in valid[:1]:
        broken += [*_attributes_out_of_range(domain, case), *_wrong_shapes(case)]
    for rule in domain.operator.spec.data_rules:
        broken += next(filter(None, (_broken_data(case, rule, rng) for case in valid)), [])
    return (replace(case, demand="refuse") for case in broken)


def _broken_rules(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    for name, rule in domain.operator.family.rules.items():
        breaking, found = replace(domain.steered(f"not all({rule.text})"), waived=name), 0
        for _ in range(_DRAWS):
            if found < _WAYS and (recipe := small(breaking, rng, is_judged=False)) and _can_be_built(recipe.call):
                found += 1
                tensors = {GRAD: np.zeros(1, precision.storage)}
                for tensor in (key for key in domain.operator.spec.inputs if key in recipe.call.given):
                    is_integer_tensor = domain.operator.spec.inputs[tensor].type == "int"
                    # Zeros suit any index or box; the draw formulas count on the rules.
                    fill = np.zeros if tensor in domain.operator.family.draws else np.ones
                    tensors[tensor] = fill(
                        recipe.call.scope[tensor].shape, np.int64 if is_integer_tensor else precision.storage
                    )
                yield Case(recipe.call, precision, tensors, about=f"the rule {name} needs {rule.text.strip()}")


def _can_be_built(call: Call) -> bool:
    shapes = [np.array(call.scope[name].shape, int) for name in call.given]
    return all((shape >= 0).all() and shape.prod() < 1_000_000 for shape in shapes)


def _attributes_out_of_range(domain: Domain, case: Case) -> Iterator[Case]:
    operator, call = domain.operator, case.call
    for name in (name for name in operator.spec.attributes if name in domain.keywords):
        attribute, wrong = declared(operator, name), list[object]()
        if is_integer(operator, name) and attribute.per_axis:
            wrong = [
                (*call.values[name][:axis], attribute.min - 1, *call.values[name][axis + 1 :])
                for axis in range(operator.rank)
            ]
        elif is_integer(operator, name):
            wrong = [attribute.min - 1]
        elif attribute.type == "enum":
            wrong = ["_".join(["not", *attribute.values])]
        for value in wrong:
            about = f"{name} must be {'one of its values' if attribute.values else f'at least {attribute.min}'}"
            yield replace(case, call=replace(call, values=call.values | {name: value}), about=about)


def _wrong_shapes(case: Case) -> Iterator[Case]:
    call, shapes = case.call, {name: tensor.shape for name, tensor in case.inputs.items()}
    for name, tensor in case.inputs.items():
        longer = [np.concatenate([tensor, tensor.take([-1], axis)], axis) for axis in range(tensor.ndim) if tensor.size]
        for values in (*longer, tensor[None]):
            try:
                call.operator.bind(shapes | {name: values.shape}, call.attributes)
            except ArgumentError as error:
                yield replace(case.with_tensor(name, values), about=str(error).partition(": ")[2])


def _broken_data(case: Case, rule: str, rng: Random) -> list[Case]:
    """One element, or else a whole tensor, is set to each likely number until that rule alone is broken."""
    family = case.call.operator.family
    sizes = {size for value in case.call.values.values() for size in components(value) if type(size) is int}
    broken: list[Case] = []
    for name in (name for name in case.inputs if name in family.data_rules[rule].uses):
        for number in (-1, 0.5, 0, *sorted(sizes - {0})):
            for values in _with_number(case.tensors[name], number, rng) if len(broken) < _WAYS else ():
                candidate = replace(case.with_tensor(name, values), about=f"the data breaks the rule {rule}")
                if candidate.evaluation.broken_data_rules() == [rule]:
                    broken.append(candidate)
                    break
    return broken


def _with_number(tensor: Array, number: float, rng: Random) -> Iterator[Array]:
    # The first row has one of each column, and columns may differ in meaning.
    positions = [*range(min(tensor.shape[-1], 5)), *rng.sample(range(tensor.size), min(tensor.size, 2))]
    for position in positions if tensor.size else ():
        values = tensor.copy()
        values.flat[position] = number
        yield values
    yield np.full_like(tensor, number)

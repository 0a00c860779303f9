"""The cases that `--strict` adds: what a raw kernel often leaves to its caller."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import Wish, declared, is_extent, is_integer, slots, wish_for
from convspec.conformance.generation.builder import Draft, small
from convspec.conformance.generation.covering import at_random
from convspec.conformance.generation.factors import LAYOUT, PROPORTION, domain_factors
from convspec.conformance.generation.invalid import invalid_cases
from convspec.spec.errors import ArgumentError
from convspec.spec.language.functions import ROUNDING_FUNCTIONS
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Precision

_FEW = 4
_INFINITE_CASES = 20
_TIE_DRAWS = 400
_LONGEST_WITH_TIES = 130


def strict_cases(domain: Domain, precision: Precision, seed: int) -> Iterator[tuple[str, Recipe, Case]]:
    """Each with the name of its kind."""
    rng = Random(f"{seed}/{domain.operator.name}/{precision.name}/strict")
    kinds = {"empty batches": _empty_batches, "infinities": _infinities, "exact ties": _exact_ties}
    for kind, make in kinds.items():
        yield from ((kind, recipe, recipe.build(precision)) for recipe in make(domain, precision, rng))
    for kind, cases in (("invalid calls", invalid_cases), ("non-finite inputs", _non_finite)):
        yield from ((kind, Recipe(case.call), case) for case in cases(domain, precision, rng))


def _empty_batches(domain: Domain, precision: Precision, rng: Random) -> Iterator[Recipe]:
    operator = domain.operator
    dimensions = operator.spec.dimensions
    if not any(dimension.role == "batch" for dimension in dimensions.values()):
        return
    # What may be empty by itself, as boxes may, has nothing to refer to in an empty batch.
    empty = {name: 0 for name, dimension in dimensions.items() if dimension.role == "batch" or dimension.min == 0}
    for recipe in filter(None, (small(domain, rng) for _ in range(_FEW))):
        try:
            call = operator.call(recipe.call.variables | empty, recipe.call.given)
        except ArgumentError:
            continue
        if domain.admits(call):
            yield replace(recipe, call=call)


def _infinities(domain: Domain, precision: Precision, rng: Random) -> Iterator[Recipe]:
    if any(tensor.ordinal for tensor in domain.operator.spec.inputs.values()):
        for recipe in filter(None, (small(domain, rng) for _ in range(_INFINITE_CASES))):
            yield replace(recipe, values="infinite")


def _non_finite(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    for name, tensor in domain.operator.spec.inputs.items():
        for value in (np.nan, np.inf, -np.inf) * 3 if tensor.type == "float" else ():
            if (recipe := small(domain, rng)) and name in recipe.call.given:
                case = recipe.build(precision)
                values = case.tensors[name].copy()
                count = rng.choice([1, max(values.size // 4, 1), values.size])
                values.flat[rng.sample(range(values.size), count)] = value
                yield replace(case.with_tensor(name, values), demand="survive", about=f"{name} holds {value}")


def _rounds_to_whole_numbers(operator: Operator) -> bool:
    family = operator.family
    calls = family.forward.calls.union(*(helper.body.calls for helper in family.helpers_used.values()))
    return bool(calls & set(ROUNDING_FUNCTIONS)) or any(map(_rounds_to_whole_numbers, operator.callees(family.forward)))


def _exact_ties(domain: Domain, precision: Precision, rng: Random) -> Iterator[Recipe]:
    """Cases in which a quotient of whole numbers lands on a jump, where the default verdict looks away."""
    operator, telling = domain.operator, list[dict[str, object]]()
    for attempt in range(_TIE_DRAWS if _rounds_to_whole_numbers(operator) else 0):
        if not telling and attempt > _TIE_DRAWS // 8:
            return
        variants: dict[str, object] = {**at_random(domain_factors(domain), rng), LAYOUT: {}, PROPORTION: None}
        settings = {key: variants[key] for key in domain.keywords if not is_integer(operator, key)}
        if telling and rng.random() < 0.9:
            settings = rng.choice(telling)
        draft = Draft(domain, variants | settings, rng)
        draft.kept, draft.values, draft.positions = [], "dense", "lattice"
        # Ties need a common factor.
        long_axis, factor = rng.randrange(operator.rank), rng.choice([1, 2, 2, 2, 3, 4, 6])
        for name, axis in (slot for slot in slots(operator) if is_extent(operator, slot[0])):
            variable = declared(operator, name)
            wish_for(operator, draft.wishes, (name, axis), Wish(16 if variable.min == 0 else 1))
            if variable.per_axis and variable.role == "size" and axis == long_axis:
                draft.keep((name, axis), factor * rng.randint(1, rng.choice([30, _LONGEST_WITH_TIES]) // factor))
        if not (recipe := draft.finish()) or not (unjudged := _unjudged(recipe, precision)):
            continue
        if _unjudged(exact := replace(recipe, demand="exact"), precision) < unjudged:
            telling.append(settings)
            yield exact


def _unjudged(recipe: Recipe, precision: Precision) -> int:
    return sum(int(np.isinf(expected.bound).sum()) for expected in recipe.build(precision).outputs.values())

"""The cases that `--strict` adds: what a raw kernel often leaves to its caller."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.covering import random_selection
from convspec.conformance.generation.factors import Selection
from convspec.conformance.generation.invalid import invalid_cases
from convspec.conformance.generation.outline import Outline
from convspec.conformance.generation.random_cases import small_recipe, small_recipes
from convspec.spec.errors import ArgumentError
from convspec.spec.language.functions import ROUNDING_FUNCTIONS
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Precision

# A kernel mostly handles an empty batch always or never, while infinities meet windows by chance.
_EMPTY_CASES = 4
_INFINITE_CASES = 20
_CASES_PER_NON_FINITE_VALUE = 3
# Few draws have a tie. An operator that has shown none in the first of them is taken to have none.
_TIE_DRAWS = 400
_DRAWS_FOR_A_FIRST_TIE = 50
# Options that gave a tie before are likely to give another.
_REUSED_OPTIONS_SHARE = 0.9
# A quotient of two sizes lands on a jump only if they have a common factor.
_COMMON_FACTORS = [1, 2, 2, 2, 3, 4, 6]
# float32 gets the quotients of smaller sizes right by luck too often, and larger ones cost more.
_LONGEST_AXES_WITH_TIES = [30, 130]
# Each box is another chance of a tie.
_ITEMS_WITH_TIES = 16


class StrictCase(NamedTuple):
    kind: str
    recipe: Recipe
    case: Case


def strict_cases(domain: Domain, precision: Precision, seed: int) -> Iterator[StrictCase]:
    rng = Random(f"{seed}/{domain.operator.name}/{precision.name}/strict")
    judged = {
        "empty batches": _empty_batches(domain, rng),
        "infinities": _infinities(domain, rng),
        "exact ties": _exact_ties(domain, precision, rng),
    }
    for kind, recipes in judged.items():
        yield from (StrictCase(kind, recipe, recipe.build(precision)) for recipe in recipes)
    unjudged = {
        "invalid calls": invalid_cases(domain, precision, rng),
        "non-finite inputs": _non_finite(domain, precision, rng),
    }
    for kind, cases in unjudged.items():
        yield from (StrictCase(kind, Recipe(case.call), case) for case in cases)


def _empty_batches(domain: Domain, rng: Random) -> Iterator[Recipe]:
    dimensions = domain.operator.spec.dimensions
    if not any(dimension.role == "batch" for dimension in dimensions.values()):
        return
    # What may be empty by itself, as boxes may, has nothing to refer to in an empty batch.
    empty = {name: 0 for name, each in dimensions.items() if each.role == "batch" or each.min == 0}
    for recipe in small_recipes(domain, rng, _EMPTY_CASES):
        try:
            call = domain.operator.call(recipe.call.variables | empty, recipe.call.given)
        except ArgumentError:
            continue
        if domain.admits(call):
            yield replace(recipe, call=call)


def _infinities(domain: Domain, rng: Random) -> Iterator[Recipe]:
    if any(tensor.ordinal for tensor in domain.operator.spec.inputs.values()):
        for recipe in small_recipes(domain, rng, _INFINITE_CASES):
            yield replace(recipe, values="infinite")


def _non_finite(domain: Domain, precision: Precision, rng: Random) -> Iterator[Case]:
    operator = domain.operator
    for name in (name for name in operator.spec.inputs if not operator.holds_integers(name)):
        for value in (np.nan, np.inf, -np.inf) * _CASES_PER_NON_FINITE_VALUE:
            recipe = small_recipe(domain, rng)
            if not recipe or name not in recipe.call.given:
                continue
            case = recipe.build(precision)
            values = case.tensors[name].copy()
            one_some_or_all = rng.choice([1, max(values.size // 4, 1), values.size])
            values.flat[rng.sample(range(values.size), one_some_or_all)] = value
            case = case.with_tensor(name, values)
            yield replace(case, demand="survive", about=f"{name} holds {value}")


def _rounds_to_whole_numbers(operator: Operator) -> bool:
    family = operator.family
    formulas = [family.forward, *(helper.body for helper in family.helpers_used.values())]
    if any(name in ROUNDING_FUNCTIONS for formula in formulas for name in formula.calls):
        return True
    return any(map(_rounds_to_whole_numbers, operator.callees(family.forward)))


def _exact_ties(domain: Domain, precision: Precision, rng: Random) -> Iterator[Recipe]:
    """Cases in which a quotient of whole numbers lands on a jump, which others leave unjudged."""
    if not _rounds_to_whole_numbers(domain.operator):
        return
    options = [variable.name for variable in domain.variables if not variable.is_integer]
    with_ties: list[Selection] = []
    for draw in range(_TIE_DRAWS):
        if not with_ties and draw > _DRAWS_FOR_A_FIRST_TIE:
            return
        selection = replace(random_selection(domain, rng), layouts={}, proportion=None)
        if with_ties and rng.random() < _REUSED_OPTIONS_SHARE:
            earlier = rng.choice(with_ties).variables
            sizes = {name: v for name, v in selection.variables.items() if name not in options}
            reused = {name: v for name, v in earlier.items() if name in options}
            selection = replace(selection, variables=sizes | reused)
        recipe = _with_one_long_axis(Outline.of(domain, selection, rng), rng).recipe(rng)
        if not recipe or not (unjudged := _unjudged_elements(recipe, precision)):
            continue
        exact = replace(recipe, demand="exact")
        if _unjudged_elements(exact, precision) < unjudged:
            with_ties.append(selection)
            yield exact


def _with_one_long_axis(outline: Outline, rng: Random) -> Outline:
    operator = outline.domain.operator
    outline = replace(outline, kept=(), values="dense", positions="lattice")
    long_axis = rng.randrange(operator.rank)
    factor = rng.choice(_COMMON_FACTORS)
    for extent in operator.extents:
        variable = extent.variable
        if variable.per_axis and variable.role == "size" and extent.axis == long_axis:
            multiple = rng.randint(1, rng.choice(_LONGEST_AXES_WITH_TIES) // factor)
            outline = outline.keeping(extent, factor * multiple)
        else:
            size = _ITEMS_WITH_TIES if variable.minimum == 0 else 1
            outline = replace(outline, targets=outline.targets.with_sizes({extent: size}))
    return outline


def _unjudged_elements(recipe: Recipe, precision: Precision) -> int:
    outputs = recipe.build(precision).outputs
    return sum(int(np.isinf(expected.bound).sum()) for expected in outputs.values())

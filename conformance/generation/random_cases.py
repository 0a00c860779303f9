"""Cheap cases drawn at random, for the parts of a run that need just any valid one."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import SMALL_COST
from convspec.conformance.generation.covering import random_selection
from convspec.conformance.generation.outline import Outline
from convspec.spec.numerics.precision import Precision


def small_outline(domain: Domain, rng: Random) -> Outline:
    """No size is large or 1, and every tensor is present."""
    selection = replace(random_selection(domain, rng, most_growth=0), proportion=None)
    return Outline.of(domain, selection, rng).filled_out(rng)


def small_recipe(domain: Domain, rng: Random) -> Recipe | None:
    return small_outline(domain, rng).recipe(rng, SMALL_COST)


def small_recipes(domain: Domain, rng: Random, draws: int) -> Iterator[Recipe]:
    return filter(None, (small_recipe(domain, rng) for _ in range(draws)))


def ordinary_recipe(domain: Domain, rng: Random) -> Recipe | None:
    """A cheap case that depends on nothing but `rng`."""
    return Outline.of(domain, random_selection(domain, rng), rng).recipe(rng)


def law_cases(
    domain: Domain, law: str, precision: Precision, seed: int, count: int
) -> Iterator[Case]:
    """Cases that meet a law's condition. There are none if the domain rules it out."""
    operator = domain.operator
    place = operator.family.file.place("laws", law, "when")
    narrowed = domain.aimed_at(operator.spec.laws[law].when, place)
    for index in range(count):
        rng = Random(f"{seed}/{operator.name}/{law}/{precision.name}/{index}")
        recipe = ordinary_recipe(narrowed, rng)
        if recipe is None:
            return
        yield recipe.build(precision)

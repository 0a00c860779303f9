"""The search behind `fuzz` sees results, and steers by them."""

from dataclasses import replace

import pytest

from convspec.conformance.cases.domain import Domain
from convspec.conformance.fuzzing.novelty import Novelty
from convspec.conformance.fuzzing.search import Search
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import operator_named

DOMAIN = Domain.whole(operator_named("conv1d"))


def searched(error_of, cases, turn=10**9):
    recipes = []

    def run_case(recipe):
        recipes.append(recipe)
        return error_of(recipe.call)

    search = Search(DOMAIN, "seed")
    while len(recipes) < cases:
        end = min(cases, len(recipes) + turn)
        search.run_round(run_case, lambda end=end: len(recipes) < end)
    return recipes


def test_cases_are_valid_and_do_not_repeat():
    recipes = searched(lambda call: 0.0, 300)
    for call in (recipe.call for recipe in recipes):
        assert DOMAIN.operator.call(call.variables, call.given).values == call.values
    distinct = {repr(replace(recipe, seed=0, usage=None, frozen=frozenset())) for recipe in recipes}
    assert len(distinct) >= 295


def test_it_climbs_towards_a_larger_error():
    def error_of(call):
        values = call.values
        parts = (
            values["N"] > 32,
            values["dilation"] > (1,),
            values["groups"] > 1,
            "bias" in call.given,
        )
        return sum(parts) / 4

    steered, blind = (
        sum(error_of(recipe.call) == 1 for recipe in searched(scores, 400))
        for scores in (error_of, lambda call: 0.0)
    )
    assert steered > 1.5 * blind


def test_the_cases_do_not_depend_on_where_the_turns_end():
    def error_of(call):
        return call.values["C"] % 7 / 7

    assert searched(error_of, 250, turn=60) == searched(error_of, 250)


def test_a_mistake_ends_the_round_without_being_run_again():
    calls = []

    def run_case(recipe):
        calls.append(recipe)
        raise ConvspecError("a mistake in the backend")

    with pytest.raises(ConvspecError, match="a mistake in the backend"):
        Search(DOMAIN, "seed").run_round(run_case, lambda: True)
    assert len(calls) == 1


def test_novelty_is_the_share_of_new_triples():
    novelty = Novelty()
    assert novelty.of("abcd") == 1
    novelty.add("abcd")
    assert (novelty.of("abcd"), novelty.of("abcx"), novelty.of("dcba")) == (0, 0.75, 1)

"""The cases of `check`, in order. They depend on the seed, operator, dtype and domain alone.

There are five kinds, mixed at fixed intervals so that a run that is cut short has some of each:

- small cases from a covering array over the factors (covering.py), which fill the gaps;
- combinations of sizes, options and layouts as real layers have them (combinations.py);
- one very long axis (long_axes.py);
- walks, whose steps differ in one thing (walks.py);
- the boundaries of rules, and near the end any coverage goal that is still missing (aimed.py).
"""

import itertools
from collections.abc import Iterator
from itertools import islice
from random import Random

from convspec.conformance import defaults
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.coverage.goals import Goal, is_possible
from convspec.conformance.coverage.reached import GoalCoverage
from convspec.conformance.generation.aimed import recipe_for_goal, rule_boundary_recipes
from convspec.conformance.generation.combinations import combination_recipes
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.long_axes import long_recipes
from convspec.conformance.generation.outline import Outline
from convspec.conformance.generation.walks import Walker

# After this many cases the plan starts afresh, without the long axes.
_CYCLE = defaults.CASES
# Late enough that chance has reached most goals, and early enough to leave room for the rest.
_MISSING_GOALS_FROM = 400
# An operator has up to about 25 long axes, so they are done before the missing goals begin.
_LONG_EVERY = 8
# The first cases are all small, so that a plainly wrong kernel fails at once and a short run is
# quick. From then on every second one is a combination, which gets through them all in a cycle.
_FIRST_COMBINATION_AT = 30
_COMBINATION_EVERY = 2
# Eight walks of six cases get through the changes of the operator with the most arguments.
_WALK_EVERY = 60
# The first few cases are single ones, so that even a very short run has varied ones.
_FIRST_WALK_AT = 8
_PLAIN_WALK_EVERY = 3
_BOUNDARY_EVERY = 7
# A case may miss its goal, when its sizes are lowered or its layout does not apply.
_TRIES_PER_GOAL = 2


def planned(
    domain: Domain, seed: int | str, dtype: str, with_large: bool = True
) -> Iterator[Recipe | None]:
    """Endless. None stands for a case near which SUPPORTS leaves nothing.

    `with_large` is for the large combinations, whose tensors add up to gigabytes.
    """
    for cycle in itertools.count():
        rng = Random(f"{seed}/{domain.operator.name}/{dtype}/{cycle}")
        yield from _cycle(domain, rng, with_large, with_long_axes=cycle == 0)


class _Periodic:
    """A kind of case that has its turn at intervals, and makes up for turns that it has missed."""

    def __init__(self, recipes: Iterator[Recipe | None], first: int, every: int) -> None:
        self._recipes = recipes
        self._due = first
        self._every = every

    def take(self, made: int) -> list[Recipe | None]:
        if made < self._due:
            return []
        self._due += self._every
        return list(islice(self._recipes, 1))


def _cycle(
    domain: Domain, rng: Random, with_large: bool, with_long_axes: bool
) -> Iterator[Recipe | None]:
    selector = Selector(domain, rng)
    coverage = GoalCoverage(domain)
    walker = Walker(selector)
    missing_goals = (recipe_for_goal(selector, goal) for goal in _missing_goals(domain, coverage))
    combinations = combination_recipes(domain, Random(rng.random()), with_large)
    kinds = [
        _Periodic(long_recipes(selector) if with_long_axes else iter(()), _LONG_EVERY, _LONG_EVERY),
        _Periodic(combinations, _FIRST_COMBINATION_AT, _COMBINATION_EVERY),
        _Periodic(rule_boundary_recipes(selector), _BOUNDARY_EVERY // 2, _BOUNDARY_EVERY),
        _Periodic(missing_goals, _MISSING_GOALS_FROM, 1),
    ]
    batch: list[Recipe | None]
    made = 0
    walks_made = 0
    while made < _CYCLE:
        if made >= _FIRST_WALK_AT + _WALK_EVERY * walks_made:
            walks_made += 1
            batch = [*walker.walk(is_plain=walks_made % _PLAIN_WALK_EVERY == 0)] or [None]
        else:
            batch = next((taken for kind in kinds if (taken := kind.take(made))), [])
        for recipe in batch or [Outline.of(domain, selector.select(), rng).recipe(rng)]:
            made += 1
            if recipe:
                coverage.add(recipe.call, recipe.layouts)
            yield recipe


def _missing_goals(domain: Domain, coverage: GoalCoverage) -> Iterator[Goal]:
    """Each is looked up as late as possible, since the case for one goal may reach others."""
    for goal in list(coverage.unmet) * _TRIES_PER_GOAL:
        if goal in coverage.unmet and not goal.is_large and is_possible(goal, domain):
            yield goal

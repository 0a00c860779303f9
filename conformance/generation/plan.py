"""The cases of `check`, in order. They depend on the seed, operator, dtype and domain alone.

Most cases come from a covering array over the factors. Between them come, at fixed intervals:

- large cases: one very long axis, or a real network's channels (large.py);
- walks, whose steps differ in one thing (walks.py);
- cases aimed at fast paths and at the boundaries of rules (aimed.py);
- miniatures of real networks' layers (networks.py).

Near the end, any coverage goal that is still missing gets a case of its own. The kinds are mixed so
that a run that is cut short still has some of each.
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
from convspec.conformance.generation.aimed import aimed_recipes, recipe_for_goal
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.large import large_recipes
from convspec.conformance.generation.networks import Miniatures
from convspec.conformance.generation.outline import Outline
from convspec.conformance.generation.walks import Walker

# After this many cases the covering starts afresh, without the large cases.
_CYCLE = defaults.CASES
# Late enough that chance has reached most goals, and early enough to leave room for the rest.
_MISSING_GOALS_FROM = 190
# An operator has up to about 30 large cases, so they are done before the missing goals begin.
_LARGE_EVERY = 5
# Eight walks of six cases get through the changes of the operator with the most arguments.
_WALK_EVERY = 38
# The first few cases are single ones, so that even a very short run has varied ones.
_FIRST_WALK_AT = 8
_PLAIN_WALK_EVERY = 3
_AIMED_EVERY = 3
# Miniatures of workloads get this share of the remaining cases for each workload, up to the most.
_SHARE_PER_WORKLOAD = 0.05
_MOST_WORKLOAD_SHARE = 0.2
# A case may miss its goal, when its sizes are lowered or its layout does not apply.
_TRIES_PER_GOAL = 2


def planned(domain: Domain, seed: int | str, dtype: str) -> Iterator[Recipe | None]:
    """Endless. None stands for a case near which SUPPORTS leaves nothing."""
    for cycle in itertools.count():
        rng = Random(f"{seed}/{domain.operator.name}/{dtype}/{cycle}")
        yield from _cycle(domain, rng, with_large=cycle == 0)


def _cycle(domain: Domain, rng: Random, with_large: bool) -> Iterator[Recipe | None]:
    selector = Selector(domain, rng)
    coverage = GoalCoverage(domain)
    large = large_recipes(selector) if with_large else iter(())
    walker = Walker(selector)
    aimed = aimed_recipes(selector)
    miniatures = Miniatures(domain, rng)
    missing_goals = _missing_goals(domain, coverage)
    workloads = len(domain.operator.workloads)
    workload_share = min(_SHARE_PER_WORKLOAD * workloads, _MOST_WORKLOAD_SHARE)

    made = large_made = walks_made = 0
    while made < _CYCLE:
        if made >= _LARGE_EVERY * (large_made + 1) and (batch := list(islice(large, 1))):
            large_made += 1
        elif made >= _MISSING_GOALS_FROM and (goal := next(missing_goals, None)):
            batch = [recipe_for_goal(selector, goal)]
        elif made >= _FIRST_WALK_AT + _WALK_EVERY * walks_made:
            walks_made += 1
            batch = [*walker.walk(is_plain=walks_made % _PLAIN_WALK_EVERY == 0)] or [None]
        elif made % _AIMED_EVERY == 0 and (recipe := next(aimed, None)):
            batch = [recipe]
        elif rng.random() < workload_share:
            batch = [miniatures.recipe()]
        else:
            batch = [Outline.of(domain, selector.select(), rng).recipe(rng)]
        for recipe in batch:
            made += 1
            if recipe:
                coverage.add(recipe.call, recipe.layouts)
            yield recipe


def _missing_goals(domain: Domain, coverage: GoalCoverage) -> Iterator[Goal]:
    """Each is looked up as late as possible, since the case for one goal may reach others."""
    for goal in list(coverage.unmet) * _TRIES_PER_GOAL:
        if goal in coverage.unmet and not goal.is_large and is_possible(goal, domain):
            yield goal

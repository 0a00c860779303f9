"""Cases aimed at coverage goals that chance seldom meets."""

from collections.abc import Iterator
from dataclasses import replace

from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.coverage.goals import (
    RULE_BOUNDARIES,
    Goal,
    domain_of,
    goals_of,
    is_possible,
)
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.outline import Outline

# A fault at a rule's boundary mostly needs something else too, so each gets several cases. Most
# have every argument in play; the rest leave room for sizes of 1.
_CASES_PER_RULE_BOUNDARY = 5
_FILLED_OUT_SHARE = 0.8


def recipe_for_goal(selector: Selector, goal: Goal, may_fill_out: bool = False) -> Recipe | None:
    """Or else any case, so that the plan does not stall."""
    rng = selector.rng
    selection = selector.select(most_growth=0)
    if goal.layout:
        selection = replace(selection, layouts=dict([goal.layout]))
    outline = Outline.of(domain_of(goal, selector.domain), selection, rng)
    if may_fill_out and rng.random() < _FILLED_OUT_SHARE:
        outline = outline.filled_out(rng)
    return outline.recipe(rng) or Outline.of(selector.domain, selector.select(), rng).recipe(rng)


def rule_boundary_recipes(selector: Selector) -> Iterator[Recipe | None]:
    domain = selector.domain
    goals = [goal for goal, kind in goals_of(domain).items() if kind == RULE_BOUNDARIES]
    for goal in [goal for goal in goals if is_possible(goal, domain)] * _CASES_PER_RULE_BOUNDARY:
        yield recipe_for_goal(selector, goal, may_fill_out=True)

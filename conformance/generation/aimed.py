"""Cases aimed at what chance seldom meets: fast paths, corner tiles and coverage goals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, combinations

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.targets import Target
from convspec.conformance.coverage.goals import (
    RULE_BOUNDARIES,
    Goal,
    domain_of,
    goals_of,
    is_possible,
)
from convspec.conformance.generation.covering import Selector
from convspec.conformance.generation.outline import Outline
from convspec.spec.model.variables import Variable

# The kernels that libraries specialise, the commonest first.
_FAST_KERNELS = (1, 3, 2)
_DEPTHWISE_KERNEL = 3
# How far an attribute is taken off its least value.
_SMALL_STEPS = [1, 1, 2]
# By rank: just past tiles of 16 and 32, or of 8 and 16, with room for a small kernel.
_PAST_A_TILE = {2: (17, 33), 3: (9, 17)}
_ROOM_FOR_A_KERNEL = [2, 3, 4]
# A fault at a rule's boundary mostly needs something else too, so each gets several cases. Most
# have every argument in play; the rest leave room for sizes of 1.
_CASES_PER_RULE_BOUNDARY = 5
_FILLED_OUT_SHARE = 0.8


def aimed_recipes(selector: Selector) -> Iterator[Recipe]:
    kinds = (_fast_paths, _depthwise, _corner_tiles, _rule_boundaries)
    return filter(None, chain.from_iterable(kind(selector) for kind in kinds))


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


def _settings(domain: Domain) -> list[Variable]:
    return [variable for variable in domain.variables if variable.is_setting]


def _integer_settings(domain: Domain) -> list[Variable]:
    """There are none worth a fast path without a kernel."""
    if not domain.operator.has_kernel:
        return []
    return [variable for variable in _settings(domain) if variable.is_integer]


def _plain_but_for(
    selector: Selector, unusual: Iterable[Variable], kernel: int, is_depthwise: bool = False
) -> Recipe | None:
    domain = selector.domain
    rng = selector.rng
    selection = selector.select(most_growth=1).with_defaults_for(_settings(domain))
    if is_depthwise:
        selection = replace(selection, proportion="leanest")
    outline = Outline.of(domain, selection, rng).filled_out(rng)
    targets = outline.targets
    for variable in unusual:
        target = Target(variable.minimum + rng.choice(_SMALL_STEPS))
        targets = targets.with_every_axis(variable, target)
    kernels = [each for each in domain.operator.components if each.variable.role == "kernel"]
    targets = targets.with_sizes(dict.fromkeys(kernels, kernel))
    return replace(outline, targets=targets).recipe(rng)


def _fast_paths(selector: Selector) -> Iterator[Recipe | None]:
    """Each integer attribute in turn is the only one off its default."""
    for kernel in _FAST_KERNELS:
        for variable in _integer_settings(selector.domain):
            yield _plain_but_for(selector, [variable], kernel)


def _depthwise(selector: Selector) -> Iterator[Recipe | None]:
    """Groups of one channel, with each pair of per-axis attributes off their defaults."""
    settings = _integer_settings(selector.domain)
    per_axis = [variable for variable in settings if variable.per_axis]
    for groups in (variable for variable in settings if not variable.per_axis):
        for pair in combinations(per_axis, min(len(per_axis), 2)):
            yield _plain_but_for(selector, [groups, *pair], _DEPTHWISE_KERNEL, is_depthwise=True)


def _corner_tiles(selector: Selector) -> Iterator[Recipe | None]:
    """Just past a tile on every axis at once."""
    domain = selector.domain
    rng = selector.rng
    for variable in domain.operator.variables.values():
        if not (variable.is_extent and variable.role == "size" and variable.axes > 1):
            continue
        for size in _PAST_A_TILE[variable.axes]:
            selection = selector.select(most_growth=0).with_defaults_for(_settings(domain))
            outline = Outline.of(domain, selection, rng)
            for component in variable.components:
                outline = outline.keeping(component, size + rng.choice(_ROOM_FOR_A_KERNEL))
            yield replace(outline, values="dense", positions="inside", proportion=None).recipe(rng)


def _rule_boundaries(selector: Selector) -> Iterator[Recipe | None]:
    domain = selector.domain
    goals = [goal for goal, kind in goals_of(domain).items() if kind == RULE_BOUNDARIES]
    for goal in [goal for goal in goals if is_possible(goal, domain)] * _CASES_PER_RULE_BOUNDARY:
        yield recipe_for_goal(selector, goal, may_fill_out=True)

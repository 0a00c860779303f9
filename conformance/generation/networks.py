"""Cases modelled on an operator's workloads, as libraries tune their fast paths to real layers."""

from dataclasses import replace
from math import ceil
from random import Random

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.random_data import ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import LARGEST_PLANNED_COST, CostLimits
from convspec.conformance.cases.targets import Targets
from convspec.conformance.generation.covering import Covering
from convspec.conformance.generation.factors import WORKLOAD_FACTOR, Level, factors_of
from convspec.conformance.generation.outline import Outline
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Workload
from convspec.spec.model.variables import Component

# Sizes up to this are part of a network's design, and are never scaled.
_LARGEST_DESIGN_SIZE = 7
# By rank, the side of a feature map on which real channel counts are still affordable.
_MAP_SIDES = {1: 48, 2: 14, 3: 6}
_SMALLEST_MAP_SIDE = 3
# A batch of up to 8 becomes a pair, and hundreds of boxes or edges become a dozen.
_LARGEST_SMALL_BATCH = 8
_SMALL_BATCH = 2
_MANY_ITEMS = 12
_WORKLOAD_COST = CostLimits(100_000, LARGEST_PLANNED_COST)
_WORKLOAD_VALUES: list[ValueStyle] = ["dense", "integers"]
# A miniature's largest channel count has this many bits: it is below 16, 32 or 64.
_MINIATURE_BITS = [4, 5, 6]
# A miniature stays near enough to its workload to take the same fast path.
_UNUSUAL_IN_A_MINIATURE = [1, 1, 2]


def workload_recipe(outline: Outline, workload: Workload, rng: Random) -> Recipe | None:
    """The workload's own kernels and channels, on small maps."""
    outline = _on_small_maps(outline, workload, _MAP_SIDES[outline.domain.operator.rank])
    outline = replace(outline, values=rng.choice(_WORKLOAD_VALUES), positions="around")
    return outline.recipe(rng, _WORKLOAD_COST)


class Miniatures:
    """Workloads with fewer channels too, and with an attribute or two changed."""

    def __init__(self, domain: Domain, rng: Random) -> None:
        self._domain = domain
        self._rng = rng
        workloads = [Level([workload]) for workload in domain.operator.workloads]
        self._covering = Covering({**factors_of(domain), WORKLOAD_FACTOR: workloads}, rng)

    def recipe(self) -> Recipe | None:
        operator = self._domain.operator
        rng = self._rng
        selection = self._covering.select(0, most_unusual=rng.choice(_UNUSUAL_IN_A_MINIATURE))
        assert selection.workload
        selected = Outline.of(self._domain, replace(selection, proportion=None), rng)
        largest_side = _MAP_SIDES[operator.rank] // 2 + 2
        side = rng.randint(_SMALLEST_MAP_SIDE, largest_side)
        outline = _on_small_maps(selected, selection.workload, side)

        counts = {
            each: size
            for each, size in _sizes_of(operator, selection.workload).items()
            if size > _LARGEST_DESIGN_SIZE and _is_channel_count(each)
        }
        # One power of two for all, so that what was equal or divisible stays so.
        bits = max(counts.values(), default=1).bit_length()
        divisor = 2 ** max(bits - rng.choice(_MINIATURE_BITS), 0)
        fewer = {each: max(size // divisor, 1) for each, size in counts.items()}

        required = [name for name, each in operator.variables.items() if each.default is None]
        changes = selected.targets.without([*required, *(each.name for each in counts)])
        return replace(outline, targets=outline.targets.with_sizes(fewer) | changes).recipe(rng)


def _sizes_of(operator: Operator, workload: Workload) -> dict[Component, int]:
    targets = Targets.exactly(operator, workload.values, workload.given)
    return {each: targets[each].at_least for each in operator.components if each.name in targets}


def _is_data_size(component: Component) -> bool:
    """Whether it depends on what a network is given, and not on its design."""
    return component.variable.is_extent and component.variable.role in ("batch", "size")


def _is_channel_count(component: Component) -> bool:
    """Groups count as one, since they must go on dividing the channels."""
    variable = component.variable
    return not (_is_data_size(component) or variable.per_axis or variable.role == "kernel")


def _on_small_maps(outline: Outline, workload: Workload, side: int) -> Outline:
    """The workload, with its maps in the same proportions and the shortest of them `side` long."""
    operator = outline.domain.operator
    sizes = _sizes_of(operator, workload)
    data_sizes = {each: size for each, size in sizes.items() if _is_data_size(each)}
    sides = {
        each: size
        for each, size in data_sizes.items()
        if each.variable.per_axis and size > _LARGEST_DESIGN_SIZE
    }
    divisor = max(min(sides.values(), default=1) / side, 1)
    smaller = {each: ceil(size / divisor) for each, size in sides.items()}
    for each, size in data_sizes.items():
        if not each.variable.per_axis:
            smaller[each] = min(size, _SMALL_BATCH if size <= _LARGEST_SMALL_BATCH else _MANY_ITEMS)
    kept = tuple(
        each
        for each, size in sizes.items()
        if each not in data_sizes or _SMALL_BATCH < size <= _LARGEST_DESIGN_SIZE
    )
    targets = Targets.exactly(operator, workload.values, workload.given)
    return replace(outline, targets=targets.with_sizes(smaller), kept=kept)

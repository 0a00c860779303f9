"""Keeps cases cheap enough to judge. Sizes are in units of `cost`."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Target, Targets
from convspec.conformance.worker.protocol import HUGE
from convspec.spec.arguments import Option
from convspec.spec.errors import ConvspecError
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Component

TERMS_PER_ELEMENT = 8
"""BLAS sums most terms, so this many cost the spec about as much as one element of a tensor."""
LARGEST_PLANNED_COST = 1_000_000
"""A few tenths of a second, and a few hundred megabytes."""
# The smallest case may cost this much, if SUPPORTS leaves nothing smaller: a few gigabytes.
_LARGEST_LEAST_COST = 20_000_000
# A size that a case is about may use up the budget by itself. This leaves room for a small kernel.
_ROOM_BESIDE_A_KEPT_SIZE = 100
# Two values show whether an array varies along an index. Channels get twice that, to be split into
# groups, and a map one more, to hold a kernel twice.
_TINY_LENGTH = 2


class CostLimits(NamedTuple):
    budget: int
    """The sizes that a case is not about are lowered until it costs no more than this."""
    ceiling: int
    """Past this, the rest are lowered too."""


ORDINARY_COST = CostLimits(6_000, 30_000)
"""A few milliseconds, so that a default run takes a second or two."""
SMALL_COST = CostLimits(1_500, 30_000)
"""For cases that come in numbers, as the steps of a walk do."""


def cost(call: Call) -> int:
    """Roughly the work of judging a call, in tensor elements."""
    return max(max(call.terms, call.scratch) // TERMS_PER_ELEMENT, call.largest_tensor)


def is_huge(call: Call) -> bool:
    return call.largest_tensor > HUGE


def longest_axis(call: Call) -> int:
    """Of the spatial axes."""
    operator = call.operator
    extents = [name for name, variable in operator.variables.items() if variable.is_extent]
    values = (call.values[name] for name in (*extents, *operator.spec.sizes))
    return max((max(value) for value in values if isinstance(value, tuple)), default=0)


def describe_shapes(call: Call) -> str:
    return ", ".join(f"{name} {call.shapes[name]}" for name in call.operator.required_inputs)


@lru_cache(maxsize=256)
def smallest_call(domain: Domain) -> Call | None:
    """Raises if SUPPORTS has made even that too large to judge."""
    call = solve(domain)
    if call is None or cost(call) <= _LARGEST_LEAST_COST:
        return call
    operator = domain.operator
    where = f"SUPPORTS ({domain.supports})" if domain.supports else operator.family.file.path
    raise ConvspecError(
        f"{where}: the smallest case of {operator.name} ({describe_shapes(call)}) is too large to "
        f"judge: the limit is {_LARGEST_LEAST_COST:,} elements in a tensor and "
        f"{TERMS_PER_ELEMENT * _LARGEST_LEAST_COST:,} terms"
    )


def tiny_call(operator: Operator, options: Mapping[str, Option]) -> Call | None:
    """Every tensor is present, and every index has several values as far as the rules allow."""
    targets = Targets(options=options).with_tensors(operator.optional_inputs)
    for variable in operator.variables.values():
        if variable.is_extent:
            size = 2 * _TINY_LENGTH if variable.role == "channels" else _TINY_LENGTH + 1
            size = _TINY_LENGTH if variable.role in ("kernel", "batch") else size
            targets = targets.with_every_axis(variable, Target(size))
        elif variable.is_integer and not variable.per_axis:
            targets = targets.with_every_axis(variable, Target(_TINY_LENGTH))
    return solve(Domain.whole(operator), targets)


def affordable(
    domain: Domain, targets: Targets, kept: Collection[Component], limits: CostLimits
) -> Call | None:
    """Solves, and halves the largest targets for as long as the call costs too much."""
    smallest = smallest_call(domain.without_aim)
    # However large SUPPORTS makes the smallest case, there must be room to vary it.
    least_limit = 2 * cost(smallest) if smallest else 0
    for_kept = [targets[each].at_least + _ROOM_BESIDE_A_KEPT_SIZE for each in kept]
    budget = max(limits.budget, least_limit, *for_kept)
    ceiling = max(limits.ceiling, least_limit)
    others = [
        each for each in domain.operator.components if each.name in targets and each not in kept
    ]

    while call := solve(domain, targets):
        fits_in_memory = call.scratch <= LARGEST_PLANNED_COST
        if fits_in_memory and cost(call) <= budget:
            break
        # Sizes go first: kernels and attributes are what a case is about.
        lowerable = _above_one(targets, filter(_is_plain_size, others))
        if not lowerable and fits_in_memory and cost(call) <= ceiling:
            break
        lowerable = lowerable or _above_one(targets, others) or _above_one(targets, kept)
        if not lowerable:
            break
        targets = _with_largest_halved(targets, lowerable)
    return call if call and cost(call) <= 2 * _LARGEST_LEAST_COST else None


def _is_plain_size(component: Component) -> bool:
    return component.variable.is_extent and component.variable.role != "kernel"


def _above_one(targets: Targets, components: Iterable[Component]) -> list[Component]:
    return [each for each in components if targets[each] > Target(1)]


def _with_largest_halved(targets: Targets, components: Collection[Component]) -> Targets:
    before = {each: targets[each] for each in components}
    largest = max(map(sum, before.values()))
    for component, target in before.items():
        if sum(target) == largest:
            halved = Target(max(target.at_least // 2, 1), target.skip // 2)
            targets = targets.with_component(component, halved)
    return targets

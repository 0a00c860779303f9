"""Keeps cases cheap enough to judge."""

from collections.abc import Collection
from functools import lru_cache
from math import prod

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import Slot, Wish, Wishes, declared, is_extent, slots, solve, wish_for
from convspec.spec.errors import ConvspecError
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call

# In units of `cost`.
CEILING = 1_000_000
_LIMIT = 20_000_000


def cost(call: Call) -> int:
    """Roughly the work of judging a call, in tensor elements. Terms are cheaper, as BLAS sums most of them."""
    terms = prod(length for lengths in call.index_lengths.values() for length in components(lengths))
    return max(terms // 8, call.scratch // 8, *(prod(shape) for shape in call.shapes.values()))


def longest_axis(call: Call) -> int:
    """Of the spatial axes."""
    spec = call.operator.spec
    names = [*spec.dimensions, *spec.sizes, *(name for name, a in spec.attributes.items() if a.default is None)]
    return max((max(call.values[name]) for name in names if type(call.values[name]) is tuple), default=0)


@lru_cache(maxsize=256)
def least_cost(domain: Domain) -> int:
    """The cost of the smallest case, which SUPPORTS may have made large."""
    call = solve(domain, {})
    if call is not None and cost(call) > _LIMIT:
        shapes = ", ".join(f"{name} {call.shapes[name]}" for name in domain.operator.required_inputs)
        where = f"SUPPORTS ({domain.supports})" if domain.supports else domain.operator.family.file.path
        raise ConvspecError(
            f"{where}: the smallest case of {domain.operator.name} ({shapes}) is too large to "
            f"judge: the limit is {_LIMIT:,} elements in a tensor and {8 * _LIMIT:,} terms"
        )
    return 0 if call is None else cost(call)


def affordable(domain: Domain, wishes: Wishes, kept: Collection[Slot], budget: int, ceiling: int) -> Call | None:
    """Solves, lowering the other wishes while the call is over budget, and those that are kept past the ceiling."""
    operator, least = domain.operator, least_cost(domain.unsteered)
    wished = [slot for slot in slots(operator) if wishes.get(slot[0])]
    # What is kept may use up the budget by itself, and a kernel of three should still fit beside it.
    budget = max(budget, 2 * least, *(wishes[name][axis].at_least + 100 for name, axis in kept))

    def is_size(name: str) -> bool:
        return is_extent(operator, name) and declared(operator, name).role != "kernel"

    def above_one(candidates: Collection[Slot]) -> list[Slot]:
        return [(name, axis) for name, axis in candidates if wishes[name][axis] > Wish(1)]

    while (call := solve(domain, wishes)) is not None and (cost(call) > budget or call.scratch > CEILING):
        lowerable = above_one([slot for slot in wished if slot not in kept])
        # Sizes go first: kernels and attributes are what a case is about.
        sizes = [slot for slot in lowerable if is_size(slot[0])]
        if not sizes and cost(call) <= max(ceiling, 2 * least) and call.scratch <= CEILING:
            break
        if not (lowerable := sizes or lowerable or above_one(kept)):
            break
        amounts = {(name, axis): wishes[name][axis] for name, axis in lowerable}
        for slot, wish in amounts.items():
            if sum(wish) == max(map(sum, amounts.values())):
                wish_for(operator, wishes, slot, Wish(max(wish.at_least // 2, 1), wish.skip // 2))
    return call if call is None or cost(call) <= 2 * _LIMIT else None

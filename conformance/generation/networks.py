"""Cases modelled on an operator's workloads, because libraries choose their fast paths by real networks' shapes."""

from math import ceil
from random import Random

from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import CEILING
from convspec.conformance.cases.solver import Slot, Wish, declared, is_extent, slots, wish_for, wishes_for
from convspec.conformance.generation.builder import Draft
from convspec.spec.model.schema import Workload

_FEW = 7
"""Sizes up to this are part of a network's design, and are never scaled."""
_MAPS = {1: 48, 2: 14, 3: 6}
_COST = 100_000


def _adopt(draft: Draft, workload: Workload, map_size: float) -> dict[Slot, int]:
    """Wishes for the workload on maps in the same proportions. Returns the sizes that were left as they are."""
    operator = draft.operator
    draft.wishes = wishes_for(operator, workload.values, workload.given)
    sizes = {slot: draft.wishes[slot[0]][slot[1]].at_least for slot in slots(operator) if slot[0] in draft.wishes}
    maps = {
        slot: size
        for slot, size in sizes.items()
        if is_extent(operator, slot[0]) and declared(operator, slot[0]).role in ("batch", "size")
    }
    spatial = {slot: size for slot, size in maps.items() if declared(operator, slot[0]).per_axis and size > _FEW}
    factor = max(min(spatial.values(), default=1) / map_size, 1)
    for slot, size in maps.items():
        if slot in spatial:
            wish_for(operator, draft.wishes, slot, Wish(ceil(size / factor)))
        elif not declared(operator, slot[0]).per_axis:
            wish_for(operator, draft.wishes, slot, Wish(min(size, 2 if size <= 8 else 12)))
    draft.kept = [slot for slot, size in sizes.items() if slot not in maps or 2 < size <= _FEW]
    return {slot: size for slot, size in sizes.items() if slot not in maps}


def network(draft: Draft, workload: Workload, rng: Random) -> Recipe | None:
    """The workload's own kernels and channels, on small maps."""
    _adopt(draft, workload, _MAPS[draft.operator.rank])
    draft.values, draft.positions = rng.choice(["dense", "integers"]), "around"
    return draft.finish(_COST, CEILING)


def near_network(draft: Draft, workload: Workload, rng: Random) -> Recipe | None:
    """A miniature of the workload, with the draft's tensors and the attributes that it takes off their default."""
    operator = draft.operator
    changes = {
        name: wish
        for name, wish in draft.wishes.items()
        if name in operator.optional_inputs or (name in operator.keywords and not is_extent(operator, name))
    }
    sizes = _adopt(draft, workload, rng.randint(3, _MAPS[operator.rank] // 2 + 2))
    # One power of two for all, so that what was equal or divisible, as channels and groups are, stays so.
    counts = {
        slot: size
        for slot, size in sizes.items()
        if size > _FEW and not declared(operator, slot[0]).per_axis and declared(operator, slot[0]).role != "kernel"
    }
    factor = 2 ** max(max(counts.values(), default=1).bit_length() - rng.choice([4, 5, 6]), 0)
    for slot, size in counts.items():
        wish_for(operator, draft.wishes, slot, Wish(max(size // factor, 1)))
    draft.wishes |= {name: wish for name, wish in changes.items() if name not in {name for name, _ in counts}}
    return draft.finish()

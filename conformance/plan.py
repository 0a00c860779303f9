"""Decides what each case looks like. The choices come from a seed in `check`, and from Hypothesis elsewhere."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from math import prod
from random import Random
from typing import Any

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.case import GRAD
from convspec.conformance.data import POSITION_STYLES, VALUE_STYLES, Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.solver import Wish, Wishes, axis_count, declared, is_integer, options, solve, wishes_for
from convspec.spec.functions import components
from convspec.spec.operator import Call, Operator
from convspec.spec.schema import Workload

LADDER = (7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129)
"""Sizes on both sides of common vector and tile widths."""
LONG_SIZES = (300, 4100, 65_600)
"""Past what bfloat16 and float16 can count, and past CUDA's limit on a grid's y and z."""

_LARGE_EVERY = 8
_ORDINARY_COST = 6_000
_LARGE_COST = 20_000

Slot = tuple[str, int]
"""An integer variable and one of its axes."""


def planned(domain: Domain, seed: int, dtype: str, index: int) -> Recipe | None:
    """Case number `index`. It depends on nothing else, so it is the same in any process and any order."""
    rng = Random(f"{seed}/{domain.operator.name}/{dtype}/{index}")
    turn, phase = divmod(index, _LARGE_EVERY)
    large = _large_targets(domain.operator)
    if phase == _LARGE_EVERY - 1 and turn < len(large):
        target = large[turn]
        return _network(domain, rng, target) if isinstance(target, Workload) else _long(domain, rng, *target)
    return ordinary(domain, rng)


def ordinary(domain: Domain, rng: Random) -> Recipe | None:
    """A small case, in which one or two sizes may climb the ladder."""
    operator = domain.operator
    growing = rng.choice([0, 0, 0, 0, 1, 1, 2])
    wishes = _wishes(operator, rng, 2 if growing else rng.choice([2, 4, 6, 6]))
    extents = list(_slots(operator, extents_only=rng.random() < 0.8))
    grown = {rng.choice(extents) for _ in range(growing)}
    for name, axis in sorted(grown):
        is_small = not _is_extent(operator, name) or declared(operator, name).role == "kernel"
        size = rng.choice(LADDER[:11] if is_small or growing > 1 else LADDER)
        _wish_for(operator, wishes, (name, axis), Wish(size))
    return _finish(_affordable(domain, wishes, _ORDINARY_COST, grown), rng)


def _long(domain: Domain, rng: Random, slot: Slot, size: int) -> Recipe | None:
    wishes = _wishes(domain.operator, rng, 1)
    _wish_for(domain.operator, wishes, slot, Wish(size + rng.randrange(8)))
    recipe = _finish(_affordable(domain, wishes, _LARGE_COST, {slot}), rng)
    values = "positive" if size == LONG_SIZES[1] else rng.choice(["dense", "integers", "positive"])
    positions = "inside" if size == LONG_SIZES[2] else rng.choice(["inside", "around"])
    return recipe and replace(recipe, values=values, positions=positions)


def _network(domain: Domain, rng: Random, workload: Workload) -> Recipe | None:
    """A real network's kernels and channels, on small maps."""
    operator = domain.operator
    wishes = wishes_for(operator, workload.values, workload.given)
    for name, axis in _slots(operator, extents_only=True):
        role = declared(operator, name).role
        if role in ("batch", "size") and name in wishes and wishes[name][axis].at_least > 7:
            _wish_for(operator, wishes, (name, axis), Wish(0, rng.randrange(1, 4)))
    return _finish(solve(domain, wishes), rng)


@cache
def _large_targets(operator: Operator) -> list[Workload | tuple[Slot, int]]:
    slots = list(_slots(operator, extents_only=True))
    long = [(slot, size) for size in (LONG_SIZES[1], LONG_SIZES[0]) for slot in slots]
    # Nobody writes a kernel that long, and a reference loop over its taps would take minutes.
    longest = [(slot, LONG_SIZES[2]) for slot in slots if declared(operator, slot[0]).role != "kernel"]
    return [*operator.workloads, *long, *longest]


def _is_extent(operator: Operator, name: str) -> bool:
    """Whether an integer sets how large the tensors are, as dimensions and required attributes do."""
    return getattr(declared(operator, name), "default", None) is None


def _slots(operator: Operator, extents_only: bool) -> Iterator[Slot]:
    for name in (*operator.spec.dimensions, *operator.spec.attributes):
        if is_integer(operator, name) and (_is_extent(operator, name) or not extents_only):
            yield from ((name, axis) for axis in range(axis_count(operator, name)))


def _wish_for(operator: Operator, wishes: Wishes, slot: Slot, wish: Wish) -> None:
    name, axis = slot
    current = wishes.get(name) or (Wish(0),) * axis_count(operator, name)
    wishes[name] = (*current[:axis], wish, *current[axis + 1 :])


def _wishes(operator: Operator, rng: Random, spread: int) -> Wishes:
    """Random attributes, and extents up to `spread` steps above their smallest valid value."""
    varied = rng.choice([0.15, 0.5, 0.5, 0.85])
    # Fast paths want every axis alike; swapped axes only show when they differ.
    same_on_each_axis = rng.random() < 0.3
    wishes: Wishes = {name: rng.random() < 0.5 for name in operator.optional_inputs}
    for name in (*operator.spec.dimensions, *operator.spec.attributes):
        if not is_integer(operator, name):
            wishes[name] = rng.choice(options(operator, name)) if rng.random() < varied + 0.3 else None
            continue
        variable, count = declared(operator, name), axis_count(operator, name)
        steps: Any = [0, 1, 1, 1, 2, 2, 3, 4]
        if _is_extent(operator, name):
            steps = {"batch": [0, 1, 1, 2], "kernel": [0, 1, 2, 2, 2, 3, 4]}.get(variable.role, range(7))
            steps = [step for step in steps if step <= spread]
            if variable.min == 0:
                steps = [0] + [step + 1 for step in steps] * 4
        elif rng.random() >= varied * (0.6 if name in operator.family.defaults else 1):
            continue
        drawn = [rng.choice(steps) for _ in range(count)]
        wishes[name] = tuple(Wish(0, drawn[0 if same_on_each_axis else axis]) for axis in range(count))
    return wishes


def cost(call: Call) -> int:
    """Roughly the work of judging a call, in tensor elements. Terms are cheaper, as BLAS sums most of them."""
    terms = prod(length for lengths in call.index_lengths.values() for length in components(lengths))
    return max(terms // 8, *(prod(shape) for shape in call.shapes.values()))


def _affordable(domain: Domain, wishes: Wishes, budget: int, kept: Collection[Slot]) -> Call | None:
    """Solves, lowering the largest of the other wishes while the call costs too much."""
    slots = [slot for slot in _slots(domain.operator, extents_only=False) if slot not in kept and slot[0] in wishes]
    while (call := solve(domain, wishes)) is not None and cost(call) > budget:
        # Sizes go first: attributes are what a case is about.
        steps = {(name, axis): wishes[name][axis].skip for name, axis in slots}
        extents = {slot: step for slot, step in steps.items() if step and _is_extent(domain.operator, slot[0])}
        steps = extents or steps
        if not any(steps.values()):
            break
        for slot, step in steps.items():
            if step == max(steps.values()):
                _wish_for(domain.operator, wishes, slot, Wish(0, step // 2))
    return call


def _finish(call: Call | None, rng: Random) -> Recipe | None:
    if call is None:
        return None
    layouts = {}
    if rng.random() < 0.35:
        names = [*call.operator.spec.inputs, GRAD]
        layouts = {name: rng.choice([*LAYOUTS[1:], "channels_last"]) for name in names if rng.random() < 0.5}
    values = rng.choice(["integers", "integers", "dense", "dense", *VALUE_STYLES])
    positions = rng.choice(["lattice"] * (6 if values == "integers" else 0) + list(POSITION_STYLES))
    return Recipe(call, values, positions, rng.randrange(2**32), layouts)

"""Decides what each case looks like. The choices come from a seed in `check`, and from Hypothesis elsewhere."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from math import prod
from random import Random

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.case import GRAD
from convspec.conformance.data import POSITION_STYLES, VALUE_STYLES, Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.solver import Wish, Wishes, axis_count, declared, is_integer, options, solve, wishes_for
from convspec.spec.errors import ConvspecError
from convspec.spec.functions import components
from convspec.spec.operator import Call, Operator
from convspec.spec.schema import Workload

LADDER = (7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129)
"""Sizes on both sides of common vector and tile widths."""
LONG_SIZES = (300, 4100, 65_600)
"""Past what bfloat16 and float16 can count, and past CUDA's limit on a grid's y and z."""

_LARGE_EVERY = 8
_LARGEST_AREA = 5000

# In units of `cost`.
_ORDINARY_COST = 6_000
_LARGE_COST = 20_000
_CEILING = 1_000_000
_LIMIT = 20_000_000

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
    growing = rng.choice([0, 0, 0, 1, 1, 2])
    wishes = _wishes(operator, rng, 2 if growing else rng.choice([2, 4, 6, 6]))
    slots = list(_slots(operator, extents_only=rng.random() < 0.85))
    grown: set[Slot] = set()
    for name, axis in sorted({rng.choice(slots) for _ in range(growing)}):
        is_small = growing > 1 or not _is_extent(operator, name) or declared(operator, name).role == "kernel"
        axes = [axis] if is_small or rng.random() < 0.5 else range(axis_count(operator, name))
        sizes = [size for size in LADDER if size <= (33 if is_small else _LARGEST_AREA ** (1 / len(axes)))]
        for axis in axes:
            grown.add((name, axis))
            _wish_for(operator, wishes, (name, axis), Wish(rng.choice(sizes)))
    return _finish(_affordable(domain, wishes, _ORDINARY_COST, grown), rng)


def _long(domain: Domain, rng: Random, slot: Slot, size: int) -> Recipe | None:
    wishes = _wishes(domain.operator, rng, 1)
    for name, axis in _slots(domain.operator, extents_only=True):
        # Only a kernel that reaches across a chunk's edge can show a fault there.
        if declared(domain.operator, name).role == "kernel":
            _wish_for(domain.operator, wishes, (name, axis), Wish(0, rng.choice([1, 2]) if axis == slot[1] else 0))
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
    return _finish(_affordable(domain, wishes, _CEILING, ()), rng)


@cache
def _large_targets(operator: Operator) -> list[Workload | tuple[Slot, int]]:
    slots = list(_slots(operator, extents_only=True))
    # Libraries unroll a kernel's taps, and take minutes over thousands of them.
    long = [
        (slot, size)
        for size in (LONG_SIZES[1], LONG_SIZES[0], LONG_SIZES[2])
        for slot in slots
        if size == LONG_SIZES[0] or declared(operator, slot[0]).role != "kernel"
    ]
    return [*operator.workloads, *long]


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
    names = list(operator.spec.attributes)
    if rng.random() < 0.4:
        # Fast paths want plain, square arguments, and their faults show when just one or two things are not.
        varied, is_square = set(rng.sample(names, min(rng.choice([1, 2]), len(names)))), rng.random() < 0.7
    else:
        share = rng.choice([0.3, 0.6, 0.9])
        varied, is_square = {name for name in names if rng.random() < share}, rng.random() < 0.1
    wishes: Wishes = {name: rng.random() < 0.5 for name in operator.optional_inputs}
    for name in (*operator.spec.dimensions, *operator.spec.attributes):
        if not is_integer(operator, name):
            wishes[name] = rng.choice(options(operator, name)) if name in varied or rng.random() < 0.4 else None
        elif name in varied or _is_extent(operator, name):
            steps = _steps(operator, name, spread)
            drawn = [rng.choice(steps) for _ in range(axis_count(operator, name))]
            is_alike = is_square and (declared(operator, name).role == "kernel" or not _is_extent(operator, name))
            wishes[name] = tuple(Wish(0, drawn[0] if is_alike else step) for step in drawn)
    return wishes


def _steps(operator: Operator, name: str, spread: int) -> list[int]:
    """How many valid values a wish may pass over, repeated by how likely each is."""
    if not _is_extent(operator, name):
        return [0, 1, 1, 1, 1, 2, 2, 3, 4]
    variable = declared(operator, name)
    steps = {"batch": [0, 1, 1, 2], "kernel": [0, 0, 1, 2, 2, 2, 3, 4]}.get(variable.role, list(range(7)))
    steps = [step for step in steps if step <= spread + (variable.role == "kernel")]
    return [0] + [step + 1 for step in steps] * 4 if variable.min == 0 else steps


def cost(call: Call) -> int:
    """Roughly the work of judging a call, in tensor elements. Terms are cheaper, as BLAS sums most of them."""
    terms = prod(length for lengths in call.index_lengths.values() for length in components(lengths))
    return max(terms // 8, call.scratch // 8, *(prod(shape) for shape in call.shapes.values()))


@cache
def _least_cost(domain: Domain) -> int:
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


def _affordable(domain: Domain, wishes: Wishes, budget: int, kept: Collection[Slot]) -> Call | None:
    """Solves, lowering the other wishes while the call is over budget, and those that are kept if it is far over."""
    operator, least = domain.operator, _least_cost(domain)
    slots = [slot for slot in _slots(operator, extents_only=False) if slot[0] in wishes]
    # What is kept may use up the budget by itself, and a kernel of three should still fit beside it.
    budget = max(budget, 2 * least, *(wishes[name][axis].at_least + 100 for name, axis in kept))

    def is_size(name: str) -> bool:
        return _is_extent(operator, name) and declared(operator, name).role != "kernel"

    while (call := solve(domain, wishes)) is not None and (cost(call) > budget or call.scratch > _CEILING):
        lowerable = [slot for slot in slots if slot not in kept and any(wishes[slot[0]][slot[1]])]
        # Sizes go first: kernels and attributes are what a case is about.
        lowerable = [slot for slot in lowerable if is_size(slot[0])] or lowerable
        if not lowerable and (cost(call) > max(_CEILING, 2 * least) or call.scratch > _CEILING):
            lowerable = [slot for slot in kept if any(wishes[slot[0]][slot[1]])]
        if not lowerable:
            break
        amounts = {(name, axis): wishes[name][axis] for name, axis in lowerable}
        for slot, wish in amounts.items():
            if sum(wish) == max(map(sum, amounts.values())):
                _wish_for(operator, wishes, slot, Wish(wish.at_least // 2, wish.skip // 2))
    return call if call is None or cost(call) <= 2 * _LIMIT else None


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

"""The cases of `check`, in order. They depend on the seed, operator, dtype and domain alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from math import ceil
from random import Random

from convspec.conformance.coverage import Coverage, Goal, is_possible
from convspec.conformance.covering import Covering
from convspec.conformance.data import Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.drafting import SMALL_COST, Draft
from convspec.conformance.factors import LAYOUT, PROPORTION, domain_factors
from convspec.conformance.sizing import CEILING
from convspec.conformance.solver import Slot, Wish, declared, is_extent, slots, wish_for, wishes_for
from convspec.conformance.walks import Change, changed, changes_in
from convspec.spec.operator import Operator
from convspec.spec.schema import Workload

LONG_SIZES = (300, 4100, 65_600)
"""Past what bfloat16 and float16 can count, and past CUDA's limit on a grid's y and z."""

_EPOCH = 300
"""After this many cases the covering starts afresh, without the large cases."""
_SWEEP_FROM = 190
_LARGE_EVERY = 6
_WALK_EVERY = 30
_WALK_STEPS = 4
_PLAIN_SHARE = 0.4

# In units of `cost`.
_LONG_COST = 20_000
_NETWORK_COST = 100_000
_NETWORK_MAPS = {1: 48, 2: 14, 3: 6}


def planned(domain: Domain, seed: int, dtype: str) -> Iterator[Recipe | None]:
    """Endless. None stands for a case near which SUPPORTS leaves nothing."""
    for epoch in count():
        yield from _Epoch(domain, Random(f"{seed}/{domain.operator.name}/{dtype}/{epoch}")).recipes(epoch == 0)


class _Epoch:
    def __init__(self, domain: Domain, rng: Random) -> None:
        self.domain, self.operator, self.rng = domain, domain.operator, rng
        # Fast paths want plain arguments, and their faults show when just one or two things are not.
        self._plain, self._free = (Covering(domain_factors(domain), rng) for _ in range(2))
        self._coverage = Coverage(domain)
        self._changes: list[Change] = []

    def recipes(self, with_large: bool) -> Iterator[Recipe | None]:
        large, missing = list(_large_targets(self.operator)) if with_large else [], self._missing_goals()
        made = walks = larges = 0
        while made < _EPOCH:
            if large and made >= _LARGE_EVERY * (larges + 1):
                target, larges = large.pop(0), larges + 1
                batch = [self._network(target) if isinstance(target, Workload) else self._long(*target)]
            elif made >= _SWEEP_FROM and (goal := next(missing, None)):
                batch = [self._aimed_at(goal)]
            elif made >= _WALK_EVERY * walks + 8:
                walks += 1
                batch = list(self._walk(is_plain=walks % 3 == 0)) or [None]
            else:
                batch = [self._draft(self.domain).finish()]
            for recipe in batch:
                made += 1
                if recipe:
                    self._coverage.add(recipe.call, recipe.layouts)
                yield recipe

    def _draft(self, domain: Domain, most_growth: int = 3, **fixed: object) -> Draft:
        if self.rng.random() < _PLAIN_SHARE:
            variants = self._plain.choose(self.rng.choice([1, 1, 2, 2, 3]), most_growth)
        else:
            variants = self._free.choose(most_growth=most_growth)
        return Draft(domain, variants | fixed, self.rng)

    def _missing_goals(self) -> Iterator[Goal]:
        """What chance and the covering have left out, looked up as late as possible."""
        for text in list(self._coverage.unmet) * 2:
            goal = self._coverage.unmet.get(text)
            if goal and not goal.is_large and is_possible(self.domain, goal):
                yield goal

    def _aimed_at(self, goal: Goal) -> Recipe | None:
        fixed = {LAYOUT: dict([goal.layout])} if goal.layout else {}
        recipe = self._draft(self.domain.steered(goal.condition), 0, **fixed).finish()
        return recipe or self._draft(self.domain).finish()

    def _walk(self, is_plain: bool) -> Iterator[Recipe]:
        """A, then a few steps that each change one thing, then A again."""
        variants = self._plain.choose(2, most_growth=0) if is_plain else self._free.choose(most_growth=0)
        draft = Draft(self.domain, variants, self.rng)
        draft.fill_out()
        if not (first := draft.finish(SMALL_COST)):
            return
        yield (current := first)
        if len(self._changes) < _WALK_STEPS:
            changes = changes_in(self.domain)
            self._changes += self.rng.sample(changes, len(changes))
        steps = 0
        for change in list(self._changes):
            if steps < _WALK_STEPS and (step := changed(self.domain, current, change, self.rng)):
                self._changes.remove(change)
                steps += 1
                yield (current := step)
        if steps < _WALK_STEPS:
            self._changes.clear()
        yield replace(first, backward_first=True)

    def _long(self, slot: Slot, size: int) -> Recipe | None:
        draft = self._draft(self.domain, 0, **{PROPORTION: None})
        for name, axis in slots(self.operator):
            if declared(self.operator, name).role == "kernel" and is_extent(self.operator, name):
                # Only a kernel that reaches across a chunk's edge can show a fault there.
                wish_for(
                    self.operator, draft.wishes, (name, axis), Wish(self.rng.choice([2, 3]) if axis == slot[1] else 1)
                )
            elif is_extent(self.operator, name):
                wish_for(self.operator, draft.wishes, (name, axis), Wish(1, self.rng.choice([0, 1])))
            elif name in draft.wishes:
                draft.wishes[name] = tuple(Wish(min(wish.at_least, 2)) for wish in draft.wishes[name])
        draft.keep(slot, size + self.rng.randrange(8))
        draft.values = "positive" if size == LONG_SIZES[1] else self.rng.choice(["dense", "integers", "positive"])
        draft.positions = "inside" if size == LONG_SIZES[2] else self.rng.choice(["inside", "around"])
        return draft.finish(_LONG_COST, CEILING)

    def _network(self, workload: Workload) -> Recipe | None:
        """A real network's kernels and channels, on small maps in the same proportions."""
        operator = self.operator
        draft = self._draft(self.domain, 0, **{PROPORTION: None})
        draft.wishes, draft.positions = wishes_for(operator, workload.values, workload.given), "around"
        sizes = {slot: draft.wishes[slot[0]][slot[1]].at_least for slot in slots(operator) if slot[0] in draft.wishes}
        maps = {slot: size for slot, size in sizes.items() if is_extent(operator, slot[0])}
        maps = {slot: size for slot, size in maps.items() if declared(operator, slot[0]).role in ("batch", "size")}
        spatial = [size for (name, _), size in maps.items() if declared(operator, name).per_axis and size > 7]
        factor = max(min(spatial, default=1) / _NETWORK_MAPS[operator.rank], 1)
        for slot, size in maps.items():
            if not declared(operator, slot[0]).per_axis:
                wish_for(operator, draft.wishes, slot, Wish(min(size, 2 if size <= 8 else 12)))
            elif size > 7:
                wish_for(operator, draft.wishes, slot, Wish(ceil(size / factor)))
        draft.kept = [slot for slot, size in sizes.items() if slot not in maps or 2 < size <= 7]
        draft.values = self.rng.choice(["dense", "integers"])
        return draft.finish(_NETWORK_COST, CEILING)


@cache
def _large_targets(operator: Operator) -> list[Workload | tuple[Slot, int]]:
    extents = [slot for slot in slots(operator) if is_extent(operator, slot[0])]
    kernels = [slot for slot in extents if declared(operator, slot[0]).role == "kernel"]
    others = [slot for slot in extents if slot not in kernels]
    # Libraries unroll a kernel's taps, and take minutes over thousands of them.
    long = [(slot, size) for size, group in zip(LONG_SIZES, (extents, others, others)) for slot in group]
    return [
        *operator.workloads[:1],
        *sorted(long, key=lambda target: target[1] != LONG_SIZES[1]),
        *operator.workloads[1:],
    ]

"""The cases of `check`, in order. They depend on the seed, operator, dtype and domain alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, count
from random import Random

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import CEILING
from convspec.conformance.cases.solver import Slot, Wish, axis_count, declared, is_extent, is_integer, slots, wish_for
from convspec.conformance.coverage.goals import Coverage, Goal, is_possible
from convspec.conformance.generation.builder import SMALL_COST, Draft
from convspec.conformance.generation.covering import Covering
from convspec.conformance.generation.factors import LAYOUT, LEANEST, PROPORTION, Level, domain_factors
from convspec.conformance.generation.networks import near_network, network
from convspec.conformance.generation.walks import Change, changed, changes_in
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Workload

LONG_SIZES = (300, 4100, 65_600)
"""Past what bfloat16 and float16 can count, and past CUDA's limit on a grid's y and z."""

_EPOCH = 300
"""After this many cases the covering starts afresh, without the large cases."""
_SWEEP_FROM = 190
_LARGE_EVERY = 5
_WALK_EVERY = 38
_WALK_STEPS = 4
_PLAIN_SHARE = 0.4
_SHARE_PER_WORKLOAD = 0.05
_NETWORK_SHARE = 0.2
_AIMS_AT_A_LIMIT = 5
_PAST_A_TILE = {2: (17, 33), 3: (9, 17)}
_SEVERAL = 6
_WORKLOAD = "(workload)"

# In units of `cost`.
_LONG_COST = 20_000


def planned(domain: Domain, seed: int | str, dtype: str) -> Iterator[Recipe | None]:
    """Endless. None stands for a case near which SUPPORTS leaves nothing."""
    for epoch in count():
        yield from _Epoch(domain, Random(f"{seed}/{domain.operator.name}/{dtype}/{epoch}")).recipes(epoch == 0)


class _Epoch:
    def __init__(self, domain: Domain, rng: Random) -> None:
        self.domain, self.operator, self.rng = domain, domain.operator, rng
        # Fast paths want plain arguments, and their faults show when just one or two things are not.
        self._plain, self._free = (Covering(domain_factors(domain), rng) for _ in range(2))
        workloads = [Level([workload]) for workload in self.operator.workloads]
        self._networks = Covering(domain_factors(domain) | {_WORKLOAD: workloads}, rng)
        self._coverage = Coverage(domain)
        self._changes: list[Change] = []

    def recipes(self, with_large: bool) -> Iterator[Recipe | None]:
        large, missing = list(_large_targets(self.operator)) if with_large else [], self._missing_goals()
        limits = (self._aimed_at(goal, is_full=True) for goal in self._coverage.limits * _AIMS_AT_A_LIMIT)
        deliberate = filter(None, chain(self._fast_paths(), self._depthwise(), self._corner_tiles(), limits))
        made = walks = larges = 0
        while made < _EPOCH:
            if large and made >= _LARGE_EVERY * (larges + 1):
                target, larges = large.pop(0), larges + 1
                batch = [self._large(target)]
            elif made >= _SWEEP_FROM and (goal := next(missing, None)):
                batch = [self._aimed_at(goal)]
            elif made >= _WALK_EVERY * walks + 8:
                walks += 1
                batch = list(self._walk(is_plain=walks % 3 == 0)) or [None]
            elif made % 3 == 0 and (recipe := next(deliberate, None)):
                batch = [recipe]
            elif self.rng.random() < min(_SHARE_PER_WORKLOAD * len(self.operator.workloads), _NETWORK_SHARE):
                batch = [self._near_network()]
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

    def _aimed_at(self, goal: Goal, is_full: bool = False) -> Recipe | None:
        fixed = {LAYOUT: dict([goal.layout])} if goal.layout else {}
        draft = self._draft(self.domain.steered(goal.condition), 0, **fixed)
        if is_full and self.rng.random() < 0.8:
            draft.fill_out()
        return draft.finish() or self._draft(self.domain).finish()

    def _settings(self) -> list[str]:
        """The attributes that may vary and have a default."""
        names = (name for name in self.operator.spec.attributes if name in self.domain.keywords)
        return [name for name in names if not is_extent(self.operator, name)]

    def _plain_but_for(self, names: Iterable[str], kernel: int, **fixed: object) -> Recipe | None:
        operator = self.operator
        draft = self._draft(self.domain, 1, **dict.fromkeys(self._settings()), **fixed)
        draft.fill_out()
        for name in names:
            wish = Wish(declared(operator, name).min + self.rng.choice([1, 1, 2]))
            draft.wishes[name] = (wish,) * axis_count(operator, name)
        for slot in (slot for slot in slots(operator) if declared(operator, slot[0]).role == "kernel"):
            wish_for(operator, draft.wishes, slot, Wish(kernel))
        return draft.finish()

    def _integer_settings(self) -> list[str]:
        """There are none worth a fast path without a kernel."""
        has_kernel = any(declared(self.operator, name).role == "kernel" for name, _ in slots(self.operator))
        return [name for name in self._settings() if has_kernel and is_integer(self.operator, name)]

    def _fast_paths(self) -> Iterator[Recipe | None]:
        """Kernels of 1, 3 and 2, with each integer attribute in turn as the only one off its default."""
        return (self._plain_but_for([name], kernel) for kernel in (1, 3, 2) for name in self._integer_settings())

    def _depthwise(self) -> Iterator[Recipe | None]:
        """Groups of one channel, with each pair of per-axis attributes off their defaults."""
        per_axis = [name for name in self._integer_settings() if declared(self.operator, name).per_axis]
        for count_name in (name for name in self._integer_settings() if name not in per_axis):
            for pair in combinations(per_axis, min(len(per_axis), 2)):
                yield self._plain_but_for([count_name, *pair], 3, **{PROPORTION: LEANEST})

    def _corner_tiles(self) -> Iterator[Recipe | None]:
        """Just past a tile on every axis at once."""
        operator = self.operator
        for name in dict.fromkeys(name for name, axis in slots(operator) if axis and is_extent(operator, name)):
            for size in _PAST_A_TILE[operator.rank] if declared(operator, name).role == "size" else ():
                draft = self._draft(self.domain, 0, **dict.fromkeys([*self._settings(), PROPORTION]))
                for axis in range(operator.rank):
                    draft.keep((name, axis), size + self.rng.choice([2, 3, 4]))
                draft.values, draft.positions = "dense", "inside"
                yield draft.finish()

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

    def _near_network(self) -> Recipe | None:
        variants = self._networks.choose(self.rng.choice([1, 1, 2]), most_growth=0)
        variants[PROPORTION] = None
        return near_network(Draft(self.domain, variants, self.rng), variants[_WORKLOAD], self.rng)

    def _large(self, target: Workload | tuple[Slot, int, bool]) -> Recipe | None:
        draft = self._draft(self.domain, 0, **{PROPORTION: None})
        return network(draft, target, self.rng) if isinstance(target, Workload) else self._long(draft, *target)

    def _long(self, draft: Draft, slot: Slot, size: int, is_bare: bool) -> Recipe | None:
        """A bare one has the default attributes and a kernel of 1, and so takes the plainest fast path."""
        operator, draft.kept = self.operator, []
        if is_bare:
            draft.wishes = {}
        for name, axis in slots(operator) if not is_bare else ():
            if not is_extent(operator, name):
                if (wishes := draft.wishes.pop(name, None)) and size < LONG_SIZES[2]:
                    draft.wishes[name] = tuple(Wish(min(wish.at_least, 2)) for wish in wishes)
            elif declared(operator, name).role == "kernel":
                # Only a kernel that reaches across a chunk's edge can show a fault there.
                wish_for(operator, draft.wishes, (name, axis), Wish(self.rng.choice([2, 3]) if axis == slot[1] else 1))
            else:
                wish_for(operator, draft.wishes, (name, axis), Wish(1, self.rng.choice([0, 1])))
        if not is_bare:
            draft.wishes |= dict.fromkeys(operator.optional_inputs, True)
        for name in (name for name, dimension in operator.spec.dimensions.items() if dimension.min == 0):
            # One box or edge could miss the far part of a long axis.
            if name != slot[0] and declared(operator, slot[0]).role == "size":
                wish_for(operator, draft.wishes, (name, 0), Wish(_SEVERAL))
        draft.keep(slot, size + self.rng.randrange(8))
        draft.values = "positive" if size == LONG_SIZES[1] else self.rng.choice(["dense", "integers", "positive"])
        draft.positions = "inside" if size == LONG_SIZES[2] else self.rng.choice(["inside", "around"])
        return draft.finish(_LONG_COST, CEILING)


@cache
def _large_targets(operator: Operator) -> list[Workload | tuple[Slot, int, bool]]:
    extents = [slot for slot in slots(operator) if is_extent(operator, slot[0])]
    kernels = [slot for slot in extents if declared(operator, slot[0]).role == "kernel"]
    others = [slot for slot in extents if slot not in kernels]
    # Libraries unroll a kernel's taps, and take minutes over thousands of them.
    medium, long, longest = (
        [(slot, size, False) for slot in group] for size, group in zip(LONG_SIZES, (extents, others, others))
    )
    sums = [(slot, LONG_SIZES[1], True) for slot in others if declared(operator, slot[0]).role != "size"]
    return [*operator.workloads[:1], *long, *medium, *longest, *sums, *operator.workloads[1:]]

"""Turns a variant of each factor into a valid, affordable recipe."""

from collections.abc import Mapping
from random import Random
from typing import Any

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import GRAD
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import affordable, cost
from convspec.conformance.cases.solver import (
    Slot,
    Wish,
    Wishes,
    axis_count,
    declared,
    is_extent,
    is_integer,
    slots,
    solve,
    wish_for,
)
from convspec.conformance.generation.covering import at_random
from convspec.conformance.generation.factors import (
    LAYOUT,
    LEANEST,
    MIXED,
    POSITIONS,
    PROPORTION,
    VALUES,
    domain_factors,
    siblings,
)
from convspec.conformance.worker.protocol import Usage
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call

# In units of `cost`.
_ORDINARY_COST = 6_000
_ORDINARY_CEILING = 30_000
SMALL_COST = 1_500

# Each such case costs a backend with autodiff one more call.
_FROZEN_SHARE = 0.5
# By the share of the cases that get each. The more calls a usage makes, the rarer it is.
_USAGES: dict[Usage | None, float] = {None: 0.73, "inference": 0.15, "twice": 0.1, "repeated": 0.02}
_GROWN = 7
_VECTOR_WIDTHS = {"channels": 8, "size": 4}
_LONGEST_SKIP = 33


class Draft:
    """Wishes that may still be changed."""

    def __init__(self, domain: Domain, variants: Mapping[str, Any], rng: Random) -> None:
        self.domain, self.operator, self._variants, self._rng = domain, domain.operator, variants, rng
        self.wishes: Wishes = {}
        for name, variant in variants.items():
            if name.isidentifier() and variant is not None:
                if is_integer(self.operator, name):
                    least = int(is_extent(self.operator, name))
                    variant = tuple(wish or Wish(least, rng.choice([0, 1, 1, 2, 2])) for wish in variant)
                self.wishes[name] = variant
        self.kept = [
            (name, axis)
            for name, axis in slots(self.operator)
            if name in self.wishes and self.wishes[name][axis].at_least >= _GROWN
        ]
        """What the case is about, and so the last to be lowered."""
        self._climb_by_steps()
        self.values: str = variants[VALUES]
        self.positions: str = variants.get(POSITIONS, "lattice")

    def keep(self, slot: Slot, size: int) -> None:
        wish_for(self.operator, self.wishes, slot, Wish(size))
        self.kept.append(slot)

    def fill_out(self) -> None:
        """Makes every argument matter: no size is 1 and no tensor absent. The data is easy to read."""
        for name, axis in slots(self.operator):
            if is_extent(self.operator, name) and self.wishes[name][axis] <= Wish(1):
                wish_for(self.operator, self.wishes, (name, axis), Wish(1, self._rng.choice([1, 2])))
        self.wishes |= dict.fromkeys(self.operator.optional_inputs, True)
        self.values, self.positions = "integers", "lattice"

    def finish(self, budget: int = _ORDINARY_COST, ceiling: int = _ORDINARY_CEILING) -> Recipe | None:
        if proportion := self._variants[PROPORTION]:
            self._keep_in_proportion(proportion)
        call = affordable(self.domain, self.wishes, self.kept, budget, ceiling)
        layouts = self._variants[LAYOUT]
        if layouts == MIXED:
            names = [*self.operator.spec.inputs, GRAD]
            layouts = {name: self._rng.choice([*LAYOUTS, "channels_last"]) for name in names}
        if call is None:
            return None
        seed = self._rng.randrange(2**32)
        rng = Random(seed)
        frozen, usage = _frozen_inputs(call, rng), rng.choices(list(_USAGES), list(_USAGES.values()))[0]
        usage = usage if cost(call) <= _ORDINARY_COST else None
        return Recipe(call, self.values, self.positions, seed, layouts, frozen=frozen, usage=usage)

    def _climb_by_steps(self) -> None:
        """Counting valid values instead puts what follows from a size on the ladder, such as a group's channels."""
        for name, axis in self.kept:
            size = self.wishes[name][axis].at_least
            if is_extent(self.operator, name) and size <= _LONGEST_SKIP and self._rng.random() < 0.35:
                wish_for(self.operator, self.wishes, (name, axis), Wish(1, size - 1))

    def _keep_in_proportion(self, proportion: float | str) -> None:
        operator, call = self.operator, solve(self.domain, self.wishes)
        if call is None:
            return
        sizes = {
            slot: components(call.values[slot[0]])[slot[1]] for slot in slots(operator) if is_extent(operator, slot[0])
        }
        roles = {slot: declared(operator, slot[0]).role for slot in sizes}
        wanted: dict[Slot, int] = {}
        if proportion == LEANEST:
            wanted = {slot: 1 for slot in sizes if roles[slot] == "channels"}
        elif isinstance(proportion, str):
            widths = {slot: _VECTOR_WIDTHS[roles[slot]] for slot in sizes if roles[slot] in _VECTOR_WIDTHS}
            wanted = {slot: sizes[slot] + -sizes[slot] % width for slot, width in widths.items()}
            self.kept += [slot for slot in wanted if roles[slot] == "channels"]
        else:
            for first, *others in siblings(operator):
                for axis in range(axis_count(operator, first)):
                    # The largest keeps its size, which may be a rung of the ladder.
                    base = max(sizes[first, axis], *(round(sizes[name, axis] / proportion) for name in others))
                    base += base % 2 * (proportion < 1)
                    wanted |= {(first, axis): base} | {(name, axis): round(base * proportion) for name in others}
        for slot, size in wanted.items():
            wish_for(operator, self.wishes, slot, Wish(size))


def _frozen_inputs(call: Call, rng: Random) -> frozenset[str]:
    """Some of the inputs, but not all: a first layer's x needs no gradient, and nor do frozen weights."""
    names = [name for name in call.operator.spec.gradients if name in call.given]
    if len(names) < 2 or rng.random() > _FROZEN_SHARE:
        return frozenset()
    return frozenset(rng.sample(names, rng.randrange(1, len(names))))


def small(domain: Domain, rng: Random, is_judged: bool = True) -> Recipe | None:
    """A case in which no size is large or 1, and every tensor is present. One that is not judged has no cost."""
    draft = Draft(domain, at_random(domain_factors(domain), rng, most_growth=0) | {PROPORTION: None}, rng)
    draft.fill_out()
    if is_judged:
        return draft.finish(SMALL_COST)
    call = solve(domain, draft.wishes, attempts=12)
    return Recipe(call) if call else None


def ordinary(domain: Domain, rng: Random) -> Recipe | None:
    """A cheap case that depends on nothing but `rng`."""
    return Draft(domain, at_random(domain_factors(domain), rng), rng).finish()

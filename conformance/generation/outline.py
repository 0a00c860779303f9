"""From a selection to a recipe. In between lies an outline, which generators may adjust."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from random import Random

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import differentiable_inputs
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.random_data import PositionStyle, ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import ORDINARY_COST, CostLimits, affordable, cost
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Target, Targets
from convspec.conformance.generation.factors import Proportion, Selection, extents_by_kind
from convspec.conformance.worker.protocol import Usage
from convspec.spec.arguments import GRAD
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Component

# A size from here on is what its case is about, and so the last to be lowered.
_NOTABLE_SIZE = 7
# A size that a selection leaves open passes over so many of its valid values.
_SMALL_SKIPS = [0, 1, 1, 2, 2]
# Some notable sizes are counted in valid values, which makes what follows from them notable
# instead, such as a group's channels. Past the longest, that would cost too much.
_COUNTED_SHARE = 0.35
_LONGEST_COUNTED = 33
# 16 bytes of 16-bit channels, and of float32 pixels.
_VECTOR_WIDTHS = {"channels": 8, "size": 4}
# Libraries have the most paths of their own for channels-last data.
_MIXED_LAYOUTS = [*LAYOUTS, "channels_last"]
# Each such case costs a backend with autodiff one more call.
_FROZEN_SHARE = 0.5
# In these cases, edges and boxes crowd on a few nodes or images.
_CROWDED_SHARE = 0.3
# The share of the cases that get each. The more calls a usage makes, the rarer it is.
_USAGE_SHARES: dict[Usage | None, float] = {
    None: 0.68,
    "queued": 0.05,
    "inference": 0.15,
    "twice": 0.1,
    "repeated": 0.02,
}


@dataclass(frozen=True)
class Outline:
    domain: Domain
    targets: Targets
    kept: tuple[Component, ...]
    """What the case is about, and so the last to be lowered."""
    layouts: Mapping[str, str] | None
    values: ValueStyle
    positions: PositionStyle
    proportion: Proportion | None

    @classmethod
    def of(cls, domain: Domain, selection: Selection, rng: Random) -> "Outline":
        targets = _targets_of(domain.operator, selection, rng)
        kept = tuple(
            each
            for each in domain.operator.components
            if each.name in targets and targets[each].at_least >= _NOTABLE_SIZE
        )
        for each in kept:
            size = targets[each].at_least
            may_be_counted = each.variable.is_extent and size <= _LONGEST_COUNTED
            if may_be_counted and rng.random() < _COUNTED_SHARE:
                targets = targets.with_component(each, Target(1, size - 1))
        return cls(
            domain,
            targets,
            kept,
            selection.layouts,
            selection.values,
            selection.positions,
            selection.proportion,
        )

    def keeping(self, component: Component, size: int) -> "Outline":
        targets = self.targets.with_component(component, Target(size))
        return replace(self, targets=targets, kept=(*self.kept, component))

    def filled_out(self, rng: Random) -> "Outline":
        """Every argument matters: no size is 1 and no tensor absent. The data is easy to read."""
        operator = self.domain.operator
        targets = self.targets.with_tensors(operator.optional_inputs)
        for extent in operator.extents:
            if targets[extent] <= Target(1):
                targets = targets.with_component(extent, Target(1, rng.choice([1, 2])))
        return replace(self, targets=targets, values="integers", positions="lattice")

    def recipe(self, rng: Random, limits: CostLimits = ORDINARY_COST) -> Recipe | None:
        """None if the domain has nothing valid and affordable near it."""
        outline = self._in_proportion()
        call = affordable(self.domain, outline.targets, outline.kept, limits)
        layouts = self.layouts
        if layouts is None:
            tensors = [*self.domain.operator.spec.inputs, GRAD]
            layouts = {name: rng.choice(_MIXED_LAYOUTS) for name in tensors}
        if call is None:
            return None
        return with_usage(Recipe(call, self.values, self.positions, rng.randrange(2**32), layouts))

    def _in_proportion(self) -> "Outline":
        if not self.proportion or not (call := solve(self.domain, self.targets)):
            return self
        extents = call.operator.extents
        channels = [each for each in extents if each.variable.role == "channels"]
        kept = self.kept
        if self.proportion == "leanest":
            sizes = dict.fromkeys(channels, 1)
        elif self.proportion == "vectors":
            sizes = {}
            for each in (each for each in extents if each.variable.role in _VECTOR_WIDTHS):
                width = _VECTOR_WIDTHS[each.variable.role]
                sizes[each] = ceil(call.size(each) / width) * width
            kept = (*kept, *channels)
        else:
            sizes = _sizes_in_ratio(call, self.proportion)
        return replace(self, targets=self.targets.with_sizes(sizes), kept=kept)


def _targets_of(operator: Operator, selection: Selection, rng: Random) -> Targets:
    integers = {}
    options = {}
    for name, variant in selection.variables.items():
        if isinstance(variant, tuple):
            least = 1 if operator.variables[name].is_extent else 0
            integers[name] = tuple(
                target or Target(least, rng.choice(_SMALL_SKIPS)) for target in variant
            )
        else:
            options[name] = variant
    return Targets(integers, options)


def _sizes_in_ratio(call: Call, ratio: float) -> dict[Component, int]:
    sizes = {}
    for variables in extents_by_kind(call.operator):
        for first, *others in zip(*(variable.components for variable in variables)):
            # The largest keeps its size, which may be what the case is about.
            base = max(call.size(first), *(round(call.size(each) / ratio) for each in others))
            if ratio < 1:
                # Only an even size can be halved exactly.
                base += base % 2
            sizes[first] = base
            sizes.update(dict.fromkeys(others, round(base * ratio)))
    return sizes


def with_usage(recipe: Recipe) -> Recipe:
    """Adds what follows from its seed: further ways in which it is called, and crowded indices."""
    rng = Random(recipe.seed)
    inputs = differentiable_inputs(recipe.call)
    frozen = []
    # Some inputs, but not all: a first layer's x needs no gradient, and nor do frozen weights.
    if len(inputs) > 1 and rng.random() <= _FROZEN_SHARE:
        frozen = rng.sample(inputs, rng.randrange(1, len(inputs)))
    (usage,) = rng.choices(list(_USAGE_SHARES), list(_USAGE_SHARES.values()))
    is_cheap = cost(recipe.call) <= ORDINARY_COST.budget
    return replace(
        recipe,
        frozen=frozenset(frozen),
        usage=usage if is_cheap or usage != "repeated" else None,
        is_crowded=rng.random() < _CROWDED_SHARE,
    )

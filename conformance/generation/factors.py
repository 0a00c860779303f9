"""The choices that make up a case, derived from the spec.

The words are those of combinatorial testing. A factor is one choice, such as the stride or the
layouts. Each has a few levels that kernels tend to treat differently, such as "a stride of 2" or
"just past a tile". A level has variants that they tend to treat alike.

A level's weight is its share of the cases, relative to the factor's other levels. The weights were
set by hand against benchmarks/detection: small and plain levels get most, as they are cheap and
make readable counterexamples, and no level gets so little that a default run could miss it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import permutations
from typing import Literal, NamedTuple, cast

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.random_data import PositionStyle, ValueStyle
from convspec.conformance.cases.targets import Target
from convspec.spec.arguments import GRAD, Option
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable

SizeVariant = tuple[Target | None, ...]
"""A target for each axis, or None there for anything small."""
Proportion = float | Literal["vectors", "leanest"]
"""The ratio of extents of one kind, such as output to input channels. Or else all sizes are whole
numbers of vectors, or there are as few channels as can be, as in a depthwise layer."""
Variant = SizeVariant | Option | Mapping[str, str] | None
"""None leaves a variable at its default."""

# The factors that are not a variable of the spec.
LAYOUT_FACTOR = "(layout)"
VALUES_FACTOR = "(values)"
POSITIONS_FACTOR = "(positions)"
PROPORTION_FACTOR = "(proportion)"

MOST_GROWTH = 4
"""What one case's levels may add up to: a few sizes of tens, two of a hundred, or one of more."""


@dataclass(frozen=True, eq=False)
class Level:
    variants: Sequence[Variant]
    weight: float = 1.0
    growth: int = 0
    """About how many factors of ten it adds to a case's cost."""
    is_unusual: bool = False
    """An attribute off its default, which would take a kernel off its fast path."""


Factors = Mapping[str, Sequence[Level]]


@dataclass(frozen=True)
class Selection:
    """A variant of each factor."""

    variables: Mapping[str, SizeVariant | Option]
    layouts: Mapping[str, str] | None
    """None gives each tensor one at random."""
    values: ValueStyle
    positions: PositionStyle
    proportion: Proportion | None

    @classmethod
    def of(cls, variants: Mapping[str, Variant]) -> "Selection":
        variables = {
            name: cast(SizeVariant | Option, variant)
            for name, variant in variants.items()
            if name.isidentifier() and variant is not None
        }
        return cls(
            variables,
            cast(Mapping[str, str] | None, variants[LAYOUT_FACTOR]),
            cast(ValueStyle, variants[VALUES_FACTOR]),
            cast(PositionStyle, variants.get(POSITIONS_FACTOR, "lattice")),
            cast(Proportion | None, variants[PROPORTION_FACTOR]),
        )


class _SizeClass(NamedTuple):
    sizes: tuple[int, ...]
    weight: float
    growth: int


# At and beside the widths of vectors, warps, tiles and chunks.
_SIZE_CLASSES = (
    _SizeClass((8, 16, 32), weight=0.8, growth=1),
    _SizeClass((7, 9, 12, 15, 17, 24, 31), weight=1.0, growth=1),
    _SizeClass((64, 128, 256), weight=0.3, growth=2),
    _SizeClass((33, 35, 48, 63, 65, 100, 127, 129), weight=0.9, growth=2),
    _SizeClass((255, 257, 300, 513, 1025, 2049), weight=0.3, growth=3),
)
# Whole and ragged tiles on every axis at once, by rank.
_AREAS = {
    2: (
        *((8, 8), (16, 16), (17, 9), (9, 18), (14, 14), (32, 32)),
        *((33, 35), (19, 40), (37, 17), (64, 64), (66, 70)),
    ),
    3: ((8, 8, 8), (9, 7, 10), (5, 16, 16), (17, 9, 6), (4, 18, 33), (16, 16, 16)),
}
# Past what a kernel may have unrolled or put in a fixed halo. Only two axes can both afford them.
_WIDE_ATTRIBUTES = (5, 6, 8, 9, 16, 17, 33)
_WIDE_SQUARE_ATTRIBUTES = (5, 8)
_WIDE_KERNELS = (7, 8, 9, 11, 16, 17, 32, 33)
_WIDE_SQUARE_KERNELS = (8, 9, 11)
_VALUE_WEIGHTS: dict[ValueStyle, float] = {
    "integers": 3,
    "dense": 3,
    "positive": 1,
    "negative": 1,
    "sparse": 1,
    "tiny": 0.8,
    "huge": 0.8,
}
_POSITION_WEIGHTS: dict[PositionStyle, float] = {
    "lattice": 4,
    "inside": 1,
    "around": 2,
    "edges": 2,
    "far": 1,
}


def factors_of(domain: Domain) -> Factors:
    """The simplest level of each comes first, so that Hypothesis shrinks towards it."""
    return _factors(domain.operator, domain.keywords)


@lru_cache(maxsize=256)
def _factors(operator: Operator, keywords: frozenset[str]) -> Factors:
    domain = Domain(operator, keywords)
    factors = {variable.name: list(_levels(variable)) for variable in domain.variables}
    factors[LAYOUT_FACTOR] = list(_layout_levels([*domain.inputs, GRAD]))
    factors[VALUES_FACTOR] = [Level([style], weight) for style, weight in _VALUE_WEIGHTS.items()]
    if operator.family.draws:
        levels = [Level([style], weight) for style, weight in _POSITION_WEIGHTS.items()]
        factors[POSITIONS_FACTOR] = levels
    factors[PROPORTION_FACTOR] = list(_proportion_levels(operator))
    return factors


def extents_by_kind(operator: Operator) -> list[list[Variable]]:
    """Groups such as input and output channels. Fast paths like them equal, or in a ratio of 2."""
    kinds: dict[tuple[str, bool], list[Variable]] = {}
    for variable in operator.variables.values():
        if variable.is_extent:
            kinds.setdefault((variable.role, variable.per_axis), []).append(variable)
    return [variables for variables in kinds.values() if len(variables) > 1]


def _layout_levels(tensors: Sequence[str]) -> Iterator[Level]:
    yield Level([{}], weight=8)
    # One tensor at a time, as a kernel may make only some of them contiguous.
    for name in tensors:
        yield Level([{name: layout} for layout in LAYOUTS[1:]], weight=2.5 / len(tensors))
    # As a model in that memory format has them.
    channels_last = [dict.fromkeys(tensors, "channels_last"), {tensors[0]: "channels_last"}]
    yield Level(channels_last, weight=1.5)
    yield Level([None], weight=3.5)


def _proportion_levels(operator: Operator) -> Iterator[Level]:
    yield Level([None], weight=10)
    yield Level(["vectors"], weight=2)
    yield Level(["leanest"], weight=1.2)
    if extents_by_kind(operator):
        yield Level([1])
        yield Level([2])
        yield Level([0.5, 3, 4], weight=0.6)
        # No whole ratio, so that a scale has to be rounded.
        yield Level([1.3, 1.7, 2.4], weight=1.5)


def _levels(variable: Variable) -> Iterable[Level]:
    if variable.kind == "tensor":
        return [Level([False]), Level([True])]
    if not variable.is_integer:
        return _option_levels(variable)
    if not variable.is_extent:
        return _attribute_levels(variable)
    return _kernel_levels(variable.axes) if variable.role == "kernel" else _extent_levels(variable)


def _option_levels(variable: Variable) -> Iterator[Level]:
    if variable.is_setting:
        yield Level([None], weight=1.5)
    others = [option for option in variable.options if option != variable.default]
    groups = [[option] for option in others]
    if variable.kind == "float":
        # A float's samples differ in degree, not in kind.
        groups = [others[::2], others[1::2]]
    yield from (Level(group, is_unusual=variable.is_setting) for group in groups if group)


def _on_all_axes(axes: int, sizes: Iterable[int]) -> list[SizeVariant]:
    return [(Target(size),) * axes for size in sizes]


def _on_one_axis(
    axes: int, sizes: Iterable[int], elsewhere: Target | None = None
) -> list[SizeVariant]:
    return [
        tuple(Target(size) if axis == chosen else elsewhere for axis in range(axes))
        for size in sizes
        for chosen in range(axes)
    ]


def _all_different(axes: int, sizes: Iterable[int]) -> list[SizeVariant]:
    """These show a kernel that takes one axis's value for another's."""
    return list(permutations(map(Target, sizes), axes))


def _attribute_levels(variable: Variable) -> Iterator[Level]:
    axes = variable.axes
    least = variable.minimum
    unusual = partial(Level, is_unusual=True)
    yield Level([None], weight=3)
    if variable.default != least:
        yield unusual(_on_all_axes(axes, [least]), weight=0.7)
    yield unusual(_on_all_axes(axes, [least + 1]), weight=1.5)
    yield unusual(_on_all_axes(axes, range(least + 2, min(_WIDE_ATTRIBUTES)) or [least + 2]))
    if axes > 1:
        yield unusual(_on_one_axis(axes, [least + 1, least + 2], Target(least)), weight=0.8)
        yield unusual(_all_different(axes, range(least + 1, least + 4)), weight=0.8)
    wide = _on_one_axis(axes, _WIDE_ATTRIBUTES)
    if axes == 2:
        wide += _on_all_axes(axes, _WIDE_SQUARE_ATTRIBUTES)
    yield unusual(wide, weight=0.5, growth=1)


def _kernel_levels(axes: int) -> Iterator[Level]:
    # Libraries have paths of their own for 1 and 3, and an even kernel has no centre.
    yield Level(_on_all_axes(axes, [1]), weight=1.3)
    yield Level(_on_all_axes(axes, [2]))
    yield Level(_on_all_axes(axes, [3]), weight=2.5)
    medium = (4, 5, 6, 7) if axes < 3 else (4, 5)
    yield Level(_on_all_axes(axes, medium), weight=1.2, growth=int(axes > 1))
    if axes > 1:
        yield Level(_all_different(axes, (1, 2, 3, 5) if axes < 3 else (1, 2, 3, 4)), weight=2)
    wide = _on_one_axis(axes, _WIDE_KERNELS)
    if axes == 2:
        wide += _on_all_axes(axes, _WIDE_SQUARE_KERNELS)
    yield Level(wide, weight=0.8, growth=1)


def _extent_levels(variable: Variable) -> Iterator[Level]:
    axes = variable.axes
    is_batch = variable.role == "batch"
    smallest = max(variable.minimum, 1)
    # A single item or channel is common in practice, and a single pixel is not.
    weight_of_smallest = {"batch": 3, "channels": 2}.get(variable.role, 2.5 / axes)
    yield Level(_on_all_axes(axes, [smallest]), weight_of_smallest)
    if variable.minimum == 0:
        yield Level(_on_all_axes(axes, [0]), weight=0.5)
    # Counted in valid values, so that there are a few windows or groups whatever the rules ask.
    few = [Target(smallest, skip) for skip in ((1, 1, 2, 3, 4) if is_batch else range(1, 7))]
    yield Level(list(permutations(few, axes)), weight=6 if variable.role == "size" else 5)
    if axes > 1:
        yield Level([(target,) * axes for target in few], weight=1.2)
        yield Level(_on_one_axis(axes, [smallest]), weight=1.5)
        yield Level([tuple(map(Target, sizes)) for sizes in _AREAS[axes]], growth=3)
    # A variable with more axes has more variants to get through.
    emphasis = 0.7 if is_batch else axes**0.5
    for sizes, weight, growth in _SIZE_CLASSES:
        yield Level(_on_one_axis(axes, sizes), weight * emphasis, growth)

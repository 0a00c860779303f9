"""The choices that make up a case, derived from the spec. Each factor has a few levels that kernels treat alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import GRAD
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import Wish, axis_count, declared, is_extent, is_integer, options
from convspec.spec.model.operator import Operator

# The factors that are not a variable of the spec.
LAYOUT, VALUES, POSITIONS, PROPORTION = "(layout)", "(values)", "(positions)", "(proportion)"
MIXED = "mixed"
VECTORS, LEANEST = "vectors", "leanest"
"""All sizes are whole numbers of vectors; there are as few channels as can be, as in a depthwise layer."""

MOST_GROWTH = 4
"""What one case's levels may add up to: a few sizes of tens, two of a hundred, or one of thousands."""

_VALUE_WEIGHTS = {"integers": 3, "dense": 3, "positive": 1, "negative": 1, "sparse": 1, "tiny": 0.8, "huge": 0.8}
_POSITION_WEIGHTS = {"lattice": 4, "inside": 1, "around": 2, "edges": 2, "far": 1}
_RUNGS = (
    # Sizes, weight and growth: at and beside the widths of vectors, warps, tiles and chunks.
    ((8, 16, 32), 0.8, 1),
    ((7, 9, 12, 15, 17, 24, 31), 1.0, 1),
    ((64, 128, 256), 0.3, 2),
    ((33, 35, 48, 63, 65, 100, 127, 129), 0.9, 2),
    ((255, 257, 300, 513, 1025, 2049), 0.3, 3),
)
_AREAS = {
    2: ((8, 8), (16, 16), (17, 9), (9, 18), (14, 14), (32, 32), (33, 35), (19, 40), (37, 17), (64, 64), (66, 70)),
    3: ((8, 8, 8), (9, 7, 10), (5, 16, 16), (17, 9, 6), (4, 18, 33), (16, 16, 16)),
}


@dataclass(frozen=True, eq=False)
class Level:
    variants: Sequence[Any]
    """For an integer, each has a Wish for every axis, or None there for anything small."""
    weight: float = 1.0
    growth: int = 0
    is_unusual: bool = False
    """An attribute off its default, which would take a kernel off its fast path."""


Factors = dict[str, list[Level]]


@lru_cache(maxsize=256)
def factors_of(operator: Operator, keywords: frozenset[str]) -> Factors:
    """The simplest level of each comes first, so that Hypothesis shrinks towards it."""
    factors = {
        name: list(_levels(operator, name))
        for name in (*operator.spec.dimensions, *operator.keywords)
        if name in keywords or name in operator.spec.dimensions
    }
    tensors = [*operator.required_inputs, *(name for name in operator.optional_inputs if name in keywords), GRAD]
    factors[LAYOUT] = [
        Level([{}], 8),
        *(Level([{name: layout} for layout in LAYOUTS[1:]], 2.5 / len(tensors)) for name in tensors),
        Level([dict.fromkeys(tensors, "channels_last"), {tensors[0]: "channels_last"}], 1.5),
        Level([MIXED], 3.5),
    ]
    factors[VALUES] = [Level([style], weight) for style, weight in _VALUE_WEIGHTS.items()]
    if operator.family.draws:
        factors[POSITIONS] = [Level([style], weight) for style, weight in _POSITION_WEIGHTS.items()]
    factors[PROPORTION] = [Level([None], 10), Level([VECTORS], 2), Level([LEANEST], 1.2)]
    if siblings(operator):
        factors[PROPORTION] += [Level([1], 1), Level([2], 1), Level([0.5, 3, 4], 0.6), Level([1.3, 1.7, 2.4], 1.5)]
    return factors


def domain_factors(domain: Domain) -> Factors:
    return factors_of(domain.operator, domain.keywords)


def siblings(operator: Operator) -> list[list[str]]:
    """Extents of one kind, such as input and output channels. Fast paths like them equal, or one twice the other."""
    kinds: dict[tuple[str, bool], list[str]] = {}
    for name in (*operator.spec.dimensions, *operator.spec.attributes):
        if is_integer(operator, name) and is_extent(operator, name):
            kinds.setdefault((declared(operator, name).role, declared(operator, name).per_axis), []).append(name)
    return [names for names in kinds.values() if len(names) > 1]


def _levels(operator: Operator, name: str) -> Iterator[Level]:
    if name in operator.spec.inputs:
        return iter([Level([False]), Level([True])])
    if not is_integer(operator, name):
        return _option_levels(operator, name)
    count, variable = axis_count(operator, name), declared(operator, name)
    if not is_extent(operator, name):
        return _attribute_levels(count, variable.min, variable.default)
    return _kernel_levels(count) if variable.role == "kernel" else _extent_levels(count, variable.min, variable.role)


def _option_levels(operator: Operator, name: str) -> Iterator[Level]:
    default = declared(operator, name).default
    others = [value for value in options(operator, name) if value != default]
    if default is not None:
        yield Level([None], 1.5)
    # A float's samples differ in degree, not in kind.
    groups = [others[::2], others[1::2]] if declared(operator, name).type == "float" else [[v] for v in others]
    yield from (Level(group, is_unusual=default is not None) for group in groups if group)


def _on_all(count: int, sizes: Sequence[int]) -> list[tuple[Wish, ...]]:
    return [(Wish(size),) * count for size in sizes]


def _on_one(count: int, sizes: Sequence[int], elsewhere: Wish | None) -> list[tuple[Wish | None, ...]]:
    return [
        tuple(Wish(size) if axis == chosen else elsewhere for axis in range(count))
        for size in sizes
        for chosen in range(count)
    ]


def _distinct(count: int, sizes: Sequence[int]) -> list[tuple[Wish, ...]]:
    return list(permutations(map(Wish, sizes), count))


def _attribute_levels(count: int, least: int, default: Any) -> Iterator[Level]:
    yield Level([None], 3)
    if default != least:
        yield Level(_on_all(count, [least]), 0.7, is_unusual=True)
    yield Level(_on_all(count, [least + 1]), 1.5, is_unusual=True)
    yield Level(_on_all(count, range(least + 2, 5) or [least + 2]), 1, is_unusual=True)
    if count > 1:
        yield Level(_on_one(count, [least + 1, least + 2], Wish(least)), 0.8, is_unusual=True)
        yield Level(_distinct(count, range(least + 1, least + 4)), 0.8, is_unusual=True)
    wide = [*_on_one(count, (5, 6, 8, 9, 16, 17, 33), None), *_on_all(count, (5, 8) if count == 2 else ())]
    yield Level(wide, 0.5, 1, is_unusual=True)


def _kernel_levels(count: int) -> Iterator[Level]:
    yield Level(_on_all(count, [1]), 1.3)
    yield Level(_on_all(count, [2]))
    yield Level(_on_all(count, [3]), 2.5)
    yield Level(_on_all(count, (4, 5, 6, 7) if count < 3 else (4, 5)), 1.2, int(count > 1))
    if count > 1:
        yield Level(_distinct(count, (1, 2, 3, 4) if count > 2 else (1, 2, 3, 5)), 2)
    wide = [*_on_one(count, (7, 8, 9, 11, 16, 17, 32, 33), None), *_on_all(count, (8, 9, 11) if count == 2 else ())]
    yield Level(wide, 0.8, 1)


def _extent_levels(count: int, least: int, role: str) -> Iterator[Level]:
    smallest = Wish(max(least, 1))
    yield Level([(smallest,) * count], {"batch": 3, "channels": 2}.get(role, 2.5 / count))
    if least == 0:
        yield Level(_on_all(count, [0]), 0.5)
    few = [smallest._replace(skip=skip) for skip in {"batch": (1, 1, 2, 3, 4)}.get(role, (1, 2, 3, 4, 5, 6))]
    yield Level(list(permutations(few, count)), 5 if role != "size" else 6)
    if count > 1:
        yield Level([(wish,) * count for wish in few], 1.2)
        yield Level(_on_one(count, [smallest.at_least], None), 1.5)
        yield Level([tuple(map(Wish, sizes)) for sizes in _AREAS[count]], 1, 3)
    for sizes, weight, growth in _RUNGS:
        yield Level(_on_one(count, sizes, None), weight * (0.7 if role == "batch" else count**0.5), growth)

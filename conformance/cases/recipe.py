"""All the choices behind a case. Its tensors are a pure function of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from zlib import crc32

import numpy as np

from convspec.conformance.cases.case import Case, Demand
from convspec.conformance.cases.random_data import (
    PositionStyle,
    ValueStyle,
    extreme_values,
    random_positions,
    random_values,
    random_whole_numbers,
    with_some_infinite,
)
from convspec.conformance.cases.sharp_data import SeededData, sharp_densities
from convspec.conformance.cases.tiling import distinct_items_for, part_of
from convspec.conformance.worker.protocol import Usage
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.data import run_draw_formula
from convspec.spec.language.values import Value, per_axis
from convspec.spec.limits import check_size
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import SUMS, TRANSFORMS, Array, Precision
from convspec.spec.numerics.real import Number
from convspec.spec.numerics.shapes import Shape, shape_of

# Past any absolute tolerance, and past any finite stand-in for infinity.
_EXPONENTS = {"tiny": (-24, -14, -8), "huge": (3, 18, 34)}
_FLOAT16_EXPONENTS = {"tiny": (-3, -1), "huge": (0, 2)}
# A product of one element from each tensor stays below 2^80. That leaves float32 a factor of 2^48
# for long sums and for a kernel's own factors, such as the length of an axis.
_EXPONENT_TOTAL = 80
# Transforms amplify, and float16 would overflow in most long sums. This keeps small integers
# within 0.5.
_TRANSFORM_HEADROOM = 8
# Of the huge tensors that are only compared, those that reach to the end of their type's range.
_EXTREME_SHARE = 0.6
# Positions on the lattice are multiples of 1/64, which makes any float arithmetic on them exact, so
# that jumps and ties can be judged.
_LATTICE_STEPS = 64
_ORDINARY_STYLES = ("integers", "dense", "positive", "negative")
_EXACT = Precision("exact", "float64", 53, 0.0)


@dataclass(frozen=True)
class Recipe:
    call: Call
    values: ValueStyle = "integers"
    positions: PositionStyle = "lattice"
    seed: int = 0
    layouts: Mapping[str, str] = field(default_factory=dict)
    redrawn: tuple[str, ...] = ()
    """Each mention of a tensor gives it new elements, and leaves the others as they were."""
    backward_first: bool = False
    demand: Demand = "conform"
    frozen: frozenset[str] = frozenset()
    usage: Usage | None = None
    is_crowded: bool = False
    """Drawn indices mostly agree."""
    is_tiled: bool = False
    """A few items repeat along each dimension that is long enough, and allows it."""

    def build(self, precision: Precision) -> Case:
        distinct_items = distinct_items_for(self.call) if self.is_tiled else {}
        part = part_of(self.call, distinct_items)
        sources = self._sources(part, precision) if self.values == "sharp" else {}
        return Case(
            self.call,
            precision,
            self._tensors(part, sources, precision),
            self.layouts,
            self.backward_first,
            self.demand,
            frozen=self.frozen,
            usage=self.usage,
            distinct_items=distinct_items,
            order=self._seed_of("order") if distinct_items else 0,
            sources=sources,
        )

    def _seed_of(self, tensor: str) -> int:
        return crc32(f"{self.seed} {self.redrawn.count(tensor)} {tensor}".encode())

    def _sources(self, part: Call, precision: Precision) -> dict[str, SeededData]:
        densities, is_whole = sharp_densities(self.call, precision)
        sources = {}
        for name in (*self.call.given.difference(part.operator.family.draws), GRAD):
            density = densities.get(name, 1)
            sources[name] = SeededData(self._seed_of(name), part.shape(name), density, is_whole)
        return sources

    def _tensors(
        self, part: Call, sources: Mapping[str, SeededData], precision: Precision
    ) -> dict[str, Array]:
        operator = self.call.operator
        tensors: dict[str, Array] = {}
        exponent_left = _EXPONENT_TOTAL
        for name in (*(name for name in operator.spec.inputs if name in self.call.given), GRAD):
            rng = np.random.default_rng(self._seed_of(name))
            shape = part.shape(name)
            is_ordinal = operator.is_ordinal(name)
            if name in operator.family.draws:
                values = self._drawn(part, name, tensors, rng, precision)
            elif self.values == "huge" and is_ordinal and rng.random() < _EXTREME_SHARE:
                values = extreme_values(shape, rng, precision)
            elif name in sources:
                values = sources[name].values() / self._headroom(precision)
            else:
                values = random_values(self._style(precision), shape, rng)
                exponent = min(self._exponent(rng, precision), exponent_left)
                exponent_left -= exponent
                values *= 2.0**exponent / self._headroom(precision)
            if self.layouts.get(name) == "broadcast" and operator.family.may_repeat_rows(name):
                values = np.broadcast_to(values[:1], shape)
            if self.values == "infinite" and is_ordinal:
                tensors[name] = with_some_infinite(operator.stored(name, values, precision), rng)
            else:
                tensors[name] = operator.stored(name, values, precision)
        return tensors

    def _style(self, precision: Precision) -> ValueStyle:
        # Long sums of signs stay exact in 16 bits, so a lost term shows even where sums are
        # declared to be rounded. Half of the ordinary cases get them.
        if SUMS in precision.low and self.values in _ORDINARY_STYLES and self.seed % 2:
            return "signs"
        return self.values

    def _exponent(self, rng: np.random.Generator, precision: Precision) -> int:
        exponents = _FLOAT16_EXPONENTS if precision.name == "float16" else _EXPONENTS
        return int(rng.choice(exponents[self.values])) if self.values in exponents else 0

    def _headroom(self, precision: Precision) -> int:
        may_overflow = precision.name == "float16" and TRANSFORMS in precision.low
        return _TRANSFORM_HEADROOM if may_overflow and self.values != "tiny" else 1

    def _drawn(
        self,
        part: Call,
        name: str,
        earlier: Mapping[str, Array],
        rng: np.random.Generator,
        precision: Precision,
    ) -> Array:
        """The values that the spec's `draw` formula gives."""
        is_integer = self.call.operator.holds_integers(name)
        positions = partial(random_positions, self.positions, rng, precision)
        held_in = _EXACT if is_integer else precision
        integers = partial(random_whole_numbers, rng, held_in, self.is_crowded)
        functions = {
            "random_position": partial(_for_each_index, positions),
            "random_integer": partial(_for_each_index, integers),
        }
        values = run_draw_formula(part, name, earlier, _EXACT, functions)
        if not is_integer:
            values = np.clip(values, -precision.farthest, precision.farthest)
        if self.positions == "lattice":
            values = np.rint(values * _LATTICE_STEPS) / _LATTICE_STEPS
        return values


def _for_each_index(draw: Callable[[int, Shape], Array], limit: Value, *indices: Number) -> Value:
    shape = shape_of(*indices)
    check_size(shape)
    return per_axis(lambda length: draw(length, shape), limit)

"""Fills a call's tensors from a seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from convspec.conformance.cases.case import GRAD, Case, Demand
from convspec.conformance.worker.protocol import Usage
from convspec.spec.evaluation.evaluation import Evaluation
from convspec.spec.language.functions import per_axis
from convspec.spec.limits import check_size
from convspec.spec.model.operator import Call
from convspec.spec.numerics.contraction import Shape, shape_of
from convspec.spec.numerics.precision import SUMS, TRANSFORMS, Array, Precision
from convspec.spec.numerics.real import Value

_LARGEST_JUDGED = 1e45
_ORDINARY_STYLES = ("integers", "dense", "positive", "negative")
# Past any absolute tolerance, and past any finite stand-in for infinity. The second of each is for float16.
_EXPONENTS = {"tiny": ((-24, -14, -8), (-3, -1)), "huge": ((3, 18, 34), (0, 2))}
# A product of one element from each tensor stays below 2^80. That leaves float32 a factor of 2^48 for long sums and
# for a kernel's own factors, such as the length of an axis.
_EXPONENT_TOTAL = 80
# Transforms amplify, and float16 would overflow in most long sums. This keeps small integers within 0.5.
_TRANSFORM_HEADROOM = 8


@dataclass(frozen=True)
class Recipe:
    """All the choices behind a case. The elements follow from the seed."""

    call: Call
    values: str = "integers"
    positions: str = "lattice"
    seed: int = 0
    layouts: Mapping[str, str] = field(default_factory=dict)
    redrawn: tuple[str, ...] = ()
    """Each mention of a tensor gives it new elements, and leaves the others as they were."""
    backward_first: bool = False
    demand: Demand = "conform"
    frozen: frozenset[str] = frozenset()
    usage: Usage | None = None

    def build(self, precision: Precision) -> Case:
        family = self.call.operator.family
        shapes = {name: self.call.shapes[name] for name in family.spec.inputs if name in self.call.given}
        shapes[GRAD] = self.call.shapes[family.differentiated]
        tensors: dict[str, Array] = {}
        headroom = _EXPONENT_TOTAL
        # Long sums of signs stay exact in 16 bits, so a lost term shows even where sums are declared to be rounded.
        style = "signs" if self.values in _ORDINARY_STYLES and SUMS in precision.low and self.seed % 2 else self.values
        for name, shape in shapes.items():
            rng = np.random.default_rng([self.seed, self.redrawn.count(name), *name.encode()])
            if name in family.draws:
                values = self._drawn(name, tensors, rng, precision)
            elif self.values == "huge" and name != GRAD and family.spec.inputs[name].ordinal and rng.random() < 0.6:
                # Below any finite stand-in for the lowest value.
                values = rng.uniform(-1, rng.choice([-0.5, 1]), shape) * 0.99 * min(precision.largest, _LARGEST_JUDGED)
            else:
                values = _values(style, shape, rng)
                if self.values in _EXPONENTS:
                    exponent = min(rng.choice(_EXPONENTS[self.values][precision.name == "float16"]), headroom)
                    headroom -= exponent
                    values *= 2.0**exponent
                if precision.name == "float16" and TRANSFORMS in precision.low and self.values != "tiny":
                    values /= _TRANSFORM_HEADROOM
            if self.layouts.get(name) == "broadcast" and family.may_repeat_rows(name):
                values = np.broadcast_to(values[:1], shape)
            is_integer = name != GRAD and family.spec.inputs[name].type == "int"
            tensors[name] = values.astype(np.int64) if is_integer else precision.round(values)
            if self.values == "infinite" and name != GRAD and family.spec.inputs[name].ordinal:
                tensors[name][values < rng.choice([-2, 1, 3, 5])] = -np.inf
                tensors[name][values > rng.choice([3, 5])] = np.inf
        return Case(
            self.call,
            precision,
            tensors,
            self.layouts,
            self.backward_first,
            self.demand,
            frozen=self.frozen,
            usage=self.usage,
        )

    def _drawn(self, name: str, earlier: Mapping[str, Array], rng: np.random.Generator, precision: Precision) -> Array:
        is_integer = self.call.operator.spec.inputs[name].type == "int"

        def for_each_index(draw: partial[Array]) -> partial[Value]:
            def function(limit: Value, *indices: Value) -> Value:
                check_size(shape := shape_of(*indices))
                return per_axis(lambda length: draw(length, shape), limit)

            return partial(function)

        values = Evaluation(self.call, earlier, EXACT).draw(
            name,
            {
                "random_position": for_each_index(partial(_positions, self.positions, rng, precision)),
                "random_integer": for_each_index(partial(_whole_numbers, rng, EXACT if is_integer else precision)),
            },
        )
        if not is_integer:
            values = np.clip(values, -precision.farthest, precision.farthest)
        # Dyadic values make any float arithmetic exact, so that jumps and ties can be judged.
        return np.rint(values * 64) / 64 if self.positions == "lattice" else values


EXACT = Precision("exact", "float64", 53, 0.0)


def _values(style: str, shape: Shape, rng: np.random.Generator) -> Array:
    if style == "ones":
        return np.ones(shape)
    if style == "signs":
        return rng.integers(-1, 2, shape).astype(float)
    if style in ("integers", "infinite"):
        return rng.integers(-4, 5, shape).astype(float)
    if style in ("positive", "negative"):
        # Same-sign sums leave a narrow accumulator no cancellation to hide behind.
        return rng.uniform(0.5, 1, shape) * (1 if style == "positive" else -1)
    values = rng.uniform(-1, 1, shape)
    if style == "sparse" and values.size and rng.random() < 0.6:
        # Few non-zero terms make a sum short whatever the shape, which exposes rounded operands.
        values *= rng.random(shape) < max(shape[0], 2) / values.size
    return values


def _whole_numbers(rng: np.random.Generator, precision: Precision, stop: int, shape: Shape) -> Array:
    """Integers below `stop`. They may be stored as floats, so they are rounded down to what the dtype holds."""
    drawn = rng.integers(0, min(stop, int(min(precision.largest, 2**53))), shape)
    if stop <= 2**precision.bits:
        return drawn
    spare_bits = np.maximum(np.frexp(drawn)[1] - precision.bits, 0)
    return np.asarray(drawn >> spare_bits << spare_bits)


def _pick(rng: np.random.Generator, options: list[float], shape: Shape) -> Array:
    """Several times quicker than `rng.choice` on small shapes."""
    return np.asarray(np.array(options)[(rng.random(shape) * len(options)).astype(int)])


def _edges(rng: np.random.Generator, length: int, shape: Shape) -> Array:
    return _pick(rng, [-1, -0.5, 0, length - 1, length - 0.5, length], shape)


def _positions(style: str, rng: np.random.Generator, precision: Precision, length: int, shape: Shape) -> Array:
    """Positions in pixels along an axis whose pixel centres are 0 to length - 1."""
    if style == "inside":
        return rng.uniform(0, length - 1, shape) if length > 1 else rng.uniform(-0.5, 0.5, shape)
    # Mostly near the image, so that a sample in three dimensions still reads something.
    reach = _pick(rng, [0.75] * 7 + [1.5] * 2 + [2 * length + 1], shape)
    around = rng.random(shape) * (length - 1 + 2 * reach) - reach
    if style == "lattice":
        steps = _pick(rng, [1, 2, 2, 4], shape)
        return np.where(rng.random(shape) < 0.12, _edges(rng, length, shape), np.rint(around * steps) / steps)
    if style == "edges":
        beside = _pick(rng, [0, 0, -1, 1], shape) * 2.0 ** -rng.integers(2, 14, shape)
        return np.asarray(np.where(rng.random(shape) < 0.6, _edges(rng, length, shape) + beside, around))
    if style == "far":
        signs = _pick(rng, [-1, 1], shape)
        distances = 2.0 ** rng.uniform(3, rng.choice([12, 40, 70]), shape)
        far = signs * np.minimum(distances, precision.farthest)
        return np.where(rng.random(shape) < 0.2, far, around)
    return np.asarray(around)

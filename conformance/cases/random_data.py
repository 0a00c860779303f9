"""The styles of random data. docs/verdict.md says what each is good at showing."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.shapes import Shape

ValueStyle = Literal[
    "ones",
    "signs",
    "integers",
    "infinite",
    "dense",
    "positive",
    "negative",
    "sparse",
    "tiny",
    "huge",
    "sharp",
]
PositionStyle = Literal["lattice", "inside", "between", "around", "edges", "far"]

# Small enough that ties are common and counterexamples readable.
_LARGEST_INTEGER = 4
# Integers below one of the first and above one of the second become infinite: from a few to all.
_NEGATIVE_INFINITY_BELOW = [-2, 1, 3, 5]
_POSITIVE_INFINITY_ABOVE = [3, 5]
# Some tensors of a sparse case stay dense, or nearly every product would be 0.
_SPARSE_SHARE = 0.6
# Past float32's range, yet short of where the bounds' own arithmetic gives up.
_LARGEST_JUDGED = 1e45
# How many pixels beyond the image a position may lie. Nine in ten stay near it, so that a sample in
# three dimensions still reads something.
_NEAR_REACHES = [0.75] * 7 + [1.5] * 2
# Whole, half and quarter pixels.
_LATTICE_DIVISIONS = [1, 2, 2, 4]
# The share of a tensor's positions that each style moves to an edge, or far away. The rest stay
# ordinary, so that the result is not all padding.
_LATTICE_EDGE_SHARE = 0.12
_EDGE_SHARE = 0.6
_FAR_SHARE = 0.2
# A position beside an edge is from 2^-2 to 2^-13 pixels off it, which float32 still tells apart.
_BESIDE_EDGE_EXPONENTS = (2, 14)
# Far positions start at 2^3, and end within float16, past int32 or past int64.
_NEAREST_FAR_EXPONENT = 3
_FARTHEST_EXPONENTS = [12, 40, 70]
# Between pixels, a position is at least this far from either. Rounding then leaves no doubt which
# pixels it reads, which saves the spec more than half of its work.
_CLEAR_OF_A_PIXEL = 1 / 8
# The chance that one of a crowded case's draws is crowded, and how many of its values then agree.
_CROWDED_DRAWS = 0.7
_CROWD_SHARES = [0.5, 0.9, 1.0]


def random_values(style: ValueStyle, shape: Shape, rng: np.random.Generator) -> Array:
    if style == "ones":
        return np.ones(shape)
    if style == "signs":
        return rng.integers(-1, 2, shape).astype(float)
    if style in ("integers", "infinite"):
        return rng.integers(-_LARGEST_INTEGER, _LARGEST_INTEGER + 1, shape).astype(float)
    if style in ("positive", "negative"):
        # Same-sign sums leave a narrow accumulator no cancellation to hide behind.
        return rng.uniform(0.5, 1, shape) * (1 if style == "positive" else -1)
    values = rng.uniform(-1, 1, shape)
    if style == "sparse" and values.size and rng.random() < _SPARSE_SHARE:
        # About one element a row makes a sum short whatever the shape, which exposes rounded
        # operands.
        values *= rng.random(shape) < max(shape[0], 2) / values.size
    return values


def extreme_values(shape: Shape, rng: np.random.Generator, precision: Precision) -> Array:
    """Below any finite stand-in for the lowest value. In half of the tensors, all of them are."""
    highest = rng.choice([-0.5, 1])
    return rng.uniform(-1, highest, shape) * 0.99 * min(precision.largest, _LARGEST_JUDGED)


def with_some_infinite(integers: Array, rng: np.random.Generator) -> Array:
    values = integers.copy()
    values[integers < rng.choice(_NEGATIVE_INFINITY_BELOW)] = -np.inf
    values[integers > rng.choice(_POSITIVE_INFINITY_ABOVE)] = np.inf
    return values


def random_whole_numbers(
    rng: np.random.Generator, precision: Precision, is_crowded: bool, stop: int, shape: Shape
) -> Array:
    """Integers below `stop`, rounded down to what the dtype holds, as they may be stored in it.

    In a crowded draw most are equal, as the edges into a hub are, or the boxes on one image.
    """
    drawn = rng.integers(0, min(stop, int(min(precision.largest, 2**53))), shape)
    if is_crowded and drawn.size and rng.random() < _CROWDED_DRAWS:
        drawn = np.where(rng.random(shape) < rng.choice(_CROWD_SHARES), drawn.flat[0], drawn)
    if stop <= 2**precision.bits:
        return drawn
    spare_bits = np.maximum(np.frexp(drawn)[1] - precision.bits, 0)
    return np.asarray(drawn >> spare_bits << spare_bits)


def random_positions(
    style: PositionStyle, rng: np.random.Generator, precision: Precision, length: int, shape: Shape
) -> Array:
    """Positions in pixels along an axis whose pixel centres are 0 to length - 1."""

    def pick(options: Sequence[float]) -> Array:
        # Several times quicker than `rng.choice` on small shapes.
        return np.asarray(np.array(options)[(rng.random(shape) * len(options)).astype(int)])

    def chance(share: float) -> Array:
        return rng.random(shape) < share

    if style == "inside":
        return rng.uniform(0, length - 1, shape) if length > 1 else rng.uniform(-0.5, 0.5, shape)
    if style == "between":
        # From the pixel before the first, so that the borders are read too.
        pixels = rng.integers(-1, length, shape)
        return pixels + rng.uniform(_CLEAR_OF_A_PIXEL, 1 - _CLEAR_OF_A_PIXEL, shape)
    edges = [-1, -0.5, 0, length - 1, length - 0.5, length]
    # The farthest reach takes in a second reflection.
    reach = pick([*_NEAR_REACHES, 2 * length + 1])
    around: Array = rng.random(shape) * (length - 1 + 2 * reach) - reach
    if style == "lattice":
        steps = pick(_LATTICE_DIVISIONS)
        return np.where(chance(_LATTICE_EDGE_SHARE), pick(edges), np.rint(around * steps) / steps)
    if style == "edges":
        beside = pick([0, 0, -1, 1]) * 2.0 ** -rng.integers(*_BESIDE_EDGE_EXPONENTS, shape)
        return np.where(chance(_EDGE_SHARE), pick(edges) + beside, around)
    if style == "far":
        signs = pick([-1, 1])
        exponents = rng.uniform(_NEAREST_FAR_EXPONENT, rng.choice(_FARTHEST_EXPONENTS), shape)
        far = signs * np.minimum(2.0**exponents, precision.farthest)
        return np.where(chance(_FAR_SHARE), far, around)
    return np.asarray(around)

"""The shapes of numbers. Index axes are numbered -1, -2, ... from the innermost."""

from functools import lru_cache
from math import prod

import numpy as np

from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number, Real

Shape = tuple[int, ...]
Lengths = int | tuple[int, ...]
"""One length, or one for each spatial axis."""


def each_length(lengths: Lengths) -> tuple[int, ...]:
    return lengths if isinstance(lengths, tuple) else (lengths,)


def shape_of(*numbers: Number) -> Shape:
    """The shape that the numbers and their radii broadcast to."""
    shapes = []
    for number in numbers:
        if type(number) is Real:
            shapes += [
                getattr(number.value, "shape", ()),
                getattr(number.error, "shape", ()),
                getattr(number.slack, "shape", ()),
            ]
        else:
            shapes.append(getattr(number, "shape", ()))
    return broadcast_shapes(*shapes)


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    # Several times quicker than NumPy's, which also refuses sizes that overflow.
    sizes = [1] * max(map(len, shapes), default=0)
    for shape in set(shapes):
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1:
                sizes[axis] = size
    return tuple(sizes)


def expanded(values: Array, shape: Shape) -> Array:
    """As `np.broadcast_to`, which takes ten times as long where only axes of length 1 are added."""
    values = np.asarray(values)
    if values.size == prod(shape) > 0:
        return values.reshape(shape)
    return np.broadcast_to(values, shape)


def axes_of(*numbers: Number) -> set[int]:
    """The index axes along which any of the numbers varies."""
    shape = shape_of(*numbers)
    return {axis for axis, size in enumerate(shape, -len(shape)) if size != 1}

"""What a formula can evaluate to. The language is dynamically typed, as Python is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.real import Number
from convspec.spec.numerics.tensor import Plane, Tensor


@dataclass(frozen=True)
class TensorFacts:
    """What a condition may know about a tensor."""

    shape: "tuple[Value, ...]"
    given: bool = True
    layout: str = "contiguous"
    largest: float = 0.0
    """The largest absolute value in it."""
    is_row_major: bool | None = None
    """None leaves it to the layout's name."""

    @property
    def row_major(self) -> bool:
        return self.layout == "contiguous" if self.is_row_major is None else self.is_row_major


type Value = Number | str | slice | Tensor | Plane | TensorFacts | tuple[Value, ...]
"""A tuple holds one value for each spatial axis."""

Scope = Mapping[str, Value]

Function = Callable[..., Value]
"""It raises TypeError or ValueError on arguments that do not fit, and the formula is blamed."""


def as_number(value: Value) -> Number:
    if isinstance(value, tuple):
        raise TypeError("a per-axis value cannot stand here; combine it with prod() or sum()")
    if isinstance(value, (str, slice, Tensor, Plane, TensorFacts)):
        raise TypeError("only a number can stand here")
    return value


def as_tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError("only a tensor can stand here")
    return value


def components(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def numbers_in(value: Value) -> tuple[Number, ...]:
    return tuple(map(as_number, components(value)))


def per_axis(function: Function, *arguments: Value) -> Value:
    """Applies `function` to each spatial axis in turn if any argument is per-axis.

    >>> per_axis(lambda a, b: a + b, (1, 2), 10)
    (11, 12)
    """
    length = None
    for argument in arguments:
        if type(argument) is tuple:
            if length is not None and length != len(argument):
                raise ValueError(
                    f"per-axis values of different lengths meet: {length} and {len(argument)}"
                )
            length = len(argument)
    if length is None:
        return function(*arguments)
    columns = [part if type(part) is tuple else (part,) * length for part in arguments]
    return tuple(map(function, *columns))


def per_axis_pair(function: Function, left: Value, right: Value) -> Value:
    """As `per_axis`, in half the time. Most of what a formula does is on two values."""
    if type(left) is not tuple:
        if type(right) is not tuple:
            return function(left, right)
        return tuple([function(left, part) for part in right])
    if type(right) is not tuple:
        return tuple([function(part, right) for part in left])
    if len(left) == len(right):
        return tuple(map(function, left, right))
    return per_axis(function, left, right)


def on_every_axis(condition: Value) -> Number:
    return reduce(arithmetic.logical_and, numbers_in(condition))


def is_decided(condition: Value) -> bool:
    """Whether a condition is the same for every index, so that only one branch is evaluated."""
    if isinstance(condition, np.ndarray):
        return condition.ndim == 0
    return isinstance(condition, (int, np.generic))


def elements_of(*values: Value) -> list[Value]:
    """Whole tensors as flat arrays, so that they can be compared. Other values stay as they are."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        return list(values)
    if len({tensor.shape for tensor in tensors}) > 1:
        shapes = " and ".join(str(tensor.shape) for tensor in tensors)
        raise ValueError(f"tensors of shapes {shapes} are compared")
    return [tensor.total for tensor in tensors]

"""The functions that formulas may call."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from convspec.spec.numerics import arithmetic, special
from convspec.spec.numerics.arithmetic import Arithmetic
from convspec.spec.numerics.real import Value

Function = Callable[..., Value]

LOOP_FUNCTIONS = ("range", "taps")
"""What `for` may loop over."""
STATEMENT_FUNCTIONS = ("step", "share", "zeros")
"""Functions that the statement interpreter provides."""
ROUNDING_FUNCTIONS = ("ceil", "floor", "round_away", "round_even")
DRAW_FUNCTIONS = ("random_position", "random_integer")
"""Functions that the case builder provides to `draw` formulas."""


def per_axis(function: Function, *arguments: Value) -> Value:
    """Applies `function` to each spatial axis in turn if any argument is per-axis.

    >>> per_axis(operator.add, (1, 2), 10)
    (11, 12)
    """
    length = -1
    for argument in arguments:
        if type(argument) is tuple:
            if 0 <= length != len(argument):
                raise ValueError(f"per-axis values of different lengths meet: {length} and {len(argument)}")
            length = len(argument)
    if length < 0:
        return function(*arguments)
    return tuple(map(function, *[part if type(part) is tuple else (part,) * length for part in arguments]))


def components(value: Value) -> tuple[Value, ...]:
    return value if type(value) is tuple else (value,)


def on_every_axis(condition: Value) -> Value:
    return reduce(arithmetic.logical_and, components(condition))


def _round_half_away(values: Any) -> Any:
    whole = np.trunc(values)
    return whole + np.trunc(2 * (values - whole))


@cache
def standard_functions(numbers: Arithmetic) -> Mapping[str, Function]:
    def across_axes(combine: Function, start: Value) -> Function:
        return lambda value: reduce(combine, components(value) or (start,))

    def extreme(pick: Function) -> Function:
        def function(first: Value, *rest: Value) -> Value:
            return reduce(partial(per_axis, pick), rest, first) if rest else reduce(pick, components(first))

        return function

    def clamp(value: Value, low: Value, high: Value) -> Value:
        return arithmetic.minimum(arithmetic.maximum(value, low), high)

    def inside(index: Value, length: Value) -> Value:
        above = per_axis(partial(arithmetic.compare, operator.ge), index, 0)
        below = per_axis(partial(arithmetic.compare, operator.lt), index, length)
        return on_every_axis(components(above) + components(below))

    def flat(index: tuple[Value, ...], lengths: tuple[Value, ...]) -> Value:
        position = 0
        for part, length in zip(index, lengths, strict=True):
            position = numbers.add(numbers.multiply(position, length), part)
        return position

    def unflat(position: Value, lengths: tuple[Value, ...]) -> Value:
        parts = []
        for length in reversed(lengths):
            parts.append(numbers.modulo(position, length))
            position = numbers.floor_divide(position, length)
        return tuple(reversed(parts))

    multiply_axes = across_axes(numbers.multiply, 1)
    elementwise: dict[str, Function] = {
        "abs": arithmetic.absolute,
        "ceil": partial(arithmetic.to_whole, np.ceil),
        "clamp": clamp,
        "coordinate": numbers.coordinate,
        "cos": partial(special.wave, np.cos, numbers.unit),
        "legendre": partial(special.legendre, numbers.unit),
        "sin": partial(special.wave, np.sin, numbers.unit),
        "sqrt": partial(special.square_root, numbers.unit),
        "unjudged": special.unjudged,
        "floor": partial(arithmetic.to_whole, np.floor),
        "round_away": partial(arithmetic.to_whole, _round_half_away),
        "round_even": partial(arithmetic.to_whole, np.rint),
    }
    return {name: partial(per_axis, function) for name, function in elementwise.items()} | {
        "all": on_every_axis,
        "any": across_axes(arithmetic.logical_or, False),
        "flat": flat,
        "unflat": unflat,
        "inside": inside,
        "max": extreme(arithmetic.maximum),
        "min": extreme(arithmetic.minimum),
        "others": lambda value: tuple(multiply_axes(value[:axis] + value[axis + 1 :]) for axis in range(len(value))),
        "prod": multiply_axes,
        "sum": across_axes(numbers.add, 0),
    }

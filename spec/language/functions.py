"""The functions that formulas may call. To add one, add a line to a table here."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce
from inspect import signature

import numpy as np

from convspec.spec.language.values import Function, Value, components, on_every_axis, per_axis
from convspec.spec.numerics import arithmetic, special
from convspec.spec.numerics.arithmetic import Arithmetic, Rounding
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number

LOOP_FUNCTIONS = ("range", "taps")
"""What `for` may loop over."""
STATEMENT_FUNCTIONS = ("step", "share", "zeros")
"""These need the state of a running formula, so interpreter.py provides them."""
DRAW_FUNCTIONS = ("random_position", "random_integer")
"""These need random numbers, so whoever runs a `draw` formula provides them."""
DATA_FACTS = ("layout", "largest", "row_major")
"""What is known of a tensor only once a case is built."""


def _round_half_away(values: Array) -> Array:
    whole = np.trunc(values)
    rounded: Array = whole + np.trunc(2 * (values - whole))
    return rounded


ROUNDING_FUNCTIONS: dict[str, Rounding] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_away": _round_half_away,
    "round_even": np.rint,
}


def _elementwise_functions(numbers: Arithmetic) -> dict[str, Function]:
    """Each takes numbers, and is applied to every axis of a per-axis value.

    One that rounds must return a Real with its error bound, and belongs in numerics/special.py.
    Each must take complex values too, because `lint` differentiates formulas by a complex step.
    """
    roundings = {
        name: partial(arithmetic.to_whole, rounding)
        for name, rounding in ROUNDING_FUNCTIONS.items()
    }
    return {
        "abs": arithmetic.absolute,
        "clamp": _clamp,
        "coordinate": numbers.coordinate,
        "cos": partial(special.wave, np.cos, numbers.unit),
        "legendre": partial(special.legendre, numbers.unit),
        "sin": partial(special.wave, np.sin, numbers.unit),
        "sqrt": partial(special.square_root, numbers.unit),
        "unjudged": special.unjudged,
        **roundings,
    }


def _functions_across_axes(numbers: Arithmetic) -> dict[str, Function]:
    """Each takes per-axis values whole."""
    return {
        "all": on_every_axis,
        "any": partial(_fold, arithmetic.logical_or, False),
        "flat": partial(_flat, numbers),
        "inside": _inside,
        "max": partial(_extreme, arithmetic.maximum),
        "min": partial(_extreme, arithmetic.minimum),
        "others": partial(_product_of_others, numbers),
        "prod": partial(_fold, numbers.multiply, 1),
        "sum": partial(_fold, numbers.add, 0),
        "unflat": partial(_unflat, numbers),
    }


@cache
def standard_functions(numbers: Arithmetic) -> Mapping[str, Function]:
    functions = _functions_across_axes(numbers)
    for name, function in _elementwise_functions(numbers).items():
        functions[name] = partial(per_axis, function)
    for fact in ("given", *DATA_FACTS):
        functions[fact] = operator.attrgetter(fact)
    return functions


@cache
def takes(name: str, count: int) -> bool:
    """False if this is a standard function, and cannot be called with so many arguments."""
    numbers = Arithmetic()
    function = (_functions_across_axes(numbers) | _elementwise_functions(numbers)).get(name)
    try:
        if function:
            signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _clamp(number: Number, low: Number, high: Number) -> Number:
    return arithmetic.minimum(arithmetic.maximum(number, low), high)


def _fold(combine: Function, if_empty: Value, value: Value) -> Value:
    return reduce(combine, components(value) or (if_empty,))


def _extreme(pick: Function, first: Value, *rest: Value) -> Value:
    """Of several values on each axis, or of one value's axes."""
    if rest:
        return reduce(partial(per_axis, pick), rest, first)
    return reduce(pick, components(first))


def _inside(index: Value, length: Value) -> Number:
    above = per_axis(partial(arithmetic.compare, operator.ge), index, 0)
    below = per_axis(partial(arithmetic.compare, operator.lt), index, length)
    return on_every_axis(components(above) + components(below))


def _flat(numbers: Arithmetic, index: Sequence[Number], lengths: Sequence[Number]) -> Number:
    position: Number = 0
    for part, length in zip(index, lengths, strict=True):
        position = numbers.add(numbers.multiply(position, length), part)
    return position


def _unflat(numbers: Arithmetic, position: Number, lengths: Sequence[Number]) -> Value:
    parts = []
    for length in reversed(lengths):
        parts.append(numbers.modulo(position, length))
        position = numbers.floor_divide(position, length)
    return tuple(reversed(parts))


def _product_of_others(numbers: Arithmetic, value: tuple[Value, ...]) -> Value:
    without_each = (value[:axis] + value[axis + 1 :] for axis in range(len(value)))
    return tuple(_fold(numbers.multiply, 1, others) for others in without_each)

"""Valid calls near a given one, found with no help from convspec's own case generator."""

from contextlib import suppress
from random import Random
from typing import Any

from layers import Layer, call_with
from scopes import CHANNELS_LAST

from convspec.backends.layouts import CONTIGUOUS
from convspec.spec.errors import ArgumentError
from convspec.spec.model.variables import Variable

# Few enough that most of the layer's relations, such as groups == C, survive.
_MOST_CHANGES = 3
# A size that is drawn afresh lies between 1 and 2^10, which is beyond every tile width.
_SIZE_BITS = 10
# Kernels, strides, paddings and dilations are seldom larger.
_LARGEST_SETTING = 7
# Often enough that a chain of neighbours visits both formats.
_FORMAT_CHANGE_SHARE = 0.2


def neighbour(layer: Layer, rng: Random) -> Layer:
    """The layer with a few of its sizes and options changed."""
    call = layer.call
    operator = call.operator
    memory_format = layer.memory_format
    if rng.random() < _FORMAT_CHANGE_SHARE:
        memory_format = CHANNELS_LAST if memory_format == CONTIGUOUS else CONTIGUOUS
    variables = list(operator.variables.values())
    while True:
        values = {variable.name: call.value(variable.name) for variable in variables}
        for _ in range(rng.randint(1, _MOST_CHANGES)):
            values |= _changes(rng.choice(variables), variables, values, rng)
        # A default that follows another variable, as padding_end follows padding, goes on doing so.
        for name in operator.family.defaults:
            if call.is_default(name) and values[name] == call.value(name):
                del values[name]
        with suppress(ArgumentError):
            return Layer(call_with(operator, values), memory_format)


def _changes(
    variable: Variable, variables: list[Variable], values: dict[str, Any], rng: Random
) -> dict[str, Any]:
    if not variable.is_integer:
        return {variable.name: rng.choice(variable.options)}
    old = values[variable.name]
    peers = [each for each in variables if each.is_integer and each.per_axis == variable.per_axis]
    way = rng.choice(("alone", "with its equals", "scaled"))
    if way == "scaled" and variable.is_extent and variable.role != "kernel":
        # Halving or doubling all sizes of one sort keeps their ratios, as in size == 2 * L.
        factor = rng.choice((0.25, 0.5, 2))
        alike = [each for each in peers if each.is_extent and each.role == variable.role]
        return {each.name: _scaled(values[each.name], factor) for each in alike}
    new = _another(variable, old, rng)
    if way == "with its equals":
        return {each.name: new for each in peers if values[each.name] == old}
    return {variable.name: new}


def _scaled(value: Any, factor: float) -> Any:
    if isinstance(value, tuple):
        return tuple(_scaled(part, factor) for part in value)
    return max(1, int(value * factor))


def _another(variable: Variable, old: Any, rng: Random) -> Any:
    """A new value, for one axis or for all."""
    if not variable.per_axis:
        return _another_integer(variable, old, rng)
    axis = rng.randrange(variable.axes)
    new = _another_integer(variable, old[axis], rng)
    return rng.choice(((new,) * variable.axes, (*old[:axis], new, *old[axis + 1 :])))


def _another_integer(variable: Variable, old: int, rng: Random) -> int:
    if variable.is_setting or variable.role == "kernel":
        return rng.choice((variable.minimum, rng.randint(variable.minimum, _LARGEST_SETTING)))
    any_size = round(2 ** rng.uniform(0, _SIZE_BITS))
    power_of_two = 1 << rng.randint(0, _SIZE_BITS)
    return max(1, rng.choice((old - 1, old + 1, any_size, power_of_two)))

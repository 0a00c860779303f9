"""Draws conditions that a realistic layer meets, from the tests that optimised kernels contain.

A clause is text in the language of a known failure's `when`. To draw one is to pick a kind of test,
then a quantity, and then one of the tests of that quantity that the layer passes.
"""

from collections.abc import Callable, Iterable
from functools import cache
from random import Random

import quantities
from layers import Layer, layers_of
from neighbours import neighbour
from quantities import Quantities
from scopes import CHANNELS_LAST, first_input, has_memory_format

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.conditions import holds_in
from convspec.spec.model.call import Call

Condition = tuple[str, ...]
"""Clauses that must all hold."""

# From one vector register of floats to the widest tile of a matrix product.
_TILE_WIDTHS = (8, 16, 32, 64, 128, 256)
# Vector loads, tensor-core fragments and warps.
_ALIGNMENTS = (4, 8, 16, 32, 64)
# From one thread block to the most blocks that an axis of a launch grid may have.
_BLOCK_SIZES = (128, 256, 512, 1024, 2048, 4096, 16384, 65536)
# Kernels are specialised for values up to a vision transformer's patch size.
_EXACT_VALUES = range(17)
# A clause that none of so many varied calls fails is taken to be true of every call.
_VARIED_CALLS = 400
# Enough steps from a real layer to reach small and odd sizes.
_STEPS_TO_VARY = 8


def _tests(of: Quantities, endings: Iterable[str]) -> Quantities:
    endings = list(endings)
    return {name: [f"{each} {end}" for each in of[name] for end in endings] for name in of}


def _large_sizes(call: Call) -> Quantities:
    endings = (f"{sign} {width}" for sign in (">", ">=") for width in _TILE_WIDTHS)
    return _tests(quantities.sizes(call), endings)


def _small_sizes(call: Call) -> Quantities:
    return _tests(quantities.sizes(call), ("== 1", *(f"<= {width}" for width in _TILE_WIDTHS)))


def _aligned_sizes(call: Call) -> Quantities:
    return _tests(quantities.sizes(call), (f"% {width} == 0" for width in _ALIGNMENTS))


def _ragged_sizes(call: Call) -> Quantities:
    return _tests(quantities.sizes(call), (f"% {width} != 0" for width in _ALIGNMENTS))


def _large_products(call: Call) -> Quantities:
    endings = (f"{sign} {size}" for sign in (">", ">=") for size in _BLOCK_SIZES)
    return _tests(quantities.products(call.operator), endings)


def _exact_values(call: Call) -> Quantities:
    found: Quantities = {}
    for name in quantities.small_integers(call.operator):
        variable = call.operator.variables[name]
        tests = [f"{name} == {value}" for value in _EXACT_VALUES]
        # Where the axes differ, as in a 1x7 kernel, only a test of a single axis can hold.
        if variable.axes > 1:
            axes = variable.components
            tests += [f"{axis} == {value}" for axis in axes for value in _EXACT_VALUES]
        found[name] = [*tests, f"{name} > {variable.minimum}"]
    return found


def _options(call: Call) -> Quantities:
    found: Quantities = {}
    for name, variable in call.operator.variables.items():
        if variable.kind == "enum":
            found[name] = [f"{name} == {option!r}" for option in variable.options]
        elif variable.kind == "float":
            found[name] = [f"{name} {sign} {variable.default}" for sign in ("==", "!=")]
        elif not variable.is_integer:
            flag = f"given({name})" if variable.kind == "tensor" else name
            found[name] = [flag, f"not {flag}"]
    return found


def _memory_formats(call: Call) -> Quantities:
    if not has_memory_format(call):
        return {}
    layout = f"layout({first_input(call.operator)})"
    return {layout: [f"{layout} == {each!r}" for each in (CONTIGUOUS, CHANNELS_LAST)]}


# How often each kind of test is drawn. Changing these, or the widths above, changes the measure.
_WEIGHTS: dict[Callable[[Call], Quantities], int] = {
    _large_sizes: 5,
    _small_sizes: 1,
    _aligned_sizes: 3,
    _ragged_sizes: 1,
    _large_products: 2,
    _exact_values: 3,
    quantities.relations: 2,
    _options: 1,
    _memory_formats: 1,
}


def draw_condition(layer: Layer, count: int, rng: Random) -> Condition:
    """So many clauses, each about another quantity, that all hold for the layer."""
    op = layer.call.operator.name
    chosen: dict[str, str] = {}
    while len(chosen) < count:
        [kind] = rng.choices(_vocabulary(op), list(_WEIGHTS.values()))
        unused = [quantity for quantity in kind if quantity not in chosen]
        if not unused:
            continue
        quantity = rng.choice(unused)
        tests = rng.sample(kind[quantity], len(kind[quantity]))
        usable = (test for test in tests if meets(layer, test) and _can_fail(op, test))
        if clause := next(usable, None):
            chosen[quantity] = clause
    return tuple(chosen.values())


def as_text(condition: Condition) -> str:
    return " and ".join(condition)


def meets(layer: Layer, text: str) -> bool:
    return holds_in(text, layer.call.operator, layer.scope)


@cache
def _vocabulary(op: str) -> list[Quantities]:
    """For each kind of test, every clause, by quantity."""
    return [kind(layers_of(op)[0].call) for kind in _WEIGHTS]


@cache
def _can_fail(op: str, clause: str) -> bool:
    return not all(meets(layer, clause) for layer in _varied(op))


@cache
def _varied(op: str) -> list[Layer]:
    rng = Random(0)
    varied: list[Layer] = []
    while len(varied) < _VARIED_CALLS:
        layer = rng.choice(layers_of(op))
        for _ in range(_STEPS_TO_VARY):
            layer = neighbour(layer, rng)
            varied.append(layer)
    return varied

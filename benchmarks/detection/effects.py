"""What a drawn fault does to a call that meets its condition.

Each effect fits tensors of any size, and touches values that nearly always matter. Otherwise it
would add a hidden clause to the condition.
"""

import ast
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np
from scopes import first_input

from convspec.spec.arguments import GRAD
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array

# Narrow ones, so that most tensors have more than one tile.
_TILE_WIDTHS = (4, 8, 16, 32)
# What a stale tile holds if there is no tile before it.
_LEFT_OVER = 1.0
# Every tensor's second axis is short and dense: channels, or the rows of a small matrix. A border
# along a spatial axis may be padding, or be skipped by a stride.
_CHANNELS = 1


@dataclass(frozen=True)
class LostTerm:
    """The last slice of an input, or of the incoming gradient, is read as zeros."""

    tensor: str
    axis: int

    def __str__(self) -> str:
        return f"the last slice of {self.tensor} along axis {self.axis} is ignored"

    def applied_to(self, values: Array) -> Array:
        changed = np.array(values)
        np.moveaxis(changed, self.axis, 0)[-1:] = 0
        return changed


@dataclass(frozen=True)
class WrongTile:
    """One tile of a result is zero, or is stale: it repeats the tile before it."""

    axis: int
    width: int
    place: Literal["last", "middle"]
    content: Literal["zero", "stale"]

    def __str__(self) -> str:
        return f"the {self.place} tile of {self.width} along axis {self.axis} is {self.content}"

    def applied_to(self, values: Array) -> Array:
        changed = np.array(values)
        rows = np.moveaxis(changed, self.axis, 0)
        last = max(len(rows) - 1, 0) // self.width
        start = self.width * (last if self.place == "last" else last // 2)
        tile = rows[start : start + self.width]
        if self.content == "zero":
            tile[...] = 0
        elif start:
            tile[...] = rows[start - self.width :][: len(tile)]
        else:
            tile[...] = _LEFT_OVER
        return changed


Effect = LostTerm | WrongTile


def draw_output_effect(call: Call, rng: Random) -> Effect:
    """For the first output of this call's operator."""
    if rng.choice((True, False)):
        return _draw_lost_term(call.operator, rng)
    last_axis = len(call.shape(GRAD)) - 1
    return _draw_tile(rng.choice((_CHANNELS, last_axis)), rng)


def draw_gradient_effect(call: Call, gradient: str, rng: Random) -> Effect:
    if rng.choice((True, False)):
        return LostTerm(GRAD, _CHANNELS)
    return _draw_tile(min(_CHANNELS, len(call.shape(gradient)) - 1), rng)


def dependable_gradients(operator: Operator) -> list[str]:
    """Those that every call has, and that no option makes zero."""
    names = [name for name in operator.spec.gradients if name in operator.required_inputs]
    if any("nearest" in variable.options for variable in operator.variables.values()):
        # Nearest sampling has no slope, so the gradient of the positions is zero.
        return [name for name in names if name not in operator.family.draws]
    return names


def _draw_tile(axis: int, rng: Random) -> WrongTile:
    width = rng.choice(_TILE_WIDTHS)
    return WrongTile(axis, width, rng.choice(("last", "middle")), rng.choice(("zero", "stale")))


def _draw_lost_term(operator: Operator, rng: Random) -> LostTerm:
    """The last channel of the first input, or the last channel or tap of a weight."""
    # Inputs with a `draw` formula hold positions or indices, and not terms of a sum.
    names = [name for name in operator.required_inputs if name not in operator.family.draws]
    tensor = rng.choice(names)
    if tensor == first_input(operator):
        return LostTerm(tensor, _CHANNELS)
    pattern = operator.family.shape_pattern(tensor)
    axes = sum(operator.rank if isinstance(part, ast.Starred) else 1 for part in pattern)
    return LostTerm(tensor, rng.randrange(axes))

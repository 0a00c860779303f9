"""Finds which elements of the first input feed each output element, by running the formula."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.data import run_draw_formula
from convspec.spec.evaluation.evaluation import Evaluation, Hooks
from convspec.spec.evaluation.expected import evaluate
from convspec.spec.language.values import Function, Value, numbers_in, per_axis
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Figure
from convspec.spec.numerics.precision import PRECISIONS, Array
from convspec.spec.numerics.real import Number, nominal
from convspec.spec.numerics.shapes import Shape, shape_of
from convspec.spec.numerics.tensor import Tensor

Cell = tuple[int, int]
Position = tuple[float, float]

# More cells than this cannot be told apart in a figure.
_LONGEST_SIDE = 16


@dataclass
class Trace:
    """Everything is a plane here: a single axis becomes one row."""

    input_size: Cell
    output_size: Cell
    weights: Array
    """By output cell and input cell: how much the output moves with the input."""
    outside: dict[Cell, set[Position]] = field(default_factory=dict)
    """By output cell: the positions beyond the input that it reads, which are padding."""
    points: dict[Cell, set[Position]] = field(default_factory=dict)
    """By output cell: where it samples."""


class _Side(NamedTuple):
    """The input or the output, as a figure shows it."""

    name: str
    shape: Shape
    axes: list[int]

    @property
    def size(self) -> Cell:
        lengths = [1, *(self.shape[axis] for axis in self.axes)]
        return lengths[-2], lengths[-1]

    def plane(self, indices: Sequence[Number]) -> list[Array]:
        """The row and the column."""
        return _row_and_column([indices[axis] for axis in self.axes])

    def is_tensor(self, tensor: Tensor) -> bool:
        return (tensor.name, tensor.shape) == (self.name, self.shape)


def _row_and_column(position: Sequence[Number]) -> list[Array]:
    return [nominal(part) for part in (0, *position)[-2:]]


def _side(call: Call, name: str) -> _Side:
    """Shows the last two spatial axes, or else the last two that are longer than 1."""
    shape = call.shapes[name]
    is_spatial: list[bool] = []
    for part in call.operator.family.shape_pattern(name):
        is_spatial += [True] * call.operator.rank if isinstance(part, ast.Starred) else [False]
    spatial = [axis for axis in range(len(shape)) if is_spatial[axis]]
    long = [axis for axis, length in enumerate(shape) if length > 1]
    return _Side(name, shape, (spatial or long or [len(shape) - 1])[-2:])


def _tensors(call: Call, figure: Figure) -> dict[str, Array]:
    """What the figure does not give is all ones, or is drawn as a test case would be."""
    rng = np.random.default_rng(1)

    def draw(scale: Function, limit: Value, *indices: Value) -> Value:
        shape = shape_of(*(part for index in indices for part in numbers_in(index)))
        return per_axis(lambda length: scale(rng.random(shape), length), limit)

    functions = {
        "random_position": partial(draw, lambda share, length: share * (length - 1)),
        "random_integer": partial(draw, lambda share, stop: (share * stop).astype(int)),
    }
    precision = PRECISIONS["float64"]
    tensors: dict[str, Array] = {}
    for name, declared in call.operator.spec.inputs.items():
        shape = call.shapes[name]
        if name in figure.tensors:
            try:
                values = np.broadcast_to(np.array(figure.tensors[name], float), shape)
            except (TypeError, ValueError):
                raise ArgumentError(f"{name} must be numbers that broadcast to {shape}") from None
        elif name not in call.given:
            continue
        elif declared.draw:
            values = run_draw_formula(call, name, tensors, precision, functions)
        else:
            values = np.ones(shape)
        tensors[name] = values.astype(call.operator.dtype_of(name, precision))
    return tensors


def trace(operator: Operator, figure: Figure) -> Trace:
    call = operator.call(figure.values, figure.tensors.keys() & operator.spec.inputs)
    source = _side(call, operator.required_inputs[0])
    target = _side(call, operator.family.differentiated)
    if max(*source.size, *target.size) > _LONGEST_SIDE or 0 in source.shape + target.shape:
        raise ArgumentError(f"a figure's sides must be 1 to {_LONGEST_SIDE} long")
    tensors = _tensors(call, figure)
    first_plane = tuple(
        slice(None) if axis in target.axes else 0 for axis in range(len(target.shape))
    )

    def response(values: Array) -> Array:
        outputs = evaluate(call, tensors | {source.name: values}).outputs
        return outputs[target.name].value[first_plane].reshape(target.size)

    result = Trace(source.size, target.size, np.zeros(target.size + source.size))
    at_rest = response(np.zeros(source.shape))
    for cell in np.ndindex(*source.size):
        at = dict(zip(source.axes, cell[-len(source.axes) :]))
        impulse = np.zeros(source.shape)
        impulse[tuple(at.get(axis, slice(None)) for axis in range(impulse.ndim))] = 1
        result.weights[(..., *cell)] = np.abs(response(impulse) - at_rest).round(6)
    Evaluation(call, tensors, hooks=_position_hooks(result, source, target)).forward()
    return result


def _position_hooks(result: Trace, source: _Side, target: _Side) -> Hooks:
    """They pair the positions that a statement reads with the output elements that it writes."""
    reads: list[list[Array]] = []
    samples: list[list[Array]] = []

    def pair_up(written: list[Array], position: list[Array]) -> None:
        flat = (array.flat for array in np.broadcast_arrays(*written, *position))
        for row, column, y, x in zip(*flat):
            is_inside = 0 <= y < source.size[0] and 0 <= x < source.size[1]
            if samples or not is_inside:
                found = result.points if samples else result.outside
                found.setdefault((int(row), int(column)), set()).add((round(y, 3), round(x, 3)))

    def on_address(tensor: Tensor, indices: tuple[Number, ...]) -> None:
        if source.is_tensor(tensor):
            reads.append(source.plane(indices))
        elif target.is_tensor(tensor):
            for position in samples or reads:
                pair_up(target.plane(indices), position)
            reads.clear()
            samples.clear()

    def on_coordinate(position: Value, length: Value) -> None:
        samples.append(_row_and_column(numbers_in(position)))

    return Hooks({"coordinate": on_coordinate}, on_address)

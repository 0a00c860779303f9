"""Finds which elements of the first input feed each output element, by running the forward formula."""

import ast
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.evaluation import Evaluation
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call, Operator
from convspec.spec.model.schema import Figure
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Value, nominal
from convspec.spec.numerics.tensor import Tensor

Cell = tuple[int, int]
Point = tuple[float, float]

_LONGEST_SIDE = 16


@dataclass
class Trace:
    """Everything is a plane here: a single axis becomes one row."""

    input_size: Cell
    output_size: Cell
    weights: Array
    """By output cell and input cell: how much the output moves with the input."""
    outside: dict[Cell, set[Point]] = field(default_factory=dict)
    """By output cell: the positions beyond the input that it reads, which are padding."""
    points: dict[Cell, set[Point]] = field(default_factory=dict)
    """By output cell: where it samples."""


def _shown_axes(call: Call, name: str) -> list[int]:
    """The last two spatial axes, or else the last two of any length."""
    spatial, axis = list[int](), 0
    for part in call.operator.family.shape_pattern(name):
        width = call.operator.rank if isinstance(part, ast.Starred) else 1
        spatial += range(axis, axis + width) if isinstance(part, ast.Starred) else ()
        axis += width
    return (spatial or [axis for axis, length in enumerate(call.shapes[name]) if length > 1] or [axis - 1])[-2:]


def _plane(values: Any, axes: list[int]) -> Any:
    return (0, *(values[axis] for axis in axes))[-2:]


def _tensors(call: Call, figure: Figure) -> dict[str, Array]:
    """What the figure does not give is all ones, or is drawn as a test case would be."""
    rng, tensors = np.random.default_rng(1), dict[str, Array]()

    def at_random(scale: Any) -> Any:
        def draw(limit: Value, *indices: Value) -> Value:
            shape = np.broadcast_shapes(*(np.shape(nominal(part)) for index in indices for part in components(index)))
            drawn = tuple(scale(rng.random(shape), length) for length in components(limit))
            return drawn if type(limit) is tuple else drawn[0]

        return draw

    functions = {
        "random_position": at_random(lambda share, length: share * (length - 1)),
        "random_integer": at_random(lambda share, stop: (share * stop).astype(int)),
    }
    for name, declared in call.operator.spec.inputs.items():
        if name in figure.tensors:
            try:
                values = np.broadcast_to(np.array(figure.tensors[name], float), call.shapes[name])
            except (TypeError, ValueError):
                raise ArgumentError(f"{name} must be numbers that broadcast to {call.shapes[name]}") from None
        elif name in call.given:
            values = Evaluation(call, tensors).draw(name, functions) if declared.draw else np.ones(call.shapes[name])
        else:
            continue
        tensors[name] = values.astype(np.int64 if declared.type == "int" else float)
    return tensors


def trace(operator: Operator, figure: Figure) -> Trace:
    call = operator.call(figure.values, figure.tensors.keys() & operator.spec.inputs)
    source, target = operator.required_inputs[0], operator.family.differentiated
    into, out = _shown_axes(call, source), _shown_axes(call, target)
    sizes = [
        tuple(max(n, 1) for n in _plane(call.shapes[name], axes)) for name, axes in ((source, into), (target, out))
    ]
    if max(*sizes[0], *sizes[1]) > _LONGEST_SIDE or 0 in call.shapes[source] + call.shapes[target]:
        raise ArgumentError(f"a figure's sides must be 1 to {_LONGEST_SIDE} long")
    tensors = _tensors(call, figure)
    first_plane = tuple(slice(None) if axis in out else 0 for axis in range(len(call.shapes[target])))

    def output(values: Array) -> Array:
        return Evaluation(call, tensors | {source: values}).outputs()[target].value[first_plane].reshape(sizes[1])

    result = Trace(sizes[0], sizes[1], np.zeros(sizes[1] + sizes[0]))  # type: ignore[arg-type]
    at_rest = output(np.zeros(call.shapes[source]))
    for cell in np.ndindex(*sizes[0]):
        pulse, at = np.zeros(call.shapes[source]), dict(zip(into, cell[-len(into) :]))
        pulse[tuple(at.get(axis, slice(None)) for axis in range(pulse.ndim))] = 1
        result.weights[(..., *cell)] = np.abs(output(pulse) - at_rest).round(6)
    _follow_positions(result, Evaluation(call, tensors), (source, into), (target, out))
    return result


def _follow_positions(
    result: Trace, evaluation: Evaluation, source: tuple[str, list[int]], target: tuple[str, list[int]]
) -> None:
    """Pairs the positions that a statement reads with the output elements that it then writes."""
    shapes, reads, samples = evaluation.call.shapes, list[Any](), list[Any]()

    def on_address(tensor: Tensor, indices: tuple[Value, ...]) -> None:
        if (tensor.name, tensor.shape) == (source[0], shapes[source[0]]):
            reads.append(_plane([nominal(index) for index in indices], source[1]))
        elif (tensor.name, tensor.shape) == (target[0], shapes[target[0]]):
            written = _plane([nominal(index) for index in indices], target[1])
            for position in samples or reads:
                for row, column, *point in zip(*(a.flat for a in np.broadcast_arrays(*written, *position))):
                    is_outside = not all(0 <= u < length for u, length in zip(point, result.input_size))
                    if samples or is_outside:
                        found = result.points if samples else result.outside
                        found.setdefault((int(row), int(column)), set()).add((round(point[0], 3), round(point[1], 3)))
            reads.clear()
            samples.clear()

    def on_coordinate(position: Value, length: Value) -> None:
        samples.append((0, *map(nominal, components(position)))[-2:])

    evaluation.watch({"coordinate": on_coordinate, "address": on_address})
    evaluation.outputs()

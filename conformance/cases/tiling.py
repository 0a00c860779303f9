"""Large cases that are cheap to judge, because a few items repeat along a dimension.

Along a batch, and for many operators along the channels or boxes, each item's results depend on
that item alone. A tiled case holds only a few such items, and the spec is evaluated on those. The
worker repeats them to the full size, and every copy of a result is held to the same expected value.
A gradient that sums over the items, as a weight's does, counts each as often as it is repeated.

The copies come in an order that is drawn for each case. With a fixed period, a kernel that mixes up
items a multiple of that period apart would always pass.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from convspec.conformance.cases.sizing import tiny_call
from convspec.conformance.worker.tiles import cached_item_order
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.expected import Expected, Forward, evaluate
from convspec.spec.language.syntax import Formula
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array, Precision

DistinctItems = Mapping[str, int]
"""For each tiled dimension, how many different items it has."""

# The fewest whose order can be random, given that neighbours differ.
_DISTINCT_ITEMS = 3
# With fewer copies, tiling would save little and cost variety.
_FEWEST_COPIES = 2


def part_lengths(lengths: Array) -> Array:
    """What tiling leaves of tileable dimensions. A short one stays whole."""
    return np.where(lengths >= _FEWEST_COPIES * _DISTINCT_ITEMS, _DISTINCT_ITEMS, lengths)


def distinct_items_for(call: Call) -> dict[str, int]:
    names = tileable_dimensions(call.operator)
    lengths = part_lengths(np.array([call.values[name] for name in names]))
    return {name: int(part) for name, part in zip(names, lengths) if part != call.values[name]}


def part_of(call: Call, distinct_items: DistinctItems) -> Call:
    """The call on the items that repeat."""
    if not distinct_items:
        return call
    return call.operator.call_as_given({**call.variables, **distinct_items}, call.given)


def evaluate_tiled(
    call: Call, part: Call, order: int, tensors: Mapping[str, Array], precision: Precision
) -> Forward:
    """The tensors, and the results, are those of the items that repeat."""
    forward = evaluate(part, tensors, precision)
    if part is call:
        return forward
    gradients = partial(_gradients, call, part, order, tensors, precision, forward)
    return replace(forward, gradients=gradients)


def _gradients(
    call: Call,
    part: Call,
    order: int,
    tensors: Mapping[str, Array],
    precision: Precision,
    forward: Forward,
    grad: Array,
) -> dict[str, Expected]:
    operator = call.operator
    tiled = [name for name in operator.spec.dimensions if part.values[name] != call.values[name]]
    inputs = [name for name in operator.spec.gradients if name in call.given]
    summed_over = {
        name: tuple(each for each in tiled if each not in operator.family.shapes[name].uses)
        for name in inputs
    }
    gradients: dict[str, Expected] = {}
    for dimensions in set(summed_over.values()):
        copies = _copies(call, part, order, dimensions)
        if dimensions:
            longer_sums = replace(precision, copies=int(copies.max()))
            results = evaluate(part, tensors, longer_sums).gradients(grad.astype(float) * copies)
        else:
            results = forward.gradients(grad)
        gradients |= {name: results[name] for name in inputs if summed_over[name] == dimensions}
    return {name: gradients[name] for name in inputs}


def _copies(call: Call, part: Call, order: int, dimensions: tuple[str, ...]) -> Array:
    """How often each element of the incoming gradient is repeated along these dimensions."""
    shape = part.shape(GRAD)
    copies = np.ones([1] * len(shape))
    for name in dimensions:
        axis = _axis_of(call.operator, name, call.operator.family.differentiated)
        counts = np.bincount(cached_item_order(call.shape(GRAD)[axis], shape[axis], order))
        copies = copies * counts.reshape(-1, *[1] * (len(shape) - axis - 1))
    return copies


def _axis_of(operator: Operator, dimension: str, tensor: str) -> int:
    axis = 0
    for part in operator.family.shape_pattern(tensor):
        if ast.unparse(part) == dimension:
            break
        axis += operator.rank if isinstance(part, ast.Starred) else 1
    return axis


@lru_cache(maxsize=256)
def tileable_dimensions(operator: Operator) -> list[str]:
    """Those whose items the formulas keep apart, as far as their text shows."""
    if tiny_call(operator, {}) is None:
        return []
    names = (name for name, each in operator.spec.dimensions.items() if not each.per_axis)
    return [name for name in names if _keeps_items_apart(operator, name)]


def _keeps_items_apart(operator: Operator, dimension: str) -> bool:
    """Every output has the dimension as an axis, and one index picks the same item throughout."""
    family = operator.family
    mentions = (*family.sizes.values(), *family.rules.values(), *family.defaults.values())
    if any(dimension in formula.uses for formula in mentions):
        return False
    axes = {}
    for tensor in family.shapes:
        parts = [each for each in family.shape_pattern(tensor) if _mentions(each, dimension)]
        if list(map(ast.unparse, parts)) == [dimension]:
            axes[tensor] = family.shape_pattern(tensor).index(parts[0])
        elif parts or tensor in operator.spec.outputs:
            return False
    indices = [name for name, formula in family.indices.items() if dimension in formula.uses]
    if any(family.indices[name].text != dimension for name in indices) or len(indices) > 1:
        return False
    callees = operator.callees(family.forward)
    if not all(dimension in tileable_dimensions(callee) for callee in callees):
        return False
    formulas = [family.forward, *family.data_rules.values()]
    return all(_picks_one_item(each, dimension, indices, axes) for each in formulas)


def _mentions(node: ast.AST, name: str) -> bool:
    return any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))


def _picks_one_item(
    formula: Formula, dimension: str, indices: list[str], axes: Mapping[str, int]
) -> bool:
    """The index stands alone on that axis of each tensor, and neither it nor the length is used
    for anything else."""
    axes = dict(axes)
    allowed: list[ast.AST] = []
    nodes = [node for statement in formula.statements for node in ast.walk(statement)]
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(id=name)], ast.Call(ast.Name(id="zeros"), shape)):
                for axis in (axis for axis, part in enumerate(shape) if _is(part, [dimension])):
                    axes[name] = axis
                    allowed.append(shape[axis])
            case ast.Assign([ast.Name(id=name)], ast.Call(ast.Name(id=callee), [first, *_])):
                # A called operator keeps its first tensor's items where they are.
                if callee in formula.operator_calls and ast.unparse(first) in axes:
                    axes.setdefault(name, axes[ast.unparse(first)])
            case ast.Subscript(ast.Name(id=name), subscript) if name in axes:
                parts = getattr(subscript, "elts", [subscript])
                if len(parts) <= axes[name] or not _is(parts[axes[name]], indices):
                    return False
                allowed.append(parts[axes[name]])
            case ast.Attribute(ast.Name(id=name)) if name in axes:
                return False
    # A tensor that the formula makes for itself would otherwise gather all the items.
    written = (node.target for node in nodes if isinstance(node, ast.AugAssign))
    targets = (target for node in nodes if isinstance(node, ast.Assign) for target in node.targets)
    tensors = (each.value for each in (*written, *targets) if isinstance(each, ast.Subscript))
    if any(ast.unparse(tensor) not in axes for tensor in tensors):
        return False
    return all(node in allowed for node in nodes if _is(node, [dimension, *indices]))


def _is(node: ast.AST, names: list[str]) -> bool:
    return isinstance(node, ast.Name) and node.id in names

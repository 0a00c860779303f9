"""The cases that `--huge` adds: each has a tensor with more elements than 32 bits can index.

They are tiled, so the checker holds only a few small items, and the worker makes the rest.
"""

from collections.abc import Iterator
from math import prod
from random import Random

import numpy as np

from convspec.conformance.call_tables.mutation import lowered
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.call_tables.work import elements_of, work_of
from convspec.conformance.cases.case import differentiable_inputs
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.tiling import tileable_dimensions
from convspec.conformance.generation.layers import realistic_layers
from convspec.conformance.worker.protocol import HUGE
from convspec.spec.arguments import GRAD
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Precision

# So many whole items lie past the limit.
_ITEMS_BEYOND = 16
# The elements of one item of the huge tensor. Smaller items would make a kernel that loops over
# them very slow, and larger ones the spec.
_SMALLEST_ITEM = 2**11
_LARGEST_ITEM = 2**16
# Memory is scarcer than time here.
_MEMORY_WEIGHT = 10
# Enough to divide most layers down to that.
_DIVISIONS = 16


def huge_recipes(domain: Domain, seed: int) -> Iterator[Recipe]:
    """For each dimension that can be tiled, and each tensor that grows with it, the least work."""
    operator = domain.operator
    rng = Random(f"{seed}/{operator.name}/huge")
    generator = np.random.default_rng(rng.getrandbits(64))
    layers = realistic_layers(domain, generator)
    if not len(layers):
        return
    candidates = layers
    for _ in range(_DIVISIONS):
        smaller = lowered(layers, generator)
        layers = layers.replaced(smaller, smaller.is_valid & smaller.has_output)
        candidates += layers
    # Positions and indices are seldom the largest tensor, unless there is no other.
    tensors = [
        *(name for name in operator.required_inputs if name not in operator.family.draws),
        GRAD,
    ]
    for dimension in tileable_dimensions(operator):
        calls: list[Call] = []
        for tensor in tensors:
            grows = dimension in operator.family.shapes[operator.shaped_like(tensor)].uses
            is_done = any(prod(call.shape(tensor)) > HUGE for call in calls)
            if grows and not is_done and (call := _least_work(candidates, dimension, tensor)):
                calls.append(call)
                yield Recipe(call, "dense", "between", rng.randrange(2**32), is_tiled=True)


def _least_work(candidates: CallTable, dimension: str, tensor: str) -> Call | None:
    (column,) = candidates.columns.of_variable[dimension]
    item = np.prod(candidates.shapes[tensor], axis=0) // candidates.cells[:, column]
    fits = (item >= _SMALLEST_ITEM) & (item <= _LARGEST_ITEM)
    # If the item's size divided the limit, an offset that wraps could land on an equal item.
    fits &= HUGE % np.maximum(item, 1) > 0
    cells = candidates.cells[fits]
    cells[:, column] = HUGE // item[fits] + 1 + _ITEMS_BEYOND
    table = CallTable(candidates.domain, cells)
    table = table[table.is_valid]
    if not len(table):
        return None
    return table.call(int((work_of(table) + _MEMORY_WEIGHT * elements_of(table)).argmin()))[0]


def bytes_needed(call: Call, precision: Precision, with_gradients: bool) -> int:
    """For the tensors alone. Each is on the host twice for a moment, as it is handed over."""
    operator = call.operator
    names = [
        *call.given,
        *(name for name, each in operator.spec.outputs.items() if not each.optional),
    ]
    if with_gradients:
        names += [GRAD, *differentiable_inputs(call)]
    sizes = [prod(call.shape(name)) * operator.dtype_of(name, precision).itemsize for name in names]
    return max(sum(sizes), 2 * max(sizes))

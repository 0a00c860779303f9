"""Predicts how long it takes to judge each call of a table. The unit is about 30 ns.

`sizing.cost` is good enough for small cases. On large ones it is off by up to a hundred times,
because an element of a bicubic resize is far more work than one of a pooling. So the formulas are
profiled once on a tiny call, and each array that they make is counted at its full size.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, reduce
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import SMALL_COST, cost, tiny_call
from convspec.conformance.cases.tiling import part_lengths, tileable_dimensions
from convspec.spec.arguments import GRAD, Option
from convspec.spec.evaluation.profile import Extent, index_lengths, profile_of
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import PRECISIONS, Array

SMALL_WORK = 10_000
"""Up to here, a case takes no longer than the checker's own overhead for it."""
WORK_PER_STEP = 100_000
"""So much takes about as long as a whole small case, which is a step of triage's budgets."""

# Fitted to timings of the built-in operators. An element of a tensor, which is drawn, sent and
# compared, is the unit. Most terms are summed by BLAS, and so cost little.
_WORK_PER_VALUE = 0.08
_WORK_PER_ADDRESS = 0.12
_WORK_PER_OPERAND = 0.1
_WORK_PER_MERGED_OPERAND = 0.25
_WORK_PER_TERM = 0.004
_WORK_PER_SCRATCH_VALUE = 0.5
# A called operator's arrays are out of sight. They are taken to be those of an interpolation for
# each output element.
_WORK_PER_CALLED_OUTPUT = 10
# A tiled case's items may be evaluated twice. A quick backend takes this share of what the spec
# would have, and the worker repeats and folds each element.
_WORK_PER_TILED_PART = 1.3
_BACKEND_SHARE = 0.06
_WORK_PER_COPY = 0.15


class _Polynomial(NamedTuple):
    """The work of the formulas, in terms of the lengths of the indices."""

    plain: dict[frozenset[int], float]
    in_loops: dict[frozenset[int], float]
    """Both give the coefficient of each product of indices."""
    splits: Counter[frozenset[tuple[Extent, Extent]]]
    """For each sum of three factors or more, the ways to multiply them down to two."""
    scratch_per_term: float
    """In the profiled call. Loops grow as this does."""


def work(call: Call, is_tiled: bool) -> float:
    if cost(call) <= SMALL_COST.budget:
        return cost(call)
    table = CallTable.of(Domain.whole(call.operator), [(call, {})])
    return float((tiled_work_of(table) if is_tiled else work_of(table))[0])


def tiled_work_of(table: CallTable) -> Array:
    """The spec sees only the items that repeat, and the backend all of them."""
    columns = [table.columns.of_variable[name][0] for name in tileable_dimensions(table.operator)]
    if not columns:
        return work_of(table)
    cells = table.cells.copy()
    cells[:, columns] = part_lengths(cells[:, columns])
    whole, part = np.split(work_of(table + CallTable(table.domain, cells)), 2)
    in_the_worker = _BACKEND_SHARE * whole + _WORK_PER_COPY * elements_of(table)
    is_tiled = (cells != table.cells).any(axis=1)
    return np.where(is_tiled, _WORK_PER_TILED_PART * part + in_the_worker, whole)


def work_of(table: CallTable) -> Array:
    operator = table.operator
    family = operator.family
    lengths = [length for formula in family.indices.values() for length in table.lengths(formula)]
    scratch = np.abs(np.asarray(sum(table.lengths(family.scratch))))
    formulas = np.maximum(_in_formulas(table, lengths, scratch), _WORK_PER_SCRATCH_VALUE * scratch)
    if operator.callees(family.forward):
        outputs = np.maximum(_product(lengths), _product(table.shapes[GRAD]))
        formulas = formulas + _WORK_PER_CALLED_OUTPUT * outputs
    return np.asarray(elements_of(table) + formulas)


def elements_of(table: CallTable) -> Array:
    """In the inputs and outputs. A map counts with its padding, which a backend may add."""
    operator = table.operator
    margins = [np.zeros(1, int)] * operator.rank
    for column, (variable, axis) in enumerate(operator.components):
        if variable.per_axis and variable.minimum == 0:
            margins[axis] = np.maximum(margins[axis], 2 * table.integers[:, column])
    total = np.zeros(len(table))
    for name in operator.family.shapes:
        shape = list(table.shapes[name])
        if name in (operator.required_inputs[0], operator.family.differentiated):
            for axis, margin in enumerate(margins[: len(shape)], -min(len(margins), len(shape))):
                shape[axis] = shape[axis] + margin
        total += _product(shape) * table.given(name)
    return total


def _product(lengths: Sequence[Array]) -> Array:
    """In floats, which do not overflow. An empty axis saves less than it seems to, so it is 1."""
    return np.asarray(np.maximum(lengths, 1).prod(axis=0, dtype=float)) if lengths else np.ones(1)


def _in_formulas(table: CallTable, lengths: Sequence[Array], scratch: Array) -> Array:
    operator = table.operator

    @cache
    def size(indices: frozenset[int]) -> Array:
        return _product([lengths[index] for index in sorted(indices)])

    def operands(split: tuple[Extent, Extent]) -> Array:
        return np.asarray(sum(each.repeats * size(each.indices) for each in split))

    def total(polynomial: _Polynomial) -> Array:
        growth = np.ones(1)
        if polynomial.scratch_per_term:
            growth = np.maximum(scratch / _product(lengths) / polynomial.scratch_per_term, 1)
        parts = [work * size(indices) for indices, work in polynomial.plain.items()]
        parts += [work * size(indices) * growth for indices, work in polynomial.in_loops.items()]
        for splits, count in polynomial.splits.items():
            parts.append(
                count * _WORK_PER_MERGED_OPERAND * reduce(np.minimum, map(operands, splits))
            )
        return sum(parts, np.zeros(len(table)))

    # A mode can multiply the work, so the first enum is profiled for each of its values.
    for variable in (each for each in operator.variables.values() if each.kind == "enum"):
        totals = [total(_polynomial(operator, (variable.name, each))) for each in variable.options]
        chosen = table.cells[:, table.columns.of_variable[variable.name][0]]
        return np.asarray(np.array(totals)[chosen, np.arange(len(table))])
    return total(_polynomial(operator, None))


@lru_cache(maxsize=1024)
def _polynomial(operator: Operator, option: tuple[str, Option] | None) -> _Polynomial:
    call = tiny_call(operator, dict([option] if option else []))
    if call is None:
        return _Polynomial({}, {}, Counter(), 0)
    polynomial = _Polynomial({}, {}, Counter(), call.scratch / max(prod(index_lengths(call)), 1))
    case = Recipe(call, "dense", "between").build(PRECISIONS["float32"])
    profile = profile_of(call, case.inputs, case.tensors[GRAD])
    arrays = [(each, _WORK_PER_VALUE) for each in profile.values]
    arrays += [(each, _WORK_PER_ADDRESS) for each in profile.addresses]
    for factors in profile.sums:
        arrays.append((Extent.of_product(factors), _WORK_PER_TERM))
        if len(factors) > 2:
            polynomial.splits[frozenset(_splits(factors))] += 1
        else:
            arrays += [(each, _WORK_PER_OPERAND) for each in factors]
    for (indices, repeats), each in arrays:
        coefficients = polynomial.in_loops if repeats > 1 else polynomial.plain
        coefficients[indices] = coefficients.get(indices, 0) + repeats * each
    return polynomial


def _splits(factors: Sequence[Extent]) -> Iterator[tuple[Extent, Extent]]:
    places = range(len(factors))
    for count in range(1, len(factors) // 2 + 1):
        for left in combinations(places, count):
            right = (place for place in places if place not in left)
            yield (
                Extent.of_product(factors[place] for place in left),
                Extent.of_product(factors[place] for place in right),
            )

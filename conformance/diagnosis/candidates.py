"""The clauses that a fault's condition may be made of, and how readily each is believed."""

from collections.abc import Iterator
from functools import cache
from math import log

import numpy as np

from convspec.conformance.call_tables.clauses import Clause, Clauses, Relation
from convspec.conformance.call_tables.quantities import Quantity, properties_of, quantities_of
from convspec.conformance.call_tables.table import CallTable
from convspec.spec.numerics.precision import Array

# Of vectors, warps and tiles.
_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 3)
# Below this, any number is as plain as another.
_SMALL = 8
# Costs, in nats. Code compares with a power of two far more often than with 96 or 100, and with
# those more often than with any other number.
_FAIRLY_ROUND = 1.2
_ARBITRARY = 3.0
_RELATION_COSTS: dict[Relation, float] = {
    ">": 0,
    ">=": 0.1,
    "==": 0.15,
    "<=": 0.5,
    "<": 0.8,
    "!=": 1.0,
    "multiple of": 0.3,
    "no multiple of": 0.4,
}
# A remainder, or an exact product, fits a few calls by accident all too easily.
_REMAINDER = 2.0
_EXACT_PRODUCT = 2.0
# Thresholds are also tried at so many of the lowest and highest values that have failed.
_EXTREME_VALUES = 3


def candidate_clauses(failing: CallTable) -> Clauses:
    """Those that hold for the first of the failing calls."""
    domain = failing.domain
    clauses = list(map(Clause, properties_of(domain)))
    for quantity in quantities_of(domain):
        clauses += dict.fromkeys(_clauses_on(quantity, np.array(failing.values(quantity.text))))
    every = Clauses(clauses)
    return every.only(np.flatnonzero(every.truth(failing[:1])))


def _clauses_on(quantity: Quantity, values: Array) -> Iterator[Clause]:
    """`values` has a row for each axis, and a column for each failing call."""
    first = set(values[:, 0].tolist())
    distinct = np.unique(values).tolist()
    for limit in _round_numbers(max(first).bit_length()):
        # `>= 8` reads better than `> 7`.
        yield from [Clause(quantity, ">", limit)] if limit != _SMALL - 1 else []
        if limit >= _SMALL:
            yield Clause(quantity, ">=", limit)
    yield from (
        Clause(quantity, ">=", each) for each in distinct[:_EXTREME_VALUES] if each > _SMALL
    )
    # An upper limit below most of the failing values explains nothing.
    middle = max(min(first), distinct[len(distinct) // 4])
    for limit in _round_numbers(distinct[-1].bit_length() + 1):
        if limit >= middle and (quantity.is_formed or _number_cost(limit) == 0):
            yield Clause(quantity, "<=", limit)
            yield from [Clause(quantity, "<", limit)] if limit >= _SMALL else []
    if not quantity.is_formed:
        return
    yield from (Clause(quantity, "<=", each) for each in distinct[-_EXTREME_VALUES:])
    yield from (Clause(quantity, "==", each) for each in first)
    yield from (
        Clause(quantity, "!=", each) for each in range(2, _SMALL) if quantity.kind != "product"
    )
    for width in _WIDTHS:
        yield Clause(quantity, "multiple of", width)
        yield Clause(quantity, "no multiple of", width)
        if width > 2 and quantity.kind != "product":
            yield from (Clause(quantity, "multiple of", width, each % width) for each in first)


@cache
def _round_numbers(bits: int) -> list[int]:
    multiples = (factor * 2**power for power in range(bits) for factor in (1, 3, 5, 7))
    decimals = (factor * 10**power for power in range(1, 7) for factor in (1, 2, 5))
    return sorted(each for each in {*range(_SMALL), *multiples, *decimals} if each <= 2**bits)


@cache
def _number_cost(number: int) -> float:
    if number < _SMALL or number.bit_count() == 1:
        return 0
    return _FAIRLY_ROUND if number in _round_numbers(number.bit_length()) else _ARBITRARY


def cost_of(clause: Clause) -> float:
    """Beyond that of the plainest clause, in nats."""
    number = _number_cost(clause.number)
    if clause.remainder:
        number += _REMAINDER + log(clause.number)
    if clause.subject.kind == "product" and clause.relation == "==":
        number += _EXACT_PRODUCT
    return clause.subject.complexity + _RELATION_COSTS.get(clause.relation, 0) + number

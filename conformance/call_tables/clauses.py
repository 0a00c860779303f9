"""The clauses of a condition, such as `C * prod(K) > 1024`, and the calls that meet each."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from convspec.conformance.call_tables.quantities import Property, Quantity
from convspec.conformance.call_tables.table import CallTable
from convspec.spec.numerics.precision import Array

Relation = Literal["holds", ">", ">=", "<", "<=", "==", "!=", "multiple of", "no multiple of"]

_COMPARISONS: dict[Relation, Callable[[Array, Array], Array]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_ON_REMAINDERS: dict[Relation, Relation] = {"multiple of": "==", "no multiple of": "!="}


class Clause(NamedTuple):
    subject: Quantity | Property
    relation: Relation = "holds"
    number: int = 0
    remainder: int = 0
    """What it is past a multiple."""

    def __str__(self) -> str:
        if isinstance(self.subject, Property):
            return self.subject.text
        test = f"{self.relation} {self.number}"
        if self.relation in _ON_REMAINDERS:
            test = f"% {self.number} {_ON_REMAINDERS[self.relation]} {self.remainder}"
        text = f"{self.subject.text} {test}"
        return f"any({text})" if self.subject.on_any_axis else text


class Clauses:
    """A list of them, arranged so that all those on one quantity are evaluated together."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        self.clauses = clauses
        places: dict[Quantity | Property, dict[Relation, list[int]]] = {}
        for place, clause in enumerate(clauses):
            places.setdefault(clause.subject, {}).setdefault(clause.relation, []).append(place)
        numbers = np.array([clause[2:] for clause in clauses], np.int64).reshape(-1, 2, 1)
        self._groups = {
            subject: [(relation, np.array(at), numbers[at]) for relation, at in groups.items()]
            for subject, groups in places.items()
        }

    def only(self, numbers: Array) -> "Clauses":
        return Clauses([self.clauses[number] for number in numbers.tolist()])

    def all_hold(self, table: CallTable) -> Array:
        return np.asarray(self.truth(table).all(axis=0))

    def truth(self, table: CallTable) -> Array:
        """A row for each clause, and a column for each call."""
        truth = np.empty((len(self.clauses), len(table)), bool)
        for subject, groups in self._groups.items():
            parts = table.values(subject.text)
            on_any_axis = isinstance(subject, Quantity) and subject.on_any_axis
            combine = np.logical_or if on_any_axis else np.logical_and
            for relation, places, numbers in groups:
                if relation == "holds":
                    truth[places] = reduce(combine, parts)
                else:
                    tests = [_tested(part, relation, numbers) for part in parts]
                    truth[places] = reduce(combine, tests)
        return truth


def _tested(values: Array, relation: Relation, numbers: Array) -> Array:
    if relation not in _ON_REMAINDERS:
        return _COMPARISONS[relation](values, numbers[:, 0])
    widths = numbers[:, 0]
    # Masking is several times quicker than dividing.
    remainders = values % widths if (widths & (widths - 1)).any() else values & (widths - 1)
    return _COMPARISONS[_ON_REMAINDERS[relation]](remainders, numbers[:, 1])

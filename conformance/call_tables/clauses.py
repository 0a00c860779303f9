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

_TESTS: dict[Relation, Callable[[Array, Array], Array]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "multiple of": lambda values, widths: values // widths * widths == values,
    "no multiple of": lambda values, widths: values // widths * widths != values,
}


class Clause(NamedTuple):
    subject: Quantity | Property
    relation: Relation = "holds"
    number: int = 0

    def __str__(self) -> str:
        if isinstance(self.subject, Property):
            return self.subject.text
        test = f"{self.relation} {self.number}"
        if self.relation in ("multiple of", "no multiple of"):
            test = f"% {self.number} {'==' if self.relation == 'multiple of' else '!='} 0"
        text = f"{self.subject.text} {test}"
        return f"any({text})" if self.subject.on_any_axis else text


class Clauses:
    """A list of them, arranged so that all those on one quantity are evaluated together."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        self.clauses = clauses
        places: dict[Quantity | Property, dict[Relation, list[int]]] = {}
        for place, clause in enumerate(clauses):
            places.setdefault(clause.subject, {}).setdefault(clause.relation, []).append(place)
        numbers = np.array([clause.number for clause in clauses])[:, None]
        self._groups = {
            subject: [(relation, np.array(at), numbers[at]) for relation, at in groups.items()]
            for subject, groups in places.items()
        }

    def only(self, numbers: Array) -> "Clauses":
        return Clauses([self.clauses[number] for number in numbers.tolist()])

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
                    tests = [_TESTS[relation](part, numbers) for part in parts]
                    truth[places] = reduce(combine, tests)
        return truth

"""Many calls of one operator, one in each row, on which a formula is evaluated all at once.

The formula language works on arrays as it does on numbers, so a rule takes about as long on a
thousand calls as on one. A search can then afford to propose calls freely and drop the invalid.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from itertools import product
from typing import cast

import numpy as np

from convspec.backends.layouts import (
    CONTIGUOUS,
    LAYOUTS,
    Difference,
    is_row_major,
    layout_difference,
)
from convspec.conformance.cases.conditions import case_condition
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import smallest_call
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import Scope, TensorFacts, Value, components
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import Array

FOLLOWS_DEFAULT = -(2**31)
"""In the cell of an attribute whose default is a formula."""

Layouts = Mapping[str, str]
_OnLayout = Callable[[tuple[int, ...], str], object]


class Columns:
    """The integers come first. An option or a layout is held as its number in a list."""

    def __init__(self, operator: Operator) -> None:
        self.of_variable: dict[str, list[int]] = {}
        for number, component in enumerate(operator.components):
            self.of_variable.setdefault(component.name, []).append(number)
        self.integer_count = len(operator.components)
        options = [name for name, each in operator.variables.items() if not each.is_integer]
        for number, name in enumerate(options, self.integer_count):
            self.of_variable[name] = [number]
        tensors = enumerate([*operator.spec.inputs, GRAD], self.integer_count + len(options))
        self.of_layout = {name: number for number, name in tensors}
        self.count = self.integer_count + len(options) + len(self.of_layout)


columns_of = lru_cache(maxsize=256)(Columns)


@dataclass(frozen=True, eq=False)
class CallTable:
    domain: Domain
    cells: Array

    @classmethod
    def of(cls, domain: Domain, calls: Iterable[tuple[Call, Layouts]]) -> "CallTable":
        rows = [_row_of(call, layouts) for call, layouts in calls]
        return cls(domain, np.array(rows, np.int64).reshape(-1, columns_of(domain.operator).count))

    @property
    def operator(self) -> Operator:
        return self.domain.operator

    @property
    def columns(self) -> Columns:
        return columns_of(self.operator)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: Array | list[int] | slice) -> "CallTable":
        return CallTable(self.domain, self.cells[rows])

    def __add__(self, other: "CallTable") -> "CallTable":
        return CallTable(self.domain, np.concatenate([self.cells, other.cells]))

    def replaced(self, other: "CallTable", where: Array) -> "CallTable":
        return CallTable(self.domain, np.where(where[:, None], other.cells, self.cells))

    def with_cells(self, rows: Array, columns: Iterable[int], values: Array | int) -> "CallTable":
        """`rows` is a mask."""
        cells = self.cells.copy()
        cells[np.flatnonzero(rows)[:, None], list(columns)] = values
        return CallTable(self.domain, cells)

    def with_integers(self, where: Array, integers: Array) -> "CallTable":
        """`where` is a mask. Outside it, an attribute that follows its default goes on doing so."""
        cells = self.cells.copy()
        own = cells[:, : self.columns.integer_count]
        own[...] = np.where(where, integers, own)
        return CallTable(self.domain, cells)

    @cached_property
    def _sizes(self) -> Scope:
        operator = self.operator
        scope: dict[str, Value] = dict(operator.constants)
        for variable in operator.variables.values():
            if variable.kind != "tensor":
                scope[variable.name] = self._values_of(variable, scope)
        for name, formula in operator.family.sizes.items():
            scope[name] = operator.family.evaluator.evaluate(formula, scope)
        return scope

    def _values_of(self, variable: Variable, earlier: Scope) -> Value:
        cells = [self.cells[:, column] for column in self.columns.of_variable[variable.name]]
        values = (
            cells if variable.is_integer else [np.take(variable.options, cells[0], mode="clip")]
        )
        if formula := self.operator.family.defaults.get(variable.name):
            defaults = components(self.operator.family.evaluator.evaluate(formula, earlier))
            values = [
                np.where(cell == FOLLOWS_DEFAULT, cast(Array, default), value)
                for cell, value, default in zip(cells, values, defaults * variable.axes)
            ]
        return tuple(values) if variable.per_axis else values[0]

    @cached_property
    def shapes(self) -> dict[str, tuple[Array, ...]]:
        """Of the inputs, the outputs and the incoming gradient."""
        family = self.operator.family
        shapes = {name: self.lengths(formula) for name, formula in family.shapes.items()}
        return shapes | {GRAD: shapes[family.differentiated]}

    def lengths(self, formula: Formula) -> tuple[Array, ...]:
        """A formula on sizes, with an array for each of its axes."""
        value = self.operator.family.evaluator.evaluate(formula, self._sizes)
        return tuple(map(self._for_each_row, components(value)))

    def _for_each_row(self, value: Value) -> Array:
        if isinstance(value, np.ndarray) and value.ndim:
            return value
        return np.full(len(self), value)

    def given(self, tensor: str) -> Array:
        if tensor not in self.operator.optional_inputs:
            return np.ones(len(self), bool)
        return np.asarray(self.cells[:, self.columns.of_variable[tensor][0]] > 0)

    @cached_property
    def scope(self) -> Scope:
        """What conditions see."""
        facts = {
            name: TensorFacts(
                self.shapes[name],
                cast(bool, self.given(name)),
                cast(str, np.array(LAYOUTS)[self.cells[:, column]]),
                is_row_major=cast(bool, self._of_layouts(name, is_row_major)),
            )
            for name, column in self.columns.of_layout.items()
        }
        return {**self._sizes, **facts}

    def _on_each_axis(self, formula: Formula) -> list[Array]:
        value = self.operator.family.evaluator.evaluate(formula, self.scope)
        return list(map(self._for_each_row, components(value)))

    def values(self, expression: str) -> list[Array]:
        """On each axis, if it is per-axis."""
        return self._on_each_axis(case_condition(self.operator, expression))

    def holds(self, condition: str) -> Array:
        return reduce(np.logical_and, self.values(condition))

    @cached_property
    def integers(self) -> Array:
        """The columns of the integers, with the defaults worked out."""
        values = (
            components(self._sizes[each.name])[each.axis] for each in self.operator.components
        )
        return np.stack(list(map(self._for_each_row, values)), axis=1)

    @cached_property
    def is_valid(self) -> Array:
        """Whether each call obeys the rules, and is one that the backend accepts."""
        least = [component.variable.minimum for component in self.operator.components]
        holds: list[Array] = list((self.integers >= least).T)
        for formula in (*self.operator.family.rules.values(), *self.domain.conditions):
            holds += self._on_each_axis(formula)
        holds += [self.cells[:, column] == cell for column, cell in _fixed_cells(self.domain)]
        return reduce(np.logical_and, holds)

    @cached_property
    def has_output(self) -> Array:
        return np.asarray(np.min(self.shapes[GRAD], axis=0, initial=1) > 0)

    def with_real_layouts(self, enough: Sequence[Difference] = ("elements",)) -> "CallTable":
        """A layout that differs less than that from the contiguous one is made contiguous."""
        cells = self.cells.copy()
        for name, column in self.columns.of_layout.items():
            is_real = np.isin(self._of_layouts(name, layout_difference), enough)
            cells[:, column] *= is_real & self.given(name)
        return CallTable(self.domain, cells)

    def _of_layouts(self, tensor: str, function: _OnLayout) -> Array:
        shape = self.shapes[tensor]
        layouts = self.cells[:, self.columns.of_layout[tensor]]
        return np.asarray(_tabulated(function, len(shape))[(layouts, *np.clip(shape, 0, 2))])

    def call(self, row: int) -> tuple[Call, Layouts]:
        operator = self.operator
        cells = self.cells[row].tolist()
        values: dict[str, VariableValue] = {}
        for name, variable in operator.variables.items():
            columns = self.columns.of_variable[name]
            if variable.is_integer:
                values[name] = variable.value_of(self.integers[row, columns].tolist())
            elif cells[columns[0]] != FOLLOWS_DEFAULT:
                values[name] = variable.options[cells[columns[0]]]
        given = [name for name in operator.optional_inputs if values.pop(name)]
        layouts = {name: LAYOUTS[cells[at]] for name, at in self.columns.of_layout.items()}
        unusual = {name: layout for name, layout in layouts.items() if layout != CONTIGUOUS}
        return operator.call_without_rules(values, given), unusual


def _row_of(call: Call, layouts: Layouts) -> list[int]:
    operator = call.operator
    columns = columns_of(operator)
    row = [0] * columns.count
    for name, variable in operator.variables.items():
        value = call.value(name)
        if name in operator.family.defaults and call.is_default(name):
            cells = [FOLLOWS_DEFAULT] * variable.axes
        elif variable.is_integer:
            cells = list(call.integers(name))
        else:
            # A workload may have a float that is not among the samples.
            cells = [variable.options.index(value) if value in variable.options else 0]
        for column, cell in zip(columns.of_variable[name], cells):
            row[column] = cell
    for name, layout in layouts.items():
        row[columns.of_layout[name]] = LAYOUTS.index(layout)
    return row


@lru_cache(maxsize=256)
def _fixed_cells(domain: Domain) -> list[tuple[int, int]]:
    """The column and default of each keyword that the backend's function does not take."""
    call = smallest_call(domain)
    if call is None:
        return []
    row = _row_of(call, {})
    columns = columns_of(domain.operator).of_variable
    return [(at, row[at]) for name in domain.unnamed_keywords for at in columns[name]]


@cache
def _tabulated(function: _OnLayout, axes: int) -> Array:
    """By layout and shape. All lengths from 2 on are alike in this."""
    shapes = list(product(range(3), repeat=axes))
    results = np.array([function(shape, layout) for layout in LAYOUTS for shape in shapes])
    return results.reshape(len(LAYOUTS), *[3] * axes)

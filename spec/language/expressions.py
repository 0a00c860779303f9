"""Evaluates expressions. Rules, shapes, conditions on cases and formulas all go through here."""

import ast
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import cast

import numpy as np

from convspec.spec.language.functions import standard_functions
from convspec.spec.language.syntax import FORMULA_MISTAKES, Formula
from convspec.spec.language.values import (
    Function,
    Scope,
    TensorFacts,
    Value,
    components,
    elements_of,
    is_decided,
    on_every_axis,
    per_axis,
    per_axis_pair,
)
from convspec.spec.limits import MAX_COMPONENTS
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.arithmetic import Arithmetic, Relation
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number
from convspec.spec.numerics.tensor import Address, Plane, Tensor

_RELATIONS: dict[type, Function] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_EXACT = Arithmetic()


@dataclass(frozen=True)
class Helper:
    parameters: tuple[str, ...]
    body: Formula


class Evaluator:
    def __init__(self, helpers: Mapping[str, Helper], numbers: Arithmetic = _EXACT) -> None:
        self.functions = dict(standard_functions(numbers))
        for name, helper in helpers.items():
            self.functions[name] = partial(self._call_helper, name, helper)
        binary: dict[type, Function] = {
            ast.Add: numbers.add,
            ast.Sub: numbers.subtract,
            ast.Mult: numbers.multiply,
            ast.Div: numbers.divide,
            ast.FloorDiv: numbers.floor_divide,
            ast.Mod: numbers.modulo,
        }
        self._binary = {kind: _on_each_axis(function) for kind, function in binary.items()}
        self._visitors: dict[type, Function] = {
            ast.Attribute: self._shape,
            ast.BinOp: self._binary_operation,
            ast.BoolOp: self._boolean_operation,
            ast.Call: self._call,
            ast.Compare: self._comparison,
            ast.IfExp: self._conditional,
            ast.Slice: self._slice,
            ast.Subscript: self._subscript,
            ast.Tuple: lambda node, scope: self.visit_all(node.elts, scope),
            ast.UnaryOp: self._unary_operation,
        }

    def evaluate(self, formula: Formula, scope: Scope) -> Value:
        # Not `blamed_for_mistakes`, which takes as long as a small formula does.
        try:
            return self._visit_quietly(formula.expression, scope)
        except FORMULA_MISTAKES as error:
            raise formula.error(1, str(error)) from error

    @np.errstate(all="ignore")
    def _visit_quietly(self, node: ast.expr, scope: Scope) -> Value:
        return self.visit(node, scope)

    def truths(self, formula: Formula, scope: Scope) -> list[Array]:
        """A condition's value on each axis."""
        parts = components(self.evaluate(formula, scope))
        for part in parts:
            if not (isinstance(part, bool) or getattr(part, "dtype", None) == np.bool_):
                raise formula.error(1, "expected a condition, such as `groups == 1`")
        return [np.asarray(part) for part in parts]

    def holds(self, formula: Formula, scope: Scope) -> bool:
        return all(part.all() for part in self.truths(formula, scope))

    def visit(self, node: ast.expr, scope: Scope) -> Value:
        if type(node) is ast.Name:
            try:
                return scope[node.id]
            except KeyError:
                raise ValueError(f"{node.id!r} has no value here") from None
        if type(node) is ast.Constant:
            return node.value  # type: ignore[return-value]
        if type(node) not in self._visitors:
            raise ValueError(f"`{ast.unparse(node)}` cannot stand here")
        return self._visitors[type(node)](node, scope)

    def apply(self, function: Function, *arguments: Value) -> Value:
        """The interpreter overrides this to remember results."""
        return function(*arguments)

    def visit_all(self, nodes: Iterable[ast.expr], scope: Scope) -> tuple[Value, ...]:
        """The values, with each starred one spread out."""
        values: list[Value] = []
        for node in nodes:
            if type(node) is ast.Starred:
                values.extend(components(self.visit(node.value, scope)))
            else:
                values.append(self.visit(node, scope))
        is_too_deep = False
        for value in values:
            is_too_deep = is_too_deep or (type(value) is tuple and tuple in map(type, value))
        if len(values) > MAX_COMPONENTS or is_too_deep:
            raise ValueError(
                f"a tuple may have at most {MAX_COMPONENTS} components, and nest only once"
            )
        return tuple(values)

    def indices(self, node: ast.Subscript, scope: Scope) -> tuple[Value, ...]:
        nodes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return self.visit_all(nodes, scope)

    def _shape(self, node: ast.Attribute, scope: Scope) -> Value:
        tensor = self.visit(node.value, scope)
        if not isinstance(tensor, (Tensor, Plane, TensorFacts)):
            raise ValueError(f"`{ast.unparse(node.value)}` is not a tensor, so it has no shape")
        return tensor.shape

    def _slice(self, node: ast.Slice, scope: Scope) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(part and self.visit(part, scope) for part in parts))

    def _binary_operation(self, node: ast.BinOp, scope: Scope) -> Value:
        left = self.visit(node.left, scope)
        right = self.visit(node.right, scope)
        return self.apply(self._binary[type(node.op)], left, right)

    def _unary_operation(self, node: ast.UnaryOp, scope: Scope) -> Value:
        function = arithmetic.logical_not if isinstance(node.op, ast.Not) else arithmetic.negate
        return per_axis(function, self.visit(node.operand, scope))

    def _boolean_operation(self, node: ast.BoolOp, scope: Scope) -> Value:
        is_or = isinstance(node.op, ast.Or)
        combine = arithmetic.logical_or if is_or else arithmetic.logical_and
        result: Value = not is_or
        for operand in node.values:
            if is_decided(result) and bool(result) == is_or:
                break
            result = per_axis_pair(combine, result, self.visit(operand, scope))
        return result

    def _comparison(self, node: ast.Compare, scope: Scope) -> Value:
        nodes = [node.left, *node.comparators]
        values = [self.visit(part, scope) for part in nodes]
        if type(values[0]) is Tensor:
            values = elements_of(*values)
        results = []
        for index, relation in enumerate(map(type, node.ops)):
            left = values[index]
            right = values[index + 1]
            is_right_written_out = type(nodes[index + 1]) is ast.Tuple
            if relation in _RELATIONS:
                result = self.apply(_comparing(_RELATIONS[relation]), left, right)
            elif relation is ast.Eq or relation is ast.NotEq:
                as_a_whole = is_right_written_out or type(nodes[index]) is ast.Tuple
                result = _equal(left, right, as_a_whole)
            else:
                matches = [
                    _equal(left, option, is_right_written_out and type(option) is tuple)
                    for option in components(right)
                ]
                result = reduce(_on_each_axis(arithmetic.logical_or), matches)
            if relation is ast.NotEq or relation is ast.NotIn:
                result = per_axis(arithmetic.logical_not, result)
            results.append(result)
        return reduce(_on_each_axis(arithmetic.logical_and), results)

    def _conditional(self, node: ast.IfExp, scope: Scope) -> Value:
        condition = self.visit(node.test, scope)
        if is_decided(condition):
            return self.visit(node.body if condition else node.orelse, scope)
        if_true = self.visit(node.body, scope)
        if_false = self.visit(node.orelse, scope)
        return per_axis(arithmetic.choose, condition, if_true, if_false)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        target = self.visit(node.value, scope)
        indices = self.indices(node, scope)
        if isinstance(target, Plane):
            indices = target.leading + indices
            target = target.tensor
        if isinstance(target, Tensor):
            if len(indices) < len(target.shape):
                return Plane(target, cast(tuple[Number, ...], indices))
            return per_axis(partial(self._read, target), *indices)
        if type(target) is not tuple or len(indices) != 1:
            raise ValueError(f"`{ast.unparse(node.value)}` cannot be indexed like this")
        if isinstance(flags := indices[0], np.ndarray) and flags.dtype == bool:
            # A table of calls has an array where one call has a truth value.
            return per_axis(arithmetic.choose, flags, target[1], target[0])
        return per_axis(target.__getitem__, indices[0])

    def _read(self, tensor: Tensor, *indices: Number) -> Number:
        return tensor.read(self.address(tensor, indices))

    def address(self, tensor: Tensor, indices: tuple[Number, ...]) -> Address:
        """The interpreter overrides this to remember results."""
        tensor.check_access(indices)
        return tensor.address(indices)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        assert isinstance(node.func, ast.Name)
        if node.func.id not in self.functions:
            raise ValueError(f"{node.func.id}() cannot stand here")
        return self.apply(self.functions[node.func.id], *self.visit_all(node.args, scope))

    def _call_helper(self, name: str, helper: Helper, *arguments: Value) -> Value:
        if len(arguments) != len(helper.parameters):
            heading = f"{name}({', '.join(helper.parameters)})"
            raise ValueError(f"{heading} is given {len(arguments)} arguments")
        return self.visit(helper.body.expression, dict(zip(helper.parameters, arguments), pi=np.pi))


@cache
def _on_each_axis(function: Function) -> Function:
    """Cached, because the memo knows a function by its identity."""
    return partial(per_axis_pair, function)


@cache
def _comparing(relation: Relation) -> Function:
    return _on_each_axis(partial(arithmetic.compare, relation))


def _equal(left: Value, right: Value, as_a_whole: bool) -> Value:
    """A written tuple is compared whole, so that `stride != (1, 1)` means what it says."""
    equal = _comparing(operator.eq)(left, right)
    return on_every_axis(equal) if as_a_whole else equal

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
)
from convspec.spec.limits import MAX_COMPONENTS
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.arithmetic import Arithmetic, Relation
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number
from convspec.spec.numerics.tensor import Plane, Tensor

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
        self._binary: dict[type, Function] = {
            ast.Add: numbers.add,
            ast.Sub: numbers.subtract,
            ast.Mult: numbers.multiply,
            ast.Div: numbers.divide,
            ast.FloorDiv: numbers.floor_divide,
            ast.Mod: numbers.modulo,
        }
        self._visitors: dict[type, Function] = {
            ast.Attribute: self._shape,
            ast.BinOp: self._binary_operation,
            ast.BoolOp: self._boolean_operation,
            ast.Call: self._call,
            ast.Compare: self._comparison,
            ast.Constant: lambda node, _: node.value,
            ast.IfExp: self._conditional,
            ast.Name: self._name,
            ast.Slice: self._slice,
            ast.Subscript: self._subscript,
            ast.Tuple: lambda node, scope: self.visit_all(node.elts, scope),
            ast.UnaryOp: self._unary_operation,
        }

    def evaluate(self, formula: Formula, scope: Scope) -> Value:
        # Not `blamed_for_mistakes`, which takes as long as a small formula does.
        try:
            with np.errstate(all="ignore"):
                return self.visit(formula.expression, scope)
        except FORMULA_MISTAKES as error:
            raise formula.error(1, str(error)) from error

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
            if isinstance(node, ast.Starred):
                values.extend(components(self.visit(node.value, scope)))
            else:
                values.append(self.visit(node, scope))
        nested = (part for value in values if type(value) is tuple for part in value)
        if len(values) > MAX_COMPONENTS or any(type(part) is tuple for part in nested):
            raise ValueError(
                f"a tuple may have at most {MAX_COMPONENTS} components, and nest only once"
            )
        return tuple(values)

    def indices(self, node: ast.Subscript, scope: Scope) -> tuple[Value, ...]:
        nodes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return self.visit_all(nodes, scope)

    def _name(self, node: ast.Name, scope: Scope) -> Value:
        if node.id not in scope:
            raise ValueError(f"{node.id!r} has no value here")
        return scope[node.id]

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
        return self.apply(_on_each_axis(self._binary[type(node.op)]), left, right)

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
            result = per_axis(combine, result, self.visit(operand, scope))
        return result

    def _comparison(self, node: ast.Compare, scope: Scope) -> Value:
        nodes = [node.left, *node.comparators]
        values = elements_of(*(self.visit(part, scope) for part in nodes))
        results = []
        for index, relation in enumerate(node.ops):
            left, right = values[index : index + 2]
            is_written_out = [isinstance(part, ast.Tuple) for part in nodes[index : index + 2]]
            if isinstance(relation, (ast.In, ast.NotIn)):
                matches = [
                    _equal(left, option, as_a_whole=is_written_out[1] and type(option) is tuple)
                    for option in components(right)
                ]
                result = reduce(_on_each_axis(arithmetic.logical_or), matches)
            elif isinstance(relation, (ast.Eq, ast.NotEq)):
                result = _equal(left, right, as_a_whole=any(is_written_out))
            else:
                result = self.apply(_comparing(_RELATIONS[type(relation)]), left, right)
            if isinstance(relation, (ast.NotEq, ast.NotIn)):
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
            return per_axis(target.read, *indices)
        if type(target) is not tuple or len(indices) != 1:
            raise ValueError(f"`{ast.unparse(node.value)}` cannot be indexed like this")
        return per_axis(target.__getitem__, indices[0])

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
    return partial(per_axis, function)


@cache
def _comparing(relation: Relation) -> Function:
    return _on_each_axis(partial(arithmetic.compare, relation))


def _equal(left: Value, right: Value, as_a_whole: bool) -> Value:
    """A written tuple is compared whole, so that `stride != (1, 1)` means what it says."""
    equal = _comparing(operator.eq)(left, right)
    return on_every_axis(equal) if as_a_whole else equal

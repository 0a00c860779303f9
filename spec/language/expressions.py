"""Evaluates expressions. Rules, shapes, conditions on cases and the formulas themselves all go through here."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from convspec.spec.language.functions import Function, components, on_every_axis, per_axis, standard_functions
from convspec.spec.language.syntax import Formula
from convspec.spec.limits import MAX_COMPONENTS
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.arithmetic import Arithmetic
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Value
from convspec.spec.numerics.tensor import Plane, Tensor, elements_of

Scope = dict[str, Value]

arithmetic_for = cache(Arithmetic)

DATA_FACTS = ("layout", "largest")
"""What is known of a tensor only once a case is built."""

_RELATIONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class Helper:
    parameters: tuple[str, ...]
    body: Formula


@dataclass(frozen=True)
class TensorFacts:
    """What a condition may know about a tensor."""

    shape: tuple[Value, ...]
    given: Value = True
    layout: str = "contiguous"
    largest: float = 0.0
    """The largest absolute value in it."""


def is_decided(condition: Value) -> bool:
    """Whether a condition is the same for every index, so that only one branch needs evaluating."""
    return isinstance(condition, int | np.generic) or (isinstance(condition, np.ndarray) and condition.ndim == 0)


class Evaluator:
    def __init__(
        self, helpers: Mapping[str, Helper], unit: float = 0.0, exact_ties: bool = False, bits: int = 24
    ) -> None:
        self.numbers = numbers = arithmetic_for(unit, exact_ties, bits)
        self.functions = dict(standard_functions(numbers))
        self.functions |= {fact: operator.attrgetter(fact) for fact in ("given", *DATA_FACTS)}
        self.functions |= {name: partial(self._call_helper, name, helper) for name, helper in helpers.items()}
        self._binary: dict[type, Function] = {
            ast.Add: numbers.add,
            ast.Sub: numbers.subtract,
            ast.Mult: numbers.multiply,
            ast.Div: numbers.divide,
            ast.FloorDiv: numbers.floor_divide,
            ast.Mod: numbers.modulo,
        }
        self._visitors: dict[type, Callable[[Any, Scope], Value]] = {
            ast.Attribute: lambda node, scope: tuple(self.visit(node.value, scope).shape),
            ast.BinOp: self._binary_operation,
            ast.BoolOp: self._boolean_operation,
            ast.Call: self._call,
            ast.Compare: self._comparison,
            ast.Constant: lambda node, _: node.value,
            ast.IfExp: self._conditional,
            ast.Name: self._name,
            ast.Slice: self._slice,
            ast.Subscript: self._subscript,
            ast.Tuple: lambda node, scope: self.spread(node.elts, scope),
            ast.UnaryOp: self._unary_operation,
        }

    def evaluate(self, formula: Formula, scope: Scope) -> Value:
        with formula.blamed_for_mistakes(), np.errstate(all="ignore"):
            return self.visit(formula.expression, scope)

    def truths(self, formula: Formula, scope: Scope) -> list[Array]:
        """A condition's value on each axis."""
        parts = components(self.evaluate(formula, scope))
        if not all(isinstance(part, bool) or getattr(part, "dtype", None) == np.bool_ for part in parts):
            raise formula.error(1, "expected a condition, such as `groups == 1`")
        return [np.asarray(part) for part in parts]

    def holds(self, formula: Formula, scope: Scope) -> bool:
        return all(part.all() for part in self.truths(formula, scope))

    def visit(self, node: ast.expr, scope: Scope) -> Value:
        if type(node) not in self._visitors:
            raise ValueError(f"`{ast.unparse(node)}` cannot stand here")
        return self._visitors[type(node)](node, scope)

    def apply(self, function: Function, *arguments: Value) -> Value:
        return function(*arguments)

    def spread(self, nodes: Iterable[ast.expr], scope: Scope) -> tuple[Value, ...]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values.extend(components(self.visit(node.value, scope)))
            else:
                values.append(self.visit(node, scope))
        nested = (part for value in values if type(value) is tuple for part in value)
        if len(values) > MAX_COMPONENTS or any(type(part) is tuple for part in nested):
            raise ValueError(f"a tuple may have at most {MAX_COMPONENTS} components, and nest only once")
        return tuple(values)

    def indices(self, node: ast.Subscript, scope: Scope) -> tuple[Value, ...]:
        return self.spread(node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice], scope)

    def _name(self, node: ast.Name, scope: Scope) -> Value:
        if node.id not in scope:
            raise ValueError(f"{node.id!r} has no value here")
        return scope[node.id]

    def _slice(self, node: ast.Slice, scope: Scope) -> slice:
        return slice(*(part and self.visit(part, scope) for part in (node.lower, node.upper, node.step)))

    def _binary_operation(self, node: ast.BinOp, scope: Scope) -> Value:
        operands = self.visit(node.left, scope), self.visit(node.right, scope)
        return self.apply(per_axis, self._binary[type(node.op)], *operands)

    def _unary_operation(self, node: ast.UnaryOp, scope: Scope) -> Value:
        function = arithmetic.logical_not if isinstance(node.op, ast.Not) else arithmetic.negate
        return per_axis(function, self.visit(node.operand, scope))

    def _boolean_operation(self, node: ast.BoolOp, scope: Scope) -> Value:
        is_or = isinstance(node.op, ast.Or)
        result: Value = not is_or
        for operand in node.values:
            if is_decided(result) and bool(result) == is_or:
                break
            combine = arithmetic.logical_or if is_or else arithmetic.logical_and
            result = per_axis(combine, result, self.visit(operand, scope))
        return result

    def _comparison(self, node: ast.Compare, scope: Scope) -> Value:
        nodes = [node.left, *node.comparators]
        values = elements_of(*(self.visit(part, scope) for part in nodes))
        results = []
        for index, relation in enumerate(node.ops):
            left, right = values[index : index + 2]
            if isinstance(relation, ast.In | ast.NotIn):
                written = getattr(nodes[index + 1], "elts", ())
                matches = [
                    self._equal(left, option, whole=bool(written) and type(option) is tuple)
                    for option in components(right)
                ]
                result = reduce(partial(per_axis, arithmetic.logical_or), matches)
            elif isinstance(relation, ast.Eq | ast.NotEq):
                whole = any(isinstance(part, ast.Tuple) for part in nodes[index : index + 2])
                result = self._equal(left, right, whole)
            else:
                result = self.apply(per_axis, arithmetic.compare, _RELATIONS[type(relation)], left, right)
            negated = isinstance(relation, ast.NotEq | ast.NotIn)
            results.append(per_axis(arithmetic.logical_not, result) if negated else result)
        return reduce(partial(per_axis, arithmetic.logical_and), results)

    @staticmethod
    def _equal(left: Value, right: Value, whole: bool) -> Value:
        """A written tuple is compared as a whole, as in Python, so that `stride != (1, 1)` means what it says."""
        equal = per_axis(partial(arithmetic.compare, operator.eq), left, right)
        return on_every_axis(equal) if whole else equal

    def _conditional(self, node: ast.IfExp, scope: Scope) -> Value:
        condition = self.visit(node.test, scope)
        if is_decided(condition):
            return self.visit(node.body if condition else node.orelse, scope)
        return per_axis(arithmetic.select, condition, self.visit(node.body, scope), self.visit(node.orelse, scope))

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        target, indices = self.visit(node.value, scope), self.indices(node, scope)
        if isinstance(target, Plane):
            indices, target = target.leading + indices, target.tensor
        if isinstance(target, Tensor):
            if len(indices) < len(target.shape):
                return Plane(target, indices)
            return per_axis(lambda *index: target.read(index), *indices)
        if type(target) is not tuple or len(indices) != 1:
            raise ValueError(f"`{ast.unparse(node.value)}` cannot be indexed like this")
        return per_axis(target.__getitem__, indices[0])

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        assert isinstance(node.func, ast.Name)
        if node.func.id not in self.functions:
            raise ValueError(f"{node.func.id}() cannot stand here")
        return self.apply(self.functions[node.func.id], *self.spread(node.args, scope))

    def _call_helper(self, name: str, helper: Helper, *arguments: Value) -> Value:
        if len(arguments) != len(helper.parameters):
            raise ValueError(f"{name}({', '.join(helper.parameters)}) is given {len(arguments)} arguments")
        return self.visit(helper.body.expression, dict(zip(helper.parameters, arguments), pi=np.pi))

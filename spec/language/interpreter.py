"""Runs statements.

Nothing loops in Python. An index is an array axis, a `for` adds an axis, and an `if` on indices
adds a mask that multiplies the terms beneath it. `+=` sums over every axis that its left side does
not vary along.
"""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import cast

import numpy as np

from convspec.spec.language.expressions import Evaluator, Helper
from convspec.spec.language.indices import IndexAxes
from convspec.spec.language.kinks import Kinks
from convspec.spec.language.memo import Memo
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import (
    Function,
    Scope,
    Value,
    as_tensor,
    components,
    is_decided,
    numbers_in,
    on_every_axis,
    per_axis,
)
from convspec.spec.limits import MAX_ELEMENTS, check_size
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.arithmetic import Arithmetic
from convspec.spec.numerics.contraction import contract
from convspec.spec.numerics.precision import FLOAT32_BITS, POSITIONS, Precision
from convspec.spec.numerics.real import Number, Real, as_real, nominal
from convspec.spec.numerics.shapes import Lengths, Shape, axes_of, shape_of
from convspec.spec.numerics.sums import Sum
from convspec.spec.numerics.tensor import Address, Tensor

Locals = dict[str, Value]
OperatorCall = Callable[[str, tuple[Value, ...], Scope], Value]
"""Takes the name of an operator that a formula calls, and its positional and keyword arguments."""
StatementWatcher = Callable[[ast.stmt, Scope], None]
FunctionWatcher = Callable[..., None]
"""Shown the arguments of each call of a function."""
Write = Callable[[Tensor, tuple[Number, ...], list[Number]], None]


_shared_arithmetic = cache(Arithmetic)


def _arithmetic_of(precision: Precision) -> Arithmetic:
    bits = precision.bits if POSITIONS in precision.low else FLOAT32_BITS
    return _shared_arithmetic(precision.position_unit, precision.exact_ties, bits)


def _watched(watcher: FunctionWatcher, function: Function, *arguments: Value) -> Value:
    watcher(*arguments)
    return function(*arguments)


class Interpreter(Evaluator):
    def __init__(
        self,
        helpers: Mapping[str, Helper],
        precision: Precision,
        index_lengths: Mapping[str, Lengths],
        call_operator: OperatorCall,
        functions: Mapping[str, Function],
        watchers: Mapping[str, FunctionWatcher],
        after_statement: StatementWatcher | None,
        on_value: Callable[[Value], None] | None,
    ) -> None:
        super().__init__(helpers, _arithmetic_of(precision))
        self._precision = precision
        self._call_operator = call_operator
        self._after_statement = after_statement
        self._on_value = on_value
        self._axes = IndexAxes(precision)
        self.index_values = self._axes.declare(index_lengths)
        self._kinks = Kinks(side_axis=self._axes.reserve(2))
        self.functions.update(
            functions, step=partial(per_axis, self._kinks.step), zeros=self._zeros
        )
        for name, watcher in watchers.items():
            self.functions[name] = partial(_watched, watcher, self.functions[name])
        self.factor_shapes: list[list[Shape]] = []
        """For each reduction so far, the shapes of its factors, from which work is counted."""
        self._operands: list[Number] | None = None
        """Those of the operation that is being evaluated, where its size must be checked."""
        self._memo: Memo | None = None

    def run(self, formula: Formula, scope: Locals, memo: Memo | None = None) -> Value:
        """Adds the formula's names to the scope. Returns the condition that it ends in, if any."""
        self._memo = memo
        try:
            with np.errstate(all="ignore"):
                return self._block(formula, formula.statements, scope, [])
        finally:
            self._memo = None

    def apply(self, function: Function, *arguments: Value) -> Value:
        result = self._memo.apply(function, arguments) if self._memo else function(*arguments)
        if self._on_value:
            self._on_value(result)
        return result

    def address(self, tensor: Tensor, indices: tuple[Number, ...]) -> Address:
        tensor.check_access(indices)
        return self._memo.address(tensor, indices) if self._memo else tensor.address(indices)

    def visit(self, node: ast.expr, scope: Scope) -> Value:
        """Where the indices could multiply out past the limit, checks sizes before each step."""
        if self._axes.combinations <= MAX_ELEMENTS:
            return Evaluator.visit(self, node, scope)
        siblings = self._operands
        self._operands = []
        try:
            value = super().visit(node, scope)
        finally:
            self._operands = siblings
        if siblings is not None:
            siblings += [part for part in components(value) if isinstance(part, (Real, np.ndarray))]
            check_size(shape_of(*siblings))
        return value

    def _zeros(self, *shape: int) -> Tensor:
        shape = tuple(map(operator.index, shape))
        return Tensor("the tensor", shape, self._precision, may_count=True)

    def _block(
        self, formula: Formula, statements: Iterable[ast.stmt], scope: Locals, masks: list[Number]
    ) -> Value:
        for statement in statements:
            with formula.blamed_for_mistakes(statement.lineno):
                if isinstance(statement, ast.Expr):
                    return self.visit(statement.value, scope)
                self._statement(formula, statement, scope, masks)
            if self._after_statement:
                self._after_statement(statement, scope)
        return ()

    def _statement(
        self, formula: Formula, statement: ast.stmt, scope: Locals, masks: list[Number]
    ) -> None:
        match statement:
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                largest_of = _sole_argument(value, "max")
                write = partial(self._assign, masks, largest_of is not None)
                self._write(write, target, [self.visit(largest_of or value, scope)], scope)
            case ast.Assign(targets=[names], value=value):
                result = self._right_side(formula, value, scope, masks)
                _define(formula, names, result, scope)
            case ast.AugAssign(target=ast.Subscript() as target, value=value):
                if amount := _sole_argument(value, "share"):
                    write = partial(self._share, masks)
                    self._write(write, target, [self.visit(amount, scope)], scope)
                else:
                    factors = [*self._factors(value, scope), *masks]
                    self._write(self._accumulate, target, factors, scope)
            case ast.If(test=test, body=body, orelse=orelse):
                condition = on_every_axis(self.visit(test, scope))
                if is_decided(condition):
                    self._block(formula, body if condition else orelse, scope, masks)
                else:
                    self._block(formula, body, scope, [*masks, condition])
                    self._block(formula, orelse, scope, [*masks, arithmetic.logical_not(condition)])
            case ast.For(target=index, iter=loop, body=body):
                with self._loop(index, loop, scope) as (inner_scope, loop_masks):
                    self._block(formula, body, inner_scope, masks + loop_masks)

    def _right_side(
        self, formula: Formula, node: ast.expr, scope: Scope, masks: list[Number]
    ) -> Value:
        match node:
            case ast.Call(func=ast.Name(id=callee)) if callee in formula.operator_calls:
                if masks:
                    raise ValueError(
                        "an operator cannot be called inside a loop, "
                        "or under a condition on indices"
                    )
                keywords = {str(each.arg): self.visit(each.value, scope) for each in node.keywords}
                return self._call_operator(callee, self.visit_all(node.args, scope), keywords)
        return self.visit(node, scope)

    def _write(
        self, write: Write, target: ast.Subscript, values: list[Value], scope: Scope
    ) -> None:
        """Once, or once for each axis if an index is per-axis."""
        tensor = as_tensor(self.visit(target.value, scope))
        indices = self.indices(target, scope)
        if tuple in map(type, values) and tuple not in map(type, indices):
            raise ValueError(
                "a per-axis value is written to one element; combine it with prod() or sum()"
            )

        def write_one(*parts: Number) -> Value:
            write(tensor, parts[: len(indices)], list(parts[len(indices) :]))
            return ()

        per_axis(write_one, *indices, *values)

    def _factors(self, node: ast.expr, scope: Scope) -> list[Value]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return self._factors(node.left, scope) + self._factors(node.right, scope)
        # Factors are never multiplied out in full, so they are not held to the limit together.
        self._operands = None
        return [self.visit(node, scope)]

    def _assign(
        self,
        masks: list[Number],
        keep_largest: bool,
        tensor: Tensor,
        indices: tuple[Number, ...],
        values: list[Number],
    ) -> None:
        at = self.address(tensor, indices)
        mask = reduce(arithmetic.logical_and, masks, cast(Number, True))
        if keep_largest:
            self.factor_shapes.append([shape_of(at.slot, *values)])
        tensor.assign(at, values[0], mask, keep_largest)

    def _accumulate(
        self, tensor: Tensor, indices: tuple[Number, ...], factors: list[Number]
    ) -> None:
        at = self.address(tensor, indices)
        summed = axes_of(*factors) - axes_of(at.slot)
        terms = self._sum(factors, summed, partial(tensor.scatter, at))
        tensor.add(terms, are_whole=at.uncertain is None and self._are_whole(factors))

    def _share(
        self, masks: list[Number], tensor: Tensor, indices: tuple[Number, ...], values: list[Number]
    ) -> None:
        """Divides an amount in any way among the elements that it goes to, as tied maxima do."""
        at = self.address(tensor, indices)
        amount = as_real(values[0])
        mask = reduce(arithmetic.logical_and, masks, cast(Number, at.slot > 0))
        shape = shape_of(mask, amount)
        check_size(shape)
        takes_part = np.broadcast_to(nominal(mask) != 0, shape)
        sharers = takes_part.sum(axis=tuple(axes_of(mask) - axes_of(amount)), keepdims=True)
        # One of several gets anything from none of it to all: a half, give or take a half.
        portion = Real(np.where(sharers > 1, 0.5, 1.0))
        if (sharers > 1).any():
            portion.slack = 1 - portion.value
            tensor.pool(at, amount, takes_part, sharers)
        self._accumulate(tensor, indices, [amount, portion, mask])

    def _are_whole(self, factors: Sequence[Number]) -> bool:
        return all(map(arithmetic.is_whole, factors)) and not self._kinks.occur_in(*factors)

    def _sum(self, factors: Sequence[Number], summed: set[int], place: Callable[[Sum], Sum]) -> Sum:
        def add_up(factors: Sequence[Number]) -> Sum:
            self.factor_shapes.append(list(map(shape_of, factors)))
            return place(contract(factors, summed, self._precision))

        return self._kinks.sum(factors, add_up)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        match node.args:
            case [ast.GeneratorExp(elt=term, generators=[loop])]:
                return self._sum_over_loop(term, loop, scope)
        return super()._call(node, scope)

    def _sum_over_loop(self, term: ast.expr, loop: ast.comprehension, scope: Scope) -> Value:
        outer_axes = len(self._axes.lengths)

        def without_loop_axes(terms: Sum) -> Sum:
            return terms.map(lambda part: part.reshape(part.shape[-outer_axes:]))

        def total(*factors: Number) -> Number:
            terms = self._sum(factors, summed, without_loop_axes)
            if self._are_whole(factors):
                return arithmetic.to_integers(terms.value)
            return terms.total(self._precision)

        with self._loop(loop.target, loop.iter, scope) as (inner_scope, masks):
            summed = set(range(-len(self._axes.lengths), -outer_axes))
            return per_axis(total, *self._factors(term, inner_scope), *masks)

    @contextmanager
    def _loop(
        self, target: ast.expr, loop: ast.expr, scope: Scope
    ) -> Iterator[tuple[Locals, list[Number]]]:
        """The scope inside a loop, and the masks that cut each element's range to its length."""
        assert isinstance(target, ast.Name)
        assert isinstance(loop, ast.Call) and isinstance(loop.func, ast.Name)
        outer_axes = len(self._axes.lengths)
        arguments = self.visit_all(loop.args, scope)
        opened = self.apply(self._open_loop, loop.func.id, outer_axes, *arguments)
        index, masks, lengths = components(opened)
        # The memo may have answered, and then no axes have been taken yet.
        self._axes.keep(outer_axes, cast(Shape, lengths))
        yield {**scope, target.id: index}, list(numbers_in(masks))
        self._axes.keep(outer_axes)

    def _open_loop(self, kind: str, outer_axes: int, *arguments: Value) -> Value:
        masks: list[Number] = []
        new_index: Function = partial(self._axes.range, masks)
        if kind == "taps":
            new_index = self._axes.taps
        index = per_axis(new_index, *arguments)
        return index, tuple(masks), tuple(self._axes.lengths[outer_axes:])


def _sole_argument(node: ast.expr, function: str) -> ast.expr | None:
    match node:
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name == function:
            return argument
    return None


def _define(formula: Formula, target: ast.expr, result: Value, scope: Locals) -> None:
    names = [part.id for part in getattr(target, "elts", [target])]
    values = components(result) if isinstance(target, ast.Tuple) else (result,)
    if len(values) != len(names):
        raise ValueError(f"{len(values)} values are assigned to {len(names)} names")
    for name, value in zip(names, values):
        # What the formula does not define itself is an output or a gradient.
        if name not in formula.defines and name in scope:
            shape = as_tensor(scope[name]).shape
            if getattr(value, "shape", None) != shape:
                raise ValueError(f"{name} must be a tensor of shape {shape}")
        scope[name] = value

"""Runs statements. Each index variable is an array axis, so a statement covers all its indices at once."""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from convspec.spec.language.expressions import Evaluator, Helper, Scope, is_decided
from convspec.spec.language.functions import Function, components, on_every_axis, per_axis
from convspec.spec.language.memo import Memo
from convspec.spec.language.syntax import Formula
from convspec.spec.limits import MAX_ELEMENTS, check_size
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.contraction import Shape, Sum, axes_of, contract, shape_of
from convspec.spec.numerics.precision import POSITIONS, Precision
from convspec.spec.numerics.real import OPEN, Real, Value, doubt, lift, nominal, or_zero, plus
from convspec.spec.numerics.tensor import Tensor

OperatorCall = Callable[[str, tuple[Value, ...], Scope], Value]

# Past this error in pixels, the taps that a kernel reads are anyone's guess.
_LOST = 0.125
# Positions in 16 bits are followed as far as can be. The distance to a tap may have twice the error, and from half a
# pixel on, two kinks are within its reach.
_LOST_IN_16_BITS = 0.24


class Interpreter(Evaluator):
    def __init__(self, helpers: Mapping[str, Helper], precision: Precision, call_operator: OperatorCall) -> None:
        has_short_positions = POSITIONS in precision.low
        bits = precision.bits if has_short_positions else 24
        super().__init__(helpers, precision.position_unit, precision.exact_ties, bits)
        self._lost = _LOST_IN_16_BITS if has_short_positions else _LOST
        self.after_statement: Callable[[ast.stmt, Scope], None] | None = None
        self.precision, self.call_operator = precision, call_operator
        self.functions |= {"step": partial(per_axis, self._step), "zeros": self._zeros}
        self.term_shapes: list[Shape] = []
        """The shape of the terms of each reduction so far, from which work is counted."""
        self._lengths: list[int] = []
        """Of the axes in use, innermost first."""
        self._side_axis = 0
        self._operands: list[Value] | None = None
        self.memo: Memo | None = None

    def apply(self, function: Function, *arguments: Value) -> Value:
        return function(*arguments) if self.memo is None else self.memo.apply(function, arguments)

    def declare_indices(self, lengths: Mapping[str, Value], longest: int | None) -> Scope:
        """Gives each index its axis. The last is innermost, where NumPy is quickest."""

        def declare(length: int) -> Any:
            return self._new_index(min(length, longest or length))

        indices = {
            name: per_axis(declare, length[::-1])[::-1] if type(length) is tuple else declare(length)
            for name, length in reversed(list(lengths.items()))
        }
        self._lengths.append(2)
        self._side_axis = -len(self._lengths)
        return indices

    def _new_index(self, length: int) -> Any:
        check_size([length])
        self._lengths.append(length)
        return np.arange(length).reshape((length,) + (1,) * (len(self._lengths) - 1))

    def _zeros(self, *shape: Value) -> Tensor:
        return Tensor("the tensor", tuple(map(operator.index, shape)), self.precision, may_count=True)

    def visit(self, node: ast.expr, scope: Scope) -> Value:
        """Where the indices could multiply out past the limit, checks an operation's operands before it runs."""
        if prod(self._lengths) <= MAX_ELEMENTS:
            return super().visit(node, scope)
        siblings, self._operands = self._operands, []
        try:
            value = super().visit(node, scope)
        finally:
            self._operands = siblings
        if siblings is not None:
            siblings.extend(part for part in components(value) if isinstance(part, Real | np.ndarray))
            check_size(shape_of(*siblings))
        return value

    def run(self, formula: Formula, scope: Scope) -> Value:
        """Returns the value of the condition that the statements end in, if they do."""
        with np.errstate(all="ignore"):
            return self._block(formula, formula.statements, scope, [])

    def _block(self, formula: Formula, statements: Iterable[ast.stmt], scope: Scope, masks: list[Value]) -> Value:
        for statement in statements:
            with formula.blamed_for_mistakes(statement.lineno):
                if isinstance(statement, ast.Expr):
                    return self.visit(statement.value, scope)
                self._statement(formula, statement, scope, masks)
            if self.after_statement:
                self.after_statement(statement, scope)
        return None

    def _define(self, target: ast.expr, value: ast.expr, scope: Scope, masks: list[Value], formula: Formula) -> None:
        if isinstance(value, ast.Call) and (callee := getattr(value.func, "id", "")) in formula.operator_calls:
            if masks:
                raise ValueError("an operator cannot be called inside a loop, or under a condition on indices")
            keywords = {str(keyword.arg): self.visit(keyword.value, scope) for keyword in value.keywords}
            result = self.call_operator(callee, self.spread(value.args, scope), keywords)
        else:
            result = self.visit(value, scope)
        names = [part.id for part in getattr(target, "elts", [target])]
        parts = components(result) if isinstance(target, ast.Tuple) else (result,)
        if len(parts) != len(names):
            raise ValueError(f"{len(parts)} values are assigned to {len(names)} names")
        for name, part in zip(names, parts):
            # What the formula does not define itself is an output or a gradient.
            if name not in formula.defines and name in scope and getattr(part, "shape", None) != scope[name].shape:
                raise ValueError(f"{name} must be a tensor of shape {scope[name].shape}")
            scope[name] = part

    def _statement(self, formula: Formula, statement: ast.stmt, scope: Scope, masks: list[Value]) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name() | ast.Tuple() as target], value=value):
                self._define(target, value, scope, masks, formula)
            case ast.Assign(targets=[ast.Subscript() as target], value=ast.Call(func=ast.Name("max"), args=[value])):
                self._write(partial(self._assign, masks, True), target, [self.visit(value, scope)], scope)
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                self._write(partial(self._assign, masks, False), target, [self.visit(value, scope)], scope)
            case ast.AugAssign(target=ast.Subscript() as target, value=ast.Call(func=ast.Name("share"), args=[value])):
                self._write(partial(self._share, masks), target, [self.visit(value, scope)], scope)
            case ast.AugAssign(target=ast.Subscript() as target, value=value):
                self._write(self._accumulate, target, self._factors(value, scope) + masks, scope)
            case ast.If(test=test, body=body, orelse=orelse):
                condition = on_every_axis(self.visit(test, scope))
                if is_decided(condition):
                    self._block(formula, body if condition else orelse, scope, masks)
                else:
                    self._block(formula, body, scope, [*masks, condition])
                    self._block(formula, orelse, scope, [*masks, arithmetic.logical_not(condition)])
            case ast.For(target=target, iter=loop, body=body):
                with self._loop(target, loop, scope) as (inner, bounds):
                    self._block(formula, body, inner, masks + bounds)

    def _write(self, write: Callable[..., None], target: ast.Subscript, values: list[Value], scope: Scope) -> None:
        tensor, indices = self.visit(target.value, scope), self.indices(target, scope)
        if any(type(value) is tuple for value in values) and not any(type(index) is tuple for index in indices):
            raise ValueError("a per-axis value is written to one element; combine it with prod() or sum()")
        count = len(indices)
        per_axis(lambda *parts: write(tensor, parts[:count], list(parts[count:])), *indices, *values)

    def _factors(self, node: ast.expr, scope: Scope) -> list[Value]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return self._factors(node.left, scope) + self._factors(node.right, scope)
        # Factors are never multiplied out in full, so they are not held to the limit together.
        self._operands = None
        return [self.visit(node, scope)]

    def _assign(
        self, masks: list[Value], keep_largest: bool, tensor: Tensor, indices: tuple[Value, ...], values: list[Value]
    ) -> None:
        at, mask = tensor.address(indices), reduce(arithmetic.logical_and, masks, True)
        if keep_largest:
            self.term_shapes.append(shape_of(at.slot, *values))
        tensor.assign(at, values[0], mask, keep_largest)

    def _accumulate(self, tensor: Tensor, indices: tuple[Value, ...], factors: list[Value]) -> None:
        at = tensor.address(indices)
        summed = axes_of(*factors) - axes_of(at.slot)
        terms = self._sum(factors, summed, partial(tensor.gather_sum, at))
        tensor.add(terms, are_whole=at.unsure is None and self._are_whole(factors))

    def _are_whole(self, factors: Iterable[Value]) -> bool:
        return all(arithmetic.is_whole(factor) and self._side_axis not in axes_of(factor) for factor in factors)

    def _share(self, masks: list[Value], tensor: Tensor, indices: tuple[Value, ...], values: list[Value]) -> None:
        at, amount = tensor.address(indices), lift(values[0])
        mask = reduce(arithmetic.logical_and, masks, at.slot > 0)
        check_size(shape_of(mask, amount))
        takes_part = np.broadcast_to(nominal(mask) != 0, shape_of(mask, amount))
        takers = takes_part.sum(axis=tuple(axes_of(mask) - axes_of(amount)), keepdims=True)
        portion = Real(np.where(takers > 1, 0.5, 1.0))
        if (takers > 1).any():
            portion.slack = 1 - portion.value
            tensor.pool(at, amount, takes_part, takers)
        self._accumulate(tensor, indices, [amount, portion, mask])

    def _sum(self, factors: list[Value], summed: set[int], place: Callable[[Sum], Sum]) -> Sum:
        """Sums on both sides of any kink and keeps all that lies between."""
        if self._side_axis not in axes_of(*factors):
            self.term_shapes.append(shape_of(*factors))
            return place(contract(factors, summed, self.precision))
        left, right = (self._sum([self._on_side(f, side) for f in factors], summed, place) for side in (0, 1))
        return left.hull(right)

    def _on_side(self, value: Value, side: int) -> Value:
        if isinstance(value, Real):
            parts = {name: self._on_side(getattr(value, name), side) for name in ("value", "error", "slack")}
            return replace(value, short=None, **parts)
        return value.take([side], self._side_axis) if self._side_axis in axes_of(value) else value

    def _step(self, value: Value) -> Value:
        real = lift(value)
        at_kink = np.abs(nominal(real)) <= or_zero(real.radius)
        if not at_kink.any():
            return (nominal(real) > 0) * 1
        sides = np.arange(2).reshape((2,) + (1,) * (-self._side_axis - 1))
        return np.where(at_kink, sides, nominal(real) > 0)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        match node.args:
            case [ast.GeneratorExp(elt=term, generators=[loop])]:
                outer_axes = len(self._lengths)
                with self._loop(loop.target, loop.iter, scope) as (inner, bounds):
                    summed = set(range(-len(self._lengths), -outer_axes))

                    def drop_summed(part: Any) -> Any:
                        return part.reshape(part.shape[-outer_axes:])

                    def total(*factors: Value) -> Value:
                        terms = self._sum(list(factors), summed, lambda s: s.map(drop_summed))
                        if self._are_whole(factors):
                            return arithmetic.to_integers(terms.value)
                        return terms.total(self.precision)

                    return per_axis(total, *self._factors(term, inner), *bounds)
        return super()._call(node, scope)

    @contextmanager
    def _loop(self, target: ast.expr, loop: ast.expr, scope: Scope) -> Iterator[tuple[Scope, list[Value]]]:
        """The scope inside a loop, and the masks that cut each element's range to its own length."""
        assert isinstance(target, ast.Name) and isinstance(loop, ast.Call) and isinstance(loop.func, ast.Name)
        outer_axes = len(self._lengths)
        index, bounds, lengths = self.apply(self._open_loop, loop.func.id, outer_axes, *self.spread(loop.args, scope))
        self._lengths[outer_axes:] = lengths
        yield scope | {target.id: index}, bounds
        del self._lengths[outer_axes:]

    def _open_loop(self, kind: str, outer_axes: int, *arguments: Value) -> tuple[Value, list[Value], list[int]]:
        bounds: list[Value] = []
        index = per_axis(self._taps if kind == "taps" else partial(self._range, bounds), *arguments)
        return index, [part for bound in bounds for part in components(bound)], self._lengths[outer_axes:]

    def _range(self, bounds: list[Value], first: Value, stop: Value = None) -> Value:
        start, stop = (0, first) if stop is None else (first, stop)
        lengths = arithmetic.to_integers(nominal(stop) - nominal(start))
        steps = self._new_index(max(int(np.max(lengths, initial=0)), 1))
        index, unsure = arithmetic.to_integers(nominal(start)) + steps, plus(doubt(start), doubt(stop))
        bounds.append(arithmetic.truth(steps < lengths, unsure))
        return index if unsure is None else Real(index * 1.0, unsure * OPEN)

    def _taps(self, position: Value, reach: int = 1) -> Value:
        """The whole numbers within `reach` of the position, wherever rounding may have put it."""
        centre, radius = nominal(position), or_zero(lift(position).radius)
        lost = np.asarray(radius >= self._lost)
        margin = np.where(lost, 0.0, radius)
        first, last = np.ceil(centre - margin), np.floor(centre + margin)
        index = arithmetic.to_integers(first) - reach + self._new_index(2 * reach + bool(np.any(first <= last)))
        return Real(index * 1.0, lost * OPEN) if lost.any() else index

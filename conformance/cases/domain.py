"""The calls that one backend function accepts."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import cast

from convspec.spec.language.syntax import FORMULA_MISTAKES, Formula, Place
from convspec.spec.model.call import Call
from convspec.spec.model.conditions import parse_condition
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable


@dataclass(frozen=True)
class Domain:
    operator: Operator
    keywords: frozenset[str]
    """The optional tensors and attributes that may vary. The rest stay at their defaults."""
    supports: str = ""
    conditions: tuple[Formula, ...] = field(default=(), compare=False)
    """The parts of `supports` that `and` joins, so that each can steer the variable it is about."""
    aim: str = ""
    """A further condition, which `conditions` includes."""
    waived: str = ""
    """A rule that need not hold."""

    @classmethod
    def whole(cls, operator: Operator) -> "Domain":
        return cls(operator, frozenset(operator.keywords))

    @classmethod
    def restricted(
        cls, operator: Operator, keywords: Iterable[str], supports: str, place: Place
    ) -> "Domain":
        conditions = _conjuncts(operator, supports, place)
        return cls(operator, frozenset(keywords), supports.strip(), conditions)

    def aimed_at(self, aim: str, place: Place | None = None) -> "Domain":
        """The part of the domain that also meets a condition."""
        conditions = _conjuncts(self.operator, aim, place or Place("a goal"))
        return replace(self, aim=aim, conditions=self.conditions + conditions)

    @property
    def without_aim(self) -> "Domain":
        if not self.aim:
            return self
        return Domain.restricted(self.operator, self.keywords, self.supports, Place("SUPPORTS"))

    @cached_property
    def variables(self) -> list[Variable]:
        """Those that may vary: the dimensions, and then the keywords."""
        variables = self.operator.variables.values()
        return [each for each in variables if each.is_dimension or each.name in self.keywords]

    @property
    def inputs(self) -> list[str]:
        """The tensors that may be present: the required ones first."""
        optional = [name for name in self.operator.optional_inputs if name in self.keywords]
        return [*self.operator.required_inputs, *optional]

    @property
    def unnamed_keywords(self) -> list[str]:
        return [name for name in self.operator.keywords if name not in self.keywords]

    def admits(self, call: Call) -> bool:
        if not all(map(call.is_default, self.unnamed_keywords)):
            return False
        return all(map(call.satisfies, self.conditions))


@lru_cache(maxsize=4096)
def _conjuncts(operator: Operator, condition: str, place: Place) -> tuple[Formula, ...]:
    if not condition.strip():
        return ()
    whole = parse_condition(operator, condition, place).expression
    parts = [whole]
    if isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And):
        parts = whole.values
    texts = (ast.unparse(_ShapesAsDimensions(operator).visit(part)) for part in parts)
    return tuple(parse_condition(operator, text, place) for text in texts)


class _ShapesAsDimensions(ast.NodeTransformer):
    """Rewrites `x.shape[1]` as its dimension, so that it steers that one and not all of x's."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node.value:
            case ast.Attribute(value=ast.Name(id=name)) if name in self._operator.spec.inputs:
                axes = self._axes_of(name)
                # Anything but a plain index or slice is left for evaluation to take, or to explain.
                with suppress(*FORMULA_MISTAKES):
                    index = self._operator.family.evaluator.visit(node.slice, {})
                    if isinstance(index, slice):
                        return ast.Tuple(axes[index])
                    return axes[cast(int, index)]
        return self.generic_visit(node)

    def _axes_of(self, tensor: str) -> list[ast.expr]:
        axes: list[ast.expr] = []
        for part in self._operator.family.shape_pattern(tensor):
            if isinstance(part, ast.Starred):
                rank = self._operator.rank
                axes += [ast.Subscript(part.value, ast.Constant(axis)) for axis in range(rank)]
            else:
                axes.append(part)
        return axes

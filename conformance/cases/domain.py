"""The calls that one backend function accepts."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import FORMULA_MISTAKES, Formula, Place
from convspec.spec.model.operator import Call, Operator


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
    def restricted(cls, operator: Operator, keywords: frozenset[str], supports: str, place: Place) -> "Domain":
        return cls(operator, keywords, supports.strip(), _parts(operator, supports, place))

    def steered(self, aim: str, place: Place | None = None) -> "Domain":
        """The part of the domain that also meets a condition."""
        return replace(self, aim=aim, conditions=self.conditions + _parts(self.operator, aim, place or Place("a goal")))

    @property
    def unsteered(self) -> "Domain":
        return Domain.restricted(self.operator, self.keywords, self.supports, Place("SUPPORTS")) if self.aim else self

    def admits(self, call: Call) -> bool:
        for name in self.operator.keywords:
            if name not in self.keywords and not call.is_default(name):
                return False
        return all(call.satisfies(condition) for condition in self.conditions)


@lru_cache(maxsize=4096)
def _parts(operator: Operator, condition: str, place: Place) -> tuple[Formula, ...]:
    if not condition.strip():
        return ()
    whole = operator.condition(condition, place).expression
    parts = whole.values if isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And) else [whole]
    return tuple(operator.condition(ast.unparse(_ShapesAsDimensions(operator).visit(part)), place) for part in parts)


class _ShapesAsDimensions(ast.NodeTransformer):
    """Rewrites `x.shape[1]` as the dimension it stands for, so that it steers that one and not all of x's."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node.value:
            case ast.Attribute(value=ast.Name(id=name)) if name in self._operator.spec.inputs:
                axes: list[ast.expr] = []
                for part in self._operator.family.shape_pattern(name):
                    if isinstance(part, ast.Starred):
                        axes += [ast.Subscript(part.value, ast.Constant(axis)) for axis in range(self._operator.rank)]
                    else:
                        axes.append(part)
                # Anything but a plain index or slice is left for evaluation to take, or to explain.
                with suppress(*FORMULA_MISTAKES):
                    chosen: Any = axes[self._operator.family.evaluator.visit(node.slice, {})]
                    return ast.Tuple(chosen) if isinstance(chosen, list) else chosen
        return self.generic_visit(node)


def keywords_named(operator: Operator, name: str, signature: Signature, leading: tuple[str, ...]) -> frozenset[str]:
    """The operator's keywords that a backend function takes. Raises if it could not be called at all."""
    positional, parameters = (*leading, *operator.required_inputs), signature.parameters.values()
    wanted = f"{name}({', '.join(leading + ('',))}{operator.signature.partition('(')[2]}"
    takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    keywords = frozenset(key for key in operator.keywords if takes_all or key in signature.parameters)
    try:
        bound = signature.bind_partial(*positional, **dict.fromkeys(keywords)).arguments
    except TypeError as error:
        raise ConvspecError(f"{name} cannot be called ({error}). Expected {wanted}") from None
    for parameter in parameters:
        is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if parameter.name not in bound and parameter.default is parameter.empty and not is_variadic:
            advice = suggest(parameter.name, operator.keywords)
            raise ConvspecError(f"{name} needs {parameter.name!r}, which {operator.name} does not have. {advice}")
    for key, attribute in operator.spec.attributes.items():
        if attribute.default is None and key not in keywords and not leading:
            raise ConvspecError(f"{name} must take {key!r}, which has no default. Expected {wanted}")
    return keywords

"""The arguments of one call of an operator, and the shapes that follow from them."""

import sys
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, cast

from convspec.spec.arguments import VariableValue
from convspec.spec.errors import ArgumentError, ConvspecError
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import Scope, TensorFacts, components
from convspec.spec.model.variables import Component, in_python_types
from convspec.spec.numerics.shapes import Lengths, Shape, each_length

if TYPE_CHECKING:
    from convspec.spec.model.operator import Operator


@dataclass(frozen=True)
class Call:
    """Everything but the tensors' contents."""

    operator: "Operator"
    values: dict[str, VariableValue]
    """Every dimension, attribute and size."""
    given: frozenset[str]
    """The input tensors that are present."""

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the inputs and the outputs."""
        formulas = self.operator.family.shapes
        return {name: each_length(self._lengths(formula)) for name, formula in formulas.items()}

    def shape(self, tensor: str) -> Shape:
        """Of an input, an output or the incoming gradient."""
        return self.shapes[self.operator.shaped_like(tensor)]

    @cached_property
    def scratch(self) -> int:
        try:
            return sum(each_length(self._lengths(self.operator.family.scratch)))
        except ConvspecError as error:
            if isinstance(error.__cause__, OverflowError):
                return sys.maxsize
            raise

    @cached_property
    def terms(self) -> int:
        """All combinations of the indices."""
        return prod(prod(each_length(lengths)) for lengths in self.index_lengths.values())

    @cached_property
    def largest_tensor(self) -> int:
        return max(map(prod, self.shapes.values()))

    @cached_property
    def index_lengths(self) -> dict[str, Lengths]:
        formulas = self.operator.family.indices
        return {name: self._lengths(formula) for name, formula in formulas.items()}

    def _lengths(self, formula: Formula) -> Lengths:
        value = in_python_types(self.operator.family.evaluator.evaluate(formula, self.values))
        parts = components(value)
        if set(map(type, parts)) - {int} or min(cast(Shape, parts), default=0) < 0:
            known = ", ".join(f"{name} = {self.values[name]}" for name in sorted(formula.uses))
            problem = f"lengths must be whole numbers of at least 0, not {value}, where {known}"
            raise formula.error(1, problem)
        return cast(Lengths, value)

    @property
    def attributes(self) -> dict[str, VariableValue]:
        return {name: self.values[name] for name in self.operator.spec.attributes}

    @property
    def variables(self) -> dict[str, VariableValue]:
        """The dimensions and attributes, from which all else follows."""
        return {name: self.values[name] for name in self.operator.spec.dimensions} | self.attributes

    def value(self, name: str) -> VariableValue:
        """Of a variable. That of an optional tensor is whether it is present."""
        return self.values.get(name, name in self.given)

    def integers(self, name: str) -> tuple[int, ...]:
        """Of an integer variable: one for each axis, or its only one."""
        return each_length(cast(Lengths, self.values[name]))

    def size(self, component: Component) -> int:
        return self.integers(component.name)[component.axis]

    @cached_property
    def tensor_facts(self) -> dict[str, TensorFacts]:
        family = self.operator.family
        facts = {}
        for name in family.spec.inputs:
            # Not `shapes`, which refuses the negative sizes that the rules have yet to rule out.
            shape = family.evaluator.evaluate(family.shapes[name], self.values)
            facts[name] = TensorFacts(components(shape), name in self.given)
        return facts

    @cached_property
    def scope(self) -> Scope:
        """What conditions see."""
        return {**self.values, **self.tensor_facts}

    def satisfies(self, condition: Formula) -> bool:
        return self.operator.family.evaluator.holds(condition, self.scope)

    def is_default(self, keyword: str) -> bool:
        variable = self.operator.variables[keyword]
        if variable.kind == "tensor":
            return keyword not in self.given
        if not variable.is_setting:
            return False
        return self.values[keyword] == self.operator.default(keyword, self.values)

    def check_grad(self, shape: Shape) -> None:
        output = self.operator.family.differentiated
        if tuple(shape) != self.shapes[output]:
            raise ArgumentError(
                f"{self.operator.name}: grad has shape {tuple(shape)}, "
                f"but must have the shape of {output}, {self.shapes[output]}"
            )

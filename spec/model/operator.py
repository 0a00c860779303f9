"""An operator: its arguments, its rules and the shapes that follow from them."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from convspec.spec.errors import ArgumentError, ConvspecError, suggest
from convspec.spec.language.expressions import DATA_FACTS, Scope, TensorFacts
from convspec.spec.language.functions import components
from convspec.spec.language.syntax import BACKWARD, Formula, Place, Vocabulary, parse_expression
from convspec.spec.model.family import Family
from convspec.spec.model.schema import Example, Workload
from convspec.spec.numerics.contraction import Shape
from convspec.spec.numerics.real import Value


def plain(value: Value) -> Any:
    """The same value in Python's own types."""
    if type(value) is tuple:
        return tuple(plain(part) for part in value)
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


@dataclass(frozen=True)
class Call:
    """Valid arguments for an operator, apart from the tensors' contents."""

    operator: "Operator"
    values: Scope
    """Every dimension, attribute and size."""
    given: frozenset[str]
    """The input tensors that are present."""

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: self._lengths(shape) for name, shape in self.operator.family.shapes.items()}

    @cached_property
    def scratch(self) -> int:
        try:
            return sum(components(self._lengths(self.operator.family.scratch)))
        except ConvspecError as error:
            if isinstance(error.__cause__, OverflowError):
                return 2**63
            raise

    def _lengths(self, formula: Formula) -> Any:
        value = plain(self.operator.family.evaluator.evaluate(formula, self.values))
        if not all(type(part) is int and part >= 0 for part in components(value)):
            known = ", ".join(f"{name} = {self.values[name]}" for name in sorted(formula.uses))
            raise formula.error(1, f"lengths must be whole numbers of at least 0, not {value}, where {known}")
        return value

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: self.values[name] for name in self.operator.spec.attributes}

    @property
    def variables(self) -> dict[str, Any]:
        """The dimensions and attributes, from which all else follows."""
        return {name: self.values[name] for name in self.operator.spec.dimensions} | self.attributes

    @cached_property
    def index_lengths(self) -> dict[str, Value]:
        return {name: self._lengths(length) for name, length in self.operator.family.indices.items()}

    @cached_property
    def scope(self) -> Scope:
        """What conditions see."""
        family = self.operator.family
        # Not `shapes`, which refuses the negative sizes that the rules have yet to rule out.
        shapes = {name: family.evaluator.evaluate(family.shapes[name], self.values) for name in family.spec.inputs}
        return self.values | {name: TensorFacts(shape, name in self.given) for name, shape in shapes.items()}

    def is_default(self, keyword: str) -> bool:
        attribute = self.operator.spec.attributes.get(keyword)
        if attribute is None:
            return keyword not in self.given
        return attribute.default is not None and self.values[keyword] == self.operator.default(keyword, self.values)

    def check_grad(self, shape: Shape) -> None:
        output = self.operator.family.differentiated
        if tuple(shape) != self.shapes[output]:
            wanted = f"the shape of {output}, {self.shapes[output]}"
            raise ArgumentError(f"{self.operator.name}: grad has shape {tuple(shape)}, but must have {wanted}")

    def satisfies(self, condition: Formula) -> bool:
        return self.operator.family.evaluator.holds(condition, self.scope)


class Operator:
    def __init__(self, family: Family, name: str, rank: int, catalog: Mapping[str, "Operator"]) -> None:
        self.family, self.spec, self.name, self.rank = family, family.spec, name, rank
        self.required_inputs = tuple(name for name, tensor in self.spec.inputs.items() if not tensor.optional)
        self.optional_inputs = tuple(name for name, tensor in self.spec.inputs.items() if tensor.optional)
        self.keywords = (*self.optional_inputs, *self.spec.attributes)
        self.constants: Scope = {"rank": rank, "axis": tuple(range(rank)), "pi": np.pi}
        self._catalog = catalog
        for name in (n for n, a in self.spec.attributes.items() if a.default is not None and n not in family.defaults):
            try:
                self.default(name, {})
            except ArgumentError as error:
                raise family.file.error(("attributes", name, "default"), str(error)) from None

    def callee(self, name: str) -> "Operator":
        """The operator that a formula calls by this name. A family's name means the caller's own rank."""
        name = name.removesuffix(BACKWARD)
        if callee := self._catalog.get(name) or self._catalog.get(f"{name}{self.rank}d"):
            return callee
        raise self.family.file.error(("name",), f"{self.name} calls {name}, which has no version of rank {self.rank}")

    def callees(self, *formulas: Formula) -> list["Operator"]:
        return list(dict.fromkeys(self.callee(name) for formula in formulas for name in formula.operator_calls))

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @property
    def examples(self) -> list[Example]:
        return [example for example in self.spec.examples if example.rank in (None, self.rank)]

    @property
    def workloads(self) -> list[Workload]:
        return [workload for workload in self.spec.workloads if workload.rank in (None, self.rank)]

    @property
    def signature(self) -> str:
        keywords = [f"{name}=None" for name in self.optional_inputs]
        for name, attribute in self.spec.attributes.items():
            if attribute.default is None:
                keywords.append(name)
            else:
                default = attribute.default if name in self.family.defaults else repr(self.default(name, {}))
                keywords.append(f"{name}={default}")
        return f"{self.name}({', '.join([*self.required_inputs, *(['*', *keywords] if keywords else [])])})"

    def condition(self, text: str, place: Place, facts: Mapping[str, Collection[str]] | None = None) -> Formula:
        """Parses a user's condition on sizes and attributes.

        With `facts`, the words that `dtype` and `layout` can be, it may also ask about a built case.
        """
        names = [*self.family.size_names, *self.spec.inputs, *(["dtype", "grad"] if facts else [])]
        functions = self.family.functions | dict.fromkeys(DATA_FACTS if facts else (), 1)
        formula = parse_expression(text, place, Vocabulary(names, functions))
        vocabulary = {name: attribute.values for name, attribute in self.spec.attributes.items()} | dict(facts or {})
        for comparison in (node for node in ast.walk(formula.expression) if isinstance(node, ast.Compare)):
            parts = list(ast.walk(comparison))
            words = [word for part in parts if isinstance(part, ast.Name) for word in vocabulary.get(part.id, ())]
            for word in (part.value for part in parts if isinstance(part, ast.Constant)):
                if words and isinstance(word, str) and word not in words:
                    raise formula.error(1, f"that can never be {word!r}. {suggest(word, words)}")
        return formula

    def default(self, name: str, earlier: Scope) -> Any:
        if name in self.family.defaults:
            return self.normalise(name, plain(self.family.evaluator.evaluate(self.family.defaults[name], earlier)))
        if self.spec.attributes[name].default is None:
            raise ArgumentError(f"{self.name}: {name} is required")
        return self.normalise(name, self.spec.attributes[name].default)

    def normalise(self, name: str, value: Any) -> Any:
        """Checks a dimension or attribute, and repeats a single number for each axis where one each is wanted."""
        declared = self.spec.attributes.get(name) or self.spec.dimensions[name]
        kind = getattr(declared, "type", "int")
        if kind == "int":
            minimum = 0 if declared.role == "batch" else declared.min
            count = self.rank if declared.per_axis else 1
            parts = value if declared.per_axis and isinstance(value, tuple | list) else (value,) * count
            if len(parts) == count and all(isinstance(part, Integral) and int(part) >= minimum for part in parts):
                return tuple(map(int, parts)) if declared.per_axis else int(value)
            wanted = f"{'an integer' if count == 1 else f'{count} integers'} of at least {minimum}"
        elif kind == "float":
            if isinstance(value, Real) and np.isfinite(float(value)):
                return float(value)
            wanted = "a finite number"
        else:
            members = getattr(declared, "values", None) or [False, True]
            if isinstance(value, str | int | np.bool_) and value in members:
                return members[members.index(value)]
            wanted = f"one of {', '.join(map(repr, members))}"
        raise ArgumentError(f"{self.name}: {name} must be {wanted}, not {value!r}")

    def unchecked(self, values: Mapping[str, Any], given: Collection[str]) -> Call:
        """The call with these dimensions and attributes and these optional tensors, whatever the rules say."""
        declared = [*self.spec.dimensions, *self.spec.attributes]
        for name in values:
            if name not in declared:
                raise ArgumentError(f"{self.name}: unknown argument {name!r}. {suggest(name, declared)}")
        scope = dict(self.constants)
        for name in declared:
            value = values.get(name)
            is_default = value is None and name in self.spec.attributes
            scope[name] = self.default(name, scope) if is_default else self.normalise(name, value)
        return self.as_given(scope, given)

    def as_given(self, variables: Scope, given: Collection[str]) -> Call:
        """The call with every dimension and attribute as it stands, even if out of range."""
        scope = self.constants | variables
        for name, size in self.family.sizes.items():
            scope[name] = plain(self.family.evaluator.evaluate(size, scope))
        return Call(self, scope, frozenset((*self.required_inputs, *given)))

    def call(self, values: Mapping[str, Any], given: Collection[str] = ()) -> Call:
        """The same, if the rules allow it."""
        call = self.unchecked(values, given)
        for name, rule in self.family.rules.items():
            if not call.satisfies(rule):
                scope = call.values
                seen = ", ".join(f"{used} = {scope[used]!r}" for used in sorted(rule.uses) if used in scope)
                raise ArgumentError(f"{self.name}: the rule {name} needs {rule.text}, but {seen}")
        return call

    def bind(self, shapes: Mapping[str, Shape], attributes: Mapping[str, Any]) -> Call:
        """Validates a call from the shapes of its tensors."""
        for name in self.required_inputs:
            if name not in shapes:
                raise ArgumentError(f"{self.name}: {name} is required")
        dimensions: Scope = {}
        for name, shape in shapes.items():
            dimensions = self._dimensions_in(name, tuple(shape)) | dimensions
        call = self.call({**attributes, **dimensions}, shapes)
        for name, shape in shapes.items():
            if tuple(shape) != call.shapes[name]:
                raise self._wrong_shape(name, tuple(shape), f" = {call.shapes[name]}")
        return call

    def _wrong_shape(self, name: str, shape: Shape, detail: str) -> ArgumentError:
        wanted = self.spec.inputs[name].shape
        return ArgumentError(f"{self.name}: {name} has shape {shape}, but must have ({wanted}){detail}")

    def _dimensions_in(self, name: str, shape: Shape) -> Scope:
        pattern = self.family.shape_pattern(name)
        widths = [self.rank if isinstance(part, ast.Starred) else 1 for part in pattern]
        if sum(widths) != len(shape):
            raise self._wrong_shape(name, shape, f", which is {sum(widths)} axes")
        found: Scope = {}
        for part, width in zip(pattern, widths):
            taken, shape = shape[:width], shape[width:]
            match part:
                case ast.Name(id=dimension) if dimension in self.spec.dimensions:
                    found.setdefault(dimension, taken[0])
                case ast.Starred(value=ast.Name(id=dimension)) if dimension in self.spec.dimensions:
                    found.setdefault(dimension, taken)
        return found

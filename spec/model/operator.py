"""An operator: one rank of a family, with its arguments and the rules that they must obey."""

import ast
from collections.abc import Collection, Mapping
from itertools import islice

import numpy as np

from convspec.spec.arguments import BACKWARD, GRAD, VariableValue
from convspec.spec.errors import ArgumentError, suggest
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import Scope
from convspec.spec.model.call import Call
from convspec.spec.model.family import Family
from convspec.spec.model.schema import Example, Workload
from convspec.spec.model.variables import in_python_types, normalised, variables_of
from convspec.spec.numerics.precision import Array, DType, Precision
from convspec.spec.numerics.shapes import Lengths, Shape


class Operator:
    def __init__(
        self, family: Family, name: str, rank: int, catalog: Mapping[str, "Operator"]
    ) -> None:
        self.family = family
        self.spec = family.spec
        self.name = name
        self.rank = rank
        self._catalog = catalog
        inputs = self.spec.inputs
        self.required_inputs = tuple(name for name in inputs if not inputs[name].optional)
        self.optional_inputs = tuple(name for name in inputs if inputs[name].optional)
        self.keywords = (*self.optional_inputs, *self.spec.attributes)
        self.variables = variables_of(self.spec, rank)
        self.components = [each for v in self.variables.values() for each in v.components]
        """Every integer that a call has."""
        self.extents = [each for each in self.components if each.variable.is_extent]
        """Those of them that set how large the tensors are."""
        self.constants: dict[str, VariableValue] = {
            "rank": rank,
            "axis": tuple(range(rank)),
            "pi": np.pi,
        }
        self._check_defaults()

    def _check_defaults(self) -> None:
        for name, variable in self.variables.items():
            if variable.is_setting and name not in self.family.defaults:
                try:
                    self.default(name, {})
                except ArgumentError as error:
                    keys = ("attributes", name, "default")
                    raise self.family.file.error(keys, str(error)) from None

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def callee(self, name: str) -> "Operator":
        """The operator that a formula calls by this name. A family's means the caller's rank."""
        name = name.removesuffix(BACKWARD)
        if callee := self._catalog.get(name) or self._catalog.get(f"{name}{self.rank}d"):
            return callee
        problem = f"{self.name} calls {name}, which has no version of rank {self.rank}"
        raise self.family.file.error(("name",), problem)

    def callees(self, *formulas: Formula) -> list["Operator"]:
        names = (name for formula in formulas for name in formula.operator_calls)
        return list(dict.fromkeys(map(self.callee, names)))

    @property
    def examples(self) -> list[Example]:
        return [example for example in self.spec.examples if example.rank in (None, self.rank)]

    @property
    def workloads(self) -> list[Workload]:
        return [workload for workload in self.spec.workloads if workload.rank in (None, self.rank)]

    @property
    def has_kernel(self) -> bool:
        return any(component.variable.role == "kernel" for component in self.components)

    def shaped_like(self, tensor: str) -> str:
        """The input or output whose shape a tensor has: its own name, unless it is `grad`."""
        return self.family.differentiated if tensor == GRAD else tensor

    def holds_integers(self, tensor: str) -> bool:
        """For an input or an output. Gradients never do."""
        declared = self.spec.inputs.get(tensor) or self.spec.outputs.get(tensor)
        return declared is not None and declared.type == "int"

    def is_ordinal(self, tensor: str) -> bool:
        return tensor in self.spec.inputs and self.spec.inputs[tensor].ordinal

    def dtype_of(self, tensor: str, precision: Precision) -> DType:
        """How an input, an output or a gradient is stored in a call of this precision."""
        return np.dtype(np.int64) if self.holds_integers(tensor) else precision.storage

    def stored(self, tensor: str, values: Array, precision: Precision) -> Array:
        """The nearest values that the tensor can hold, in its own dtype."""
        dtype = self.dtype_of(tensor, precision)
        return values.astype(dtype) if dtype.kind == "i" else precision.round(values)

    @property
    def signature(self) -> str:
        keywords = [f"{name}=None" for name in self.optional_inputs]
        for name, attribute in self.spec.attributes.items():
            if attribute.default is None:
                keywords.append(name)
            elif name in self.family.defaults:
                keywords.append(f"{name}={attribute.default}")
            else:
                keywords.append(f"{name}={self.default(name, {})!r}")
        parameters = [*self.required_inputs, *(["*", *keywords] if keywords else [])]
        return f"{self.name}({', '.join(parameters)})"

    def default(self, name: str, earlier: Scope) -> VariableValue:
        """An attribute's default, which may follow from earlier variables."""
        if formula := self.family.defaults.get(name):
            value = self.family.evaluator.evaluate(formula, earlier)
            return self.normalise(name, in_python_types(value))
        if self.variables[name].default is None:
            raise ArgumentError(f"{self.name}: {name} is required")
        return self.normalise(name, self.spec.attributes[name].default)

    def normalise(self, name: str, value: object) -> VariableValue:
        try:
            return normalised(self.variables[name], value)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def call(self, values: Mapping[str, object], given: Collection[str] = ()) -> Call:
        """The call with these dimensions, attributes and optional tensors, if the rules allow."""
        call = self.call_without_rules(values, given)
        for name, rule in self.family.rules.items():
            if not call.satisfies(rule):
                used = sorted(rule.uses & call.values.keys())
                seen = ", ".join(f"{each} = {call.values[each]!r}" for each in used)
                raise ArgumentError(f"{self.name}: the rule {name} needs {rule.text}, but {seen}")
        return call

    def call_without_rules(self, values: Mapping[str, object], given: Collection[str]) -> Call:
        """Checks each value by itself, and fills in the defaults."""
        declared = [*self.spec.dimensions, *self.spec.attributes]
        for name in values:
            if name not in declared:
                advice = suggest(name, declared)
                raise ArgumentError(f"{self.name}: unknown argument {name!r}. {advice}")
        scope = dict(self.constants)
        for name in declared:
            if values.get(name) is None and name in self.spec.attributes:
                scope[name] = self.default(name, scope)
            else:
                scope[name] = self.normalise(name, values.get(name))
        return self.call_as_given(scope, given)

    def call_as_given(self, values: Mapping[str, VariableValue], given: Collection[str]) -> Call:
        """With every dimension and attribute as it stands, even if it is out of range."""
        scope = {**self.constants, **values}
        for name, size in self.family.sizes.items():
            scope[name] = in_python_types(self.family.evaluator.evaluate(size, scope))
        return Call(self, scope, frozenset((*self.required_inputs, *given)))

    def bind(self, shapes: Mapping[str, Shape], attributes: Mapping[str, object]) -> Call:
        """Validates a call from the shapes of its tensors."""
        for name in self.required_inputs:
            if name not in shapes:
                raise ArgumentError(f"{self.name}: {name} is required")
        dimensions: dict[str, Lengths] = {}
        for name, shape in shapes.items():
            dimensions = self._dimensions_in(name, tuple(shape)) | dimensions
        call = self.call({**attributes, **dimensions}, shapes)
        for name, shape in shapes.items():
            if tuple(shape) != call.shapes[name]:
                raise self._wrong_shape(name, tuple(shape), f" = {call.shapes[name]}")
        return call

    def _wrong_shape(self, name: str, shape: Shape, detail: str) -> ArgumentError:
        wanted = self.spec.inputs[name].shape
        return ArgumentError(
            f"{self.name}: {name} has shape {shape}, but must have ({wanted}){detail}"
        )

    def _dimensions_in(self, name: str, shape: Shape) -> dict[str, Lengths]:
        pattern = self.family.shape_pattern(name)
        widths = [self.rank if isinstance(part, ast.Starred) else 1 for part in pattern]
        if sum(widths) != len(shape):
            raise self._wrong_shape(name, shape, f", which is {sum(widths)} axes")
        found: dict[str, Lengths] = {}
        sizes = iter(shape)
        for part, width in zip(pattern, widths):
            taken = tuple(islice(sizes, width))
            match part:
                case ast.Name(id=dimension) if dimension in self.spec.dimensions:
                    found.setdefault(dimension, taken[0])
                case ast.Starred(value=ast.Name(id=dimension)) if dimension in self.spec.dimensions:
                    found.setdefault(dimension, taken)
        return found

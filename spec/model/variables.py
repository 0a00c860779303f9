"""The variables of an operator: all that makes up a call, apart from the tensors' contents."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Literal, NamedTuple, cast

import numpy as np

from convspec.spec.arguments import Option, VariableValue
from convspec.spec.errors import ArgumentError
from convspec.spec.language.values import Value
from convspec.spec.model.schema import Attribute, Role, SpecFile


@dataclass(frozen=True, eq=False)
class Variable:
    """A dimension, an attribute or an optional tensor."""

    name: str
    kind: Literal["int", "float", "bool", "enum", "tensor"]
    is_dimension: bool = False
    per_axis: bool = False
    axes: int = 1
    """How many integers it has."""
    minimum: int = 1
    role: Role = "size"
    default: VariableValue | None = None
    """As the spec writes it, so it may be a formula. An absent tensor is False."""
    options: tuple[Option, ...] = ()
    """The values that cases draw, unless it is an integer."""

    @property
    def is_integer(self) -> bool:
        return self.kind == "int"

    @property
    def is_extent(self) -> bool:
        """Whether it sets how large the tensors are, as dimensions and required integers do."""
        return self.kind == "int" and self.default is None

    @property
    def is_setting(self) -> bool:
        """Whether it is an attribute that has a default."""
        return self.kind != "tensor" and self.default is not None

    @cached_property
    def components(self) -> "tuple[Component, ...]":
        count = self.axes if self.is_integer else 0
        return tuple(Component(self, axis) for axis in range(count))

    def value_of(self, integers: Sequence[int]) -> VariableValue:
        return tuple(integers) if self.per_axis else integers[0]


class Component(NamedTuple):
    """One integer of a variable, such as the second of the two in `stride`."""

    variable: Variable
    axis: int

    @property
    def name(self) -> str:
        return self.variable.name

    def __str__(self) -> str:
        return f"{self.name}[{self.axis}]" if self.variable.per_axis else self.name


def variables_of(spec: SpecFile, rank: int) -> dict[str, Variable]:
    """Dimensions, then optional tensors, then attributes."""
    variables = [
        Variable(
            name,
            "int",
            is_dimension=True,
            per_axis=dimension.per_axis,
            axes=rank if dimension.per_axis else 1,
            minimum=dimension.min,
            role=dimension.role,
        )
        for name, dimension in spec.dimensions.items()
    ]
    variables += [
        Variable(name, "tensor", default=False, options=(False, True))
        for name, tensor in spec.inputs.items()
        if tensor.optional
    ]
    variables += [_attribute(name, each, rank) for name, each in spec.attributes.items()]
    return {variable.name: variable for variable in variables}


def _attribute(name: str, attribute: Attribute, rank: int) -> Variable:
    default = attribute.default
    options: Sequence[Option] = attribute.values
    if attribute.type == "bool":
        options = [False, True]
    elif attribute.type == "float":
        plain_default = [float(default)] if isinstance(default, int | float) else []
        options = plain_default + attribute.samples
    return Variable(
        name,
        attribute.type,
        per_axis=attribute.per_axis,
        axes=rank if attribute.per_axis else 1,
        minimum=attribute.min,
        role=attribute.role,
        default=tuple(default) if isinstance(default, list) else default,
        options=tuple(options),
    )


def normalised(variable: Variable, value: object) -> VariableValue:
    """Checks a value, and repeats a single integer for each axis where one each is wanted."""
    if variable.kind == "int":
        minimum = 0 if variable.role == "batch" else variable.minimum
        parts = [value] * variable.axes
        if variable.per_axis and isinstance(value, tuple | list):
            parts = list(value)
        integers = [int(part) for part in parts if isinstance(part, (int, numbers.Integral))]
        if len(integers) == len(parts) == variable.axes and min(integers) >= minimum:
            return variable.value_of(integers)
        count = "an integer" if variable.axes == 1 else f"{variable.axes} integers"
        wanted = f"{count} of at least {minimum}"
    elif variable.kind == "float":
        if isinstance(value, numbers.Real) and isfinite(value):
            return float(value)
        wanted = "a finite number"
    else:
        if isinstance(value, str | int | np.bool_) and value in variable.options:
            return variable.options[variable.options.index(value)]
        wanted = f"one of {', '.join(map(repr, variable.options))}"
    raise ArgumentError(f"{variable.name} must be {wanted}, not {value!r}")


def in_python_types(value: Value) -> VariableValue:
    """The value of a formula on variables, without NumPy's scalars."""
    if type(value) is int:
        return value
    if type(value) is tuple:
        return cast(VariableValue, tuple(map(in_python_types, value)))
    plain = value.item() if isinstance(value, (np.ndarray, np.generic)) else value
    return cast(VariableValue, plain)

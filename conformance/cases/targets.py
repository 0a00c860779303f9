"""The values that a call should have, as far as the rules allow. The solver finds the nearest."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from convspec.spec.arguments import Option
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Component, Variable
from convspec.spec.numerics.shapes import Lengths, each_length


class Target(NamedTuple):
    """Of an integer's valid values from `at_least` on, pass over `skip` and take the next."""

    at_least: int
    skip: int = 0


@dataclass(frozen=True)
class Targets:
    """What is left out takes its default, or else its smallest value."""

    integers: Mapping[str, tuple[Target, ...]] = field(default_factory=dict)
    """With one target for each axis."""
    options: Mapping[str, Option] = field(default_factory=dict)

    @classmethod
    def exactly(
        cls, operator: Operator, values: Mapping[str, object], given: Collection[str]
    ) -> "Targets":
        integers = {}
        options: dict[str, Option] = {
            name: True for name in operator.optional_inputs if name in given
        }
        for name, value in values.items():
            value = operator.normalise(name, value)
            if operator.variables[name].is_integer:
                integers[name] = tuple(map(Target, each_length(cast(Lengths, value))))
            else:
                options[name] = cast(Option, value)
        return cls(integers, options)

    @classmethod
    def of_call(cls, call: Call) -> "Targets":
        return cls.exactly(call.operator, call.variables, call.given)

    def __contains__(self, name: str) -> bool:
        return name in self.integers or name in self.options

    def __getitem__(self, component: Component) -> Target:
        return self.integers[component.name][component.axis]

    def __or__(self, other: "Targets") -> "Targets":
        return Targets({**self.integers, **other.integers}, {**self.options, **other.options})

    def without(self, names: Collection[str]) -> "Targets":
        return Targets(
            {name: targets for name, targets in self.integers.items() if name not in names},
            {name: option for name, option in self.options.items() if name not in names},
        )

    def with_component(self, component: Component, target: Target) -> "Targets":
        """Any other axes without a target get their smallest value."""
        targets = list(self.integers.get(component.name) or [Target(0)] * component.variable.axes)
        targets[component.axis] = target
        return Targets({**self.integers, component.name: tuple(targets)}, self.options)

    def with_sizes(self, sizes: Mapping[Component, int]) -> "Targets":
        targets = self
        for component, size in sizes.items():
            targets = targets.with_component(component, Target(size))
        return targets

    def with_every_axis(self, variable: Variable, target: Target) -> "Targets":
        return self | Targets({variable.name: (target,) * variable.axes})

    def with_tensors(self, names: Iterable[str]) -> "Targets":
        return self | Targets(options=dict.fromkeys(names, True))

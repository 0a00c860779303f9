"""Gives a built-in implementation its operator's public signature and argument validation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.model.catalog import built_in, select
from convspec.spec.model.operator import Operator

Function = Callable[..., Any]


@dataclass(frozen=True)
class Definition:
    """Of one function of a backend: an operator's forward or backward pass."""

    operator: Operator
    is_backward: bool

    @property
    def name(self) -> str:
        return self.operator.name + (BACKWARD if self.is_backward else "")

    @property
    def _leading(self) -> tuple[str, ...]:
        return (GRAD,) if self.is_backward else ()

    @cached_property
    def _signature(self) -> Signature:
        operator = self.operator
        positional = [
            Parameter(key, Parameter.POSITIONAL_OR_KEYWORD)
            for key in (*self._leading, *operator.required_inputs)
        ]
        keywords = [
            Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in operator.keywords
        ]
        return Signature(positional + keywords)

    def validated(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every tensor and attribute by name, with defaults filled in. Only shapes are read."""
        arguments = self._signature.bind(*args, **kwargs).arguments
        names = (*self._leading, *self.operator.spec.inputs)
        tensors = {key: arguments.pop(key, None) for key in names}
        shapes = {
            key: tensor.shape
            for key, tensor in tensors.items()
            if tensor is not None and key != GRAD
        }
        call = self.operator.bind(shapes, arguments)
        if self.is_backward:
            call.check_grad(tensors[GRAD].shape)
        return tensors | call.attributes

    def labelled(self, function: Function) -> Function:
        """The same function, with its public name, documentation and signature."""
        function.__name__ = function.__qualname__ = self.name
        function.__doc__ = f"{self.operator.signature}\n\n{self.operator.spec.about}"
        function.__signature__ = self._signature  # type: ignore[attr-defined]
        return function


def definitions(family: str) -> Iterator[Definition]:
    for operator in select(built_in(), [family]):
        yield Definition(operator, is_backward=False)
        yield Definition(operator, is_backward=True)

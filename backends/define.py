"""Gives a built-in implementation its operator's public signature and argument validation."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from convspec.spec.catalog import operator_named

Function = Callable[..., Any]


def define(name: str, forward: Function, backward: Function) -> tuple[Function, Function]:
    """The pair `name` and `name_backward`. The implementations get every tensor and attribute by keyword."""
    return _validated(name, name, forward, ()), _validated(name, f"{name}_backward", backward, ("grad",))


def _validated(operator_name: str, name: str, implementation: Function, leading: tuple[str, ...]) -> Function:
    operator = operator_named(operator_name)
    positional = [Parameter(key, Parameter.POSITIONAL_OR_KEYWORD) for key in (*leading, *operator.required_inputs)]
    signature = Signature(
        positional + [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in operator.keywords]
    )

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        tensors = {key: arguments.pop(key, None) for key in (*leading, *operator.spec.inputs)}
        shapes = {key: tensor.shape for key, tensor in tensors.items() if tensor is not None and key != "grad"}
        call = operator.bind(shapes, arguments)
        if leading:
            call.check_grad(tensors["grad"].shape)
        return implementation(**tensors, **call.attributes)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{operator.signature}\n\n{operator.spec.about}"
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function

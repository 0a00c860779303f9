"""Gives a built-in implementation its operator's public signature and argument validation."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from convspec.backends.validation import check_contents
from convspec.spec.model.catalog import built_in, select
from convspec.spec.model.operator import Operator

Function = Callable[..., Any]


def define(implementations: Mapping[str, tuple[Function, Function]]) -> dict[str, Function]:
    """A backend's functions, from a forward and a backward implementation for each family.

    The implementations get every tensor and attribute by keyword, with defaults filled in.
    """
    functions = [
        _validated(operator, operator.name + suffix, implementation, leading)
        for family, pair in implementations.items()
        for operator in select(built_in(), [family])
        for implementation, suffix, leading in zip(pair, ("", "_backward"), ((), ("grad",)))
    ]
    return {function.__name__: function for function in functions}


def _validated(
    operator: Operator, name: str, implementation: Function, leading: tuple[str, ...]
) -> Function:
    positional = [
        Parameter(key, Parameter.POSITIONAL_OR_KEYWORD)
        for key in (*leading, *operator.required_inputs)
    ]
    signature = Signature(
        positional
        + [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in operator.keywords]
    )

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        tensors = {key: arguments.pop(key, None) for key in (*leading, *operator.spec.inputs)}
        shapes = {
            key: tensor.shape
            for key, tensor in tensors.items()
            if tensor is not None and key != "grad"
        }
        call = operator.bind(shapes, arguments)
        if leading:
            call.check_grad(tensors["grad"].shape)
        check_contents(tensors | call.attributes)
        return implementation(**tensors, **call.attributes)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{operator.signature}\n\n{operator.spec.about}"
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function

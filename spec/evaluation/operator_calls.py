"""Matches the arguments in a formula's call of another operator to that operator's spec."""

from typing import NamedTuple

from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.language.values import Scope, Value
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import in_python_types
from convspec.spec.numerics.tensor import Tensor


class OperatorArguments(NamedTuple):
    call: Call
    tensors: dict[str, Tensor]
    grad: Tensor | None
    """The incoming gradient, in a call of the backward pass."""


def bind_operator_call(
    caller: Operator, name: str, positional: tuple[Value, ...], keywords: Scope
) -> OperatorArguments:
    callee = caller.callee(name)
    leading = (GRAD,) if name.endswith(BACKWARD) else ()
    wanted = leading + callee.required_inputs
    if len(positional) != len(wanted):
        raise ValueError(f"{name} takes {', '.join(wanted)} by position")
    arguments = {**dict(zip(wanted, positional)), **keywords}
    tensors = {}
    for key in (GRAD, *callee.spec.inputs):
        if key not in arguments:
            continue
        tensor = arguments.pop(key)
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} takes whole tensors; make one with zeros(...)")
        # An absent tensor stays absent, unless the callee needs it and so reads its default.
        if tensor.given or key in wanted:
            tensors[key] = tensor.snapshot()
    grad = tensors.pop(GRAD, None)
    shapes = {key: tensor.shape for key, tensor in tensors.items()}
    call = callee.bind(shapes, {key: in_python_types(value) for key, value in arguments.items()})
    if grad is not None:
        call.check_grad(grad.shape)
    return OperatorArguments(call, tensors, grad)

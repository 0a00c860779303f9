"""Holds a spec's worked examples against its formulas."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from convspec.spec.arguments import GRAD
from convspec.spec.errors import ArgumentError, suggest
from convspec.spec.evaluation.data import check_data_rules
from convspec.spec.evaluation.expected import Expected, evaluate
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Example
from convspec.spec.numerics.precision import PRECISIONS, Array, DType

# Examples are written with about as many digits as float64 arithmetic keeps.
_DIGITS = 12


def example_problems(operator: Operator, example: Example) -> Iterator[str]:
    for name, expected, values in _results(operator, example):
        stated = _literal(name, values)
        allowed = 10.0**-_DIGITS * (1 + np.abs(expected.value)) + expected.slack
        has_same_shape = stated.shape == expected.value.shape
        if not (has_same_shape and np.all(np.abs(stated - expected.value) <= allowed)):
            right = expected.value.round(_DIGITS).tolist()
            yield f"the formula gives {name} = {right}, but the example says {values}"


def _results(operator: Operator, example: Example) -> Iterator[tuple[str, Expected, object]]:
    """Each with what the formula gives, and what the example says."""
    spec = operator.spec
    _check_names(example.outputs, spec.outputs)
    _check_names(example.gradients, spec.gradients)
    tensors = {
        name: _literal(name, values, operator.dtype_of(name, PRECISIONS["float64"]))
        for name, values in example.arguments.items()
        if name in spec.inputs
    }
    attributes = {name: value for name, value in example.arguments.items() if name not in tensors}
    call = operator.bind({name: tensor.shape for name, tensor in tensors.items()}, attributes)
    check_data_rules(call, tensors)
    forward = evaluate(call, tensors)
    for name, values in example.outputs.items():
        yield name, forward.outputs[name], values
    if not example.gradients:
        return
    grad = _literal(GRAD, example.grad)
    call.check_grad(grad.shape)
    gradients = forward.gradients(grad)
    for name, values in example.gradients.items():
        if name not in gradients:
            raise ArgumentError(f"{name} has no gradient, because it is not among the arguments")
        yield f"d{name}", gradients[name], values


def _check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ArgumentError(f"no formula gives {name!r}. {suggest(name, known)}")


def _literal(name: str, values: object, dtype: DType | type = float) -> Array:
    try:
        return np.array(values, dtype)
    except (TypeError, ValueError, OverflowError):
        problem = f"{name} must be nested lists of numbers, of one length at each level"
        raise ArgumentError(problem) from None

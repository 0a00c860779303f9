"""What the spec expects of one call: values, gradients, and how far a kernel may be from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convspec.spec.evaluation.evaluation import Evaluation, Hooks, Tensors
from convspec.spec.language.functions import ROUNDING_FUNCTIONS
from convspec.spec.language.interpreter import FunctionWatcher
from convspec.spec.language.values import Value
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import PRECISIONS, Array, Precision
from convspec.spec.numerics.real import is_unbounded, largest, or_zero
from convspec.spec.numerics.tensor import Choices, Pools, Tensor


@dataclass(frozen=True)
class Expected:
    """One output or gradient."""

    value: Array
    bound: Array
    """The rounding error allowed. Infinite where the element is not judged."""
    slack: Array
    """How far the value may move before rounding counts, at a kink or a tie."""
    largest_term: float
    choices: Choices | None
    pools: Pools | None


@dataclass(frozen=True)
class Forward:
    """The result of the forward formula, in the manner of `jax.vjp`."""

    outputs: dict[str, Expected]
    gradients: Callable[[Array], dict[str, Expected]]
    """A pure function from an incoming gradient to the gradient of each input that is present. It
    reuses the forward formula's work, and a forward-only kernel never pays for it."""
    positions: Sequence[tuple[Value, Value]]
    """The sampling positions, each with the lengths of its axes."""
    rounded: Sequence[tuple[str, Value]]
    """What was made a whole number, each with the function that did it."""


def evaluate(call: Call, tensors: Tensors, precision: Precision = PRECISIONS["float64"]) -> Forward:
    positions: list[tuple[Value, Value]] = []
    rounded: list[tuple[str, Value]] = []
    watchers: dict[str, FunctionWatcher] = {
        name: partial(lambda name, value: rounded.append((name, value)), name)
        for name in ROUNDING_FUNCTIONS
    }
    watchers["coordinate"] = lambda position, length: positions.append((position, length))
    tensors, stand_in = without_infinities(call, tensors)
    evaluation = Evaluation(call, tensors, precision, Hooks(watchers))

    outputs = {}
    for name, tensor in evaluation.forward().items():
        is_integer = call.operator.holds_integers(name)
        outputs[name] = _expected(tensor, precision, is_integer)
        if stand_in and not is_integer:
            value = with_infinities(outputs[name].value, stand_in)
            outputs[name] = replace(outputs[name], value=value)

    def gradients(grad: Array) -> dict[str, Expected]:
        return {
            name: _expected(tensor, precision, is_integer=False)
            for name, tensor in evaluation.backward(grad).items()
            if name in call.given
        }

    return Forward(outputs, gradients, tuple(positions), tuple(rounded))


def without_infinities(call: Call, tensors: Tensors) -> tuple[Tensors, float | None]:
    """Elements that are only compared keep their order if a large number stands in for infinity.

    That spares the bounds from 0 * inf. Also returns the number, if one was needed.
    """
    finite = dict(tensors)
    stand_in = None
    for name, declared in call.operator.spec.inputs.items():
        data = tensors.get(name)
        if declared.ordinal and isinstance(data, np.ndarray) and np.isinf(data).any():
            stand_in = stand_in or 2 * largest(data[np.isfinite(data)]) + 1
            finite[name] = np.clip(data.astype(float), -stand_in, stand_in)
    return finite, stand_in


def with_infinities(values: Array, stand_in: float) -> Array:
    return np.where(np.abs(values) == stand_in, np.copysign(np.inf, values), values)


def _expected(tensor: Tensor, precision: Precision, is_integer: bool) -> Expected:
    total = tensor.total
    zeros = np.zeros(tensor.slots)
    bound = zeros + or_zero(total.error)
    unjudged = is_unbounded(bound)
    if not is_integer:
        bound += precision.floor * total.data_scale + precision.smallest
        # A partial sum may overflow even where the result would not.
        largest_partial = np.maximum(np.abs(total.value), or_zero(tensor.sum.magnitude))
        largest_partial += bound
        unjudged |= largest_partial > precision.largest
        unjudged |= total.data_scale > precision.largest_scale
    bound[unjudged] = np.inf
    return Expected(
        value=tensor.shaped(total.value),
        bound=tensor.shaped(bound),
        slack=tensor.shaped(zeros if total.slack is None else zeros + total.slack),
        largest_term=tensor.sum.largest_term,
        choices=tensor.choices,
        pools=tensor.pools,
    )

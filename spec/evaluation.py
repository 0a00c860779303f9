"""What the spec says about one call: values, gradients and how far a correct kernel may be from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.expressions import Scope
from convspec.spec.functions import Function, components, on_every_axis
from convspec.spec.interpreter import Interpreter
from convspec.spec.operator import Call
from convspec.spec.precision import PRECISIONS, Array, Precision
from convspec.spec.real import OPEN, nominal, or_zero
from convspec.spec.tensor import Choices, Pools, Tensor

FLOOR_UNITS = 256
"""Winograd and FFT convolution smear rounding error across a tile; this many units of the data's scale admit them."""


@dataclass(frozen=True)
class Expected:
    value: Array
    bound: Array
    """The rounding error allowed. Infinite where the element is not judged."""
    slack: Array
    """How far the value may move before rounding counts, at a kink or a tie."""
    largest_term: float
    choices: Choices | None
    pools: Pools | None


class Evaluation:
    """One call, run through its operator's formulas. Inputs that are not supplied read as their default."""

    def __init__(
        self,
        call: Call,
        tensors: Mapping[str, Array],
        precision: Precision = PRECISIONS["float64"],
        index_lengths: Scope | None = None,
    ) -> None:
        self.call, self.precision = call, precision
        self._family = family = call.operator.family
        self.interpreter = Interpreter(family.helpers, precision)
        self._scope = call.values | self.interpreter.declare_indices(index_lengths or call.index_lengths)
        self.interpreter.functions["given"] = lambda tensor: tensor.name in call.given
        for name, declared in family.spec.inputs.items():
            shape = call.shapes[name]
            data = tensors.get(name, np.full(shape, declared.default) if declared.default else None)
            self._scope[name] = Tensor(name, shape, precision, data)
        self._outputs: dict[str, Expected] | None = None

    def check_data(self) -> None:
        """Raises unless the tensors' contents obey the operator's data rules."""
        for name, rule in self._family.data_rules.items():
            if not np.all(nominal(on_every_axis(self.interpreter.evaluate(rule, self._scope)))):
                raise ArgumentError(f"{self.call.operator.name}: the rule {name} needs {rule.text}")

    def draw(self, name: str, random_functions: Mapping[str, Function]) -> Array:
        """Runs an input's `draw` formula."""
        self.interpreter.functions |= random_functions
        self.interpreter.run(self._family.draws[name], dict(self._scope))
        tensor: Tensor = self._scope[name]
        return np.asarray(tensor.total.value[1:].reshape(tensor.shape))

    def outputs(self) -> dict[str, Expected]:
        if self._outputs is None:
            spec = self._family.spec
            for name in (*spec.outputs, *spec.intermediates):
                self._scope[name] = Tensor(name, self.call.shapes[name], self.precision)
            self.interpreter.run(self._family.forward, self._scope)
            self._outputs = {name: self._expected(name, output.type == "int") for name, output in spec.outputs.items()}
        return self._outputs

    def gradients(self, grad: Array) -> dict[str, Expected]:
        """The gradient of each input that is present. Call it once: the formulas may add to intermediates."""
        self.outputs()
        incoming = f"d{self._family.differentiated}"
        self._scope[incoming] = Tensor(incoming, grad.shape, self.precision, grad)
        for name, formula in self._family.gradients.items():
            self._scope[f"d{name}"] = Tensor(f"d{name}", self.call.shapes[name], self.precision)
            self.interpreter.run(formula, self._scope)
        return {name: self._expected(f"d{name}") for name in self._family.gradients if name in self.call.given}

    def _expected(self, name: str, is_integer: bool = False) -> Expected:
        tensor: Tensor = self._scope[name]
        total, zeros = tensor.total, np.zeros(tensor.slots)
        bound = zeros + or_zero(total.error)
        unjudged = ~(bound < OPEN**0.5)
        if not is_integer:
            bound += FLOOR_UNITS * self.precision.unit * total.data_scale + self.precision.smallest
            # A partial sum may overflow even where the result would not.
            unjudged |= np.maximum(np.abs(total.value), or_zero(tensor.sum.magnitude)) + bound > self.precision.largest
        bound[unjudged] = np.inf
        value, bound, slack = (
            part[1:].reshape(tensor.shape) for part in (total.value, bound, zeros + or_zero(total.slack))
        )
        return Expected(value, bound, slack, tensor.sum.largest_term, tensor.choices, tensor.pools)


def count_terms(call: Call, tensors: Mapping[str, Array]) -> int:
    """The terms that the forward formula adds or compares, found by running it on two values of each index."""
    lengths = [length for value in call.index_lengths.values() for length in components(value)]
    sample = {
        name: tuple(min(part, 2) for part in length) if type(length) is tuple else min(length, 2)
        for name, length in call.index_lengths.items()
    }
    evaluation = Evaluation(call, tensors, index_lengths=sample)
    evaluation.outputs()
    return sum(
        prod(shape[: -len(lengths)]) * prod(full for size, full in zip(shape[::-1], lengths[::-1]) if size != 1)
        for shape in evaluation.interpreter.term_shapes
    )

"""A drawn fault: the NumPy backend, with an effect on the calls that meet a condition."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from clauses import Condition, as_text, draw_condition
from effects import (
    Effect,
    LostTerm,
    WrongTile,
    dependable_gradients,
    draw_gradient_effect,
    draw_output_effect,
)
from layers import Layer, layers_of
from scopes import first_input, memory_format, scope_of

import convspec.backends.numpy as right
from convspec.conformance.cases.conditions import holds_in
from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import Array

Arguments = dict[str, Any]

_CLAUSE_COUNTS = (2, 3, 4)
# Gradient-only faults are common, but less so than those that show in the output.
_GRADIENT_SHARE = 1 / 3


@dataclass(frozen=True)
class DrawnFault:
    op: str
    dtype: str
    condition: Condition
    effect: Effect
    gradient: str | None
    """The one gradient that is wrong. If None, the output is."""

    def __str__(self) -> str:
        result = f"d{self.gradient}" if self.gradient else "the output"
        return f"{self.op}: in {result}, {self.effect}, when {as_text(self.condition)}"

    def write(self, path: Path) -> str:
        """Saves it as a backend file."""
        path.write_text(
            f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\n"
            "from drawn_fault import DrawnFault\nfrom effects import LostTerm, WrongTile\n"
            f"globals().update({self!r}.as_backend())\n"
        )
        return str(path)

    def as_backend(self) -> dict[str, Any]:
        inputs = operator_named(self.op).required_inputs

        def forward(*tensors: Array, **keywords: Any) -> Any:
            return self._forward(dict(zip(inputs, tensors)) | keywords)

        def backward(*tensors: Array, **keywords: Any) -> Any:
            return self._backward(dict(zip((GRAD, *inputs), tensors)) | keywords)

        return {"DTYPES": [self.dtype], self.op: forward, self.op + BACKWARD: backward}

    def _forward(self, arguments: Arguments) -> Any:
        function = getattr(right, self.op)
        if self.gradient or not self._strikes(arguments):
            return function(**arguments)
        if isinstance(self.effect, LostTerm):
            return function(**_without_term(arguments, self.effect))
        outputs = function(**arguments)
        if isinstance(outputs, tuple):
            return (self.effect.applied_to(outputs[0]), *outputs[1:])
        return self.effect.applied_to(outputs)

    def _backward(self, arguments: Arguments) -> Any:
        function = getattr(right, self.op + BACKWARD)
        gradients = function(**arguments)
        if not self.gradient or not self._strikes(arguments):
            return gradients
        if isinstance(self.effect, WrongTile):
            wrong = self.effect.applied_to(gradients[self.gradient])
        else:
            wrong = function(**_without_term(arguments, self.effect))[self.gradient]
        return {**gradients, self.gradient: wrong}

    def _strikes(self, arguments: Arguments) -> bool:
        operator = operator_named(self.op)
        given = [name for name in operator.spec.inputs if arguments.get(name) is not None]
        shapes = {name: arguments[name].shape for name in given}
        call = operator.bind(shapes, {name: arguments[name] for name in operator.spec.attributes})
        first = arguments[first_input(operator)]
        strides = [stride // first.itemsize for stride in first.strides]
        layouts = {first_input(operator): memory_format(first.shape, strides)}
        return holds_in(as_text(self.condition), operator, scope_of(call, layouts, self.dtype))


def draw_fault(op: str, dtype: str, rng: Random) -> tuple[DrawnFault, Layer]:
    """With the realistic layer that it would break."""
    layer = rng.choice(layers_of(op))
    condition = draw_condition(layer, rng.choice(_CLAUSE_COUNTS), rng)
    if rng.random() < _GRADIENT_SHARE:
        gradient = rng.choice(dependable_gradients(layer.call.operator))
        effect = draw_gradient_effect(layer.call, gradient, rng)
        return DrawnFault(op, dtype, condition, effect, gradient), layer
    return DrawnFault(op, dtype, condition, draw_output_effect(layer.call, rng), None), layer


def _without_term(arguments: Arguments, term: LostTerm) -> Arguments:
    return arguments | {term.tensor: term.applied_to(arguments[term.tensor])}

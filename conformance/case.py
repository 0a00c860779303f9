"""A test case, and what the spec expects of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, feasible_layout
from convspec.spec.evaluation import Evaluation, Expected
from convspec.spec.expressions import Scope, TensorFacts
from convspec.spec.operator import Call
from convspec.spec.precision import Array, Precision
from convspec.spec.real import largest

GRAD = "grad"
"""The name under which the incoming gradient sits among a case's tensors."""


Demand = Literal["conform", "exact", "refuse", "survive"]
"""The backend must give the spec's results; do so at exact ties too; raise; or merely not crash or hang."""


@dataclass(frozen=True)
class Case:
    call: Call
    precision: Precision
    tensors: Mapping[str, Array]
    """The inputs that are present and the incoming gradient, in their storage dtype."""
    wished_layouts: Mapping[str, str] = field(default_factory=dict)
    backward_first: bool = False
    """A backward function may not count on the forward call that usually comes just before it."""
    demand: Demand = "conform"
    about: str = ""
    """Why it is not judged, if it is not."""
    zero_margins: frozenset[str] = frozenset()
    """The tensors with zeros around them instead of poison."""

    @property
    def is_judged(self) -> bool:
        return self.demand in ("conform", "exact")

    def margin(self, name: str) -> float:
        """What fills the memory around a tensor. A maximum may pass over NaN, but never over infinity."""
        is_ordinal = name != GRAD and self.call.operator.spec.inputs[name].ordinal
        return 0.0 if name in self.zero_margins else np.inf if is_ordinal else np.nan

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {tensor.shape}" for name, tensor in self.inputs.items())
        return f"<{self.call.operator.name} {self.precision.name} case; {shapes}; {self.call.attributes}>"

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: tensor for name, tensor in self.tensors.items() if name != GRAD}

    def with_tensor(self, name: str, values: Array) -> "Case":
        return replace(self, tensors={**self.tensors, name: values})

    def layout(self, name: str) -> str:
        return feasible_layout(self.tensors[name], self.wished_layouts.get(name, CONTIGUOUS))

    @cached_property
    def scope(self) -> Scope:
        """What a known failure's condition sees."""
        scope: Scope = self.call.scope | {"dtype": self.precision.name}
        scope[GRAD] = TensorFacts(self.tensors[GRAD].shape)
        for name, values in self.tensors.items():
            scope[name] = replace(scope[name], layout=self.layout(name), largest=largest(values))
        return scope

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.call, self.inputs, replace(self.precision, exact_ties=self.demand == "exact"))

    @property
    def outputs(self) -> dict[str, Expected]:
        return self.evaluation.outputs()

    @cached_property
    def grad(self) -> Array:
        """The incoming gradient, zeroed where the output is not judged so that the rest still can be."""
        grad = self.tensors[GRAD]
        if not self.is_judged:
            return grad
        return np.where(
            np.isinf(self.outputs[self.call.operator.family.differentiated].bound), grad.dtype.type(0), grad
        )

    @cached_property
    def gradients(self) -> dict[str, Expected]:
        return self.evaluation.gradients(self.grad)

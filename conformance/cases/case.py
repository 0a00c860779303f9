"""A test case, and what the spec expects of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2s
from typing import Literal

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, feasible_layout
from convspec.conformance.worker.protocol import Usage
from convspec.spec.evaluation.evaluation import Evaluation, Expected
from convspec.spec.language.expressions import Scope, TensorFacts
from convspec.spec.model.operator import Call
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import largest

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
    has_zeroed_heap: bool = False
    """Fresh memory reads as zeros instead of poison."""
    frozen: frozenset[str] = frozenset()
    """Under autodiff, a further call is made in which these inputs need no gradient."""
    usage: Usage | None = None
    """A further way in which it is called, once the plain calls have passed."""
    ignored: Array | None = None
    """Elements of the first output, and of any output shaped like it, that are left unjudged."""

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

    @property
    def differentiable(self) -> tuple[str, ...]:
        return tuple(name for name in self.call.operator.spec.gradients if name in self.call.given)

    @property
    def trained(self) -> tuple[str, ...]:
        """The differentiable inputs that are not frozen, or all of them if none would be left."""
        return tuple(name for name in self.differentiable if name not in self.frozen) or self.differentiable

    @cached_property
    def digest(self) -> str:
        """Tells it from the other cases of its operator and dtype."""
        digest = blake2s(repr(sorted(self.call.variables.items())).encode(), digest_size=5)
        for name, values in sorted(self.tensors.items()):
            digest.update(f"{name} {self.layout(name)}".encode() + values.tobytes())
        return digest.hexdigest()

    def unpoisoned(self) -> "Case":
        return replace(self, zero_margins=frozenset(self.tensors), has_zeroed_heap=True)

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

    @cached_property
    def outputs(self) -> dict[str, Expected]:
        outputs = dict(self.evaluation.outputs())
        for name, expected in outputs.items():
            if self.ignored is not None and expected.bound.shape == self.ignored.shape:
                outputs[name] = replace(expected, bound=np.where(self.ignored, np.inf, expected.bound))
        return outputs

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

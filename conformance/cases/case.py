"""A test case: the inputs of one call, and the ways in which it is to be made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Literal

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, feasible_layout, is_row_major
from convspec.conformance.cases.sharp_data import SeededData
from convspec.conformance.cases.tiling import DistinctItems, evaluate_tiled, part_of
from convspec.conformance.worker.protocol import Usage
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.data import broken_data_rules, check_data_rules
from convspec.spec.evaluation.expected import Expected, Forward
from convspec.spec.language.values import Scope, TensorFacts
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import largest
from convspec.spec.numerics.shapes import Shape

Demand = Literal["conform", "exact", "refuse", "survive"]
"""What the backend must do: give the spec's results; do so at exact ties too; raise; or merely not
crash or hang."""

# Two of a run's few hundred cases then share a digest less than once in ten million runs.
DIGEST_BYTES = 5


@dataclass(frozen=True)
class Case:
    """`outputs`, `grad` and `gradients` are pure functions of the fields, cached on first use."""

    call: Call
    precision: Precision
    tensors: Mapping[str, Array]
    """The inputs that are present and the incoming gradient, each in its own dtype."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """Those that are asked for. `layout` gives the one that a tensor can have."""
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
    """A further way in which it is called, after the plain calls."""
    ignored: Array | None = None
    """Elements of the first output, and of any output shaped like it, that are left unjudged."""
    distinct_items: DistinctItems = field(default_factory=dict)
    """If it is tiled, `tensors` and the expected values hold only the items that repeat."""
    order: int = 0
    """The seed of the order in which they repeat."""
    sources: Mapping[str, SeededData] = field(default_factory=dict)
    """For the tensors that a reproducer can make from a seed."""

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {self.shape(name)}" for name in self.inputs)
        title = f"{self.operator.name} {self.precision.name} case"
        return f"<{title}; {shapes}; {self.call.attributes}>"

    @property
    def operator(self) -> Operator:
        return self.call.operator

    @property
    def is_judged(self) -> bool:
        return self.demand in ("conform", "exact")

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: tensor for name, tensor in self.tensors.items() if name != GRAD}

    @cached_property
    def part(self) -> Call:
        """The call that `tensors` have the shapes of."""
        return part_of(self.call, self.distinct_items)

    def shape(self, tensor: str) -> Shape:
        """As the backend gets it."""
        return self.call.shape(tensor) if self.distinct_items else self.tensors[tensor].shape

    @property
    def differentiable(self) -> tuple[str, ...]:
        return differentiable_inputs(self.call)

    @property
    def trained(self) -> tuple[str, ...]:
        """The differentiable inputs that are not frozen, or all of them if none would be left."""
        trained = tuple(name for name in self.differentiable if name not in self.frozen)
        return trained or self.differentiable

    def layout(self, name: str) -> str:
        return feasible_layout(self.tensors[name], self.layouts.get(name, CONTIGUOUS))

    def margin(self, name: str) -> float:
        """What fills the memory around a tensor."""
        if name in self.zero_margins:
            return 0.0
        # A maximum may pass over NaN, but never over infinity.
        return np.inf if self.operator.is_ordinal(name) else np.nan

    @cached_property
    def digest(self) -> str:
        """Tells it from the other cases of its operator and dtype."""
        variables = repr(sorted(self.call.variables.items()))
        digest = sha256(variables.encode())
        if self.distinct_items:
            digest.update(f"order {self.order}".encode())
        for name, values in sorted(self.tensors.items()):
            digest.update(f"{name} {self.layout(name)}".encode() + values.tobytes())
        return digest.digest()[:DIGEST_BYTES].hex()

    @cached_property
    def scope(self) -> Scope:
        """What a known failure's condition sees."""
        facts = {**self.call.tensor_facts, GRAD: TensorFacts(self.shape(GRAD))}
        for name, values in self.tensors.items():
            layout = self.layout(name)
            facts[name] = TensorFacts(
                facts[name].shape, True, layout, largest(values), is_row_major(values.shape, layout)
            )
        return {**self.call.values, **facts, "dtype": self.precision.name}

    def unpoisoned(self) -> "Case":
        return replace(self, zero_margins=frozenset(self.tensors), has_zeroed_heap=True)

    def with_tensor(self, name: str, values: Array) -> "Case":
        sources = {key: source for key, source in self.sources.items() if key != name}
        return replace(self, tensors={**self.tensors, name: values}, sources=sources)

    def without_results(self) -> "Case":
        """A copy to keep, without the cached expected values, which are large."""
        return replace(self)

    def broken_data_rules(self) -> list[str]:
        return broken_data_rules(self.part, self.inputs, self.precision)

    def check_data(self) -> None:
        """Raises ArgumentError unless the tensors' contents obey the operator's data rules."""
        check_data_rules(self.part, self.inputs, self.precision)

    @property
    def judged_precision(self) -> Precision:
        return replace(self.precision, exact_ties=self.demand == "exact")

    @cached_property
    def forward(self) -> Forward:
        return evaluate_tiled(self.call, self.part, self.order, self.inputs, self.judged_precision)

    def adopt(self, forward: Forward, gradients: dict[str, Expected] | None) -> None:
        """Fills the caches with what another process has worked out for this very case."""
        vars(self)["forward"] = forward
        if gradients is not None:
            vars(self)["gradients"] = gradients

    @cached_property
    def outputs(self) -> dict[str, Expected]:
        outputs = dict(self.forward.outputs)
        for name, expected in outputs.items():
            if self.ignored is not None and expected.bound.shape == self.ignored.shape:
                bound = np.where(self.ignored, np.inf, expected.bound)
                outputs[name] = replace(expected, bound=bound)
        return outputs

    @cached_property
    def grad(self) -> Array:
        """The incoming gradient, zeroed where the output is unjudged so that the rest is not."""
        grad = self.tensors[GRAD]
        is_unjudged = np.isinf(self.outputs[self.operator.family.differentiated].bound)
        return np.where(is_unjudged, grad.dtype.type(0), grad)

    @cached_property
    def gradients(self) -> dict[str, Expected]:
        return self.forward.gradients(self.grad)


def differentiable_inputs(call: Call) -> tuple[str, ...]:
    return tuple(name for name in call.operator.spec.gradients if name in call.given)

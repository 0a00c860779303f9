"""What the spec says about one call: values, gradients and how far a correct kernel may be from them."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.language.expressions import Scope
from convspec.spec.language.functions import Function, components, on_every_axis
from convspec.spec.language.interpreter import Interpreter
from convspec.spec.language.memo import Memo
from convspec.spec.language.syntax import BACKWARD, Formula
from convspec.spec.limits import check_size
from convspec.spec.model.operator import Call, plain
from convspec.spec.numerics.contraction import shape_of
from convspec.spec.numerics.precision import PRECISIONS, Array, Precision
from convspec.spec.numerics.real import Real, Value, doubt, is_open, largest, nominal, or_zero
from convspec.spec.numerics.tensor import Choices, Pools, Tensor, elements_of

_LARGEST_MEMOISED = 200_000

Outputs = Callable[[Call, Mapping[str, Tensor]], list[Tensor]]
"""Computes an operator that a formula calls."""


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
        tensors: Mapping[str, Array | Tensor],
        precision: Precision = PRECISIONS["float64"],
        longest_index: int | None = None,
    ) -> None:
        self.call, self.precision, self._longest_index = call, precision, longest_index
        self._family = family = call.operator.family
        self.interpreter = Interpreter(family.helpers, precision, partial(self._call_operator, self._spec_outputs))
        for name, lengths in call.index_lengths.items():
            with family.indices[name].blamed_for_mistakes():
                check_size([max(components(lengths), default=0)])
        self._scope = call.values | self.interpreter.declare_indices(call.index_lengths, longest_index)
        self._watchers: Mapping[str, Callable[..., None]] = {}
        self._infinity: float | None = None
        """The finite value that stands in for infinity."""
        for name, declared in family.spec.inputs.items():
            data = tensors.get(name)
            if declared.ordinal and isinstance(data, np.ndarray) and np.isinf(data).any():
                self._infinity = self._infinity or 2 * largest(data[np.isfinite(data)]) + 1
                data = np.clip(data.astype(float), -self._infinity, self._infinity)
            self._scope[name] = self._tensor(name, data, declared.default)
            self._scope[name].given = name in call.given
        self._inputs = dict(self._scope)
        self._is_run = False
        self._callees: dict[tuple[object, ...], Evaluation] = {}
        self._outputs: dict[str, Expected] = {}
        self.inner_terms = 0
        """The terms of the operators that the formulas called."""

    def _tensor(self, name: str, data: Array | Tensor | None = None, default: float = 0, like: str = "") -> Tensor:
        if isinstance(data, Tensor):
            return data
        formula, shape = self._family.shapes[like or name], self.call.shapes[like or name]
        with formula.blamed_for_mistakes():
            output = self._family.spec.outputs.get(name)
            return Tensor(name, shape, self.precision, data, default, bool(output and output.type == "int"))

    def broken_data_rules(self) -> list[str]:
        broken = []
        for name, rule in self._family.data_rules.items():
            holds = self.interpreter.run(rule, dict(self._inputs))
            with rule.blamed_for_mistakes():
                broken += [] if np.all(nominal(on_every_axis(holds))) else [name]
        return broken

    def check_data(self) -> None:
        """Raises unless the tensors' contents obey the operator's data rules."""
        for name in self.broken_data_rules():
            needed = ast.unparse(self._family.data_rules[name].expression)
            raise ArgumentError(f"{self.call.operator.name}: the rule {name} needs {needed}")

    def watch(self, watchers: Mapping[str, Callable[..., None]]) -> None:
        """Shows each watcher the arguments of the function that it is named after, in called operators too.

        One named `address` is shown the indices of the inputs and outputs.
        """

        def watched(watcher: Callable[..., None], function: Function, *arguments: Value) -> Value:
            watcher(*arguments)
            return function(*arguments)

        self._watchers, functions = watchers, self.interpreter.functions
        functions |= {
            name: partial(watched, watcher, functions[name]) for name, watcher in watchers.items() if name != "address"
        }
        for name in self._family.spec.inputs:
            self._scope[name].watcher = watchers.get("address")

    def draw(self, name: str, random_functions: Mapping[str, Function]) -> Array:
        """Runs an input's `draw` formula."""
        self.interpreter.functions |= random_functions
        scope = dict(self._inputs)
        self.interpreter.run(self._family.draws[name], scope)
        return np.asarray(scope[name].shaped(scope[name].total.value))

    def _forward(self) -> list[Tensor]:
        outputs = self._family.spec.outputs
        if not self._is_run:
            for name in outputs:
                self._scope[name] = self._tensor(name)
                self._scope[name].watcher = self._watchers.get("address")
            sizes = (self.call.scratch, *map(prod, self.call.shapes.values()))
            self.interpreter.memo = Memo() if max(sizes) < _LARGEST_MEMOISED else None
            self.interpreter.run(self._family.forward, self._scope)
            self._is_run = True
        return [self._scope[name] for name in outputs]

    def outputs(self) -> dict[str, Expected]:
        if not self._outputs:
            for (name, output), tensor in zip(self._family.spec.outputs.items(), self._forward()):
                expected = self._expected(tensor, output.type == "int")
                if self._infinity and output.type == "float":
                    is_infinite = np.abs(expected.value) == self._infinity
                    expected = replace(
                        expected, value=np.where(is_infinite, np.copysign(np.inf, expected.value), expected.value)
                    )
                self._outputs[name] = expected
        return self._outputs

    def marked(self, formula: Formula, name: str) -> Array:
        """The elements of the first output that a formula marks, by adding to a blank tensor of that shape."""
        # The expected values, because the formula's own have a finite stand-in for infinity.
        outputs = {key: self._tensor(key, expected.value) for key, expected in self.outputs().items()}
        marks = self._tensor(name, like=self._family.differentiated)
        self.interpreter.run(formula, self._scope | outputs | {name: marks})
        return marks.shaped(marks.total.value != 0)

    def first_open_line(self) -> int | None:
        """The first line of the forward formula that leaves a value to rounding. It must not have run yet."""
        lines: list[int] = []

        def inspect(statement: ast.stmt, scope: Scope) -> None:
            values = (part for value in scope.values() for part in components(value))
            reals = (value.total if isinstance(value, Tensor) else value for value in values)
            if not lines and any(isinstance(real, Real) and np.any(is_open(or_zero(real.error))) for real in reals):
                lines.append(statement.lineno)

        self.interpreter.after_statement = inspect
        self._forward()
        self.interpreter.after_statement = None
        return lines[0] if lines else None

    def _backward(self, grad: Array | Tensor) -> dict[str, Tensor]:
        self._forward()
        scope, output = dict(self._scope), self._family.differentiated
        scope[f"d{output}"] = self._tensor(f"d{output}", grad, like=output)
        for name, formula in self._family.gradients.items():
            scope[f"d{name}"] = self._tensor(f"d{name}", like=name)
            self.interpreter.run(formula, scope)
        self.interpreter.memo = None
        return {name: scope[f"d{name}"] for name in self._family.gradients}

    def gradients(self, grad: Array) -> dict[str, Expected]:
        """The gradient of each input that is present."""
        return {
            name: self._expected(tensor) for name, tensor in self._backward(grad).items() if name in self.call.given
        }

    def law_breach(self, name: str, grad: Array, outputs: Outputs | None = None) -> str | None:
        """How this case breaks a law, if it does. `outputs` stands in for the spec in the operators that it calls."""
        law, output = self._family.laws[name], self._family.differentiated
        scope = self._inputs | {f"d{output}": self._tensor(f"d{output}", grad, like=output)}
        self.interpreter.call_operator = partial(self._call_operator, outputs or self._spec_outputs)
        holds = self.interpreter.run(law, scope)
        with law.blamed_for_mistakes():
            holds = on_every_axis(holds)
            broken = np.logical_not(nominal(holds) + or_zero(doubt(holds)))
        return self._describe_breach(law, scope, broken) if broken.any() else None

    def _describe_breach(self, law: Formula, scope: Scope, broken: Array) -> str:
        description = f"{ast.unparse(law.expression)} is false"
        match law.expression:
            case ast.Compare(left=left, comparators=[right]):
                sides = elements_of(*(components(self.interpreter.visit(side, scope))[0] for side in (left, right)))
                first = np.broadcast_to(broken, shape := shape_of(broken, *sides)).argmax()
                values = (np.broadcast_to(nominal(side), shape).flat[first] for side in sides)
                description += f", with {' against '.join(map(str, values))}"
        return description

    def _call_operator(self, outputs: Outputs, name: str, positional: tuple[Value, ...], keywords: Scope) -> Value:
        callee, is_backward = self.call.operator.callee(name), name.endswith(BACKWARD)
        wanted = ("grad",) * is_backward + callee.required_inputs
        if len(positional) != len(wanted):
            raise ValueError(f"{name} takes {', '.join(wanted)} by position")
        arguments = dict(zip(wanted, positional)) | keywords
        tensors = {key: arguments.pop(key) for key in ("grad", *callee.spec.inputs) if key in arguments}
        if not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
            raise ValueError(f"{name} takes whole tensors; make one with zeros(...)")
        grad = tensors.pop("grad", None)
        # An absent tensor stays absent, unless the callee needs it and so reads its default.
        tensors = {key: t.as_input() for key, t in tensors.items() if t.given or key in callee.required_inputs}
        call = callee.bind({key: t.shape for key, t in tensors.items()}, {k: plain(v) for k, v in arguments.items()})
        if grad is None:
            results = outputs(call, tensors)
        else:
            call.check_grad(grad.shape)
            if self._longest_index:
                self.inner_terms += count_terms(call, tensors, grad) - count_terms(call, tensors)
            results = list(self._callee(call, tensors)._backward(grad).values())
        return results[0] if len(results) == 1 else tuple(results)

    def _spec_outputs(self, call: Call, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        if self._longest_index:
            self.inner_terms += count_terms(call, tensors)
        # Copies, because the caller may write to them, and the gradients may yet need them.
        return [tensor.as_input() for tensor in self._callee(call, tensors)._forward()]

    def _callee(self, call: Call, tensors: Mapping[str, Tensor]) -> "Evaluation":
        """A gradient formula usually calls the same operator on the same tensors as the forward formula did."""
        key = (call.operator, *call.variables.values(), *((name, id(tensor.sum)) for name, tensor in tensors.items()))
        if key not in self._callees:
            self._callees[key] = Evaluation(call, tensors, self.precision, self._longest_index)
            self._callees[key].watch(self._watchers)
        return self._callees[key]

    def _expected(self, tensor: Tensor, is_integer: bool = False) -> Expected:
        total, zeros = tensor.total, np.zeros(tensor.slots)
        bound = zeros + or_zero(total.error)
        unjudged = is_open(bound)
        if not is_integer:
            bound += self.precision.floor * total.data_scale + self.precision.smallest
            # A partial sum may overflow even where the result would not.
            unjudged |= np.maximum(np.abs(total.value), or_zero(tensor.sum.magnitude)) + bound > self.precision.largest
            unjudged |= total.data_scale > self.precision.largest_scale
        bound[unjudged] = np.inf
        value, bound, slack = map(tensor.shaped, (total.value, bound, zeros + or_zero(total.slack)))
        return Expected(value, bound, slack, tensor.sum.largest_term, tensor.choices, tensor.pools)


def count_terms(call: Call, tensors: Mapping[str, Array | Tensor], grad: Array | Tensor | None = None) -> int:
    """The terms that the formulas add or compare, found by running them on two values of each index.

    With an incoming gradient, the gradient formulas count too.
    """
    lengths = [length for value in call.index_lengths.values() for length in components(value)]
    evaluation = Evaluation(call, tensors, longest_index=2)
    evaluation._forward() if grad is None else evaluation._backward(grad)
    return evaluation.inner_terms + sum(
        prod(shape[: -len(lengths)]) * prod(full for size, full in zip(shape[::-1], lengths[::-1]) if size != 1)
        for shape in evaluation.interpreter.term_shapes
    )

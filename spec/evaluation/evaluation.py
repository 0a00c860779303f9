"""One call, run through its operator's formulas. The other modules here each ask it one thing."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from convspec.spec.evaluation.operator_calls import OperatorArguments, bind_operator_call
from convspec.spec.language.interpreter import FunctionWatcher, Interpreter, StatementWatcher
from convspec.spec.language.memo import Memo
from convspec.spec.language.values import Function, Scope, Value, as_tensor
from convspec.spec.limits import check_size
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import PRECISIONS, Array, Precision
from convspec.spec.numerics.shapes import Lengths, each_length
from convspec.spec.numerics.tensor import AddressWatcher, Tensor

Tensors = Mapping[str, Array | Tensor]
OperatorOutputs = Callable[[Call, Mapping[str, Tensor]], list[Tensor]]

# The memo keeps every intermediate array alive, which only cases below this many elements afford.
_LARGEST_MEMOISED = 500_000


@dataclass(frozen=True)
class Hooks:
    """Ways to look into an evaluation, or to stand in for a part of it."""

    watchers: Mapping[str, FunctionWatcher] = field(default_factory=dict)
    """By the name of the function that each watches, in called operators too."""
    on_address: AddressWatcher | None = None
    """Shown the reads and writes of inputs and outputs, in called operators too."""
    after_statement: StatementWatcher | None = None
    on_value: Callable[[Value], None] | None = None
    """Shown the result of each operation."""
    on_operator_call: Callable[[OperatorArguments], None] | None = None
    functions: Mapping[str, Function] = field(default_factory=dict)
    """Further functions that formulas may call."""
    operator_outputs: OperatorOutputs | None = None
    """Computes the operators that formulas call, in place of their own formulas."""


_NO_HOOKS = Hooks()


class Evaluation:
    def __init__(
        self,
        call: Call,
        tensors: Tensors,
        precision: Precision = PRECISIONS["float64"],
        hooks: Hooks = _NO_HOOKS,
        longest_index: int | None = None,
    ) -> None:
        """Inputs that are not supplied read as their default. `longest_index` cuts all short."""
        self.call = call
        self._precision = precision
        self._family = call.operator.family
        self._hooks = hooks
        self._longest_index = longest_index
        self.interpreter = Interpreter(
            self._family.helpers,
            precision,
            self._index_lengths(),
            self._call_operator,
            hooks.functions,
            hooks.watchers,
            hooks.after_statement,
            hooks.on_value,
        )
        inputs = {name: self._input(name, tensors.get(name)) for name in self._family.spec.inputs}
        self.inputs: Scope = {**call.values, **self.interpreter.index_values, **inputs}
        """What formulas see before the forward formula has run."""
        self._memo: Memo | None = None
        self._callees: dict[Hashable, Evaluation] = {}

    def _index_lengths(self) -> dict[str, Lengths]:
        lengths = dict(self.call.index_lengths)
        for name, length in lengths.items():
            with self._family.indices[name].blamed_for_mistakes():
                check_size([max(each_length(length), default=0)])
            if longest := self._longest_index:
                cut = tuple(min(part, longest) for part in each_length(length))
                lengths[name] = cut if isinstance(length, tuple) else cut[0]
        return lengths

    def _input(self, name: str, data: Array | Tensor | None) -> Tensor:
        watcher = self._hooks.on_address
        if isinstance(data, Tensor):
            return data.as_input(watcher)
        default = self._family.spec.inputs[name].default
        given = name in self.call.given
        shape = self.call.shapes[name]
        with self._family.shapes[name].blamed_for_mistakes():
            return Tensor(
                name, shape, self._precision, data, fill=default, given=given, watcher=watcher
            )

    def tensor(self, name: str, like: str, data: Array | Tensor | None = None) -> Tensor:
        """A tensor that is shaped like an input or output. Without data it holds zeros."""
        if isinstance(data, Tensor):
            return data
        output = self._family.spec.outputs.get(name)
        may_count = output is not None and output.type == "int"
        watcher = self._hooks.on_address if output else None
        shape = self.call.shapes[like]
        with self._family.shapes[like].blamed_for_mistakes():
            return Tensor(name, shape, self._precision, data, may_count=may_count, watcher=watcher)

    def incoming_gradient(self, grad: Array | Tensor) -> dict[str, Tensor]:
        """Under the name that formulas know it by."""
        output = self._family.differentiated
        return {f"d{output}": self.tensor(f"d{output}", output, grad)}

    @cached_property
    def after_forward(self) -> Scope:
        """The inputs, and all that the forward formula has defined and written."""
        outputs = {name: self.tensor(name, name) for name in self._family.spec.outputs}
        sizes = (self.call.scratch, *map(prod, self.call.shapes.values()))
        self._memo = Memo() if max(sizes) < _LARGEST_MEMOISED else None
        scope = {**self.inputs, **outputs}
        self.interpreter.run(self._family.forward, scope, self._memo)
        return scope

    def forward(self) -> dict[str, Tensor]:
        return {name: as_tensor(self.after_forward[name]) for name in self._family.spec.outputs}

    def backward(self, grad: Array | Tensor) -> dict[str, Tensor]:
        """The gradients, by the names of their inputs."""
        scope = {**self.after_forward, **self.incoming_gradient(grad)}
        for name, formula in self._family.gradients.items():
            scope[f"d{name}"] = self.tensor(f"d{name}", name)
            self.interpreter.run(formula, scope, self._memo)
        self._memo = None
        return {name: as_tensor(scope[f"d{name}"]) for name in self._family.gradients}

    def _call_operator(self, name: str, positional: tuple[Value, ...], keywords: Scope) -> Value:
        arguments = bind_operator_call(self.call.operator, name, positional, keywords)
        if self._hooks.on_operator_call:
            self._hooks.on_operator_call(arguments)
        call, tensors, grad = arguments
        if grad is not None:
            results = list(self._callee(call, tensors).backward(grad).values())
        elif self._hooks.operator_outputs:
            results = self._hooks.operator_outputs(call, tensors)
        else:
            # The caller may write to them, and the gradients may yet need them.
            outputs = self._callee(call, tensors).forward()
            results = [tensor.snapshot() for tensor in outputs.values()]
        return results[0] if len(results) == 1 else tuple(results)

    def _callee(self, call: Call, tensors: Mapping[str, Tensor]) -> "Evaluation":
        """A gradient formula mostly calls what the forward formula did, on the same tensors."""
        contents = [(name, id(tensor.sum)) for name, tensor in tensors.items()]
        key = (call.operator, *call.variables.values(), *contents)
        if key not in self._callees:
            hooks = Hooks(self._hooks.watchers, self._hooks.on_address)
            callee = Evaluation(call, tensors, self._precision, hooks, self._longest_index)
            self._callees[key] = callee
        return self._callees[key]

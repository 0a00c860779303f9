"""Questions about a call that its formulas answer, beyond its results."""

import ast
from collections.abc import Sequence
from math import prod

import numpy as np

from convspec.spec.evaluation.evaluation import Evaluation, Hooks, Tensors
from convspec.spec.evaluation.expected import with_infinities, without_infinities
from convspec.spec.evaluation.operator_calls import OperatorArguments
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import Scope, Value, components
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import Real, is_unbounded
from convspec.spec.numerics.shapes import Shape, broadcast_shapes, each_length
from convspec.spec.numerics.tensor import Tensor

# Two values show whether the terms vary along an index, which is all that counting needs.
_PROBED_LENGTH = 2


def count_terms(call: Call, tensors: Tensors, grad: Array | Tensor | None = None) -> int:
    """The terms that the formulas add or compare. With `grad`, the gradient formulas count too."""
    callee_terms = []

    def count_callee(arguments: OperatorArguments) -> None:
        callee_terms.append(count_terms(*arguments))
        if arguments.grad is not None:
            # Its forward pass was counted when the forward formula called it.
            callee_terms.append(-count_terms(arguments.call, arguments.tensors))

    hooks = Hooks(on_operator_call=count_callee)
    evaluation = Evaluation(call, tensors, hooks=hooks, longest_index=_PROBED_LENGTH)
    if grad is None:
        evaluation.forward()
    else:
        evaluation.backward(grad)
    lengths = [part for length in call.index_lengths.values() for part in each_length(length)]
    shapes = (broadcast_shapes(*factors) for factors in evaluation.interpreter.factor_shapes)
    own_terms = (_at_full_size(shape, lengths) for shape in shapes)
    return sum(callee_terms) + sum(own_terms)


def _at_full_size(probed: Shape, lengths: Sequence[int]) -> int:
    """The spec's own indices are the innermost axes. Those of loops were never cut short."""
    loop_terms = prod(probed[: -len(lengths)])
    innermost_first = zip(reversed(probed), reversed(lengths))
    return loop_terms * prod(full for size, full in innermost_first if size != 1)


def first_unbounded_line(call: Call, tensors: Tensors, precision: Precision) -> int | None:
    """The first line of the forward formula that leaves a value to rounding."""
    lines: list[int] = []

    def inspect(statement: ast.stmt, scope: Scope) -> None:
        values = (part for value in scope.values() for part in components(value))
        if not lines and any(map(_has_unbounded_error, values)):
            lines.append(statement.lineno)

    Evaluation(call, tensors, precision, Hooks(after_statement=inspect)).forward()
    return lines[0] if lines else None


def _has_unbounded_error(value: Value) -> bool:
    real = value.total if isinstance(value, Tensor) else value
    if not isinstance(real, Real) or real.error is None:
        return False
    return bool(np.any(is_unbounded(real.error)))


def marked_elements(
    call: Call, tensors: Tensors, precision: Precision, formula: Formula, name: str
) -> Array:
    """The elements of the first output that a formula marks, by adding to the tensor `name`."""
    finite, stand_in = without_infinities(call, tensors)
    evaluation = Evaluation(call, finite, precision)
    scope = dict(evaluation.after_forward)
    # The formula sees the outputs as a kernel should give them: exact, and with any infinities.
    for output, tensor in evaluation.forward().items():
        values = tensor.shaped(tensor.total.value)
        if stand_in and not call.operator.holds_integers(output):
            values = with_infinities(values, stand_in)
        scope[output] = evaluation.tensor(output, output, values)
    marks = evaluation.tensor(name, like=call.operator.family.differentiated)
    evaluation.interpreter.run(formula, {**scope, name: marks})
    return marks.shaped(marks.total.value != 0)

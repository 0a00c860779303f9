"""Evaluates a law: statements that may call operators, and a condition that must then hold."""

import ast
from collections.abc import Mapping, Sequence

import numpy as np

from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.evaluation import Evaluation, Hooks, OperatorOutputs
from convspec.spec.language.values import Value, as_number, components, elements_of, on_every_axis
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array, Precision
from convspec.spec.numerics.real import nominal, or_zero, uncertainty
from convspec.spec.numerics.shapes import shape_of


def law_breach(
    call: Call,
    name: str,
    tensors: Mapping[str, Array],
    precision: Precision,
    operator_outputs: OperatorOutputs | None = None,
) -> str | None:
    """How a call breaks a law, if it does. The tensors include the incoming gradient.

    `operator_outputs` stands in for the spec in the operators that the law calls.
    """
    law = call.operator.family.laws[name]
    evaluation = Evaluation(call, tensors, precision, Hooks(operator_outputs=operator_outputs))
    scope = {**evaluation.inputs, **evaluation.incoming_gradient(tensors[GRAD])}
    condition = evaluation.interpreter.run(law, scope)
    with law.blamed_for_mistakes():
        holds = on_every_axis(condition)
        # What rounding could flip counts as holding.
        is_broken = np.logical_not(nominal(holds) + or_zero(uncertainty(holds)))
    if not is_broken.any():
        return None
    description = f"{ast.unparse(law.expression)} is false"
    match law.expression:
        case ast.Compare(left=left, comparators=[right]):
            sides = [evaluation.interpreter.visit(side, scope) for side in (left, right)]
            with law.blamed_for_mistakes(law.expression.lineno):
                description += f", with {_first_difference(sides, is_broken)}"
    return description


def _first_difference(sides: Sequence[Value], is_broken: Array) -> str:
    on_first_axis = [components(side)[0] for side in sides]
    numbers = [as_number(side) for side in elements_of(*on_first_axis)]
    shape = shape_of(is_broken, *numbers)
    first = np.broadcast_to(is_broken, shape).argmax()
    values = (np.broadcast_to(nominal(number), shape).flat[first] for number in numbers)
    return " against ".join(map(str, values))

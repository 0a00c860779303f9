"""The formulas about the contents of inputs: those that draw them, and the rules they must obey."""

import ast
from collections.abc import Mapping

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.evaluation import Evaluation, Hooks, Tensors
from convspec.spec.evaluation.expected import without_infinities
from convspec.spec.language.values import Function, as_tensor, on_every_axis
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import PRECISIONS, Array, Precision
from convspec.spec.numerics.real import nominal


def run_draw_formula(
    call: Call,
    name: str,
    earlier: Tensors,
    precision: Precision,
    random_functions: Mapping[str, Function],
) -> Array:
    """The values that an input's `draw` formula gives it. It may read the earlier inputs."""
    earlier, _ = without_infinities(call, earlier)
    evaluation = Evaluation(call, earlier, precision, Hooks(functions=random_functions))
    scope = dict(evaluation.inputs)
    evaluation.interpreter.run(call.operator.family.draws[name], scope)
    tensor = as_tensor(scope[name])
    return tensor.shaped(tensor.total.value)


def broken_data_rules(
    call: Call, tensors: Tensors, precision: Precision = PRECISIONS["float64"]
) -> list[str]:
    rules = call.operator.family.data_rules
    if not rules:
        return []
    evaluation = Evaluation(call, tensors, precision)
    broken = []
    for name, rule in rules.items():
        holds = evaluation.interpreter.run(rule, dict(evaluation.inputs))
        with rule.blamed_for_mistakes():
            if not np.all(nominal(on_every_axis(holds))):
                broken.append(name)
    return broken


def check_data_rules(
    call: Call, tensors: Tensors, precision: Precision = PRECISIONS["float64"]
) -> None:
    for name in broken_data_rules(call, tensors, precision):
        needed = ast.unparse(call.operator.family.data_rules[name].expression)
        raise ArgumentError(f"{call.operator.name}: the rule {name} needs {needed}")

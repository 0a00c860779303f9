"""Checks a spec against itself: its literal examples, and its gradient formulas against its forward formula."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np

from convspec.conformance.case import Case
from convspec.conformance.domain import Domain
from convspec.conformance.plan import ordinary
from convspec.spec.evaluation import Evaluation
from convspec.spec.operator import Operator
from convspec.spec.precision import PRECISIONS
from convspec.spec.schema import Example

_STEP = 1e-30
_TOLERANCE = 1e-12


def example_problems(operator: Operator, example: Example) -> Iterator[str]:
    inputs = operator.spec.inputs
    tensors = {
        name: np.array(values, np.int64 if inputs[name].type == "int" else np.float64)
        for name, values in example.arguments.items()
        if name in inputs
    }
    attributes = {name: value for name, value in example.arguments.items() if name not in inputs}
    evaluation = Evaluation(operator.bind({name: t.shape for name, t in tensors.items()}, attributes), tensors)
    evaluation.check_data()
    results = [(name, evaluation.outputs()[name], values) for name, values in example.outputs.items()]
    if example.gradients:
        gradients = evaluation.gradients(np.array(example.grad, np.float64))
        results += [(f"d{name}", gradients[name], values) for name, values in example.gradients.items()]
    for name, expected, values in results:
        same_shape = np.shape(values) == expected.value.shape
        if not (same_shape and np.allclose(expected.value, values, rtol=_TOLERANCE, atol=_TOLERANCE + expected.slack)):
            yield f"the formula gives {name} = {expected.value.tolist()}, but the example says {values}"


def gradient_problems(operator: Operator, cases: int = 40, seed: int = 0) -> Iterator[str]:
    """Compares each gradient formula with the forward formula's derivative, taken by a complex step."""
    rng, unchecked = Random(seed), set(operator.spec.gradients)
    for _ in range(cases):
        recipe = ordinary(Domain.whole(operator), rng)
        assert recipe is not None
        # Generic data, because at a kink or a tie the complex step picks no particular side.
        case = replace(recipe, values="dense", positions="around", layouts={}).build(PRECISIONS["float64"])
        for name in sorted(unchecked & case.call.given):
            if problem := _gradient_problem(case, name, np.random.default_rng(recipe.seed)):
                unchecked.remove(name)
                yield problem


def _gradient_problem(case: Case, name: str, rng: np.random.Generator) -> str | None:
    direction = rng.uniform(-1, 1, case.tensors[name].shape)
    stepped = Evaluation(case.call, case.inputs | {name: case.tensors[name] + 1j * _STEP * direction})
    slopes = stepped.outputs()[case.call.operator.family.differentiated].value.imag / _STEP * case.grad
    gradient = case.gradients[name]
    terms = gradient.value * direction
    allowed = _TOLERANCE * (1 + np.abs(slopes).sum() + np.abs(terms).sum()) + (gradient.slack * np.abs(direction)).sum()
    if abs(terms.sum() - slopes.sum()) <= allowed:
        return None
    return (
        f"the gradient of {name} is not the derivative of the forward formula: along a random direction it gives "
        f"{terms.sum():.9g}, not {slopes.sum():.9g}, for {case!r}"
    )

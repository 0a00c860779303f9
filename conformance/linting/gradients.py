"""Holds each gradient formula against the forward formula's derivative.

The derivative is taken by a complex step: f(x + ih) has the imaginary part h f'(x). Nothing is
subtracted, so h can be tiny and the result is as exact as f itself.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.spec.evaluation.expected import evaluate
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import PRECISIONS

_STEP = 1e-30
# A few thousand roundings of float64.
_TOLERANCE = 1e-12
# In pixels. A draw formula may aim at kinks, where the complex step picks no particular side.
_NUDGE = 1e-3


def gradient_problems(operator: Operator, recipes: Iterable[Recipe]) -> Iterator[str]:
    unchecked = dict(operator.family.gradients)
    for recipe in recipes:
        rng = np.random.default_rng(recipe.seed)
        case = _generic_case(recipe, rng)
        for name in sorted(unchecked.keys() & case.call.given):
            if problem := _problem(case, name, rng):
                yield f"{unchecked.pop(name).place}: {problem}"


def _generic_case(recipe: Recipe, rng: np.random.Generator) -> Case:
    """With no kink and no tie."""
    generic = replace(recipe, values="dense", positions="around", layouts={})
    case = generic.build(PRECISIONS["float64"])
    for name in sorted(case.operator.family.draws.keys() & case.differentiable):
        values = case.tensors[name]
        nudged = case.with_tensor(name, values + rng.uniform(0, _NUDGE, values.shape))
        if not nudged.broken_data_rules():
            case = nudged
    return case


def _problem(case: Case, name: str, rng: np.random.Generator) -> str | None:
    gradient = case.gradients[name]
    direction = rng.uniform(-1, 1, gradient.value.shape) * np.isfinite(gradient.bound)
    stepped = case.inputs | {name: case.tensors[name] + 1j * _STEP * direction}
    output = evaluate(case.call, stepped).outputs[case.operator.family.differentiated]
    by_step = output.value.imag / _STEP * case.grad
    by_formula = gradient.value * direction
    rounding = _TOLERANCE * (1 + np.abs(by_step).sum() + np.abs(by_formula).sum())
    slack = (gradient.slack * np.abs(direction)).sum()
    if abs(by_formula.sum() - by_step.sum()) <= rounding + slack:
        return None
    return (
        f"the gradient of {name} is not the derivative of the forward formula: along a random "
        f"direction it gives {by_formula.sum():.9g}, not {by_step.sum():.9g}, for {case!r}"
    )

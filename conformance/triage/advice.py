"""Tells imprecise from wrong: finds a weaker arithmetic that a backend's failures fit."""

import ast
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from math import inf
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.random_data import ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sharp_data import sharp_densities
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.judging.errors import MOST_UNJUDGED, unjudged_share
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.triage.faults import Fault
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import POSITIONS, PRECISIONS, SUMS, TRANSFORMS, Precision
from convspec.spec.numerics.real import largest

# Failures that are all left unjudged fit anything, so at least this share must still be judged.
_LEAST_JUDGED = 0.25
# A lost term is 0 in five cases of nine, and so shows in 20 all but surely.
_CONTROLS = 20
# Rounding errors that were all this close to whole numbers would be a coincidence.
_WHOLE_WITHIN = 1e-3
# In units of `cost`. A sum of so many random signs stays below 256, up to which every type holds
# the whole numbers.
_SHORT_ENOUGH = 5000

RunForAdvice = Callable[[Case], Outcome | None]
"""Runs a case, and leaves out the known failures. None once the budget is spent."""


class _Weaker(NamedTuple):
    precision: Precision
    advice: str


def best_advice(faults: Sequence[Fault], run: RunForAdvice) -> tuple[str, list[Fault]]:
    """One line of advice, and the faults that following it would cure."""
    wrong = [fault for fault in faults if fault.failure.kind == "value" and fault.stands_alone]
    advice = ""
    most_cured: list[Fault] = []
    for weaker in _weaker_arithmetics(wrong[0].case) if wrong else ():
        cured = [fault for fault in wrong if _fits(fault, weaker.precision, run)]
        if len(cured) > len(most_cured):
            advice = weaker.advice
            most_cured = cured
        if len(cured) == len(wrong):
            break
    return advice, most_cured


def _weaker_arithmetics(case: Case) -> Iterator[_Weaker]:
    """The mildest first."""
    operator = case.operator
    precision = case.precision
    if precision.name == "float64":
        yield _Weaker(
            replace(precision, unit=PRECISIONS["float32"].unit),
            'the error fits float32 arithmetic; if that is meant, leave "float64" out of DTYPES',
        )
    if precision.name == "float32":
        yield _Weaker(
            replace(precision, narrow_unit=PRECISIONS["tf32"].narrow_unit),
            'the error fits operands rounded to TF32; declare DTYPES = ["tf32"] if that is meant',
        )
    declarations = [[SUMS]]
    if _has_positions(operator):
        declarations += [[POSITIONS], [POSITIONS, SUMS]]
    if operator.has_kernel:
        declarations += [[TRANSFORMS], [SUMS, TRANSFORMS]]
    for lowered in dict.fromkeys(map(precision.lowered, declarations)):
        if lowered != precision:
            parts = sorted(lowered.low)
            fit = f"the error fits {' and '.join(parts)} held in {precision.name}"
            line = f"LOW_PRECISION = {json.dumps({operator.name: parts})}"
            yield _Weaker(lowered, f"{fit}; declare {line} if that is meant")


def _has_positions(operator: Operator) -> bool:
    """Whether it is given positions, or works out fractions of its own."""
    family = operator.family
    if not all(map(operator.holds_integers, family.draws)):
        return True
    formulas = [family.forward, *(helper.body for helper in family.helpers_used.values())]
    statements = (statement for formula in formulas for statement in formula.statements)
    if any(isinstance(node, ast.Div) for each in statements for node in ast.walk(each)):
        return True
    return any(map(_has_positions, operator.callees(family.forward)))


def _fits(fault: Fault, precision: Precision, run: RunForAdvice) -> bool:
    tensor = str(fault.failure.tensor)
    # The worst come first, so that a bad fit shows soon.
    own = (each for each in fault.members if each.failure.tensor == tensor and not each.is_trial)
    members = sorted(own, key=lambda member: -member.failure.excess)
    cases = [fault.case, *(member.case for member in members)]
    adds_transforms = TRANSFORMS in precision.low - fault.case.precision.low
    if adds_transforms and any(longest_axis(case.call) <= 1 for case in cases):
        return False  # It fails on a single pixel, which no tile spreads.
    if precision.farthest < inf:
        # Once positions are declared, none is drawn that the type cannot hold.
        cases = [case for case in cases if _farthest_position(case) <= precision.farthest]
    judged = 0
    for case in cases:
        outcome = run(replace(case, precision=precision))
        if outcome is None or tensor not in outcome.compared:
            return False
        if any(failure.tensor == tensor for failure in outcome.failures):
            return False
        judged += unjudged_share(outcome.compared[tensor].expected) <= MOST_UNJUDGED
    is_judged = judged >= _LEAST_JUDGED * len(cases) > 0
    if POSITIONS in precision.low:
        # A rounded position may pick another pixel, which is a whole number's difference too.
        return is_judged
    return not _loses_terms(fault, run)


def _farthest_position(case: Case) -> float:
    """Positions may be given as shares of an axis, so this errs on the far side."""
    draws = case.operator.family.draws
    drawn = [largest(values) for name, values in case.inputs.items() if name in draws]
    return max([1, *drawn]) * longest_axis(case.call)


def _controls(fault: Fault) -> Iterator[Case]:
    """Its failing calls, on -1, 0 and 1. Long sums are thinned out until they are exact too."""
    case = fault.case
    smallest = Recipe(case.call, layouts=case.layouts, is_tiled=bool(case.distinct_items))
    recipes = [smallest, *(member.recipe for member in fault.members)]
    short = [recipe for recipe in recipes if cost(recipe.call) <= _SHORT_ENOUGH]
    for seed, recipe in zip(range(_CONTROLS), cycle(short or [smallest])):
        _, is_thinned_to_signs = sharp_densities(recipe.call, case.precision)
        values: ValueStyle = "sharp" if is_thinned_to_signs and not short else "signs"
        yield replace(recipe, values=values, positions="lattice", seed=seed).build(case.precision)


def _loses_terms(fault: Fault, run: RunForAdvice) -> bool:
    """A lost term fits a wide bound too. But on -1, 0 and 1, no rounding errs by a whole number."""
    for control in _controls(fault):
        outcome = run(control)
        if outcome is None:
            return True
        if any(failure.signature == fault.failure.signature for failure in outcome.failures):
            expected, observed = outcome.compared[str(fault.failure.tensor)]
            errors = observed.astype(float) - expected.value
            whole = np.rint(errors)
            if whole.any() and np.allclose(errors, whole, 0, _WHOLE_WITHIN, equal_nan=True):
                return True
    return False

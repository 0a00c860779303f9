"""Tells imprecise from wrong: finds a weaker arithmetic that a backend may declare and that its failures fit."""

import ast
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from math import inf
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, longest_axis
from convspec.conformance.cases.solver import declared, slots
from convspec.conformance.judging.comparison import MOST_UNJUDGED, Failure, unjudged_share
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.triage.faults import Fault
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import POSITIONS, PRECISIONS, SUMS, TRANSFORMS, Precision
from convspec.spec.numerics.real import largest

# Failures that are all left unjudged fit anything, so at least this share of them must still be judged.
_LEAST_JUDGED = 0.25
# A lost term is 0 in five cases of nine, and so shows in 20 all but surely.
_CONTROLS = 20
# Rounding errors that were all this close to whole numbers would be a coincidence.
_WHOLE_WITHIN = 1e-3
# In units of `cost`. A sum of so many random signs stays below 256, up to which every type holds the whole numbers.
_SHORT_ENOUGH = 5000

Run = Callable[[Case], tuple[Trial, list[Failure]] | None]
"""Runs a case, and gives its trial and the failures that no known failure covers. None once the allowance is spent."""


class Weaker(NamedTuple):
    precision: Precision
    advice: str


def _weaker(operator: Operator, precision: Precision) -> Iterator[Weaker]:
    """The mildest first."""
    if precision.name == "float64":
        advice = 'the error fits float32 arithmetic; if that is meant, leave "float64" out of DTYPES'
        yield Weaker(replace(precision, unit=PRECISIONS["float32"].unit), advice)
    if precision.name == "float32":
        advice = 'the error fits operands rounded to TF32; declare DTYPES = ["tf32"] if that is meant'
        yield Weaker(replace(precision, narrow_unit=PRECISIONS["tf32"].narrow_unit), advice)
    has_tiles = any(declared(operator, name).role == "kernel" for name, _ in slots(operator))
    tried = {precision}
    positions = [[POSITIONS], [POSITIONS, SUMS]] if _has_positions(operator) else []
    transforms = [[TRANSFORMS], [SUMS, TRANSFORMS]] if has_tiles else []
    for parts in ([SUMS], *positions, *transforms):
        if (lowered := precision.lowered(precision.low.union(parts))) not in tried:
            tried.add(lowered)
            names = sorted(lowered.low)
            line = f"LOW_PRECISION = {json.dumps({operator.name: names})}"
            yield Weaker(
                lowered,
                f"the error fits {' and '.join(names)} held in {precision.name}; declare {line} if that is meant",
            )


def _has_positions(operator: Operator) -> bool:
    """Whether it is given positions, or works out fractions of its own."""
    family = operator.family
    formulas = [family.forward, *(helper.body for helper in family.helpers_used.values())]
    nodes = (node for formula in formulas for statement in formula.statements for node in ast.walk(statement))
    is_given = any(operator.spec.inputs[name].type == "float" for name in family.draws)
    divides = any(isinstance(node, ast.Div) for node in nodes)
    return is_given or divides or any(map(_has_positions, operator.callees(family.forward)))


def advise(faults: Sequence[Fault], run: Run) -> None:
    """Adds one line of advice to the faults that it would cure, so that following it cures them all."""
    wrong = [f for f in faults if f.failure.kind == "value" and f.repeats and not f.earlier and f.case.is_judged]
    if not wrong:
        return
    best: tuple[list[Fault], str] = [], ""
    for weaker in _weaker(wrong[0].case.call.operator, wrong[0].case.precision):
        cured = [fault for fault in wrong if _fits(fault, weaker.precision, run)]
        if len(cured) > len(best[0]):
            best = cured, weaker.advice
        if len(cured) == len(wrong):
            break
    for fault in best[0]:
        fault.remarks.append(best[1])


def _fits(fault: Fault, precision: Precision, run: Run) -> bool:
    tensor, judged = fault.failure.tensor, 0
    calls = [fault.case.call, *(member.case.call for member in fault.members)]
    if TRANSFORMS in precision.low - fault.case.precision.low and min(map(longest_axis, calls)) <= 1:
        return False  # It fails on a single pixel, which no tile spreads.
    # The worst come first, so that a bad fit shows soon.
    members = sorted(fault.members, key=lambda member: -member.failure.excess)
    cases = [fault.case, *(member.case for member in members)]
    if precision.farthest < inf:
        # Once positions are declared, none is drawn that the type cannot hold.
        cases = [case for case in cases if _farthest(case) <= precision.farthest]
    for case in cases:
        outcome = run(replace(case, precision=precision))
        if outcome is None or tensor not in outcome[0].observed or any(f.tensor == tensor for f in outcome[1]):
            return False
        judged += unjudged_share(outcome[0].observed[str(tensor)][0]) <= MOST_UNJUDGED
    is_judged = judged >= _LEAST_JUDGED * len(cases) > 0
    # A position that is rounded may pick another pixel, which is a whole number's difference too.
    return is_judged if POSITIONS in precision.low else not _loses_terms(fault, run, is_judged)


def _farthest(case: Case) -> float:
    """Positions may be given as shares of an axis, so this errs on the far side."""
    drawn = [largest(values) for name, values in case.inputs.items() if name in case.call.operator.family.draws]
    return max([1, *drawn]) * longest_axis(case.call)


def _loses_terms(fault: Fault, run: Run, is_judged: bool) -> bool:
    """A term lost from a long sum fits a wide bound too. But on -1, 0 and 1, no rounding errs by a whole number."""
    recipes = [Recipe(fault.case.call, layouts=fault.case.wished_layouts), *(member.recipe for member in fault.members)]
    recipes = [recipe for recipe in recipes if cost(recipe.call) <= _SHORT_ENOUGH]
    for seed, recipe in zip(range(_CONTROLS), cycle(recipes)):
        outcome = run(replace(recipe, values="signs", positions="lattice", seed=seed).build(fault.case.precision))
        if outcome is None:
            return True
        for failure in (failure for failure in outcome[1] if failure.signature == fault.failure.signature):
            expected, observed = outcome[0].observed[str(failure.tensor)]
            errors = observed.astype(float) - expected.value
            if np.rint(errors).any() and np.allclose(errors, np.rint(errors), 0, _WHOLE_WITHIN, equal_nan=True):
                return True
    # With no case to try, the wider bound is the only evidence.
    return not (recipes or is_judged)

"""Checks a spec against itself: its examples, its cases, its gradient formulas and its laws."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.random_cases import law_cases, ordinary_recipe
from convspec.conformance.judging.errors import MOST_UNJUDGED
from convspec.conformance.linting.examples import example_problems
from convspec.conformance.linting.gradients import gradient_problems
from convspec.spec.errors import ArgumentError, ConvspecError
from convspec.spec.evaluation.inspection import first_unbounded_line
from convspec.spec.evaluation.laws import law_breach
from convspec.spec.model.catalog import Catalog, built_in, read_operators
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import PRECISIONS

# Enough to meet each option of a usual spec, in well under a second.
_CASES = 40


def lint(operator: Operator, cases: int = _CASES, seed: int = 0) -> list[str]:
    """What is untrue in the spec, each with its file and line. One that cannot be run raises."""
    spec = operator.spec
    problems = []
    for number, workload in enumerate(spec.workloads):
        if workload in operator.workloads:
            with _blamed_on(operator, "workloads", number):
                operator.call(workload.values, workload.given)
    for number, example in enumerate(spec.examples):
        if example in operator.examples:
            place = operator.family.file.place("examples", number)
            with _blamed_on(operator, "examples", number):
                problems += [f"{place}: {text}" for text in example_problems(operator, example)]
    with _blamed_on(operator, "inputs"):
        recipes = list(_recipes(operator, cases, seed))
        problems += gradient_problems(operator, recipes)
        problems += _unjudged_problems(operator, recipes)
    problems += _law_problems(operator, cases // 2, seed)
    return problems


def checked_catalog(paths: Iterable[str | os.PathLike[str]]) -> Catalog:
    """The built-in operators and the user's own, which must be sound before they judge a kernel."""
    operators = read_operators(*map(Path, paths))
    if problems := [problem for operator in operators.values() for problem in lint(operator)]:
        raise ConvspecError(problems[0])
    return {**built_in(), **operators}


@contextmanager
def _blamed_on(operator: Operator, *keys: str | int) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise operator.family.file.error(keys, str(error)) from None


def _recipes(operator: Operator, cases: int, seed: int) -> Iterator[Recipe]:
    rng = Random(seed)
    for _ in range(cases):
        recipe = ordinary_recipe(Domain.whole(operator), rng)
        if recipe is None:
            raise operator.family.file.error(["rules"], "no case was found that meets every rule")
        recipe.build(PRECISIONS["float64"]).check_data()
        yield recipe


def _unjudged_problems(operator: Operator, recipes: Iterable[Recipe]) -> Iterator[str]:
    """A formula that leaves most of an output to rounding would pass nearly any kernel."""
    lines = Counter[int]()
    shares = defaultdict[str, list[float]](list)
    for recipe in recipes:
        case = recipe.build(PRECISIONS["float32"])
        for name, expected in case.outputs.items():
            if expected.bound.size:
                shares[name].append(float(np.isinf(expected.bound).mean()))
            if np.isinf(expected.bound).any():
                lines[first_unbounded_line(case.call, case.inputs, case.precision) or 1] += 1
    for name, parts in shares.items():
        if (share := fmean(parts)) > MOST_UNJUDGED:
            problem = (
                f"this leaves {share:.0%} of {name} unjudged, because rounding could change a "
                "subscript, a condition or a whole number in it; work those out from integers"
            )
            ((line, _),) = lines.most_common(1)
            yield str(operator.family.forward.error(line, problem))


def _law_problems(operator: Operator, cases: int, seed: int) -> Iterator[str]:
    for law in operator.spec.laws:
        place = operator.family.file.place("laws", law)
        drawn = list(law_cases(Domain.whole(operator), law, PRECISIONS["float64"], seed, cases))
        if not drawn:
            yield f"{place}: no valid case meets its condition"
        for case in drawn:
            if breach := law_breach(case.call, law, case.tensors, case.precision):
                yield f"{place}: the law {law} does not hold: {breach}, for {case!r}"
                break

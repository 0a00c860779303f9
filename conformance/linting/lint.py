"""Checks a spec against itself: its examples, its cases, its gradient formulas and its laws."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.builder import ordinary
from convspec.conformance.judging.comparison import MOST_UNJUDGED
from convspec.conformance.runs.laws import breach_on_spec, law_cases
from convspec.spec.errors import ArgumentError, ConvspecError, suggest
from convspec.spec.evaluation.evaluation import Evaluation
from convspec.spec.model.catalog import Catalog, built_in, read_operators
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Example
from convspec.spec.numerics.precision import PRECISIONS

_FLOAT64 = PRECISIONS["float64"]
_STEP = 1e-30
_TOLERANCE = 1e-12


def lint(operator: Operator, cases: int = 40, seed: int = 0) -> list[str]:
    """What is untrue in the spec, each with its file and line. A spec that cannot be run raises instead."""
    spec, place = operator.spec, operator.family.file.place
    problems = []
    for number, workload in enumerate(spec.workloads):
        if workload in operator.workloads:
            with _blamed_on(operator, "workloads", number):
                operator.call(workload.values, workload.given)
    for number, example in enumerate(spec.examples):
        if example in operator.examples:
            with _blamed_on(operator, "examples", number):
                problems += [f"{place('examples', number)}: {text}" for text in _example_problems(operator, example)]
    with _blamed_on(operator, "inputs"):
        problems += _gradient_problems(operator, _recipes(operator, cases, seed))
        problems += _unjudged_problems(operator, _recipes(operator, cases, seed))
    for law in spec.laws:
        drawn = list(law_cases(Domain.whole(operator), law, _FLOAT64, seed, cases // 2))
        breaches = (breach_on_spec(law, case) for case in drawn) if drawn else ["no valid case meets its condition"]
        if breach := next(filter(None, breaches), None):
            problems.append(f"{place('laws', law)}: {breach}")
    return problems


def checked_catalog(paths: Iterable[str | os.PathLike[str]]) -> Catalog:
    """The built-in operators and the user's own, which must be sound before they may judge a kernel."""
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


def _literal(name: str, values: object, dtype: type = np.float64) -> np.ndarray:
    try:
        return np.array(values, dtype)
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{name} must be nested lists of numbers, of one length at each level") from None


def _example_problems(operator: Operator, example: Example) -> Iterator[str]:
    spec = operator.spec
    for named, known in ((example.outputs, list(spec.outputs)), (example.gradients, list(spec.gradients))):
        for name in named.keys() - known:
            raise ArgumentError(f"no formula gives {name!r}. {suggest(name, known)}")
    tensors = {
        name: _literal(name, values, np.int64 if spec.inputs[name].type == "int" else np.float64)
        for name, values in example.arguments.items()
        if name in spec.inputs
    }
    attributes = {name: value for name, value in example.arguments.items() if name not in tensors}
    evaluation = Evaluation(operator.bind({name: t.shape for name, t in tensors.items()}, attributes), tensors)
    evaluation.check_data()
    results = {name: (evaluation.outputs()[name], values) for name, values in example.outputs.items()}
    if example.gradients:
        evaluation.call.check_grad((grad := _literal("grad", example.grad)).shape)
        gradients = evaluation.gradients(grad)
        for name, values in example.gradients.items():
            if name not in gradients:
                raise ArgumentError(f"{name} has no gradient, because it is not among the arguments")
            results[f"d{name}"] = gradients[name], values
    for name, (expected, values) in results.items():
        stated, allowed = _literal(name, values), _TOLERANCE * (1 + np.abs(expected.value)) + expected.slack
        if stated.shape != expected.value.shape or not np.all(np.abs(stated - expected.value) <= allowed):
            yield f"the formula gives {name} = {expected.value.round(12).tolist()}, but the example says {values}"


def _recipes(operator: Operator, cases: int, seed: int) -> Iterator[Recipe]:
    rng = Random(seed)
    for _ in range(cases):
        recipe = ordinary(Domain.whole(operator), rng)
        if recipe is None:
            raise ConvspecError(f"{operator.family.file.place('rules')}: no case was found that meets every rule")
        recipe.build(_FLOAT64).evaluation.check_data()
        yield recipe


def _unjudged_problems(operator: Operator, recipes: Iterator[Recipe]) -> Iterator[str]:
    """A formula that leaves most of an output to rounding would pass nearly any kernel."""
    lines, shares = Counter[int](), defaultdict[str, list[float]](list)
    for recipe in recipes:
        case = recipe.build(PRECISIONS["float32"])
        line = case.evaluation.first_open_line()
        for name, expected in case.outputs.items():
            if expected.bound.size:
                shares[name].append(float(np.isinf(expected.bound).mean()))
                lines[line or 1] += shares[name][-1] > 0
    for name, share in ((name, fmean(parts)) for name, parts in shares.items()):
        if share > MOST_UNJUDGED:
            problem = (
                f"this leaves {share:.0%} of {name} unjudged, because rounding could change a subscript, a condition "
                "or a whole number in it; work those out from integers"
            )
            yield str(operator.family.forward.error(lines.most_common(1)[0][0], problem))


def _gradient_problems(operator: Operator, recipes: Iterator[Recipe]) -> Iterator[str]:
    """Compares each gradient formula with the forward formula's derivative, taken by a complex step."""
    unchecked = dict(operator.family.gradients)
    for recipe in recipes:
        # Generic data, because at a kink or a tie the complex step picks no particular side.
        case = replace(recipe, values="dense", positions="around", layouts={}).build(_FLOAT64)
        rng = np.random.default_rng(recipe.seed)
        for name in sorted(operator.family.draws.keys() & operator.spec.gradients.keys() & case.call.given):
            # A draw formula may aim at them.
            nudged = case.with_tensor(name, case.tensors[name] + rng.uniform(0, 1e-3, case.tensors[name].shape))
            case = case if nudged.evaluation.broken_data_rules() else nudged
        case.evaluation.outputs()
        for name in sorted(unchecked.keys() & case.call.given):
            if problem := _gradient_problem(case, name, rng):
                yield f"{unchecked.pop(name).place}: {problem}"


def _gradient_problem(case: Case, name: str, rng: np.random.Generator) -> str | None:
    gradient = case.gradients[name]
    direction = rng.uniform(-1, 1, gradient.value.shape) * np.isfinite(gradient.bound)
    stepped = Evaluation(case.call, case.inputs | {name: case.tensors[name] + 1j * _STEP * direction})
    slopes = stepped.outputs()[case.call.operator.family.differentiated].value.imag / _STEP * case.grad
    terms = gradient.value * direction
    allowed = _TOLERANCE * (1 + np.abs(slopes).sum() + np.abs(terms).sum()) + (gradient.slack * np.abs(direction)).sum()
    if abs(terms.sum() - slopes.sum()) <= allowed:
        return None
    return (
        f"the gradient of {name} is not the derivative of the forward formula: along a random direction it gives "
        f"{terms.sum():.9g}, not {slopes.sum():.9g}, for {case!r}"
    )

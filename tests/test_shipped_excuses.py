"""Gross faults, planted behind each built-in known failure and LOW_PRECISION line, are all
reported.

The faults go into the NumPy backend's results, so that they show on every processor, and only into
the cases and the tensors that the excuse covers.
"""

import ast
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import islice, product, tee
from random import Random

import numpy as np
import pytest

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.random_cases import ordinary_recipe, small_recipe
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.excusing import excuse_for
from convspec.conformance.known.reading import built_in_file, read_known_failures
from convspec.conformance.worker.in_process import InProcess
from convspec.conformance.worker.worker import Worker
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

FAULTS = {
    "a constant": lambda values: np.full_like(values, 7),
    "NaN": lambda values: np.full_like(values, np.nan if values.dtype.kind != "i" else -1),
    "a flip": lambda values: values[..., ::-1] if values.shape[-1] > 1 else np.flip(values),
}
KNOWN = {
    name: read_known_failures(built_in_file(name), built_in(), {name, *aliases})
    for name, aliases in {
        "torch": ["torch:cpu"],
        "torch:cuda": ["torch"],
        "onnxruntime": [],
        "jax": [],
    }.items()
}
# The others are about invalid calls, NaN and empty batches, where there is no value to get wrong.
WITH_VALUES = [
    pytest.param(name, entry, op, id=f"{name} {op}: {entry.entry.reason[:40]}")
    for name, known in KNOWN.items()
    for entry in known
    for op in entry.conditions
    if name != "torch:cuda" or name in entry.entry.backend
    if {"conform", "exact"} & set(entry.entry.demand) and "N == 0" not in entry.entry.when
]
ON_DATA = ("layout(", "largest(")
CASES = 30


class Planted(InProcess):
    fault, tensor = None, None

    def call(self, message, timeout=None, meanwhile=None):
        reply = super().call(message)
        for prefix, arrays in (("", reply.outputs or {}), ("d", reply.gradients)):
            for name in (name for name in arrays if prefix + name == self.tensor):
                arrays[name] = self.fault(arrays[name])
        return reply


@cache
def low_precision_of_torch():
    # Read in a worker, so that this process does not hold PyTorch for the rest of the tests.
    with closing(Worker("torch", built_in(), timeout=30)) as worker:
        declared = Runner.started(worker, built_in()).backend.low_precision
    return {op: parts for op, parts in declared.items() if parts}


@cache
def planted(backend):
    runner = Runner.started(Planted("numpy", built_in()), built_in())
    declared = low_precision_of_torch() if backend.startswith("torch") else {}
    return Runner(runner.worker, replace(runner.backend, low_precision=declared))


def assert_all_are_reported(backend, cases, tensors):
    runner = planted(backend)
    for (name, fault), tensor in product(FAULTS.items(), tensors):
        runner.worker.fault, runner.worker.tensor = fault, tensor
        failures = (
            (case, failure)
            for case in map(runner.backend.as_declared, cases())
            for failure in runner.run(case).failures
        )
        is_reported = any(not excuse_for(KNOWN[backend], runner, *pair) for pair in failures)
        assert is_reported, f"{name} in {tensor} of {next(cases()).operator.name} is hidden"


def lazily(cases):
    """Up to CASES of them, as often as is asked. The first few mostly settle it."""
    (source,) = tee(islice(cases, CASES), 1)
    return lambda: copy(source)


def results_of(operator):
    return [*operator.spec.outputs, *(f"d{name}" for name in operator.spec.gradients)]


def covered_cases(entry, operator):
    condition = entry.conditions[operator.name].expression
    clauses = map(
        ast.unparse,
        condition.values if isinstance(getattr(condition, "op", None), ast.And) else [condition],
    )
    precision = PRECISIONS[(entry.entry.dtype or ["float64"])[-1]]
    on_sizes = [
        f"({clause.replace('dtype', repr(precision.name))})"
        for clause in clauses
        if not any(word in clause for word in ON_DATA)
    ]
    domain, rng = Domain.whole(operator).aimed_at(" and ".join(on_sizes)), Random(0)
    layouts = dict.fromkeys(operator.spec.inputs, "channels_last")
    for attempt in range(20 * CASES):
        if recipe := small_recipe(domain, rng) or ordinary_recipe(domain, rng):
            values = "infinite" if attempt % 2 and "largest(x)" in entry.entry.when else "dense"
            positions = "far" if "largest(" in entry.entry.when and values == "dense" else "around"
            recipe = replace(
                recipe,
                values=values,
                positions=positions,
                layouts=layouts,
                demand=entry.entry.demand[0],
            )
            if entry.applies_to(case := recipe.build(precision)):
                yield case


def small_cases(operator, precision):
    rng = Random(0)
    while True:
        yield small_recipe(Domain.whole(operator), rng).build(precision)


@pytest.mark.parametrize(("backend", "entry", "op"), WITH_VALUES)
def test_behind_a_known_failure(backend, entry, op):
    operator = built_in()[op]
    cases = lazily(covered_cases(entry, operator))
    named = [tensor for tensor in results_of(operator) if tensor in entry.entry.tensor]
    assert next(cases(), None)
    assert_all_are_reported(backend, cases, named or results_of(operator)[:2])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_behind_low_precision(dtype):
    assert "grid_sample2d" in low_precision_of_torch()
    for op, parts in low_precision_of_torch().items():
        operator = built_in()[op]
        cases = lazily(small_cases(operator, PRECISIONS[dtype].lowered(parts)))
        assert_all_are_reported("torch", cases, results_of(operator))


@pytest.mark.parametrize(("length", "read", "is_excused"), [(6, 3, True), (5, 2, False)])
def test_cudas_gradient_one_pixel_early_is_excused_only_at_a_tie(length, read, is_excused):
    operator = built_in()["resize1d"]
    call = operator.bind({"x": (1, 1, length)}, {"size": 1, "mode": "nearest"})
    tensors = {"x": np.ones((1, 1, length), np.float32), "grad": np.ones((1, 1, 1), np.float32)}
    case = Case(call, PRECISIONS["float32"], tensors)
    assert case.gradients["x"].value.argmax() == read
    runner = planted("torch:cuda")
    runner.worker.fault, runner.worker.tensor = lambda dx: np.roll(dx, -1), "dx"
    (failure,) = runner.run(case).failures
    assert bool(excuse_for(KNOWN["torch:cuda"], runner, case, failure)) == is_excused

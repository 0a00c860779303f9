"""The solver against brute force, on a part of conv1d that is small enough to list."""

from contextlib import suppress
from functools import cache
from itertools import product
from operator import methodcaller
from random import Random

import pytest

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Target, Targets
from convspec.spec.errors import ArgumentError
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import operator_named
from convspec.spec.model.conditions import parse_condition

CONV = operator_named("conv1d")
RANGES = {"C": 6, "O": 4, "L": 6, "K": 4, "stride": 2, "dilation": 2, "groups": 3}
BOX = " and ".join(["N == 1", *(f"{name} <= {most}" for name, most in RANGES.items())])
CLAUSES = [
    *("C % 2 == 0", "C % 3 == 0", "O == 2 * C", "groups == C", "groups > 1", "Ci == 2", "Co > 1"),
    *("K == L", "K > 2", "L % 2 == 1", "L < 4", "stride == 2", "dilation == 2", "M == 2", "M == L"),
    *("C + O == 7", "K == 1 or groups == 3"),
]


@cache
def every_valid_call():
    calls = []
    for values in product(*(range(1, most + 1) for most in RANGES.values())):
        with suppress(ArgumentError):
            calls.append(CONV.call({"N": 1, **dict(zip(RANGES, values))}))
    return calls


def domain_with(clauses):
    supports = " and ".join([BOX, *(f"({clause})" for clause in clauses)])
    return Domain.restricted(CONV, ["stride", "dilation", "groups"], supports, Place("test"))


@pytest.mark.parametrize("seed", range(60))
def test_the_solver_agrees_with_brute_force(seed):
    rng = Random(seed)
    clauses = rng.sample(CLAUSES, 1 + seed % 3)
    domain = domain_with(clauses)
    allowed = every_valid_call()
    for clause in clauses:
        allowed = list(filter(methodcaller("satisfies", condition(clause)), allowed))
    variables = [call.variables for call in allowed]

    for _ in range(5):
        targets = Targets.exactly(CONV, {name: rng.randint(1, 8) for name in RANGES}, ())
        call = solve(domain, targets)
        assert (call is not None) == bool(allowed), clauses
        assert call is None or call.variables in variables
    for call in rng.sample(allowed, min(len(allowed), 5)):
        assert solve(domain, Targets.of_call(call)).variables == call.variables


@cache
def condition(clause):
    return parse_condition(CONV, clause, Place("test"))


@pytest.mark.parametrize(
    ("target", "channels"),
    [(Target(1), 3), (Target(4), 6), (Target(1, 2), 9), (Target(100, 1), 105)],
)
def test_a_target_counts_valid_values(target, channels):
    targets = Targets({"groups": (Target(3),), "C": (target,)})
    assert solve(Domain.whole(CONV), targets).values["C"] == channels

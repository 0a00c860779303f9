"""Checks a spec's laws on generated cases, on the spec itself or on a backend."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import takewhile
from random import Random

import numpy as np

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.builder import ordinary
from convspec.conformance.runs.backend_run import Tally
from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.evaluation import Evaluation
from convspec.spec.model.operator import Call, Operator
from convspec.spec.numerics.precision import Precision
from convspec.spec.numerics.tensor import Tensor

_DRAWS_PER_CASE = 3
_CASES_PER_LAW_CASE = 30
_BORROWED_CASES = 3


class _NoAnswerError(Exception):
    """The backend declined or failed one of a law's calls."""


def law_cases(domain: Domain, law: str, precision: Precision, seed: int, count: int) -> Iterator[Case]:
    """Cases that meet the law's condition. There are none if the domain rules it out."""
    operator = domain.operator
    when, place = operator.spec.laws[law].when, operator.family.file.place("laws", law, "when")
    narrowed = domain.steered(when, place)
    for index in range(count):
        recipe = ordinary(narrowed, Random(f"{seed}/{operator.name}/{law}/{precision.name}/{index}"))
        if recipe is None:
            return
        yield recipe.build(precision)


def breach_on_spec(law: str, case: Case) -> str | None:
    breach = Evaluation(case.call, case.inputs, case.precision).law_breach(law, case.tensors[GRAD])
    return breach and f"the law {law} does not hold: {breach}, for {case!r}"


def check_laws(tally: Tally, seed: int) -> None:
    """Runs the operator's own laws, and every other that calls it.

    Each call that a law makes is judged by itself, and a wrong one becomes a finding when its own operator has its
    turn. So an operator's verdict is the same however a run is split.
    """
    subject, wanted = tally.subject, -(-tally.wanted // _CASES_PER_LAW_CASE)

    @cache
    def tally_for(callee: Operator) -> Tally:
        return (
            tally
            if callee is tally.operator
            else Tally(subject, callee, tally.dtype, wanted, tally.known, tally.budget)
        )

    for domain in takewhile(lambda _: tally.may_go_on(), subject.domains.values()):
        for name, law in domain.operator.family.laws.items():
            callees, is_own = domain.operator.callees(law), domain.operator is tally.operator
            if (is_own or tally.operator in callees) and all(callee.name in subject.domains for callee in callees):
                count = wanted if is_own else min(wanted, _BORROWED_CASES)
                held = _cases_held(domain, name, tally.precision, seed, count, tally_for)
                tally.laws |= {name: held} if is_own else {}


def _cases_held(
    domain: Domain, law: str, precision: Precision, seed: int, wanted: int, tally_for: Callable[[Operator], Tally]
) -> int:
    held = 0
    for case in law_cases(domain, law, precision, seed, wanted * _DRAWS_PER_CASE):
        outputs = partial(_backend_outputs, precision, tally_for)
        try:
            breach = Evaluation(case.call, case.inputs, precision).law_breach(law, case.tensors[GRAD], outputs)
        except _NoAnswerError:
            continue
        if breach:
            problem = f"the law {law} fails although each of its calls conforms, so it is wrong: {breach}, for {case!r}"
            raise ConvspecError(f"{domain.operator.family.file.place('laws', law)}: {problem}")
        held += 1
        if held == wanted:
            break
    return held


def _backend_outputs(
    precision: Precision, tally_for: Callable[[Operator], Tally], call: Call, tensors: Mapping[str, Tensor]
) -> list[Tensor]:
    """The backend's results, each with the error that it may have against the exact result of the exact inputs."""
    operator, tally = call.operator, tally_for(call.operator)
    arrays = {GRAD: np.zeros(call.shapes[operator.family.differentiated], precision.storage)}
    for name, tensor in tensors.items():
        exact, is_integer = tensor.shaped(tensor.total.value), operator.spec.inputs[name].type == "int"
        arrays[name] = exact.astype(np.int64) if is_integer else precision.round(exact)
        if (rounding := np.abs(arrays[name].astype(float) - exact)).any():
            tensor.widen(rounding)
    observed = tally.outputs_for_law(Recipe(call), Case(call, tally.precision, arrays))
    if observed.keys() != operator.spec.outputs.keys():
        raise _NoAnswerError
    results = []
    for name, expected in Evaluation(call, tensors, tally.precision).outputs().items():
        # What is not judged may be anything, NaN included.
        values = np.where(np.isinf(expected.bound), 0, observed[name].astype(float))
        results.append(Tensor(name, values.shape, precision, values))
        results[-1].widen(expected.bound + 2 * expected.slack)
    return results

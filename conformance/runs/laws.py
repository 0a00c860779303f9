"""Checks a spec's laws with a backend's own results in place of the spec's."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import takewhile
from math import ceil

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.random_cases import law_cases
from convspec.conformance.runs.backend_run import BackendRun, Limits
from convspec.conformance.runs.run import Unit
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.evaluation import OperatorOutputs
from convspec.spec.evaluation.expected import evaluate
from convspec.spec.evaluation.laws import law_breach
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Precision
from convspec.spec.numerics.tensor import Tensor

# A law makes several calls, so it gets one case for so many of the operator's own.
_CASES_PER_LAW_CASE = 50
# The backend may decline some of a law's calls.
_DRAWS_PER_CASE = 3
# For another operator's law, which is run only for the calls that it makes of this one.
_BORROWED_CASES = 3


class _NoAnswerError(Exception):
    """The backend declined or failed one of a law's calls."""


def check_laws(run: BackendRun, seed: int) -> None:
    """Runs the operator's own laws, and every other that calls it.

    Each call that a law makes is judged by itself, and a wrong one becomes a finding when its own
    operator has its turn. So an operator's verdict is the same however a run is split.
    """
    operator = run.domain.operator
    domains = run.runner.backend.domains
    wanted = ceil(run.limits.cases / _CASES_PER_LAW_CASE)

    @cache
    def run_of(callee: Operator) -> BackendRun:
        if callee is operator:
            return run
        unit = Unit(callee.name, run.unit.dtype)
        return BackendRun(run.backend, unit, Limits(wanted, run.limits.budget), is_silent=True)

    outputs = partial(_backend_outputs, run.precision, run_of)
    for domain in takewhile(lambda _: run.may_go_on(), domains.values()):
        for name, law in domain.operator.family.laws.items():
            callees = domain.operator.callees(law)
            if not all(callee.name in domains for callee in callees):
                continue
            cases_held = partial(_cases_held, domain, name, run.precision, seed, outputs)
            if domain.operator is operator:
                run.counts.add_law(name, cases_held(wanted))
            elif operator in callees:
                cases_held(min(wanted, _BORROWED_CASES))


def _cases_held(
    domain: Domain, law: str, precision: Precision, seed: int, outputs: OperatorOutputs, wanted: int
) -> int:
    held = 0
    for case in law_cases(domain, law, precision, seed, wanted * _DRAWS_PER_CASE):
        try:
            breach = law_breach(case.call, law, case.tensors, precision, outputs)
        except _NoAnswerError:
            continue
        if breach:
            raise domain.operator.family.file.error(
                ("laws", law),
                f"the law {law} fails although each of its calls conforms, so it is wrong: "
                f"{breach}, for {case!r}",
            )
        held += 1
        if held == wanted:
            break
    return held


def _backend_outputs(
    precision: Precision,
    run_of: Callable[[Operator], BackendRun],
    call: Call,
    tensors: Mapping[str, Tensor],
) -> list[Tensor]:
    """The backend's results, each with the error that it may have against the exact one."""
    operator = call.operator
    run = run_of(operator)
    arrays = {GRAD: np.zeros(call.shape(GRAD), precision.storage)}
    for name, tensor in tensors.items():
        exact = tensor.shaped(tensor.total.value)
        arrays[name] = operator.stored(name, exact, precision)
        if (rounding := np.abs(arrays[name].astype(float) - exact)).any():
            tensor.widen(rounding)
    if not (run.domain.admits(call) and run.may_go_on()):
        raise _NoAnswerError
    case = Case(call, run.precision, arrays)
    outcome = run.attempt(Recipe(call), case, with_gradients=False).outcome
    if outcome.failures or outcome.compared.keys() != operator.spec.outputs.keys():
        raise _NoAnswerError
    results = []
    for name, expected in evaluate(call, tensors, run.precision).outputs.items():
        # What is not judged may be anything, NaN included.
        observed = outcome.compared[name].observed.astype(float)
        values = np.where(np.isinf(expected.bound), 0, observed)
        result = Tensor(name, values.shape, precision, values)
        result.widen(expected.bound + 2 * expected.slack)
        results.append(result)
    return results

"""Times a backend's forward pass on an operator's workload."""

from dataclasses import replace
from functools import lru_cache
from math import prod

from convspec.conformance.case import Case
from convspec.conformance.data import Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.report import Benchmark
from convspec.conformance.solver import solve, wishes_for
from convspec.conformance.subject import Subject
from convspec.spec.evaluation import count_terms
from convspec.spec.operator import Operator
from convspec.spec.precision import PRECISIONS


@lru_cache(maxsize=1)
def _workload_case(domain: Domain, dtype: str) -> tuple[Case, int] | None:
    """The workload, or the nearest thing to it that the backend accepts, and its number of terms."""
    workload = domain.operator.workloads[0]
    call = solve(domain, wishes_for(domain.operator, workload.values, workload.given))
    if call is None:
        return None
    case = Recipe(call, "dense", "inside").build(PRECISIONS[dtype])
    return case, count_terms(call, case.inputs)


def measure(subject: Subject, operator: Operator, dtype: str) -> Benchmark | None:
    if not operator.workloads:
        return None
    workload = operator.workloads[0]
    benchmark = Benchmark(workload=workload.about)
    built = _workload_case(subject.domains[operator.name], dtype)
    if built is None:
        benchmark.note = "outside SUPPORTS"
        return benchmark
    case, terms = built
    benchmark.shapes = {name: tensor.shape for name, tensor in case.inputs.items()}
    reply = subject.worker.call(replace(subject.request(case), timed=True))
    if reply.kind != "ok":
        benchmark.note = "declined" if reply.kind == "declined" else reply.detail.partition("\n")[0]
        return benchmark
    stated = operator.call(workload.values, workload.given)
    if (stated.values, stated.given) != (case.call.values, case.call.given):
        benchmark.note = "adapted to what the backend accepts"
    moved = sum(tensor.nbytes for tensor in case.inputs.values()) + sum(
        prod(case.call.shapes[name]) * (8 if output.type == "int" else case.precision.storage.itemsize)
        for name, output in operator.spec.outputs.items()
    )
    benchmark.seconds = reply.seconds
    benchmark.gflops = 2 * terms / reply.seconds / 1e9
    benchmark.gigabytes_per_second = moved / reply.seconds / 1e9
    return benchmark

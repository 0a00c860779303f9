"""The data of a workload, and the work that it takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.timing.sampling import Sample, batch_dimension, sample_of
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Workload
from convspec.spec.numerics.precision import PRECISIONS

# An H100 moves this in 30 µs, which is ten times what a launch takes, and twice what it can cache.
_GPU_FILLING_BYTES = 10**8


@dataclass(frozen=True)
class WorkloadData:
    """All the backends that accept the same call share it. The spec is evaluated on a sample."""

    case: Case

    @cached_property
    def sample(self) -> Sample | None:
        return sample_of(self.case, np.random.default_rng(0))

    def operations(self, with_backward: bool) -> int:
        """A multiplication and an addition for each term."""
        grad = self.case.tensors[GRAD] if with_backward else None
        return 2 * count_terms(self.case.call, self.case.inputs, grad)

    def bytes_moved(self, with_backward: bool) -> int:
        """Each pass reads its tensors and writes its results once."""
        case = self.case
        dtype = case.precision.name
        forward = forward_bytes(case.call, dtype)
        backward = _bytes_of(case.call, dtype, [*case.inputs, GRAD, *case.differentiable])
        return forward + backward if with_backward else forward


def _bytes_of(call: Call, dtype: str, names: Iterable[str]) -> int:
    precision = PRECISIONS[dtype]
    return sum(
        prod(call.shape(name)) * call.operator.dtype_of(name, precision).itemsize for name in names
    )


def forward_bytes(call: Call, dtype: str) -> int:
    return _bytes_of(call, dtype, [*call.given, *call.operator.spec.outputs])


def filling_a_gpu(domain: Domain, call: Call, dtype: str) -> tuple[Call, int]:
    """With its batch doubled as often as that takes and the backend accepts, and the factor."""
    batch = batch_dimension(call)
    scale = 1
    while batch and forward_bytes(call, dtype) < _GPU_FILLING_BYTES:
        (length,) = call.integers(batch)
        try:
            doubled = call.operator.call(call.variables | {batch: 2 * length}, call.given)
        except ArgumentError:
            break
        if length == 0 or not domain.admits(doubled):
            break
        call = doubled
        scale *= 2
    return call, scale


def workload_data(call: Call, workload: Workload, dtype: str) -> WorkloadData:
    variables = tuple(call.variables.items())
    return _data(call.operator, variables, call.given, tuple(workload.within.items()), dtype)


@lru_cache(maxsize=1)
def _data(
    operator: Operator,
    variables: tuple[tuple[str, VariableValue], ...],
    given: frozenset[str],
    ranges: tuple[tuple[str, float], ...],
    dtype: str,
) -> WorkloadData:
    precision = PRECISIONS[dtype]
    case = Recipe(operator.call(dict(variables), given), "dense", "inside").build(precision)
    rng = np.random.default_rng(0)
    for name, limit in ranges:
        if name in case.tensors:
            values = limit * rng.uniform(-1, 1, case.tensors[name].shape)
            case = case.with_tensor(name, precision.round(values))
    return WorkloadData(case)

"""The data of a workload, and the work that it takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.timing.sampling import Sample, sample_of
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Workload
from convspec.spec.numerics.precision import PRECISIONS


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
        operator = case.operator

        def size_of(names: Iterable[str]) -> int:
            return sum(
                prod(case.call.shape(name)) * operator.dtype_of(name, case.precision).itemsize
                for name in names
            )

        forward = size_of([*case.inputs, *operator.spec.outputs])
        backward = size_of([*case.inputs, GRAD, *case.differentiable])
        return forward + backward if with_backward else forward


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

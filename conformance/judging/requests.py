"""Turns cases into a worker's requests, and stored cases back into both."""

from collections.abc import Iterable
from contextlib import suppress
from math import prod

from convspec.backends.layouts import CONTIGUOUS, feasible_layout
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import is_huge
from convspec.conformance.cases.stored import StoredCase
from convspec.conformance.judging.capabilities import Capabilities
from convspec.conformance.judging.failure import Failure
from convspec.conformance.worker.protocol import (
    Passes,
    Request,
    ResultType,
    TensorArgument,
    Tiling,
    Usage,
)
from convspec.spec.arguments import GRAD
from convspec.spec.errors import ConvspecError


class OutOfDomainError(ConvspecError):
    """The backend does not take a stored case."""


def request_for(
    backend: Capabilities,
    case: Case,
    passes: Passes = "forward",
    wanted: tuple[str, ...] | None = None,
    usage: Usage | None = None,
    is_blind: bool = False,
) -> Request:
    """`wanted` names the inputs to differentiate, if not all.

    The results of a blind call will not be compared with the spec's, so that is not evaluated.
    """
    operator = case.operator
    is_blind = is_blind or not case.is_judged
    keywords = backend.domains[operator.name].keywords
    tensors = case.inputs
    if passes == "forward":
        wanted = ()
    else:
        wanted = wanted or case.differentiable
        keywords = backend.backward_keywords.get(operator.name, keywords)
        tensors[GRAD] = case.tensors[GRAD] if is_blind else case.grad
    # A queued call writes to its inputs, which a broadcast one does not allow.
    layouts = case.layouts if backend.description.has_layouts and usage != "queued" else {}
    arguments = {
        name: TensorArgument(
            values,
            feasible_layout(values, layouts.get(name, CONTIGUOUS)),
            case.margin(name),
            is_plain_data=name not in operator.family.draws,
            shape=case.shape(name),
        )
        for name, values in tensors.items()
    }
    outputs = tuple(operator.spec.outputs)
    results = tuple(
        ResultType(operator.dtype_of(name, case.precision), prod(case.call.shapes[name]))
        for name in (() if is_blind or is_huge(case.call) else wanted or outputs)
    )
    shapes = case.call.shapes if case.distinct_items else {}
    tilings = {name: Tiling(shape, case.part.shapes[name]) for name, shape in shapes.items()}
    return Request(
        operator=operator.name,
        dtype=case.precision.name,
        passes=passes,
        tensors=arguments,
        positional=operator.required_inputs,
        keywords={key: case.call.values.get(key) for key in operator.keywords if key in keywords},
        outputs=outputs,
        variables=case.call.variables,
        wanted=wanted,
        results=results,
        has_zeroed_heap=case.has_zeroed_heap,
        usage=usage,
        distinct_items=case.distinct_items,
        order=case.order,
        tilings={name: tiling for name, tiling in tilings.items() if tiling.shape != tiling.part},
    )


def failing_request(backend: Capabilities, case: Case, failure: Failure) -> Request:
    """That of the case's calls which went wrong."""
    passes: Passes = "backward" if failure.wanted else "forward"
    return request_for(backend, case, passes, failure.wanted, failure.usage)


def restored_case(backend: Capabilities, stored: StoredCase) -> Case:
    domain = _domain_of(backend, stored)
    is_valid = stored.demand != "refuse"
    case = stored.restore(domain.operator, must_be_valid=is_valid)
    if is_valid and not domain.admits(case.call):
        raise OutOfDomainError(
            "the case is outside SUPPORTS, or needs a keyword that the function does not name"
        )
    return backend.as_declared(case)


def restored_requests(backend: Capabilities, calls: Iterable[StoredCase]) -> list[Request]:
    """Earlier calls, to be made again as they were, whether or not they are valid."""
    requests = []
    for stored in calls:
        with suppress(OutOfDomainError):
            case = stored.restore(_domain_of(backend, stored).operator, must_be_valid=False)
            passes: Passes = "backward" if stored.has_backward else "forward"
            usage = stored.usage if backend.is_torch else None
            requests.append(request_for(backend, case, passes, case.trained, usage, is_blind=True))
    return requests


def _domain_of(backend: Capabilities, stored: StoredCase) -> Domain:
    if stored.op not in backend.domains or stored.dtype not in backend.description.dtypes:
        raise OutOfDomainError(f"it has no {stored.op} in {stored.dtype}")
    return backend.domains[stored.op]

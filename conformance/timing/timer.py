"""Times one backend on one workload, and judges what the timed calls return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Targets
from convspec.conformance.judging.outcome import FORWARD_ONLY, Outcome
from convspec.conformance.judging.pacing import is_cliff
from convspec.conformance.judging.replies import Exchange, judge_call
from convspec.conformance.judging.requests import request_for
from convspec.conformance.known.excusing import excuse_for
from convspec.conformance.report.model import TimedPasses, Timing
from convspec.conformance.runs.run import LoadedBackend, Unit
from convspec.conformance.timing.full_size import Found, failures_at_full_size
from convspec.conformance.timing.workloads import WorkloadData, filling_a_gpu, workload_data
from convspec.conformance.worker.protocol import Reply, Request, TimingRequest
from convspec.conformance.worker.worker import COMPILING_TIMEOUTS, Caller
from convspec.spec.model.call import Call
from convspec.spec.model.schema import Workload

# Long enough for a steady median, and short enough for a hundred workloads.
_SAMPLING_SECONDS = 0.25
# A slow call's samples may take several times that, and the data is varied between them.
_MOST_SAMPLING_SECONDS = 10 * _SAMPLING_SECONDS
# A call that takes longer has no speed worth a figure.
_LONGEST_CALL = 20.0


class Measurement(NamedTuple):
    timing: Timing
    samples: Sequence[float] = ()


def measure(
    backend: LoadedBackend, unit: Unit, workload: Workload, passes: TimedPasses
) -> Measurement:
    domain = backend.capabilities.domains[unit.op]
    operator = domain.operator
    stated = operator.call(workload.values, workload.given)
    timing = Timing(
        backend=backend.name,
        op=unit.op,
        dtype=unit.dtype,
        workload=workload.about,
        passes=passes,
        status="declined",
        is_as_stated=domain.admits(stated),
    )
    has_gradients = operator.spec.gradients and backend.capabilities.may_have_gradients(unit.op)
    if passes != "forward" and not has_gradients:
        return _untimed(timing, FORWARD_ONLY)
    targets = Targets.exactly(operator, workload.values, workload.given)
    call = stated if timing.is_as_stated else solve(domain, targets)
    if call is None:
        return _untimed(timing, "outside SUPPORTS")
    if backend.capabilities.description.has_stream:
        call, timing.scale = filling_a_gpu(domain, call, unit.dtype)
    data = workload_data(call, workload, unit.dtype)
    timing.shapes = {name: tensor.shape for name, tensor in data.case.inputs.items()}
    return _timed(backend, workload, data, timing)


def _untimed(timing: Timing, note: str, **fields: object) -> Measurement:
    return Measurement(timing.model_copy(update={"note": note, **fields}))


def _timed(
    backend: LoadedBackend, workload: Workload, data: WorkloadData, timing: Timing
) -> Measurement:
    runner = backend.runner
    case = data.case
    request = request_for(runner.backend, case, timing.passes, is_blind=True)
    reply, waited = _timed_reply(runner.worker, request)

    def probe(smaller: Call, timeout: float) -> Outcome:
        smaller_case = workload_data(smaller, workload, timing.dtype).case
        return runner.run_blind(smaller_case, timeout, request.has_backward)

    if reply.kind in ("declined", "no_gradient"):
        return _untimed(timing, reply.detail)
    if reply.is_out_of_memory:
        return _untimed(timing, "it ran out of memory")
    domain = runner.backend.domains[timing.op]
    if reply.kind == "timeout" and not is_cliff(domain, case.call, waited, probe):
        return _untimed(timing, f"it {reply.detail}", status="too slow")

    found = [Found(each, case) for each in judge_call(Exchange(case, request, reply)).failures]
    if not found and data.sample:
        found = failures_at_full_size(runner, data.sample, reply, request.has_backward)
    if found:
        return _wrong(backend, case, found, timing)
    low, middle, high = map(float, np.percentile(reply.samples, [25, 50, 75]))
    figures = {
        "status": "timed",
        "note": "" if data.sample else "too large to check against the spec",
        "samples": len(reply.samples),
        "seconds": middle,
        "host_seconds": reply.host_seconds,
        "spread": (high - low) / middle,
        "gflops": data.operations(request.has_backward) / middle / 1e9,
        "gigabytes_per_second": data.bytes_moved(request.has_backward) / middle / 1e9,
        "peak_bytes": reply.peak_bytes,
    }
    return Measurement(timing.model_copy(update=figures), reply.samples)


def _timed_reply(worker: Caller, request: Request) -> tuple[Reply, float]:
    """Also how long one call was waited for."""
    # The first call may compile.
    timeout = COMPILING_TIMEOUTS * worker.timeout
    warm_up = worker.call(TimingRequest(request, 0), timeout)
    if warm_up.kind != "ok":
        return warm_up, timeout
    longest = min(worker.timeout, _LONGEST_CALL)
    # A slow call is made twice: once for the time, and once for the results.
    timeout = 2 * longest + _MOST_SAMPLING_SECONDS
    return worker.call(TimingRequest(request, _SAMPLING_SECONDS), timeout), longest


def _wrong(
    backend: LoadedBackend, case: Case, found: Sequence[Found], timing: Timing
) -> Measurement:
    new = [
        each
        for each in found
        if not excuse_for(backend.known, backend.runner, case, each.failure, each.part)
    ]
    headline = (new or found)[0].failure.message.partition("\n")[0]
    note = headline if new else f"{headline}, as is known"
    return _untimed(timing, note, status="wrong", is_known=not new)

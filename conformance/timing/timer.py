"""Times one backend on one workload, and judges what the timed calls return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.random import default_rng

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve, wishes_for
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.judging.pacing import is_cliff
from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.entries import KnownFailure, excuse_for
from convspec.conformance.report.model import Passes, Timing
from convspec.conformance.timing.full_size import failures_at_full_size
from convspec.conformance.timing.sampling import Sample, sample_of
from convspec.conformance.worker.protocol import Reply, Request, Stopwatch
from convspec.conformance.worker.worker import COMPILING_TIMEOUTS
from convspec.spec.evaluation.evaluation import count_terms
from convspec.spec.model.operator import Call, Operator
from convspec.spec.model.schema import Workload
from convspec.spec.numerics.precision import PRECISIONS

_SAMPLING_SECONDS = 0.25
_LONGEST_CALL = 20.0

Items = tuple[tuple[str, Any], ...]


@dataclass
class Load:
    """A workload's data, which all backends that accept the same call share."""

    case: Case

    @cached_property
    def sample(self) -> Sample | None:
        return sample_of(self.case, default_rng(0))

    @cached_property
    def terms(self) -> dict[bool, int]:
        """Without the backward pass, and with it."""
        call, inputs = self.case.call, self.case.inputs
        return {False: count_terms(call, inputs), True: count_terms(call, inputs, self.case.tensors[GRAD])}

    def bytes_moved(self, with_backward: bool) -> int:
        """Each pass reads its tensors and writes its results once."""
        case, spec = self.case, self.case.call.operator.spec
        inputs = sum(tensor.nbytes for tensor in case.inputs.values())
        forward = inputs + sum(
            prod(case.call.shapes[name]) * (8 if output.type == "int" else case.precision.storage.itemsize)
            for name, output in spec.outputs.items()
        )
        gradients = sum(tensor.nbytes for name, tensor in case.tensors.items() if name in (GRAD, *spec.gradients))
        return forward + with_backward * (inputs + gradients)


def load_of(call: Call, workload: Workload, dtype: str) -> Load:
    return _load(call.operator, tuple(call.variables.items()), call.given, tuple(workload.within.items()), dtype)


@lru_cache(maxsize=1)
def _load(operator: Operator, variables: Items, given: frozenset[str], within: Items, dtype: str) -> Load:
    case, rng = (
        Recipe(operator.call(dict(variables), given), "dense", "inside").build(PRECISIONS[dtype]),
        default_rng(0),
    )
    for name, limit in (item for item in within if item[0] in case.tensors):
        case = case.with_tensor(name, case.precision.round(limit * rng.uniform(-1, 1, case.tensors[name].shape)))
    # The spec is evaluated on a sample only.
    return Load(replace(case, demand="survive"))


class Timer:
    """A timing, and the samples behind it."""

    def __init__(
        self, subject: Subject, known: Sequence[KnownFailure], op: str, dtype: str, workload: Workload, passes: Passes
    ) -> None:
        self._subject, self._known, self._workload, self._is_both = subject, known, workload, passes != "forward"
        self.samples: list[float] = []
        self.timing = Timing(
            backend=subject.name, op=op, dtype=dtype, workload=workload.about, passes=passes, status="declined"
        )

    def run(self) -> Timing:
        timing, domain, workload = self.timing, self._subject.domains[self.timing.op], self._workload
        stated = domain.operator.call(workload.values, workload.given)
        timing.is_as_stated = domain.admits(stated)
        wishes = wishes_for(domain.operator, workload.values, workload.given)
        if self._is_both and not (domain.operator.spec.gradients and self._subject.may_have_gradients(timing.op)):
            timing.note = "forward only"
        elif call := stated if timing.is_as_stated else solve(domain, wishes):
            load = load_of(call, workload, timing.dtype)
            timing.shapes = {name: tensor.shape for name, tensor in load.case.inputs.items()}
            self._measure(load)
        else:
            timing.note = "outside SUPPORTS"
        return timing

    def _measure(self, load: Load) -> None:
        timing, worker, case = self.timing, self._subject.worker, load.case
        request = self._subject.request(case, case.differentiable if self._is_both else ())
        longest = min(worker.timeout, _LONGEST_CALL)
        # The first call may compile.
        reply = worker.call(Stopwatch(request, 0), waited := COMPILING_TIMEOUTS * worker.timeout)
        if reply.kind == "ok":
            # A slow call is made twice: once for the time, and once for the results.
            reply = worker.call(Stopwatch(request, _SAMPLING_SECONDS), 2 * longest + 10 * _SAMPLING_SECONDS)
            waited = longest
        if reply.kind in ("declined", "no_gradient"):
            timing.note = reply.detail
        elif reply.is_out_of_memory:
            timing.note = "it ran out of memory"
        elif reply.kind == "timeout" and not self._is_hang(case, waited):
            timing.status, timing.note = "too slow", f"it {reply.detail}"
        elif self._conforms(load, request, reply):
            self.samples, timing.samples = reply.samples, len(reply.samples)
            low, median, high = map(float, np.percentile(reply.samples, [25, 50, 75]))
            timing.status, timing.seconds, timing.spread = "timed", median, (high - low) / median
            timing.gflops = 2 * load.terms[self._is_both] / median / 1e9
            timing.gigabytes_per_second = load.bytes_moved(self._is_both) / median / 1e9
            timing.peak_bytes = reply.peak_bytes

    def _is_hang(self, case: Case, waited: float) -> bool:
        def probe(call: Call, timeout: float) -> Trial:
            return self._subject.run_blind(
                load_of(call, self._workload, self.timing.dtype).case, timeout, self._is_both
            )

        return is_cliff(self._subject.domains[self.timing.op], case.call, waited, probe)

    def _conforms(self, load: Load, request: Request, reply: Reply) -> bool:
        timing, subject, trial = self.timing, self._subject, Trial()
        case = replace(load.case, demand="conform")
        trial.take(case, request, reply)
        found = [(failure, case) for failure in trial.failures]
        if load.sample is None and not found:
            timing.note = "too large to check against the spec"
        elif load.sample and not found:
            found = failures_at_full_size(subject, load.sample, reply, self._is_both)
        new = [failure for failure, part in found if not excuse_for(self._known, subject, case, failure, part)]
        for failure in (new or [failure for failure, _ in found])[:1]:
            timing.status, timing.is_known = "wrong", not new
            timing.note = failure.message.partition("\n")[0] + ", as is known" * (not new)
        return not found

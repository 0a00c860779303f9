"""Times the CuPy backend against PyTorch on every workload, at a batch that fills the card.

It uses the stopwatch of `convspec bench`, but in one process, and makes the large batch on the card
by repeating the stated one. `bench` would spend a quarter of an hour on moving and judging data.
"""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from speed import CUDA_ROWS, print_rows

from convspec import Report
from convspec.backends.arrays import NumpyArrays, arrays_named
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.report.model import Peak, TimedPasses, Timing
from convspec.conformance.timing.comparing import TIMED_PASSES
from convspec.conformance.timing.workloads import WorkloadData, filling_a_gpu, workload_data
from convspec.conformance.worker.stopwatch import Times, peak_rates, sample_times
from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.model.call import Call
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS, Array

OURS = "cupy"
PEER = "torch:cuda"
# Tens of samples of most workloads, whose spread on an idle card is about 1%.
_SAMPLING_SECONDS = 0.02


class Job(NamedTuple):
    op: str
    workload: int
    dtype: str


class Prepared(NamedTuple):
    """What a job needs from the host. Other processes make it ahead of time."""

    job: Job
    tensors: Mapping[str, Array]
    scale: int
    variables: Mapping[str, Any]
    operations: Mapping[TimedPasses, int]


def prepared(job: Job) -> Prepared:
    operator = built_in()[job.op]
    workload = operator.workloads[job.workload]
    stated = operator.call(workload.values, workload.given)
    data = workload_data(stated, workload, job.dtype)
    call, scale = filling_a_gpu(Domain.whole(operator), stated, job.dtype)
    operations = {passes: scale * data.operations(passes != "forward") for passes in TIMED_PASSES}
    return Prepared(job, dict(data.case.tensors), scale, call.variables, operations)


class Contestant:
    def __init__(self, name: str) -> None:
        self.name = name
        self.arrays: NumpyArrays = arrays_named(name)
        self.module = importlib.import_module(f"convspec.backends.{name.partition(':')[0]}")
        self.library = importlib.import_module(name.partition(":")[0])
        if name == PEER:
            self.library.backends.cudnn.benchmark = True

    def select(self, dtype: str) -> None:
        if self.name == PEER:
            self.module.ON_DTYPE(dtype)

    def layouts(self, call: Call, values: Mapping[str, Array]) -> Iterator[dict[str, Any]]:
        """The tensors, contiguous, and then with images and filters channels-last."""
        tensors = {}
        for name, stated in values.items():
            copies = [whole // part for whole, part in zip(call.shape(name), stated.shape)]
            tensors[name] = self.library.tile(self.arrays.upload(stated), tuple(copies))
        yield tensors
        images = [name for name in ("x", "weight", GRAD) if name in tensors]
        if "x" in tensors and tensors["x"].ndim > 3:
            yield tensors | {name: self._channels_last(tensors[name]) for name in images}

    def _channels_last(self, tensor: Any) -> Any:
        moved = self.library.moveaxis(tensor, 1, -1)
        dense = moved.contiguous() if self.name == PEER else self.library.ascontiguousarray(moved)
        return self.library.moveaxis(dense, -1, 1)

    def work(
        self, case: Case, tensors: Mapping[str, Any], passes: TimedPasses
    ) -> Callable[[], Any]:
        inputs = {name: tensor for name, tensor in tensors.items() if name != GRAD}
        op = case.operator.name
        forward = partial(getattr(self.module, op), **inputs, **case.call.attributes)
        if passes == "forward":
            return forward
        if self.name == OURS:
            backward = getattr(self.module, op + BACKWARD)
            return lambda: (forward(), backward(tensors[GRAD], **forward.keywords))
        leaves = {name: inputs[name].detach().requires_grad_() for name in case.differentiable}

        def both() -> Any:
            y = _first(forward(**leaves))
            return y, self.library.autograd.grad(y, list(leaves.values()), tensors[GRAD])

        return both

    def best_times(self, works: Iterable[Callable[[], Any]]) -> Times:
        """In whichever layout is quicker."""
        each = []
        for work in works:
            work()  # It compiles, or tunes.
            each.append(sample_times(self.arrays, work, _SAMPLING_SECONDS))
        return min(each, key=lambda times: median(times.samples))


def _first(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def scaled_case(item: Prepared) -> Case:
    """Its call is the scaled one. Its tensors are still the stated ones, to be repeated."""
    operator = built_in()[item.job.op]
    call = operator.call(item.variables, operator.workloads[item.job.workload].given)
    return Case(call, PRECISIONS[item.job.dtype], item.tensors)


def timings_of(contestant: Contestant, item: Prepared) -> Iterator[Timing]:
    case = scaled_case(item)
    contestant.select(item.job.dtype)
    layouts = list(contestant.layouts(case.call, item.tensors))
    for passes in TIMED_PASSES:
        works = (contestant.work(case, tensors, passes) for tensors in layouts)
        samples, host_seconds = contestant.best_times(works)
        low, middle, high = map(float, np.percentile(samples, [25, 50, 75]))
        yield Timing(
            backend=contestant.name,
            op=item.job.op,
            dtype=item.job.dtype,
            workload=case.operator.workloads[item.job.workload].about,
            passes=passes,
            shapes={name: case.call.shape(name) for name in case.inputs},
            scale=item.scale,
            status="timed",
            seconds=middle,
            host_seconds=host_seconds,
            spread=(high - low) / middle,
            samples=len(samples),
            gflops=item.operations[passes] / middle / 1e9,
            gigabytes_per_second=WorkloadData(case).bytes_moved(passes != "forward") / middle / 1e9,
        )


def peak_of(contestant: Contestant, dtype: str) -> Peak:
    contestant.select(dtype)
    gflops, bandwidth = (rate / 1e9 for rate in peak_rates(contestant.arrays, dtype))
    device = contestant.arrays.device_name
    return Peak(device=device, dtype=dtype, gflops=gflops, gigabytes_per_second=bandwidth)


def compared(report: Report) -> Report:
    """With each timing's speed-up and share of the roofline."""
    peaks = {peak.dtype: peak for peak in report.peaks}
    peer = {_key(timing): timing for timing in report.timings if timing.backend == PEER}
    for timing in report.timings:
        assert timing.seconds and timing.gflops is not None and timing.gigabytes_per_second
        peak = peaks[timing.dtype]
        timing.roofline_share = max(
            timing.gflops / peak.gflops, timing.gigabytes_per_second / peak.gigabytes_per_second
        )
        if (theirs := peer.get(_key(timing))) and theirs.seconds:
            timing.speedup = theirs.seconds / timing.seconds
    return report.model_copy(update={"baseline": PEER})


def _key(timing: Timing) -> tuple[str, ...]:
    return timing.op, timing.dtype, timing.workload, timing.passes


def print_figures(report: Report) -> None:
    for peak in report.peaks:
        print(f"{peak.dtype}: {peak.gflops:.0f} GFLOP/s, {peak.gigabytes_per_second:.0f} GB/s")
    for dtype in dict.fromkeys(timing.dtype for timing in report.timings):
        print(f"\n{dtype}")
        timings = [timing for timing in report.timings if timing.dtype == dtype]
        print_rows(report.model_copy(update={"timings": timings}), CUDA_ROWS, OURS)
        for name in (OURS, PEER):
            forward = [t for t in timings if (t.backend, t.passes) == (name, "forward")]
            if host := [timing.host_seconds for timing in forward if timing.host_seconds]:
                print(f"host time of {name}, forward: median {median(host) * 1e6:.0f} µs")

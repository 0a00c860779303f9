"""Times the backends that conform, side by side and one call at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import get_args

from convspec.conformance.report.model import Peak, Report, TimedPasses, Timing
from convspec.conformance.runs.loop import Deliver, Progress
from convspec.conformance.runs.run import LoadedBackend, Run, Unit, one_thread
from convspec.conformance.runs.tasks import gathered
from convspec.conformance.timing.timer import measure
from convspec.conformance.worker.protocol import RooflineRequest

TIMED_PASSES: tuple[TimedPasses, ...] = get_args(TimedPasses)
# The probes take under a second, but a device may have to start first.
_ROOFLINE_TIMEOUT = 60


def with_timings(report: Report, run: Run, progress: Progress) -> Report:
    """`bench` times every workload with both passes; other commands time the first, forward."""
    emulated = {info.name for info in report.backends if info.emulated}
    conforming: dict[Unit, list[str]] = {}
    for result in report.results:
        if result.status in ("pass", "known") and result.backend not in emulated:
            conforming.setdefault(Unit(result.op, result.dtype), []).append(result.backend)
    timed = set(chain.from_iterable(conforming.values()))
    names = [info.name for info in report.backends if info.name in timed]
    if not names:
        return report
    baseline = _baseline(run.settings.baseline, names)
    settings = run.settings.model_copy(update={"backends": tuple(names), "jobs": 1})

    def time_units(deliver: Deliver) -> None:
        peaks: list[Peak] = []
        with replace(run, settings=settings).loaded(is_timed=True) as loaded, one_thread():
            for number, (unit, row) in enumerate(conforming.items()):
                progress(f"timing {unit}", number / len(conforming))
                backends = [backend for backend in loaded.backends if backend.name in row]
                timings: list[Timing] = []
                try:
                    for backend, timing in _timings(loaded, unit, backends):
                        timing.roofline_share = _roofline_share(timing, backend, peaks)
                        timings.append(timing)
                finally:
                    timings = _with_speedups(_without_wrong_kernels(timings), baseline)
                    deliver(Report(seed=report.seed, timings=timings, peaks=list(peaks)))

    return gathered(report.model_copy(update={"baseline": baseline}), time_units)


def _baseline(wanted: str | None, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    if len(names) == 1:
        return None
    return next((name for name in names if name.partition(":")[0] == "torch"), names[0])


def _timings(
    run: Run, unit: Unit, backends: Sequence[LoadedBackend]
) -> Iterator[tuple[LoadedBackend, Timing]]:
    is_thorough = run.command == "bench"
    workloads = run.catalog[unit.op].workloads
    for backend in run.backends:
        backend.runner.worker.reset()
    for workload in workloads if is_thorough else workloads[:1]:
        remaining = backends
        for passes in TIMED_PASSES if is_thorough else TIMED_PASSES[:1]:
            timings = [measure(backend, unit, workload, passes).timing for backend in remaining]
            pairs = list(zip(remaining, timings))
            yield from pairs
            remaining = [backend for backend, timing in pairs if timing.status == "timed"]


def _without_wrong_kernels(timings: Sequence[Timing]) -> list[Timing]:
    """What is wrong on one workload gets no figure on the others."""
    wrong = {timing.backend for timing in timings if timing.is_failure}
    return [each for each in timings if each.backend not in wrong or each.status != "timed"]


def _with_speedups(timings: Sequence[Timing], baseline: str | None) -> list[Timing]:
    baseline_seconds = {
        (timing.workload, timing.scale, timing.passes): timing.seconds
        for timing in timings
        if timing.backend == baseline and timing.is_as_stated
    }
    compared = []
    for timing in timings:
        seconds = baseline_seconds.get((timing.workload, timing.scale, timing.passes))
        if seconds and timing.seconds and timing.is_as_stated:
            timing = timing.model_copy(update={"speedup": seconds / timing.seconds})
        compared.append(timing)
    return compared


def _roofline_share(timing: Timing, backend: LoadedBackend, peaks: list[Peak]) -> float | None:
    """Adds to `peaks` if this is the first timing on its device and dtype."""
    if timing.gflops is None or timing.gigabytes_per_second is None:
        return None
    device = backend.capabilities.description.device
    peak = next(
        (each for each in peaks if (each.device, each.dtype) == (device, timing.dtype)), None
    )
    if peak is None:
        reply = backend.runner.worker.call(RooflineRequest(timing.dtype), _ROOFLINE_TIMEOUT)
        if reply.kind != "ok":
            return None
        gflops, bandwidth = (rate / 1e9 for rate in reply.samples)
        peak = Peak(
            device=device, dtype=timing.dtype, gflops=gflops, gigabytes_per_second=bandwidth
        )
        peaks.append(peak)
    return max(timing.gflops / peak.gflops, timing.gigabytes_per_second / peak.gigabytes_per_second)

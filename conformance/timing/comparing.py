"""Times the backends that conform, side by side and one call at a time."""

from collections.abc import Iterator

from convspec.conformance.judging.runner import Subject
from convspec.conformance.report.model import Passes, Peak, Report, Timing
from convspec.conformance.runs.jobs import Progress, keeping_results
from convspec.conformance.runs.run import Lineup, one_thread
from convspec.conformance.timing.timer import Timer
from convspec.conformance.worker.protocol import Roofline

PASSES: tuple[Passes, ...] = ("forward", "forward+backward")


def add_timings(report: Report, lineup: Lineup, progress: Progress, is_thorough: bool = False) -> None:
    """On each operator's first workload, forward; or on all of them, with the backward pass too."""
    emulated = {info.name for info in report.backends if info.emulated}
    rows: dict[tuple[str, str], list[str]] = {}
    for result in report.results:
        if result.status in ("pass", "known") and result.backend not in emulated:
            rows.setdefault((result.op, result.dtype), []).append(result.backend)
    if not (names := [info.name for info in report.backends if any(info.name in row for row in rows.values())]):
        return
    report.baseline = _baseline(lineup.settings.baseline, names)
    timed = Lineup(lineup.settings.model_copy(update={"backends": tuple(names), "jobs": 1}), is_timed=True)
    with keeping_results(report), timed.loaded(), one_thread():
        for number, ((op, dtype), row) in enumerate(rows.items()):
            progress(f"timing {op} {dtype}", number / len(rows))
            for group in _time(timed, op, dtype, row, is_thorough):
                for subject, timing in group.items():
                    _add_roofline_share(report.peaks, subject, timing)
                report.timings += group.values()
            _withdraw_wrong_kernels(report.timings, op, dtype)
            _compare([t for t in report.timings if (t.op, t.dtype) == (op, dtype)], report.baseline)


def _baseline(wanted: str | None, names: list[str]) -> str | None:
    if wanted in names:
        return wanted
    return next((name for name in names if name.partition(":")[0] == "torch"), names[0]) if names[1:] else None


def _time(lineup: Lineup, op: str, dtype: str, row: list[str], is_thorough: bool) -> Iterator[dict[Subject, Timing]]:
    for subject in lineup.subjects:
        subject.worker.reset()
    for workload in lineup.catalog[op].workloads[: None if is_thorough else 1]:
        subjects = [subject for subject in lineup.subjects if subject.name in row]
        for passes in PASSES[: 1 + is_thorough]:
            yield (group := {s: Timer(s, lineup.subjects[s], op, dtype, workload, passes).run() for s in subjects})
            subjects = [subject for subject in subjects if group[subject].status == "timed"]


def _withdraw_wrong_kernels(timings: list[Timing], op: str, dtype: str) -> None:
    """What is wrong on one workload gets no figure on the others."""
    ours = [timing for timing in timings if (timing.op, timing.dtype) == (op, dtype)]
    wrong = {timing.backend for timing in ours if timing.is_failure}
    timings[:] = [t for t in timings if not (t in ours and t.backend in wrong and t.status == "timed")]


def _compare(timings: list[Timing], baseline: str | None) -> None:
    comparable = [timing for timing in timings if timing.seconds and timing.is_as_stated]
    for base in (timing for timing in comparable if timing.backend == baseline):
        for timing in (t for t in comparable if (t.workload, t.passes) == (base.workload, base.passes)):
            timing.speedup = (base.seconds or 0) / (timing.seconds or 1)


def _add_roofline_share(peaks: list[Peak], subject: Subject, timing: Timing) -> None:
    """Each device is measured once for each dtype, by the first backend that is timed on it."""
    if timing.gflops is None or timing.gigabytes_per_second is None:
        return
    device = subject.description.device
    peak = next((peak for peak in peaks if (peak.device, peak.dtype) == (device, timing.dtype)), None)
    if peak is None and (reply := subject.worker.call(Roofline(timing.dtype), 60)).kind == "ok":
        flops, bandwidth = (rate / 1e9 for rate in reply.samples)
        peaks.append(peak := Peak(device=device, dtype=timing.dtype, gflops=flops, gigabytes_per_second=bandwidth))
    if peak:
        rates = timing.gflops / peak.gflops, timing.gigabytes_per_second / peak.gigabytes_per_second
        timing.roofline_share = max(rates)

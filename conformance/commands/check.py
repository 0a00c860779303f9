"""Checks backends against the spec on their planned cases."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from convspec.conformance.report.model import Report
from convspec.conformance.runs.jobs import Progress, Task, no_progress, run_tasks
from convspec.conformance.runs.run import Lineup, Unit
from convspec.conformance.settings import BenchSettings, PathLike, Settings
from convspec.conformance.timing.comparing import add_timings
from convspec.spec.errors import ConvspecError, suggest

CASES_BEFORE_BENCH = 30


def check(
    *backends: PathLike | Iterable[PathLike],
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    cases: int = 300,
    seed: int = 1,
    timeout: float = 30,
    budget: float | str = 60,
    known: PathLike | None = None,
    spec: PathLike | Iterable[PathLike] = (),
    strict: bool = False,
    bench: bool = False,
    jobs: int = 1,
    shard: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Runs generated cases on each backend, as `convspec check` does, and returns the report.

    A backend is a path, a module name, an entry point or a built-in name. A wrong kernel shows in the report;
    a mistake in a backend file or an option raises ConvspecError.
    """
    options = {key: value for key, value in locals().items() if key != "progress"}
    return run_check(Settings.from_python(backends, options), progress)


def run_check(settings: Settings, progress: Progress = no_progress) -> Report:
    lineup = Lineup(settings)
    report = run_tasks(lineup, _one_task_each, progress)
    if settings.bench:
        add_timings(report, lineup, progress)
    return report


def bench(*backends: PathLike, progress: Progress = no_progress, **options: Any) -> Report:
    """Times backends as `convspec bench` does, and returns the report. It takes `baseline` and `check`'s options."""
    return run_bench(Settings.from_python(backends, options), progress)


def run_bench(settings: Settings, progress: Progress = no_progress) -> Report:
    """A short check comes first, because a wrong kernel's speed means nothing."""
    if settings.baseline not in (None, *settings.backends):
        advice = suggest(str(settings.baseline), settings.backends)
        raise ConvspecError(f"the baseline {settings.baseline!r} is not among the backends named. {advice}")
    lineup = Lineup(BenchSettings.of({"cases": CASES_BEFORE_BENCH} | settings.model_dump(exclude_unset=True)))
    report = run_tasks(lineup, _one_task_each, progress, "bench")
    add_timings(report, lineup, progress, is_thorough=True)
    if report.ok and not report.shards and not any(timing.seconds for timing in report.timings):
        report.incomplete = "nothing was timed; a backend must not be emulated, and must accept a workload in the spec"
    return report


def _one_task_each(units: list[Unit]) -> list[Task]:
    return [partial(check_unit, unit) for unit in units]


def check_unit(unit: Unit, lineup: Lineup, report: Report, progress: Progress) -> None:
    current = lineup.open(unit)
    try:
        current.run(partial(progress, str(unit)))
    finally:
        current.add_to(report)

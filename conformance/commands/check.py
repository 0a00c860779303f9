"""`check` and `bench`: backends against the spec, on their planned cases."""

from collections.abc import Iterable
from functools import partial

from convspec.conformance import defaults
from convspec.conformance.report.model import Report
from convspec.conformance.runs.checking import check_unit
from convspec.conformance.runs.jobs import Task
from convspec.conformance.runs.loop import Progress, no_progress
from convspec.conformance.runs.run import Run, Unit
from convspec.conformance.runs.tasks import run_tasks
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.timing.comparing import with_timings
from convspec.spec.errors import ConvspecError, suggest


def check(
    *backends: PathLike | Iterable[PathLike],
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    cases: int = defaults.CASES,
    seed: int = defaults.SEED,
    timeout: float = defaults.TIMEOUT,
    budget: float | str = defaults.BUDGET,
    known: PathLike | None = None,
    spec: PathLike | Iterable[PathLike] = (),
    strict: bool = False,
    huge: bool = False,
    bench: bool = False,
    jobs: int = 1,
    shard: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Runs generated cases on each backend, as `convspec check` does, and returns the report.

    A backend is a path, a module name, an entry point or a built-in name. A wrong kernel shows in
    the report; a mistake in a backend file or an option raises ConvspecError.
    """
    options = {key: value for key, value in locals().items() if key != "progress"}
    return run_check(Settings.from_python(backends, options), progress)


def run_check(settings: Settings, progress: Progress = no_progress) -> Report:
    run = Run.of("check", settings)
    report = run_tasks(run, _one_task_each, progress)
    return with_timings(report, run, progress) if settings.bench else report


def bench(*backends: PathLike, progress: Progress = no_progress, **options: object) -> Report:
    """Times backends as `convspec bench` does. It takes `baseline` and the options of `check`."""
    return run_bench(Settings.from_python(backends, options), progress)


def run_bench(settings: Settings, progress: Progress = no_progress) -> Report:
    """A short check comes first, because a wrong kernel's speed means nothing."""
    if settings.baseline is not None and settings.baseline not in settings.backends:
        problem = f"the baseline {settings.baseline!r} is not among the backends named"
        raise ConvspecError(f"{problem}. {suggest(settings.baseline, settings.backends)}")
    run = Run.of("bench", settings.with_defaults(cases=defaults.CASES_BEFORE_BENCH))
    report = with_timings(run_tasks(run, _one_task_each, progress), run, progress)
    if report.ok and not report.shards and not any(timing.seconds for timing in report.timings):
        report.incomplete = (
            "nothing was timed; a backend must not be emulated, and must accept a workload in the "
            "spec"
        )
    return report


def _one_task_each(units: list[Unit]) -> list[Task]:
    return [partial(check_unit, unit) for unit in units]

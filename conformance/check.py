"""Checks backends against the spec on their planned cases."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from convspec.conformance.bench import add_timings
from convspec.conformance.jobs import Progress, Task, no_progress, run_tasks
from convspec.conformance.report import Report
from convspec.conformance.session import Session, Unit
from convspec.conformance.settings import PathLike, Settings

CASES_BEFORE_BENCH = 30


def check(
    *backends: PathLike | Iterable[PathLike],
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    cases: int = 300,
    seed: int = 1,
    timeout: float = 30,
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
    return run_check(Settings.of({key: value for key, value in locals().items() if key != "progress"}), progress)


def run_check(settings: Settings, progress: Progress = no_progress) -> Report:
    session = Session(settings)
    report = run_tasks(session, _one_task_each, progress)
    if settings.bench:
        add_timings(report, session, progress)
    return report


def bench(*backends: PathLike, progress: Progress = no_progress, **options: Any) -> Report:
    """Times backends as `convspec bench` does, and returns the report. It takes `baseline` and `check`'s options."""
    return run_bench(Settings.of({"backends": backends, **options}), progress)


def run_bench(settings: Settings, progress: Progress = no_progress) -> Report:
    """A short check comes first, because a wrong kernel's speed means nothing."""
    update = {"cases": settings.cases if settings.is_given("cases") else CASES_BEFORE_BENCH}
    session = Session(settings.model_copy(update=update))

    def plan(units: list[Unit]) -> list[Task]:
        has_float32 = any(unit.dtype == "float32" for unit in units)
        return _one_task_each([u for u in units if settings.dtypes or u.dtype == "float32" or not has_float32])

    report = run_tasks(session, plan, progress, "bench")
    add_timings(report, session, progress, is_thorough=True)
    return report


def _one_task_each(units: list[Unit]) -> list[Task]:
    return [partial(check_unit, unit) for unit in units]


def check_unit(unit: Unit, session: Session, report: Report, progress: Progress) -> None:
    current = session.open(unit)
    try:
        current.run(partial(progress, str(unit)))
    finally:
        current.add_to(report)

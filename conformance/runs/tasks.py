"""Runs the tasks of a run, here or in jobs, and keeps the results whatever ends it."""

import traceback
from collections.abc import Callable
from functools import partial

from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import Report
from convspec.conformance.runs.jobs import TasksFor, run_in_jobs
from convspec.conformance.runs.loop import Deliver, Progress
from convspec.conformance.runs.run import Run, one_thread
from convspec.conformance.worker.memory import keep_freed_memory
from convspec.spec.errors import ConvspecError


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


class StoppedError(ConvspecError):
    """A mistake that showed only after some results, which are in `report`."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def gathered(start: Report, work: Callable[[Deliver], None]) -> Report:
    """`start`, with the parts that the work delivers. An exception carries those so far."""
    parts = [start]
    try:
        work(parts.append)
    except KeyboardInterrupt:
        raise Interrupted(joined(parts).model_copy(update={"interrupted": True})) from None
    except Exception as error:
        report = joined(parts)
        if not report.results:
            raise
        report.incomplete = "it stopped at a mistake, so the report is partial"
        if isinstance(error, ConvspecError):
            raise StoppedError(str(error), report) from None
        raise StoppedError(f"convspec itself failed:\n{traceback.format_exc()}", report) from error
    return joined(parts)


def run_tasks(run: Run, tasks_for: TasksFor, progress: Progress) -> Report:
    progress("loading", 0)
    keep_freed_memory()
    work = _run_here if run.settings.jobs == 1 else run_in_jobs
    return gathered(run.report(), partial(work, run, tasks_for, progress))


def _run_here(run: Run, tasks_for: TasksFor, progress: Progress, deliver: Deliver) -> None:
    def show_progress(tasks_done: int, label: str, done: float) -> None:
        progress(label, (tasks_done + done) / len(tasks))

    with run.loaded() as loaded, one_thread():
        deliver(loaded.report())
        tasks = tasks_for(loaded.units())
        for number, task in enumerate(tasks):
            task(loaded, partial(show_progress, number), deliver)

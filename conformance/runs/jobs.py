"""Runs the tasks of a run here, or in several processes that each load the backends."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from convspec.conformance.report.merging import combined
from convspec.conformance.report.model import Command, Report
from convspec.conformance.runs.run import Lineup, Unit, one_thread
from convspec.conformance.settings import Settings
from convspec.spec.errors import ConvspecError

Progress = Callable[[str, float], None]
"""Told what is running and what share of the whole is done."""


class Task(Protocol):
    def __call__(self, lineup: Lineup, report: Report, progress: Progress, /) -> None:
        """Adds its results to the report, even if it is interrupted."""


Planner = Callable[[list[Unit]], Sequence[Task]]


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


def no_progress(label: str, done: float) -> None:
    pass


def run_tasks(lineup: Lineup, plan: Planner, progress: Progress, command: Command = "check") -> Report:
    report = lineup.blank_report()
    report.command = command
    progress("loading", 0)
    with keeping_results(report):
        (_run_here if lineup.settings.jobs == 1 else _run_in_jobs)(lineup, plan, report, progress)
    return report


@contextmanager
def keeping_results(report: Report) -> Iterator[None]:
    """Whatever ends the work early, the exception carries the results so far."""
    try:
        yield
    except KeyboardInterrupt:
        report.interrupted = True
        raise Interrupted(report) from None
    except Exception as error:
        if not report.results:
            raise
        report.incomplete = "it stopped at a mistake, so the report is partial"
        if isinstance(error, ConvspecError):
            raise StoppedError(str(error), report) from None
        raise StoppedError(f"convspec itself failed:\n{traceback.format_exc()}", report) from error


def _run_here(lineup: Lineup, plan: Planner, report: Report, progress: Progress) -> None:
    with lineup.loaded(), one_thread():
        report.absorb(lineup.blank_report())
        tasks = plan(lineup.units())
        for number, task in enumerate(tasks):

            def advance(label: str, done: float, number: int = number) -> None:
                progress(label, (number + done) / len(tasks))

            task(lineup, report, advance)


def _run_in_jobs(lineup: Lineup, plan: Planner, report: Report, progress: Progress) -> None:
    # A fork keeps the parsed specs, and does not run the caller's main module again.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others, futures = set(multiprocessing.active_children()), list[Future[Report]]()
    with ProcessPoolExecutor(lineup.settings.jobs, context, _Job.start, (lineup.settings,)) as pool:
        try:
            # The second is only there to make another job load its backends meanwhile.
            openings = [pool.submit(_Job.opening) for _ in range(min(lineup.settings.jobs, 2))]
            opening, units = openings[0].result()
            report.absorb(opening)
            futures += [pool.submit(_Job.run, task) for task in plan(units)]
            for number, future in enumerate(as_completed(futures), 1):
                results = future.result().results
                progress(f"{results[-1].op} {results[-1].dtype}" if results else "", number / len(futures))
        except BrokenProcessPool:
            raise ConvspecError("a job was killed, perhaps for lack of memory; try fewer --jobs") from None
        except BaseException:
            for job in set(multiprocessing.active_children()) - others:
                with suppress(ProcessLookupError):
                    os.kill(job.pid or 0, signal.SIGUSR1)
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            for part in _finished(futures):
                report.absorb(part)
            report.results = combined(report.results)


def _finished(futures: Iterable[Future[Report]]) -> list[Report]:
    return [future.result() for future in futures if not future.cancelled() and not future.exception()]


class _Job:
    """The state of a job's process. Its workers stop by themselves when it ends."""

    settings: Settings
    lineup: Lineup | None = None
    resources = ExitStack()
    is_busy = is_stopped = False

    @classmethod
    def start(cls, settings: Settings) -> None:
        cls.settings = settings
        # Ctrl-C and a closed terminal reach every job, but the parent decides when they stop.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, cls._stop)
        threading.Thread(target=cls._end_with_parent, daemon=True).start()

    @staticmethod
    def _end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    @classmethod
    def _stop(cls, *_: object) -> None:
        cls.is_stopped = True
        if cls.is_busy:
            raise KeyboardInterrupt

    @classmethod
    def _loaded(cls) -> Lineup:
        if cls.is_stopped:
            raise KeyboardInterrupt
        if cls.lineup is None:
            cls.resources.enter_context(one_thread())
            cls.lineup = cls.resources.enter_context(Lineup(cls.settings).loaded())
        return cls.lineup

    @classmethod
    @contextmanager
    def _stoppable(cls) -> Iterator[Lineup]:
        cls.is_busy = True
        try:
            yield cls._loaded()
        finally:
            cls.is_busy = False

    @classmethod
    def opening(cls) -> tuple[Report, list[Unit]]:
        with cls._stoppable() as lineup:
            return lineup.blank_report(), lineup.units()

    @classmethod
    def run(cls, task: Task) -> Report:
        with cls._stoppable() as lineup:
            report = lineup.blank_report()
            with suppress(KeyboardInterrupt):
                task(lineup, report, no_progress)
            return report

"""Runs tasks in several processes, each of which loads the backends.

The pool is the standard library's, but stopping is done here, by a signal that interrupts each
job's task. Libraries that cancel a running task do so by killing its process, which would lose the
findings that it has made.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from convspec.conformance.forking import beside_threads
from convspec.conformance.report.model import Command, Report
from convspec.conformance.runs.loop import Deliver, Progress
from convspec.conformance.runs.run import Run, Unit, one_thread
from convspec.conformance.settings import Settings
from convspec.conformance.worker.memory import keep_freed_memory
from convspec.spec.errors import ConvspecError

Task = Callable[[Run, Progress, Deliver], None]
"""It delivers its results even if it is interrupted."""
TasksFor = Callable[[list[Unit]], Sequence[Task]]

_STOP = signal.SIGUSR1


def run_in_jobs(run: Run, tasks_for: TasksFor, progress: Progress, deliver: Deliver) -> None:
    # A fork keeps the parsed specs, and does not run the caller's main module again.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    other_children = set(multiprocessing.active_children())
    futures: list[Future[list[Report]]] = []
    arguments = (run.command, run.settings)
    with ProcessPoolExecutor(run.settings.jobs, context, _Job.start, arguments) as pool:
        try:
            with beside_threads():
                opening = pool.submit(_Job.opening)
            # This is only there to make a second job load its backends meanwhile.
            pool.submit(_Job.opening)
            report, units = opening.result()
            deliver(report)
            futures += [pool.submit(_Job.run, task) for task in tasks_for(units)]
            for number, future in enumerate(as_completed(futures), 1):
                results = [result for part in future.result() for result in part.results]
                label = f"{results[-1].op} {results[-1].dtype}" if results else ""
                progress(label, number / len(futures))
        except BrokenProcessPool:
            problem = "a job was killed, perhaps for lack of memory; try fewer --jobs"
            raise ConvspecError(problem) from None
        except BaseException:
            for job in set(multiprocessing.active_children()) - other_children:
                with suppress(ProcessLookupError):
                    os.kill(cast(int, job.pid), _STOP)
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            for future in futures:
                if not future.cancelled() and not future.exception():
                    for part in future.result():
                        deliver(part)


class _Job:
    """The state of a job's process. Its workers stop by themselves when it ends."""

    _command: Command
    _settings: Settings
    _run: Run | None = None
    _resources = ExitStack()
    _is_busy = False
    _is_stopped = False

    @classmethod
    def start(cls, command: Command, settings: Settings) -> None:
        cls._command = command
        cls._settings = settings
        # Ctrl-C and a closed terminal reach every job, but the parent decides when they stop.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(_STOP, cls._stop)
        threading.Thread(target=cls._end_with_parent, daemon=True).start()

    @staticmethod
    def _end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    @classmethod
    def _stop(cls, *_: object) -> None:
        cls._is_stopped = True
        if cls._is_busy:
            raise KeyboardInterrupt

    @classmethod
    def _end_if_stopped(cls, *_: object) -> None:
        """Also after every step, as Python drops an interrupt that comes in a finaliser."""
        if cls._is_stopped:
            raise KeyboardInterrupt

    @classmethod
    @contextmanager
    def _stoppable_run(cls) -> Iterator[Run]:
        cls._is_busy = True
        try:
            cls._end_if_stopped()
            if cls._run is None:
                cls._resources.enter_context(one_thread())
                loading = Run.of(cls._command, cls._settings).loaded()
                cls._run = cls._resources.enter_context(loading)
                keep_freed_memory()
            yield cls._run
        finally:
            cls._is_busy = False

    @classmethod
    def opening(cls) -> tuple[Report, list[Unit]]:
        with cls._stoppable_run() as run:
            return run.report(), run.units()

    @classmethod
    def run(cls, task: Task) -> list[Report]:
        with cls._stoppable_run() as run:
            parts = [run.report()]
            with suppress(KeyboardInterrupt):
                task(run, cls._end_if_stopped, parts.append)
            return parts

"""The commands that end in a report: progress, output files and the exit code."""

import gc
import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any

import rich.progress
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

from convspec.cli.outputs import Outputs
from convspec.conformance.commands.check import run_bench, run_check
from convspec.conformance.project import project_settings
from convspec.conformance.report.formats.terminal import error_console, output_console, show_report
from convspec.conformance.report.model import Report
from convspec.conformance.report.reading import read_report
from convspec.conformance.report.shards import merged
from convspec.conformance.runs.backend_run import NEWS
from convspec.conformance.runs.loop import Progress
from convspec.conformance.runs.tasks import Interrupted, StoppedError
from convspec.conformance.settings import Settings
from convspec.conformance.worker.worker import core_count
from convspec.spec.text import printable

Arguments = dict[str, Any]

_STDOUT = 1
# Each job loads the backends again, which is cheap and safe only for these.
_LIGHT_BUILT_INS = {"numpy", "torch", "torch:cpu", "cupy:emulated", "onnxruntime", "jax"}
# A job takes up to a gigabyte with PyTorch, and many cores do not promise that much each.
_MOST_DEFAULT_JOBS = 8
# A CI system cancels a job with SIGTERM, and a terminal that closes sends SIGHUP.
_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _finish(outputs: Outputs, run: Callable[[Progress], Report]) -> int:
    """However the run ends, the files hold its report."""
    stopping = Event()

    def stop(*_: object) -> None:
        stopping.set()
        raise KeyboardInterrupt

    for number in _STOPPING_SIGNALS:
        # nohup, and a shell's background jobs, ignore some on purpose.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    # What has been imported stays, so collections need not walk it again and again.
    gc.freeze()
    # Hypothesis then cannot see what keeps its own generator alive.
    warnings.filterwarnings("ignore", "It looks like `register_random`")
    try:
        outputs.prepare()
        with _progress_bar(stopping) as progress, _news_shown():
            result = run(progress)
    except Interrupted as interruption:
        result = interruption.report
    except StoppedError as error:
        _deliver(outputs, error.report)
        raise
    except KeyboardInterrupt:
        outputs.withdraw("interrupted before any results")
        return 2
    except Exception as error:
        outputs.withdraw(f"it could not start: {error}")
        raise
    return _deliver(outputs, result)


def _deliver(outputs: Outputs, result: Report) -> int:
    for number in _STOPPING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    try:
        outputs.write(result)
        outputs.write_entries(result)
    finally:
        for number in _STOPPING_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        show_report(output_console(), result)
    return result.exit_code


@contextmanager
def _progress_bar(stopping: Event) -> Iterator[Progress]:
    """It appears on first use, so that it stays out of a debugger's way."""
    errors = error_console()
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = rich.progress.Progress(
        *columns, console=errors, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    task = bar.add_task("", total=1)

    def progress(label: str, done: float) -> None:
        # Python drops an interrupt that comes in a finaliser, or in a garbage collector's callback.
        if stopping.is_set():
            raise KeyboardInterrupt
        if errors.is_terminal:
            bar.start()
            bar.update(task, description=printable(label), completed=done)

    try:
        yield progress
    finally:
        bar.live.stop()


class _News(logging.Handler):
    """Writes past the console and its lock, as it is also used in the jobs that are forked."""

    def emit(self, record: logging.LogRecord) -> None:
        over_the_bar = "\r\x1b[K" if os.isatty(_STDOUT) else ""
        with suppress(OSError):
            os.write(_STDOUT, f"{over_the_bar}{printable(record.getMessage())}\n".encode())


@contextmanager
def _news_shown() -> Iterator[None]:
    handler = _News()
    NEWS.setLevel(logging.INFO)
    NEWS.addHandler(handler)
    try:
        yield
    finally:
        NEWS.removeHandler(handler)


def _with_default_jobs(settings: Settings) -> Settings:
    if (
        settings.is_given("jobs")
        # Each job would count on the same free memory.
        or settings.huge
        or not settings.backends
        or not _LIGHT_BUILT_INS.issuperset(settings.backends)
    ):
        return settings
    is_small = len(settings.ops) == len(settings.dtypes) == 1
    return settings.model_copy(
        update={"jobs": 1 if is_small else min(core_count(), _MOST_DEFAULT_JOBS)}
    )


def check(arguments: Arguments) -> int:
    def run(progress: Progress) -> Report:
        return run_check(_with_default_jobs(project_settings(arguments, Path.cwd())), progress)

    return _finish(Outputs("check", arguments), run)


def bench(arguments: Arguments) -> int:
    def run(progress: Progress) -> Report:
        return run_bench(
            project_settings(arguments, Path.cwd(), ignored=("cases", "strict", "huge")), progress
        )

    return _finish(Outputs("bench", arguments), run)


def fuzz(arguments: Arguments) -> int:
    from convspec.conformance.commands.fuzz import run_fuzz

    def run(progress: Progress) -> Report:
        return run_fuzz(
            project_settings(arguments, Path.cwd(), ignored=("cases", "seed", "huge")),
            progress,
            outputs.write,
        )

    outputs = Outputs("fuzz", arguments)
    return _finish(outputs, run)


def replay(arguments: Arguments) -> int:
    from convspec.conformance.commands.replay import run_replay

    def run(_: Progress) -> Report:
        settings = project_settings(
            {key: arguments[key] for key in ("timeout", "budget", "spec")}, Path.cwd()
        )
        return run_replay(
            arguments["report"], arguments["backend"], settings, arguments["in_process"]
        )

    return _finish(Outputs("replay", arguments, [arguments["report"]]), run)


def report(arguments: Arguments) -> int:
    # A file that two patterns both match counts once.
    paths = {Path(path).resolve(): path for path in arguments["reports"]}.values()
    return _finish(
        Outputs("check", arguments, paths), lambda _: merged([read_report(path) for path in paths])
    )

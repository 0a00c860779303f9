"""The commands that end in a report: progress, output files and the exit code."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from convspec.conformance import jobs
from convspec.conformance.check import run_bench, run_check
from convspec.conformance.files import check_writable, write_atomically
from convspec.conformance.merging import merged, read_report
from convspec.conformance.output.terminal import output_console, show_report
from convspec.conformance.report import Report
from convspec.conformance.settings import Settings, project_settings
from convspec.conformance.worker import core_count
from convspec.spec.errors import ConvspecError
from convspec.spec.text import printable

Arguments = dict[str, Any]

_FORMATS = ("json", "junit", "html", "markdown")
# Each job loads the backends again, which is cheap and safe only for these.
_CPU_BUILT_INS = {"numpy", "torch", "torch:cpu", "cupy:emulated", "onnxruntime"}
_MOST_DEFAULT_JOBS = 8


class _Outputs:
    """Takes the output files out of a command's arguments."""

    def __init__(self, arguments: Arguments) -> None:
        self._paths: dict[str, Path] = {key: Path(path) for key in _FORMATS if (path := arguments.pop(key))}
        for path in self._paths.values():
            check_writable(path)
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise ConvspecError("two formats would be written to the same file")

    def write(self, report: Report) -> None:
        for key, path in self._paths.items():
            if key == "json":
                report.write_json(path)
            else:
                # Imported on use, as Jinja is slow to load.
                render = getattr(import_module(f"convspec.conformance.output.{key}"), f"as_{key}")
                write_atomically(path, render(report))

    def finish(self, run: Callable[[jobs.Progress], Report]) -> int:
        # A CI system cancels a job with SIGTERM, which should leave a partial report too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with _progress_bar() as progress:
                result = run(progress)
        except jobs.Interrupted as interruption:
            result = interruption.report
        except jobs.StoppedError as error:
            self._deliver(error.report)
            raise
        return self._deliver(result)

    def _deliver(self, result: Report) -> int:
        try:
            self.write(result)
        finally:
            show_report(output_console(), result)
        return result.exit_code


@contextmanager
def _progress_bar() -> Iterator[jobs.Progress]:
    """It appears on first use, so that it stays out of a debugger's way."""
    errors = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=errors, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("", total=1)

    def progress(label: str, done: float) -> None:
        if errors.is_terminal:
            bar.start()
            bar.update(task, description=printable(label), completed=done)

    try:
        yield progress
    finally:
        bar.live.stop()


def _with_default_jobs(settings: Settings) -> Settings:
    if settings.is_given("jobs") or not settings.backends or not _CPU_BUILT_INS.issuperset(settings.backends):
        return settings
    is_small = len(settings.ops) == len(settings.dtypes) == 1
    return settings.model_copy(update={"jobs": 1 if is_small else min(core_count(), _MOST_DEFAULT_JOBS)})


def check(arguments: Arguments) -> int:
    outputs, settings = _Outputs(arguments), _with_default_jobs(project_settings(arguments, Path.cwd()))
    return outputs.finish(lambda progress: run_check(settings, progress))


def bench(arguments: Arguments) -> int:
    outputs, settings = _Outputs(arguments), project_settings(arguments, Path.cwd(), ignored=("cases", "strict"))
    return outputs.finish(lambda progress: run_bench(settings, progress))


def fuzz(arguments: Arguments) -> int:
    from convspec.conformance.fuzz import run_fuzz

    outputs, settings = _Outputs(arguments), project_settings(arguments, Path.cwd(), ignored=("cases", "seed"))
    return outputs.finish(lambda progress: run_fuzz(settings, progress, outputs.write))


def replay(arguments: Arguments) -> int:
    from convspec.conformance.replay import replay

    outputs, settings = (
        _Outputs(arguments),
        project_settings({k: arguments[k] for k in ("timeout", "spec")}, Path.cwd()),
    )
    arguments |= {"timeout": settings.timeout, "spec": settings.spec}
    return outputs.finish(lambda _: replay(**arguments))


def report(arguments: Arguments) -> int:
    # A file that two patterns both match counts once.
    paths = {Path(path).resolve(): path for path in arguments["reports"]}.values()
    return _Outputs(arguments).finish(lambda _: merged([read_report(path) for path in paths]))

"""The `check` command: progress, the report, and the exit code."""

import os
import signal
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from convspec.conformance.check import Interrupted, check
from convspec.conformance.terminal import inert, output_console, show_report
from convspec.spec.errors import ConvspecError


def _check_writable(path: Path) -> None:
    """Before the run, so that its results are not lost."""
    folder = path.resolve().parent
    if path.exists() and not path.is_file():
        raise ConvspecError(f"cannot write {path}: it is not a regular file")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ConvspecError(f"cannot write {path}: {folder} is not a writable folder")


def run_check(backends: list[str], json: Path | None, **options: Any) -> int:
    if json:
        _check_writable(json)
    # A CI system cancels a job with SIGTERM, which should leave a partial report too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    errors = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def progress(label: str, done: float) -> None:
            bar.update(task, description=inert(label).plain, completed=done)

        try:
            report = check(backends, progress=progress, **options)
        except Interrupted as interruption:
            report = interruption.report
    try:
        if json:
            report.write_json(json)
    finally:
        show_report(output_console(), report)
    return report.exit_code

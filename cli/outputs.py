"""The files that a command writes its report to."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from convspec.conformance.files import check_writable, write_atomically
from convspec.conformance.known.reading import stored_entries
from convspec.conformance.known.writing import add_entries
from convspec.conformance.report.formats.terminal import error_console, say
from convspec.conformance.report.model import Command, Report, failed_start
from convspec.spec.errors import ConvspecError

_FORMATS = ("json", "junit", "html", "markdown")


class Outputs:
    """Takes the output files out of a command's arguments.

    `inputs` are the reports that the command reads.
    """

    def __init__(
        self, command: Command, arguments: dict[str, Any], inputs: Collection[Path] = ()
    ) -> None:
        self._command = command
        self._inputs = {Path(path).resolve() for path in inputs}
        self._paths = {key: Path(path) for key in _FORMATS if (path := arguments.pop(key, None))}
        self._known = Path(path) if (path := arguments.pop("write_known", None)) else None
        self._is_known_also_read = bool(
            self._known and self._known == Path(arguments.get("known") or "")
        )

    def prepare(self) -> None:
        """Before the run, so that its results are not lost, and an older run's are not taken for
        them."""
        self.withdraw("the run did not finish", only_existing=True)
        for path in self._paths.values():
            check_writable(path)
        if self._known:
            check_writable(self._known, is_yaml=True)
            if self._known.exists():
                stored_entries(self._known)
            elif self._is_known_also_read:
                write_atomically(self._known, "")
        paths = [*self._paths.values(), *filter(None, [self._known])]
        if len({path.resolve() for path in paths}) < len(paths):
            raise ConvspecError("two formats would be written to the same file")

    def withdraw(self, reason: str, only_existing: bool = False) -> None:
        """Writes a report with no verdict wherever one can be written."""
        for key, path in self._paths.items():
            if path.resolve() not in self._inputs and (path.exists() or not only_existing):
                with suppress(ConvspecError):
                    check_writable(path)
                    _write(key, path, failed_start(self._command, reason))

    def write(self, report: Report) -> None:
        """One file that cannot be written does not keep the others from being."""
        errors = []
        for key, path in self._paths.items():
            try:
                _write(key, path, report)
            except ConvspecError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def write_entries(self, report: Report) -> None:
        if self._known:
            count = add_entries(report.new_entries, self._known)
            say(error_console(), f"Added {count} known-failure entries to {self._known}.")


def _write(key: str, path: Path, report: Report) -> None:
    if key == "json":
        report.write_json(path)
    else:
        # Imported on use, as Jinja is slow to load.
        render = getattr(import_module(f"convspec.conformance.report.formats.{key}"), f"as_{key}")
        write_atomically(path, render(report))


def withdraw_old_reports(words: Sequence[str], reason: str) -> None:
    """For a command line that cannot be parsed, and so is only searched."""
    pairs = [*pairwise(words), *(word.partition("=")[::2] for word in words)]
    named = {
        key: value for key in _FORMATS for option, value in pairs if option == f"--{key}" and value
    }
    Outputs("check", named).withdraw(reason, only_existing=True)

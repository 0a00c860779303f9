"""Finds the plainest script that shows a failure, by running each as a user would."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, isfinite
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import Failure, Kind
from convspec.conformance.judging.runner import Subject
from convspec.conformance.triage.scripts import Setup, write_script
from convspec.conformance.worker.protocol import Request
from convspec.conformance.worker.worker import NO_MALLOC_CACHE, NO_TELEMETRY

# Python takes seconds to compile more, and nobody is shown such a script.
_LONGEST_RUN = 1_000_000
# A script's first call may start threads or load kernels.
_SHORTEST_HANG = 3
# A failure that came back twice may still come only now and then.
_SECOND_TRIES = 30
# The end of what a script prints, which holds its traceback.
_TELLING_BYTES = 20_000
# Linux takes no longer argument.
_LONGEST_ARGUMENT = 100_000
_WITHOUT_SMALL_BLOCK_CACHE = """\
import os, sys
script = r'''
{script}'''
# glibc hands out blocks from its cache as they were left. Only a new process can be told to have no cache.
os.execve(sys.executable, [sys.executable, "-c", script], os.environ | {environment!r})
"""


@dataclass(frozen=True)
class Scene:
    """What a script has to show."""

    case: Case
    failure: Failure
    earlier: Sequence[Request] = ()
    tries: int = 1
    hang_seconds: float | None = None
    """By default, the backend's timeout."""


class Script(NamedTuple):
    text: str
    failed: bool | None = None
    """Whether it showed the failure, if it was run."""


def _scripts(subject: Subject, scene: Scene) -> Iterator[str]:
    """The plainest that may do, and then those that set up all that the worker does."""
    case, failure, worker = scene.case, scene.failure, subject.worker
    before = list(scene.earlier)
    if before and failure.wanted and not case.backward_first:
        before.append(subject.request(case))
    is_not_finite = failure.element is not None and not isfinite(failure.element.observed)
    has_margins = is_not_finite or bool(before) or failure.kind == "modified_input"
    setup = Setup(has_margins, is_not_finite, max(scene.tries, _SECOND_TRIES * (failure.usage == "repeated")))
    if failure.kind == "timeout":
        seconds = max(scene.hang_seconds or worker.timeout, _SHORTEST_HANG) + 2 * worker.setup_seconds
        setup = replace(setup, hang_seconds=ceil(min(seconds, 86_400)))
    request = subject.request(case, failure.wanted, failure.usage)
    yield write_script(subject.description, case, request, failure, before, setup)
    if failure.wanted and not before:
        before.append(subject.request(case))
    setup = replace(setup, has_margins=True, has_poisoned_heap=True, tries=max(scene.tries, _SECOND_TRIES))
    yield (script := write_script(subject.description, case, request, failure, before, setup))
    if is_not_finite and len(script) < _LONGEST_ARGUMENT and "'''" not in script:
        yield _WITHOUT_SMALL_BLOCK_CACHE.format(script=script, environment=NO_MALLOC_CACHE)


def plain_script(subject: Subject, scene: Scene) -> Script:
    return Script(next(_scripts(subject, scene)))


def tested_script(subject: Subject, scene: Scene, seconds: float) -> Script:
    """Each script may take that long, beyond what the backend needs to start."""
    for text in _scripts(subject, scene):
        if len(text) > _LONGEST_RUN:
            return Script(text)
        if (failed := _fails(text, scene.failure.kind, seconds + subject.worker.longest_start)) is not False:
            return Script(text, failed)
    return Script(text, False)


def _fails(script: str, kind: Kind, seconds: float) -> bool | None:
    """None if it takes too long. A wrong result must fail the script's assertion, and not something before it."""
    is_asserted = kind not in ("exception", "crash", "timeout", "missing")
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors if is_asserted else subprocess.DEVNULL,
            env=NO_TELEMETRY | dict(os.environ),
            start_new_session=True,
        ) as process,
    ):
        try:
            with suppress(AttributeError, OSError):  # Only Linux can keep another process from dumping core.
                resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
            process.communicate(script.encode(), seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        errors.seek(max(errors.seek(0, os.SEEK_END) - _TELLING_BYTES, 0))
        return process.returncode != 0 and (not is_asserted or b"AssertionError" in errors.read())

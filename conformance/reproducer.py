"""Finds the plainest script that shows a failure, by running each as a user would."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, isfinite
from typing import NamedTuple

from convspec.conformance.case import Case
from convspec.conformance.judge import Failure
from convspec.conformance.protocol import Request
from convspec.conformance.scripts import Setup, write_script
from convspec.conformance.subject import Subject
from convspec.conformance.worker import NO_TELEMETRY

# Python takes seconds to compile more, and nobody is shown such a script.
_LONGEST_RUN = 1_000_000
# A script's first call may start threads or load kernels.
_SHORTEST_HANG = 3
# A failure that came back twice may still come only now and then.
_SECOND_TRIES = 30
_FAILED_ASSERTION = 3
_RUNNER = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
try:
    exec(sys.stdin.buffer.read(), {{"__name__": "__main__"}})
except AssertionError:
    sys.exit({_FAILED_ASSERTION})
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
    """The plainest that may do, and then one that sets up all that the worker does."""
    case, failure, worker = scene.case, scene.failure, subject.worker
    before = list(scene.earlier)
    if before and failure.wanted and not case.backward_first:
        before.append(subject.request(case))
    is_not_finite = failure.element is not None and not isfinite(failure.element.observed)
    has_margins = is_not_finite or bool(before) or failure.kind == "modified_input"
    setup = Setup(has_margins, is_not_finite, scene.tries)
    if failure.kind == "timeout":
        seconds = max(scene.hang_seconds or worker.timeout, _SHORTEST_HANG) + 2 * worker.setup_seconds
        setup = replace(setup, hang_seconds=ceil(min(seconds, 86_400)))
    request = subject.request(case, failure.wanted)
    yield write_script(subject.description, case, request, failure, before, setup)
    if failure.wanted and not before:
        before.append(subject.request(case))
    setup = replace(setup, has_margins=True, has_poisoned_heap=True, tries=max(scene.tries, _SECOND_TRIES))
    yield write_script(subject.description, case, request, failure, before, setup)


def plain_script(subject: Subject, scene: Scene) -> Script:
    return Script(next(_scripts(subject, scene)))


def tested_script(subject: Subject, scene: Scene, seconds: float) -> Script:
    """Each script may take that long, beyond what the backend needs to start."""
    for text in _scripts(subject, scene):
        if len(text) > _LONGEST_RUN:
            return Script(text)
        code = _exit_code(text, seconds + subject.worker.longest_start)
        if code is None:
            return Script(text)
        if code == _FAILED_ASSERTION or (
            code != 0 and scene.failure.kind in ("exception", "crash", "timeout", "missing")
        ):
            return Script(text, True)
    return Script(text, False)


def _exit_code(script: str, seconds: float) -> int | None:
    """None if it took too long."""
    with subprocess.Popen(
        [sys.executable, "-c", _RUNNER],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=NO_TELEMETRY | dict(os.environ),
        start_new_session=True,
    ) as process:
        try:
            process.communicate(script.encode(), seconds)
            return process.returncode
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

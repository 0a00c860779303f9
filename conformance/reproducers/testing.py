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
from functools import partial
from math import ceil, isfinite
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.failure import Failure, FailureKind
from convspec.conformance.judging.requests import failing_request, request_for
from convspec.conformance.judging.runner import Runner
from convspec.conformance.reproducers.preamble import ScriptOptions
from convspec.conformance.reproducers.scripts import write_script
from convspec.conformance.settings import LONGEST_TIMEOUT
from convspec.conformance.worker.processes import LIBRARY_SETTINGS, NO_MALLOC_CACHE
from convspec.conformance.worker.protocol import Request
from convspec.conformance.worker.worker import Caller

# In characters. Python takes seconds to compile more, and nobody is shown such a script.
_LONGEST_RUN = 1_000_000
# In seconds. A script's first call may start threads or load kernels.
_SHORTEST_HANG = 3
# A failure that came back twice may still come only now and then.
_SECOND_TRIES = 30
# A kernel tunes itself only after some calls, and its first launch may wait for the card.
_NEED_A_WARM_UP = ("repeated", "queued")
# The end of what a script prints, which holds its traceback.
_TELLING_BYTES = 20_000
# Linux takes no longer argument.
_LONGEST_ARGUMENT = 100_000
_WITHOUT_SMALL_BLOCK_CACHE = """\
import os, sys
script = r'''
{script}'''
# glibc hands out blocks from its cache as they were left. Only a new process can have no cache.
os.execve(sys.executable, [sys.executable, "-c", script], os.environ | {environment!r})
"""


@dataclass(frozen=True)
class Reproduction:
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


def plain_script(runner: Runner, reproduction: Reproduction) -> Script:
    return Script(next(_scripts(runner, reproduction)))


def tested_script(runner: Runner, reproduction: Reproduction, seconds: float) -> Script:
    """Each script may take that long, beyond what the backend needs to start."""
    for text in _scripts(runner, reproduction):
        if len(text) > _LONGEST_RUN:
            return Script(text)
        failed = _fails(text, reproduction.failure.kind, seconds + runner.worker.longest_start)
        if failed is not False:
            return Script(text, failed)
    return Script(text, False)


def _scripts(runner: Runner, reproduction: Reproduction) -> Iterator[str]:
    """The plainest that may do, and then those that set up all that the worker does."""
    case = reproduction.case
    failure = reproduction.failure
    request = failing_request(runner.backend, case, failure)
    forward = request_for(runner.backend, case)
    write = partial(write_script, runner.backend.description, case, request, failure)

    earlier = list(reproduction.earlier)
    if earlier and request.has_backward and not case.backward_first:
        earlier.append(forward)
    is_not_finite = failure.element is not None and not isfinite(failure.element.observed)
    options = ScriptOptions(
        has_margins=is_not_finite or bool(earlier) or failure.kind == "modified_input",
        has_poisoned_heap=is_not_finite,
        tries=max(reproduction.tries, _SECOND_TRIES if failure.usage in _NEED_A_WARM_UP else 1),
        hang_seconds=_hang_seconds(runner.worker, reproduction),
    )
    yield write(earlier, options)

    if request.has_backward and not earlier:
        earlier.append(forward)
    tries = max(reproduction.tries, _SECOND_TRIES)
    script = write(earlier, replace(options, has_margins=True, has_poisoned_heap=True, tries=tries))
    yield script

    if is_not_finite and len(script) < _LONGEST_ARGUMENT and "'''" not in script:
        yield _WITHOUT_SMALL_BLOCK_CACHE.format(script=script, environment=NO_MALLOC_CACHE)


def _hang_seconds(worker: Caller, reproduction: Reproduction) -> int | None:
    if reproduction.failure.kind != "timeout":
        return None
    seconds = max(reproduction.hang_seconds or worker.timeout, _SHORTEST_HANG)
    # The forward and the backward pass may each compile first.
    return ceil(min(seconds + 2 * worker.setup_seconds, LONGEST_TIMEOUT))


def _fails(script: str, kind: FailureKind, seconds: float) -> bool | None:
    """None if it takes too long. A wrong result must fail the assertion, and nothing before it."""
    is_asserted = kind not in ("exception", "crash", "timeout", "missing")
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors if is_asserted else subprocess.DEVNULL,
            env=LIBRARY_SETTINGS | dict(os.environ),
            start_new_session=True,
        ) as process,
    ):
        try:
            # Only Linux can keep another process from dumping core.
            with suppress(AttributeError, OSError):
                resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
            process.communicate(script.encode(), seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        size = errors.seek(0, os.SEEK_END)
        errors.seek(max(size - _TELLING_BYTES, 0))
        return process.returncode != 0 and (not is_asserted or b"AssertionError" in errors.read())

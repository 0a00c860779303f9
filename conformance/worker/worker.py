"""The checker's handle on a backend: how long a call may take, and when to start afresh."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Protocol

from convspec.backends.loading import Description, forkable_imports_of
from convspec.conformance.worker.processes import NO_MALLOC_CACHE, Processes
from convspec.conformance.worker.protocol import LoadRequest, Message, Reply, Request
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, families_of
from convspec.spec.text import encodable

# What a failure that depends on earlier calls is searched in: a whole default run, if it is small.
_REMEMBERED_CALLS = 1500
_REMEMBERED_BYTES = 50_000_000
_CHECKING_ENVIRONMENT = {
    # Threads that spin while they wait can turn a second's work into a timeout on a busy machine.
    "OMP_WAIT_POLICY": "PASSIVE",
    **NO_MALLOC_CACHE,
}
# Importing may build an extension, so it gets this many timeouts, and at least so many seconds.
_IMPORT_TIMEOUTS = 10
_SHORTEST_IMPORT_TIMEOUT = 60
COMPILING_TIMEOUTS = 4
"""A call may take this many timeouts if it is quick the next time, as one that compiles is."""
# In seconds. A quicker first call is taken to be all set-up.
_WORTH_TIMING_AGAIN = 0.25
# While no call has returned, one exception in so many gets a fresh process, in case it is only this
# process that is broken.
_EXCEPTIONS_PER_RESTART = 10


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Caller(Protocol):
    """A Worker, or the stand-in that calls the backend in this process."""

    backend: str
    timeout: float
    setup_seconds: float
    start_up_seconds: float

    @property
    def history(self) -> Sequence[Request]: ...

    @property
    def longest_start(self) -> float: ...

    def start(self) -> Description: ...

    def call(
        self,
        message: Message,
        timeout: float | None = ...,
        meanwhile: Callable[[], object] | None = ...,
    ) -> Reply: ...

    def reset(self, simplest: Request | None = ...) -> None: ...

    def stop(self) -> None: ...


@dataclass
class _ProcessState:
    """What the current process has done."""

    has_worked: bool = False
    warmed_up: set[tuple[str, bool]] = field(default_factory=set)
    """The operators that it has called, forward or backward."""
    history: deque[Request] = field(default_factory=deque)
    history_bytes: int = 0

    def remember(self, request: Request) -> None:
        self.history.append(request)
        self.history_bytes += _bytes_held(request)
        while len(self.history) > _REMEMBERED_CALLS or self.history_bytes > _REMEMBERED_BYTES:
            self.history_bytes -= _bytes_held(self.history.popleft())


def _bytes_held(request: Request) -> int:
    return sum(tensor.values.nbytes for tensor in request.tensors.values())


class Worker:
    def __init__(
        self, backend: str, catalog: Catalog, timeout: float, jobs: int = 1, is_timed: bool = False
    ) -> None:
        """`jobs` is how many share the machine. A timed one keeps its libraries' own settings."""
        self.backend = backend
        self.timeout = timeout
        self.setup_seconds = 0.0
        """The longest that a process's first call of a function has taken. It may compile."""
        self.start_up_seconds = 0.0
        """All the time that imports and such first calls have taken."""
        self._longest_import = 0.0
        self._families = families_of(catalog)
        self._slow_imports = forkable_imports_of(backend)
        self._canary: Request | None = None
        """The smallest call that has returned. If it raises now, the process is broken."""
        self._untried_canary: Request | None = None
        self._exceptions_without_canary = 0
        self._state = _ProcessState()
        environment = dict(_CHECKING_ENVIRONMENT)
        if jobs > 1:
            environment["OMP_NUM_THREADS"] = str(max(core_count() // jobs, 1))
        self._processes = Processes(backend, {} if is_timed else environment)

    @property
    def history(self) -> Sequence[Request]:
        """The latest calls that the current process has made."""
        return tuple(self._state.history) if self._processes.is_running else ()

    @property
    def longest_start(self) -> float:
        """What a new process may need for its import, and a first forward and backward call."""
        return self._longest_import + 2 * self.setup_seconds

    def start(self) -> Description:
        description = self._spawn(self._families).description
        assert description is not None
        self._slow_imports = description.forkable_imports
        return description

    def _spawn(self, families: dict[str, str] | None = None) -> Reply:
        began = monotonic()
        self._state = _ProcessState()
        warm_imports = ["convspec.conformance.worker.server", *self._slow_imports]
        # Elsewhere, it is not safe to fork after them.
        self._processes.spawn(warm_imports if sys.platform == "linux" else [])
        request = LoadRequest(self.backend, [*sys.path, str(Path.cwd())], families)
        timeout = max(self.timeout * _IMPORT_TIMEOUTS, _SHORTEST_IMPORT_TIMEOUT)
        reply = self._processes.exchange(request, timeout)
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        if reply.kind != "ok":
            problem = f"while being imported, it {reply.detail}\n{self._processes.output.tail()}"
            raise ConvspecError(f"{self.backend}: {problem}".rstrip())
        seconds = monotonic() - began
        self.start_up_seconds += seconds
        self._longest_import = max(self._longest_import, seconds)
        return reply

    def call(
        self,
        message: Message,
        timeout: float | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Reply:
        """Without a timeout, the call gets the usual one, and more if it turns out to compile."""
        if not self._processes.is_running:
            self._spawn()
        self._processes.output.clear()
        self._state.has_worked = True
        if isinstance(message, Request):
            reply = self._call_kernel(message, timeout, meanwhile)
        else:
            reply = self._processes.exchange(message, timeout or self._compiling_timeout, meanwhile)
        reply = replace(reply, output=self._processes.output.tail(), detail=encodable(reply.detail))
        has_raised = isinstance(message, Request) and reply.kind == "exception"
        if has_raised and not reply.is_process_broken:
            reply = replace(reply, is_process_broken=self._is_process_broken())
        # A stray write may have damaged more than the memory that is watched.
        if reply.is_process_broken or any(reply.modified.values()):
            self.stop()
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        return reply

    @property
    def _compiling_timeout(self) -> float:
        return COMPILING_TIMEOUTS * self.timeout

    def _call_kernel(
        self, request: Request, timeout: float | None, meanwhile: Callable[[], object] | None
    ) -> Reply:
        self._state.remember(request)
        function = request.operator, request.has_backward
        is_first = function not in self._state.warmed_up
        if timeout and is_first:
            timeout += 2 * self.setup_seconds
        reply = self._processes.exchange(request, timeout or self._compiling_timeout, meanwhile)
        if reply.kind in ("timeout", "crash"):
            return reply
        if reply.kind != "declined" and (is_first or reply.seconds > self.timeout):
            self._state.warmed_up.add(function)
            reply = self._without_setup(request, reply)
        is_smallest = not self._canary or request.bytes < self._canary.bytes
        if reply.kind == "ok" and not request.has_backward and is_smallest:
            self._canary = request
        return reply

    def _without_setup(self, request: Request, first: Reply) -> Reply:
        """The same reply with the time of a second call, which has nothing left to compile."""
        again = replace(first, seconds=0)
        if first.kind == "ok" and first.seconds > _WORTH_TIMING_AGAIN:
            again = self._processes.exchange(request, self.timeout)
        setup = max(first.seconds - again.seconds, 0)
        self.setup_seconds = max(self.setup_seconds, setup)
        self.start_up_seconds += setup
        return replace(first, seconds=again.seconds) if again.kind == first.kind else again

    def _is_process_broken(self) -> bool:
        """After some errors every call fails, whatever the array library says about its device."""
        if self._canary:
            return not self._returns(self._canary)
        self._exceptions_without_canary += 1
        if simplest := self._untried_canary:
            self._untried_canary = None
            if self._returns(simplest):
                return False
            # If it returns in a fresh process, then it was the old one that was broken.
            self.stop()
            self._spawn()
            return self._returns(simplest)
        if self._exceptions_without_canary % _EXCEPTIONS_PER_RESTART == 1:
            self.stop()
        return False

    def _returns(self, request: Request) -> bool:
        self._state.has_worked = True
        has_returned = self._processes.exchange(request, self._compiling_timeout).kind == "ok"
        if has_returned and not self._canary:
            self._canary = request
        return has_returned

    def reset(self, simplest: Request | None = None) -> None:
        """Forgets all earlier calls, so that what follows goes as it would in a run of its own.

        The simplest call serves as the canary, if the backend raises before any other has returned.
        """
        if self._state.has_worked:
            self.stop()
        self._canary = None
        self._untried_canary = simplest
        self._exceptions_without_canary = 0
        self.setup_seconds = 0.0

    def stop(self) -> None:
        """Ends the current process. The next call starts a fresh one."""
        self._processes.stop()

    def close(self) -> None:
        self._processes.close()

"""The checker's handle on a backend that runs in another process."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

from convspec.backends.loading import Description
from convspec.conformance.worker.protocol import Message, Reply, Request
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, families_of
from convspec.spec.text import encodable

_KEPT_OUTPUT_BYTES = 4000
# A backend that prints in an endless loop must not fill the disk.
_MOST_OUTPUT_BYTES = 1_000_000
_TRIM_SECONDS = 0.05
_REMEMBERED_CALLS = 1500
_REMEMBERED_BYTES = 50_000_000
# Blocks from malloc's per-thread cache would escape being filled with NaN.
NO_MALLOC_CACHE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
_ENVIRONMENT = {
    # Threads that spin while they wait can turn a second's work into a timeout on a busy machine.
    "OMP_WAIT_POLICY": "PASSIVE",
    **NO_MALLOC_CACHE,
}
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
# Importing may build an extension.
_IMPORT_TIMEOUTS = 10
_SHORTEST_IMPORT_TIMEOUT = 60
COMPILING_TIMEOUTS = 4
"""A call may take this many timeouts if it is quick the next time, as one that compiles is."""
# In seconds. A quicker first call is taken to be all set-up.
_WORTH_TIMING_AGAIN = 0.25
# While no call has returned, one exception in so many gets a fresh process, in case it is only this one that is broken.
_EXCEPTIONS_PER_RESTART = 10


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Caller(Protocol):
    backend: str
    timeout: float
    history: deque[Request]
    setup_seconds: float
    start_up_seconds: float

    @property
    def longest_start(self) -> float: ...

    def start(self) -> Description: ...

    def call(self, request: Message, timeout: float | None = ..., meanwhile: Callable[[], object] = ...) -> Reply: ...

    def reset(self, simplest: Request | None = ...) -> None: ...

    def stop(self) -> int: ...


class Worker:
    """`jobs` is how many share the machine. A timed one runs with its libraries' own settings."""

    def __init__(self, backend: str, catalog: Catalog, timeout: float, jobs: int = 1, is_timed: bool = False) -> None:
        self.backend, self.timeout = backend, timeout
        self._families = families_of(catalog)
        self.setup_seconds = 0.0
        """The longest that a process's first call of a function has taken. It may build or compile."""
        self.start_up_seconds = 0.0
        """All the time that imports and such first calls have taken."""
        self._called: set[tuple[str, bool]] = set()
        self._canary: Request | None = None
        """The smallest call that has returned. If it raises now, the process is beyond use."""
        self._untried_canary: Request | None = None
        self._exceptions = 0
        self._has_worked = False
        self._longest_import = 0.0
        self.history: deque[Request] = deque()
        """The latest calls that the current process made."""
        self._history_bytes = 0
        self._warm_imports: list[str] = []
        self._channel: Connection | None = None
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # The worker then writes at the end, wherever that is after the file has been emptied.
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        self._carrier, theirs = socket.socketpair()
        self._control = Connection(os.dup(self._carrier.fileno()))
        threads = {"OMP_NUM_THREADS": str(max(core_count() // jobs, 1))} if jobs > 1 else {}
        with theirs:
            self._launcher = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", "convspec.conformance.launcher", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=NO_TELEMETRY | ({} if is_timed else _ENVIRONMENT | threads) | dict(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                # Ctrl-C is for the checker, which then stops its workers in order.
                start_new_session=True,
            )

    @property
    def longest_start(self) -> float:
        """What a new process may need to import the backend and make a first forward and backward call."""
        return self._longest_import + 2 * self.setup_seconds

    def start(self) -> Description:
        description = self._spawn(self._families)
        assert isinstance(description, Description)
        if sys.platform == "linux":
            self._warm_imports = ["convspec.conformance.worker.server", *description.forkable_imports]
        return description

    def _spawn(self, families: dict[str, str] | None = None) -> Description | None:
        """Only the first process is asked to describe the backend."""
        began = monotonic()
        ours, theirs = socket.socketpair()
        with theirs:
            self._control.send(self._warm_imports)
            sendfds(self._carrier, [theirs.fileno()])
        self._channel = Connection(ours.detach())
        timeout = max(self.timeout * _IMPORT_TIMEOUTS, _SHORTEST_IMPORT_TIMEOUT)
        answer: Description | Reply | None = self._exchange(
            (self.backend, families, [*sys.path, str(Path.cwd())]), timeout
        )
        if isinstance(answer, Reply):
            problem = answer.detail
            if answer.kind != "mistake":
                problem = f"while being imported, it {answer.detail}\n{self._captured()}".rstrip()
            raise ConvspecError(f"{self.backend}: {problem}")
        self.start_up_seconds += monotonic() - began
        self._longest_import = max(self._longest_import, monotonic() - began)
        return answer

    def call(self, request: Message, timeout: float | None = None, meanwhile: Callable[[], object] = object) -> Reply:
        """Without a timeout of its own, the call gets the usual one, and more if it turns out to be compiling."""
        if self._channel is None:
            self._spawn()
        self._output.truncate(0)
        self._has_worked = True
        if isinstance(request, Request):
            reply = self._call_kernel(request, timeout, meanwhile)
        else:
            reply = self._exchange(request, timeout or COMPILING_TIMEOUTS * self.timeout, meanwhile)
        reply.output, reply.detail = self._captured(), encodable(reply.detail)
        if isinstance(request, Request) and reply.kind == "exception" and not reply.poisoned:
            reply.poisoned = self._is_beyond_use()
        # A stray write may have damaged more than the memory that is watched.
        if reply.poisoned or any(reply.modified.values()):
            self.stop()
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        return reply

    def _call_kernel(self, request: Request, timeout: float | None, meanwhile: Callable[[], object]) -> Reply:
        self._remember(request)
        function = request.operator, bool(request.wanted)
        is_first = function not in self._called
        limit = timeout + 2 * self.setup_seconds * is_first if timeout else COMPILING_TIMEOUTS * self.timeout
        reply: Reply = self._exchange(request, limit, meanwhile)
        if reply.kind in ("timeout", "crash"):
            return reply
        if reply.kind != "declined" and (is_first or reply.seconds > self.timeout):
            self._called.add(function)
            reply = self._without_setup(request, reply)
        if reply.kind == "ok" and not request.wanted and (not self._canary or request.bytes < self._canary.bytes):
            self._canary = request
        return reply

    def _without_setup(self, request: Request, first: Reply) -> Reply:
        """The same reply with the time of a second call, which has nothing left to compile."""
        again = replace(first, seconds=0)
        if first.kind == "ok" and first.seconds > _WORTH_TIMING_AGAIN:
            again = self._exchange(request, self.timeout)
        setup = max(first.seconds - again.seconds, 0)
        self.setup_seconds = max(self.setup_seconds, setup)
        self.start_up_seconds += setup
        return replace(first, seconds=again.seconds) if again.kind == first.kind else again

    def _is_beyond_use(self) -> bool:
        """After some errors every call fails, whatever the array library says about its device."""
        if self._canary:
            return not self._returns(self._canary)
        self._exceptions += 1
        if simplest := self._untried_canary:
            self._untried_canary = None
            if self._returns(simplest):
                return False
            self.stop()
            self._spawn()
            return self._returns(simplest)
        if self._exceptions % _EXCEPTIONS_PER_RESTART == 1:
            self.stop()
        return False

    def _returns(self, request: Request) -> bool:
        self._has_worked = True
        has_returned = bool(self._exchange(request, COMPILING_TIMEOUTS * self.timeout).kind == "ok")
        self._canary = self._canary or (request if has_returned else None)
        return has_returned

    def _remember(self, request: Request) -> None:
        self.history.append(request)
        self._history_bytes += request.bytes
        while len(self.history) > _REMEMBERED_CALLS or self._history_bytes > _REMEMBERED_BYTES:
            self._history_bytes -= self.history.popleft().bytes

    def _exchange(self, message: object, timeout: float, meanwhile: Callable[[], object] = object) -> Any:
        assert self._channel is not None
        try:
            self._channel.send(message)
            meanwhile()
            deadline = monotonic() + timeout
            while (left := deadline - monotonic()) > 0:
                if self._channel.poll(min(left, _TRIM_SECONDS)):
                    return self._channel.recv()
                self._trim_output()
        except (EOFError, OSError):
            code = self.stop()
            if code < 0:
                name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
                # Linux ends a process with SIGKILL when memory runs out.
                is_out_of_memory = -code == signal.SIGKILL
                detail = f"was killed by {name} ({signal.strsignal(-code)})"
                return Reply("crash", detail, is_out_of_memory=is_out_of_memory)
            return Reply("crash", f"exited with code {code}")
        self.stop()
        return Reply("timeout", f"did not return within {timeout:.3g} s", seconds=timeout)

    def _trim_output(self) -> None:
        if self._output.seek(0, os.SEEK_END) > _MOST_OUTPUT_BYTES:
            tail = self._captured()
            self._output.truncate(0)
            self._output.write(tail.encode())

    def _captured(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
        return self._output.read(_KEPT_OUTPUT_BYTES).decode(errors="replace")

    def reset(self, simplest: Request | None = None) -> None:
        """Forgets all earlier calls, so that what follows goes as it would in a run of its own.

        The simplest call serves as the canary, if the backend raises before any other has returned.
        """
        if self._has_worked:
            self.stop()
        self._canary, self._untried_canary = None, simplest
        self._exceptions, self.setup_seconds = 0, 0.0

    def stop(self) -> int:
        """Ends the current process, if any, and returns its exit code. The next call starts a fresh one."""
        if self._channel is None:
            return 0
        try:
            self._control.send("stop")
            return int(self._control.recv())
        except (EOFError, OSError):
            raise ConvspecError(f"{self.backend}: its worker could not be started\n{self._captured()}") from None
        finally:
            self._channel.close()
            self._channel = None
            self.history.clear()
            self._called.clear()
            self._has_worked = False
            self._history_bytes = 0

    def close(self) -> None:
        self._control.close()
        self._carrier.close()
        self._launcher.wait()
        if self._channel is not None:
            self._channel.close()
        self._output.close()

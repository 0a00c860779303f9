"""The checker's handle on a backend that runs in another process."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Collection
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Any, Protocol

from convspec.backends.loading import Description
from convspec.conformance.protocol import Message, Reply, Request
from convspec.spec.errors import ConvspecError

_KEPT_OUTPUT_BYTES = 4000
_REMEMBERED_CALLS = 1500
_REMEMBERED_BYTES = 50_000_000
_ENVIRONMENT = {
    # Threads that spin while they wait can turn a second's work into a timeout on a busy machine.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Blocks from malloc's per-thread cache would escape being filled with NaN.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
# Importing may build an extension.
_IMPORT_TIMEOUTS = 10
_SHORTEST_IMPORT_TIMEOUT = 60


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Caller(Protocol):
    backend: str
    timeout: float
    history: deque[Request]

    def start(self) -> Description: ...

    def call(self, request: Message, timeout: float | None = ..., meanwhile: Callable[[], object] = ...) -> Reply: ...

    def stop(self) -> int: ...


class Worker:
    """`jobs` is how many share the machine. A timed one runs with its libraries' own settings."""

    def __init__(
        self, backend: str, operators: Collection[str], timeout: float, jobs: int = 1, is_timed: bool = False
    ) -> None:
        self.backend, self.timeout = backend, timeout
        self._operators = list(operators)
        self.history: deque[Request] = deque()
        """The latest calls that the current process made."""
        self._history_bytes = 0
        self._warm_imports: list[str] = []
        self._channel: Connection | None = None
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._carrier, theirs = socket.socketpair()
        self._control = Connection(os.dup(self._carrier.fileno()))
        threads = {"OMP_NUM_THREADS": str(max(core_count() // jobs, 1))} if jobs > 1 else {}
        with theirs:
            self._launcher = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", "convspec.conformance.launcher", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_NO_TELEMETRY | ({} if is_timed else _ENVIRONMENT | threads) | dict(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                # Ctrl-C is for the checker, which then stops its workers in order.
                start_new_session=True,
            )

    def start(self) -> Description:
        ours, theirs = socket.socketpair()
        with theirs:
            self._control.send(self._warm_imports)
            sendfds(self._carrier, [theirs.fileno()])
        self._channel = Connection(ours.detach())
        timeout = max(self.timeout * _IMPORT_TIMEOUTS, _SHORTEST_IMPORT_TIMEOUT)
        answer = self._exchange((self.backend, self._operators, [*sys.path, str(Path.cwd())]), timeout)
        if isinstance(answer, Reply):
            problem = answer.detail
            if answer.kind != "mistake":
                problem = f"while being imported, it {answer.detail}\n{self._captured()}".rstrip()
            raise ConvspecError(f"{self.backend}: {problem}")
        assert isinstance(answer, Description)
        if sys.platform == "linux":
            self._warm_imports = ["convspec.conformance.server", *answer.forkable_imports]
        return answer

    def call(self, request: Message, timeout: float | None = None, meanwhile: Callable[[], object] = object) -> Reply:
        if self._channel is None:
            self.start()
        self._output.truncate(0)
        if isinstance(request, Request):
            self._remember(request)
        reply: Reply = self._exchange(request, timeout or self.timeout, meanwhile)
        reply.output = self._captured()
        if reply.poisoned:
            self.stop()
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        return reply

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
            if self._channel.poll(timeout):
                return self._channel.recv()
        except (EOFError, OSError):
            code = self.stop()
            if code < 0:
                return Reply("crash", f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})")
            return Reply("crash", f"exited with code {code}")
        self.stop()
        return Reply("timeout", f"did not return within {timeout:g} s")

    def _captured(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
        return self._output.read(_KEPT_OUTPUT_BYTES).decode(errors="replace")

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
            self._history_bytes = 0

    def close(self) -> None:
        self._control.close()
        self._carrier.close()
        self._launcher.wait()
        if self._channel is not None:
            self._channel.close()
        self._output.close()

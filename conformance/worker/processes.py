"""Starts and stops the processes that a backend runs in, and carries messages to them."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from time import monotonic

from convspec.conformance.worker.protocol import LoadRequest, Message, Reply
from convspec.spec.errors import ConvspecError

# Enough for a traceback or a compiler's error.
_KEPT_OUTPUT_BYTES = 4000
# A backend that prints in an endless loop must not fill the disk.
_MOST_OUTPUT_BYTES = 1_000_000
# How often the output is trimmed while a call is waited for.
_POLL_SECONDS = 0.05

NO_MALLOC_CACHE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
"""Blocks from malloc's per-thread cache would escape being filled with NaN."""
LIBRARY_SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    # Or JAX takes three quarters of a card in each process.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
"""For every process that runs a backend, unless the user has set them."""


class CapturedOutput:
    """A file that takes all that a backend prints."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # The worker then writes at the end, wherever that is after the file has been emptied.
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)

    def tail(self) -> str:
        size = self.file.seek(0, os.SEEK_END)
        self.file.seek(max(size - _KEPT_OUTPUT_BYTES, 0))
        return self.file.read(_KEPT_OUTPUT_BYTES).decode(errors="replace")

    def clear(self) -> None:
        self.file.truncate(0)

    def trim(self) -> None:
        if self.file.seek(0, os.SEEK_END) > _MOST_OUTPUT_BYTES:
            tail = self.tail()
            self.clear()
            self.file.write(tail.encode())


class Processes:
    """One backend's worker processes, one at a time. They are forked by conformance/launcher.py."""

    def __init__(self, backend: str, environment: Mapping[str, str]) -> None:
        self._backend = backend
        self._channel: Connection | None = None
        self.output = CapturedOutput()
        self._socket, theirs = socket.socketpair()
        self._control = Connection(os.dup(self._socket.fileno()))
        command = [sys.executable, "-u", "-P", "-m", "convspec.conformance.launcher"]
        with theirs:
            self._launcher = subprocess.Popen(
                [*command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**LIBRARY_SETTINGS, **environment, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=self.output.file,
                stderr=self.output.file,
                # Ctrl-C is for the checker, which then stops its workers in order.
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._channel is not None

    def spawn(self, warm_imports: Sequence[str]) -> None:
        """The launcher imports these modules first, and so has them ready for later processes."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._control.send(warm_imports)
            sendfds(self._socket, [theirs.fileno()])
        self._channel = Connection(ours.detach())

    def exchange(
        self,
        message: Message | LoadRequest,
        timeout: float,
        meanwhile: Callable[[], object] | None = None,
    ) -> Reply:
        """A process that dies or does not answer is stopped, and the reply says so."""
        assert self._channel is not None
        try:
            self._channel.send(message)
            if meanwhile:
                meanwhile()
            deadline = monotonic() + timeout
            while (left := deadline - monotonic()) > 0:
                if self._channel.poll(min(left, _POLL_SECONDS)):
                    reply: Reply = self._channel.recv()
                    return reply
                self.output.trim()
        except (EOFError, OSError):
            return _crash(self.stop())
        self.stop()
        return Reply("timeout", f"did not return within {timeout:.3g} s", seconds=timeout)

    def stop(self) -> int:
        """Ends the current process, if there is one, and returns its exit code."""
        if self._channel is None:
            return 0
        try:
            self._control.send("stop")
            return int(self._control.recv())
        except (EOFError, OSError):
            problem = f"its worker could not be started\n{self.output.tail()}"
            raise ConvspecError(f"{self._backend}: {problem}") from None
        finally:
            self._channel.close()
            self._channel = None

    def close(self) -> None:
        self._control.close()
        self._socket.close()
        self._launcher.wait()
        if self._channel is not None:
            self._channel.close()
        self.output.file.close()


def _crash(exit_code: int) -> Reply:
    if exit_code >= 0:
        return Reply("crash", f"exited with code {exit_code}")
    number = -exit_code
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    detail = f"was killed by {name} ({signal.strsignal(number)})"
    # Linux ends a process with SIGKILL when memory runs out.
    return Reply("crash", detail, is_out_of_memory=number == signal.SIGKILL)

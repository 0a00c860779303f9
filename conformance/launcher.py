"""The parent of a backend's worker processes.

It never runs backend code, so it can always stop a worker, and it does so when the checker goes
away for any reason. It also keeps slow imports warm, so that a worker that crashed is replaced in
milliseconds.
"""

import contextlib
import gc
import os
import signal
import socket
import sys
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds

from convspec.conformance.forking import beside_threads


def main() -> None:
    descriptor = int(sys.argv[1])
    control = Connection(os.dup(descriptor))
    carrier = socket.socket(fileno=descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            warm_imports = control.recv()
            (channel,) = recvfds(carrier, 1)
            _import_for_workers(warm_imports)
            with beside_threads():
                worker = os.fork()
            if worker == 0:
                control.close()
                carrier.close()
                _become_worker(channel)
            # A group of its own lets us stop whatever the backend starts, such as a compiler.
            os.setpgid(worker, worker)
            os.close(channel)
            try:
                control.recv()
            finally:
                os.kill(worker, signal.SIGKILL)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker, signal.SIGKILL)
                _, status = os.waitpid(worker, 0)
            control.send(os.waitstatus_to_exitcode(status))


def _import_for_workers(modules: list[str]) -> None:
    # Collecting garbage takes a quarter of the time of importing PyTorch, and finds little.
    gc.disable()
    for module in modules:
        # The worker then meets the same error, and reports it.
        with contextlib.suppress(Exception):
            import_module(module)
    # A worker's collections would otherwise copy every page that it shares with this process.
    gc.freeze()
    gc.enable()


def _become_worker(channel: int) -> None:
    try:
        from convspec.conformance.worker.server import serve

        os.set_inheritable(channel, False)
        serve(Connection(channel))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
    os._exit(0)  # Tearing down a framework takes most of a second.

"""The inside of a worker process: loads one backend, and answers each message."""

import ctypes
import faulthandler
import resource
import sys
import traceback
from bdb import BdbQuit
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

from convspec.backends import trouble
from convspec.backends.dynamo import without_eager_fallback
from convspec.backends.loading import Backend
from convspec.conformance.worker.invocation import Invocation
from convspec.conformance.worker.memory import InputMemory, within_available_memory
from convspec.conformance.worker.protocol import (
    LoadRequest,
    Message,
    Reply,
    RooflineRequest,
    TimingRequest,
)
from convspec.conformance.worker.stopwatch import peak_rates
from convspec.spec.errors import ConvspecError

# Their frames are left out of a backend's traceback.
_OWN_FILES = {"server.py", "invocation.py", "stopwatch.py", "queueing.py", "arrays.py", "dynamo.py"}
# A report holds one message for each finding, and a compiler's can run to megabytes.
_LONGEST_REASON = 200
_LONGEST_SUMMARY = 2000
_MOST_FRAMES = 6
# getrusage counts bytes on macOS, and kibibytes elsewhere.
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def serve(channel: Connection) -> None:
    # The C stack is mostly Python's own, and would push the backend's output out of a finding.
    without_c_stack = {"c_stack": False} if sys.version_info >= (3, 14) else {}
    faulthandler.enable(all_threads=False, **without_c_stack)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        # If memory runs out, Linux should end this process and not the checker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    c_library = ctypes.CDLL(None)
    load: LoadRequest = channel.recv()
    sys.path[:] = load.import_path
    sys.argv[:] = [load.backend]
    try:
        backend = Backend(load.backend)
        description = backend.describe(load.families) if load.families else None
    except ConvspecError as error:
        channel.send(Reply("mistake", str(error)))
        return
    channel.send(Reply("ok", description=description))
    memory = InputMemory(backend.arrays)
    while True:
        reply = answer(backend, memory, channel.recv())
        resident_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
        # What a C kernel has printed belongs to this call.
        c_library.fflush(None)
        channel.send(replace(reply, resident_bytes=resident_bytes))


def answer(
    backend: Backend, memory: InputMemory, message: Message, in_process: bool = False
) -> Reply:
    start = perf_counter()
    try:
        if isinstance(message, RooflineRequest):
            backend.prepare(message.dtype)
            return Reply("ok", samples=peak_rates(backend.arrays, message.dtype))
        if isinstance(message, TimingRequest):
            invocation = Invocation(backend, memory, message.request)
            return without_eager_fallback(partial(invocation.time, message.seconds))
        is_limited = message.is_huge and backend.arrays.device_name == "cpu"
        with within_available_memory() if is_limited else nullcontext():
            return without_eager_fallback(Invocation(backend, memory, message).run)
    except NotImplementedError as error:
        reason = str(error).strip().partition("\n")[0]
        return Reply("declined", reason[:_LONGEST_REASON], seconds=perf_counter() - start)
    except BaseException as error:
        if in_process and isinstance(error, KeyboardInterrupt | BdbQuit):
            raise KeyboardInterrupt from None
        return _raised(backend, error, perf_counter() - start)


def _raised(backend: Backend, error: BaseException, seconds: float) -> Reply:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).name not in _OWN_FILES]
    lines = "".join(traceback.format_list(theirs[-_MOST_FRAMES:]))
    summary = trouble.summary(error)[:_LONGEST_SUMMARY]
    return Reply(
        "crash" if isinstance(error, SystemExit) else "exception",
        f"raised {summary}\n{lines}".rstrip(),
        seconds=seconds,
        is_out_of_memory=trouble.is_out_of_memory(error),
        is_process_broken=not _device_responds(backend) or trouble.is_sticky(error),
    )


def _device_responds(backend: Backend) -> bool:
    try:
        backend.arrays.wait()
    except Exception:
        return False
    return True

"""The inside of a worker process: loads one backend and calls it on request."""

import ctypes
import faulthandler
import resource
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from convspec.backends import trouble
from convspec.backends.arrays import Results
from convspec.backends.dynamo import without_eager_fallback
from convspec.backends.loading import Backend
from convspec.conformance.worker.memory import Inputs, poisoned_heap
from convspec.conformance.worker.protocol import Message, Reply, Request, Roofline, Stopwatch
from convspec.conformance.worker.stopwatch import peak_rates, sample, timed
from convspec.spec.errors import ConvspecError
from convspec.spec.numerics.precision import PRECISIONS, Array

_OWN_FILES = {"server.py", "stopwatch.py", "arrays.py", "dynamo.py"}
# Its unit is bytes on macOS.
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_shifts = count(1)


def serve(channel: Connection) -> None:
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        # If memory runs out, Linux should end this process and not the checker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    c_library = ctypes.CDLL(None)
    name, families, sys.path[:] = channel.recv()
    sys.argv[:] = [name]
    try:
        backend = Backend(name)
        channel.send(families and backend.describe(families))
    except ConvspecError as error:
        channel.send(Reply("mistake", str(error)))
        return
    inputs = Inputs(backend.arrays)
    while True:
        reply = answer(backend, inputs, channel.recv())
        reply.resident_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
        c_library.fflush(None)
        channel.send(reply)


def answer(backend: Backend, inputs: Inputs, message: Message, in_process: bool = False) -> Reply:
    start = perf_counter()
    try:
        if isinstance(message, Roofline):
            backend.prepare(message.dtype)
            return Reply("ok", samples=peak_rates(backend.arrays, message.dtype))
        if isinstance(message, Stopwatch):
            return without_eager_fallback(partial(_Invocation(backend, inputs, message.request).time, message))
        return without_eager_fallback(_Invocation(backend, inputs, message).run)
    except NotImplementedError as error:
        return Reply("declined", str(error).strip().partition("\n")[0][:200], seconds=perf_counter() - start)
    except BaseException as error:
        if in_process and isinstance(error, KeyboardInterrupt | BdbQuit):
            raise KeyboardInterrupt from None
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name not in _OWN_FILES]
        summary = trouble.summary(error)[:2000]
        kind: Any = "crash" if isinstance(error, SystemExit) else "exception"
        reply = Reply(kind, f"raised {summary}\n{''.join(traceback.format_list(frames[-6:]))}".rstrip())
        reply.seconds = perf_counter() - start
        reply.is_out_of_memory, reply.poisoned = trouble.is_out_of_memory(error), trouble.is_sticky(error)
        try:
            backend.arrays.wait()
        except Exception:
            reply.poisoned = True
        return reply


class _Invocation:
    def __init__(self, backend: Backend, inputs: Inputs, request: Request) -> None:
        self.backend, self.arrays, self.inputs, self.request = backend, backend.arrays, inputs, request
        backend.prepare(request.dtype)
        self.tensors: dict[str, Any] = {}
        self._place(request.tensors)

    def _place(self, names: Iterable[str], shift: int = 0) -> None:
        for name in names:
            values, layout = self.request.tensors[name]
            values = np.roll(values, shift) if shift else values
            self.tensors[name] = self.inputs.place(name, values, layout, self.request.margins[name])

    def _call(self, function: Callable[..., Any], positional: tuple[str, ...], **replaced: Any) -> Any:
        tensors = self.tensors | replaced
        keywords = {name: tensors.get(name, value) for name, value in self.request.keywords.items()}
        return function(*(tensors[name] for name in positional), **keywords)

    def _forward(self, **leaves: Any) -> list[Any]:
        request = self.request
        results = self._call(getattr(self.backend.module, request.operator), request.positional, **leaves)
        is_several = isinstance(results, tuple | list) and len(request.outputs) > 1 and len(results) > 0
        return list(results) if is_several else [results]

    def _work(self, with_forward: bool = False) -> Results:
        request = self.request
        if "grad" not in self.tensors:
            return self.arrays.infer(self._forward) if request.usage == "inference" else Results(self._forward())
        if backward := getattr(self.backend.module, f"{request.operator}_backward", None):
            outputs = self._forward() if with_forward else None
            return Results(outputs, self._call(backward, ("grad", *request.positional)))
        leaves = {name: self.tensors[name] for name in request.wanted}
        if request.usage == "twice":
            return self._differentiate_twice(leaves)
        return self.arrays.differentiate(self._forward, leaves, self.tensors["grad"], request.positional)

    def _differentiate_twice(self, leaves: dict[str, Any]) -> Results:
        """A second call on other data starts before the first one's backward pass, and ends before it is read."""
        others = {name: -leaf if name in self.request.plain_data else leaf for name, leaf in leaves.items()}
        others = {name: tensor.detach().requires_grad_() for name, tensor in others.items()}
        second: list[Any] = []

        def both(**first: Any) -> list[Any]:
            outputs = self._forward(**first)
            second.extend(self._forward(**others))
            return outputs

        results = self.arrays.differentiate(both, leaves, grad := self.tensors["grad"], self.request.positional)
        if results.gradients and second[0].requires_grad:
            second[0].backward(2 * grad, inputs=list(others.values()))
        return results

    def time(self, stopwatch: Stopwatch) -> Reply:
        def vary() -> None:
            self._place(self.request.plain_data, next(_shifts))

        work = partial(self._work, with_forward=True)
        if not stopwatch.seconds:
            vary()
            return Reply("ok", seconds=timed(self.arrays, work)[1])
        samples = sample(self.arrays, work, stopwatch.seconds, vary)
        self._place(self.request.plain_data)
        peak = self.arrays.watch_memory()
        results, last = timed(self.arrays, work)
        peak_bytes = peak()
        return replace(self._reply(results, last), peak_bytes=peak_bytes, samples=samples)

    def run(self) -> Reply:
        request = self.request
        itemsize = PRECISIONS[request.dtype].storage.itemsize
        with poisoned_heap(self.arrays, request.result_sizes, itemsize, request.has_zeroed_heap):
            results, seconds = timed(self.arrays, self._work)
        return self._reply(results, seconds)

    def _reply(self, results: Results, seconds: float) -> Reply:
        reply = Reply("no_gradient", results.why_no_gradients) if results.why_no_gradients else Reply("ok")
        try:
            if results.outputs is not None:
                reply.outputs = self._outputs(results.outputs)
            if "grad" in self.tensors and reply.kind == "ok":
                reply.gradients = self._gradients(results.gradients)
        except _MalformedError as error:
            reply = Reply("malformed", str(error))
        except ConvspecError as error:
            reply = Reply("mistake", str(error))
        reply.seconds, reply.modified = seconds, self.inputs.damage(self.tensors)
        return reply

    def _outputs(self, outputs: list[Any]) -> dict[str, Array]:
        names = self.request.outputs
        if len(outputs) > len(names):
            raise _MalformedError(f"it returned {len(outputs)} values, but should return {', '.join(names)}")
        return self._downloaded({names[0]: outputs[0]} | {k: v for k, v in zip(names, outputs) if v is not None})

    def _gradients(self, results: Any) -> dict[str, Array]:
        if not isinstance(results, Mapping):
            wanted = f"a dict from input names, such as {self.request.wanted[0]!r}, to gradients"
            name = f"{self.request.operator}_backward"
            raise ConvspecError(f"{name} returned {type(results).__name__}, but should return {wanted}")
        unused = {name for name in self.request.keywords if name not in self.tensors}
        return self._downloaded({str(k): v for k, v in results.items() if v is not None and k not in unused})

    def _downloaded(self, results: Mapping[str, Any]) -> dict[str, Array]:
        for name, value in results.items():
            if not isinstance(value, self.arrays.array_type):
                kind = "None" if value is None else f"a {type(value).__module__}.{type(value).__name__}"
                raise _MalformedError(f"it returned {kind} for {name}, but ARRAYS is {self.backend.arrays_name!r}")
        return {name: self.arrays.download(value) for name, value in results.items()}


class _MalformedError(Exception):
    """What the backend returned is not the arrays that it should be."""

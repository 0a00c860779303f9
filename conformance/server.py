"""The inside of a worker process: loads one backend and calls it on request."""

import ctypes
import faulthandler
import resource
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from convspec.backends.arrays import NoGradientError
from convspec.backends.loading import Backend
from convspec.conformance.memory import Inputs, poisoned_heap
from convspec.conformance.protocol import Message, Reply, Request, Roofline, Stopwatch
from convspec.conformance.stopwatch import peak_rates, sample, timed
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import PRECISIONS

_OWN_FILES = {"server.py", "stopwatch.py", "arrays.py"}


def serve(channel: Connection) -> None:
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    c_library = ctypes.CDLL(None)
    name, operators, sys.path[:] = channel.recv()
    sys.argv[:] = [name]
    try:
        backend = Backend(name)
        channel.send(backend.describe(operators))
    except ConvspecError as error:
        channel.send(Reply("mistake", str(error)))
        return
    inputs = Inputs(backend.arrays)
    while True:
        reply = answer(backend, inputs, channel.recv())
        c_library.fflush(None)
        channel.send(reply)


def answer(backend: Backend, inputs: Inputs, message: Message, in_process: bool = False) -> Reply:
    start = perf_counter()
    try:
        if isinstance(message, Roofline):
            backend.prepare(message.dtype)
            return Reply("ok", samples=peak_rates(backend.arrays, message.dtype))
        if isinstance(message, Stopwatch):
            return _Invocation(backend, inputs, message.request).time(message.seconds)
        return _Invocation(backend, inputs, message).run()
    except NotImplementedError as error:
        return Reply("declined", str(error).strip().partition("\n")[0][:200], seconds=perf_counter() - start)
    except NoGradientError as error:
        return Reply("no_gradient", str(error))
    except BaseException as error:
        if in_process and isinstance(error, KeyboardInterrupt | BdbQuit):
            raise KeyboardInterrupt from None
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name not in _OWN_FILES]
        summary = f"{type(error).__name__}: {error}".strip()[:2000]
        kind: Any = "crash" if isinstance(error, SystemExit) else "exception"
        reply = Reply(kind, f"raised {summary}\n{''.join(traceback.format_list(frames[-6:]))}".rstrip())
        try:
            backend.arrays.wait()
        except RuntimeError:
            reply.poisoned = True
        return reply


class _Invocation:
    def __init__(self, backend: Backend, inputs: Inputs, request: Request) -> None:
        self.backend, self.arrays, self.inputs, self.request = backend, backend.arrays, inputs, request
        backend.prepare(request.dtype)
        self.tensors = {
            name: inputs.place(name, values, layout, request.margins[name])
            for name, (values, layout) in request.tensors.items()
        }

    def _call(self, function: Callable[..., Any], positional: tuple[str, ...], **replaced: Any) -> Any:
        tensors = self.tensors | replaced
        keywords = {name: tensors.get(name, value) for name, value in self.request.keywords.items()}
        return function(*(tensors[name] for name in positional), **keywords)

    def _work(self, with_forward: bool = False) -> Callable[[], Any]:
        request, module = self.request, self.backend.module
        forward = partial(self._call, getattr(module, request.operator), request.positional)
        if "grad" not in self.tensors:
            return forward
        if backward := getattr(module, f"{request.operator}_backward", None):
            alone = partial(self._call, backward, ("grad", *request.positional))
            return (lambda: (forward(), alone())[1]) if with_forward else alone

        def first_output(**leaves: Any) -> Any:
            outputs = forward(**leaves)
            return outputs[0] if isinstance(outputs, tuple | list) else outputs

        inputs = {name: self.tensors[name] for name in request.results}
        return partial(self.arrays.differentiate, first_output, inputs, self.tensors["grad"])

    def time(self, seconds: float) -> Reply:
        work = self._work(with_forward=True)
        if not seconds:
            return Reply("ok", seconds=timed(self.arrays, work)[1])
        samples = sample(self.arrays, work, seconds)
        peak = self.arrays.watch_memory()
        results, last = timed(self.arrays, work)
        peak_bytes = peak()
        return replace(self._reply(results, last), peak_bytes=peak_bytes, samples=samples)

    def run(self) -> Reply:
        with poisoned_heap(self.arrays, self.request.result_sizes, PRECISIONS[self.request.dtype].storage.itemsize):
            results, seconds = timed(self.arrays, self._work())
        return self._reply(results, seconds)

    def _reply(self, results: Any, seconds: float) -> Reply:
        reply = self._gradients(results) if "grad" in self.tensors else self._outputs(results)
        reply.seconds, reply.modified = seconds, self.inputs.damage(self.tensors)
        return reply

    def _outputs(self, results: Any) -> Reply:
        names = self.request.results
        outputs = list(results) if isinstance(results, tuple | list) and len(names) > 1 else [results]
        if not 1 <= len(outputs) <= len(names):
            return Reply("malformed", f"it returned {len(outputs)} values, but should return {', '.join(names)}")
        return self._downloaded({names[0]: outputs[0]} | {k: v for k, v in zip(names, outputs) if v is not None})

    def _gradients(self, results: Any) -> Reply:
        if not isinstance(results, Mapping):
            wanted = f"a dict from input names, such as {self.request.results[0]!r}, to gradients"
            name = f"{self.request.operator}_backward"
            return Reply("mistake", f"{name} returned {type(results).__name__}, but should return {wanted}")
        unused = {name for name in self.request.keywords if name not in self.tensors}
        return self._downloaded({str(k): v for k, v in results.items() if v is not None and k not in unused})

    def _downloaded(self, results: Mapping[str, Any]) -> Reply:
        for name, value in results.items():
            if not isinstance(value, self.arrays.array_type):
                kind = "None" if value is None else f"a {type(value).__module__}.{type(value).__name__}"
                return Reply("malformed", f"it returned {kind} for {name}, but ARRAYS is {self.backend.arrays_name!r}")
        return Reply("ok", arrays={name: self.arrays.download(value) for name, value in results.items()})

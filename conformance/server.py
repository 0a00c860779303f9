"""The inside of a worker process: loads one backend and calls it on request."""

import ctypes
import faulthandler
import resource
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from convspec.backends.arrays import NoGradientError
from convspec.backends.loading import Backend
from convspec.conformance.memory import Inputs, poisoned_heap
from convspec.conformance.protocol import Reply, Request
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import PRECISIONS

_TIMING_SECONDS = 0.25
_OWN_FILES = {"server.py", "arrays.py"}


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
        reply = _answer(backend, inputs, channel.recv())
        c_library.fflush(None)
        channel.send(reply)


def _answer(backend: Backend, inputs: Inputs, request: Request) -> Reply:
    start = perf_counter()
    try:
        return _Invocation(backend, inputs, request).run()
    except NotImplementedError as error:
        return Reply("declined", str(error).strip().partition("\n")[0][:200], seconds=perf_counter() - start)
    except NoGradientError as error:
        return Reply("no_gradient", str(error))
    except BaseException as error:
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

    def _work(self) -> Callable[[], Any]:
        request, module = self.request, self.backend.module
        forward = partial(self._call, getattr(module, request.operator), request.positional)
        if "grad" not in self.tensors:
            return forward
        if backward := getattr(module, f"{request.operator}_backward", None):
            return partial(self._call, backward, ("grad", *request.positional))

        def first_output(**leaves: Any) -> Any:
            outputs = forward(**leaves)
            return outputs[0] if isinstance(outputs, tuple | list) else outputs

        inputs = {name: self.tensors[name] for name in request.results}
        return partial(self.arrays.differentiate, first_output, inputs, self.tensors["grad"])

    def _timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        self.arrays.wait()
        start = perf_counter()
        results = work()
        self.arrays.wait(results)
        return results, perf_counter() - start

    def run(self) -> Reply:
        work = self._work()
        if self.request.timed:
            self._timed(work)  # The warm-up.
            samples, end = list[float](), perf_counter() + _TIMING_SECONDS
            while not samples or perf_counter() < end:
                samples.append(self._timed(work)[1])
            return Reply("ok", seconds=median(samples))
        with poisoned_heap(self.arrays, self.request.result_sizes, PRECISIONS[self.request.dtype].storage.itemsize):
            results, seconds = self._timed(work)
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

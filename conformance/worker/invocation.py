"""Calls a backend's functions as one request asks, and brings the results back to the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from convspec.backends.arrays import Results
from convspec.backends.loading import Backend
from convspec.conformance.worker.memory import (
    DeviceArray,
    InputMemory,
    keep_freed_memory,
    poisoned_heap,
)
from convspec.conformance.worker.protocol import Copies, Reply, Request
from convspec.conformance.worker.queueing import queued
from convspec.conformance.worker.stopwatch import sample_times, timed
from convspec.conformance.worker.tiles import folded, repeated
from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.errors import ConvspecError
from convspec.spec.numerics.precision import Array

# No two timed calls in a process see the same data.
_shifts = count(1)


class _MalformedError(Exception):
    """What the backend returned is not the arrays that it should be."""


class Invocation:
    def __init__(self, backend: Backend, memory: InputMemory, request: Request) -> None:
        self._backend = backend
        self._arrays = backend.arrays
        self._memory = memory
        self._request = request
        self._tensors: dict[str, DeviceArray] = {}
        backend.prepare(request.dtype)
        self._copies: dict[str, Copies] = {}
        if request.is_huge:
            memory.forget()
        self._place(request.tensors)

    def run(self) -> Reply:
        request = self._request
        keep_freed_memory()
        work = self._run_queued if request.usage == "queued" else self._run_passes
        with poisoned_heap(self._arrays, request.results, request.has_zeroed_heap):
            results, seconds = timed(self._arrays, work)
        return self._reply(results, seconds)

    def time(self, seconds: float) -> Reply:
        if not seconds:
            self._vary_the_data()
            _, warm_up = timed(self._arrays, self._run_passes)
            return Reply("ok", seconds=warm_up)
        times = sample_times(self._arrays, self._run_passes, seconds, self._vary_the_data)
        self._place(self._request.plain_data)
        read_peak = self._arrays.watch_memory()
        results, last = timed(self._arrays, self._run_passes)
        peak_bytes = read_peak()
        if self._arrays.stream:
            # Work that is left on another stream escapes the timer, and so must make this wrong.
            results, _ = timed(self._arrays, self._run_queued)
        reply = self._reply(results, last)
        return replace(reply, peak_bytes=peak_bytes, **times._asdict())

    def _vary_the_data(self) -> None:
        shift = next(_shifts)
        if not self._arrays.stream:
            self._place(self._request.plain_data, shift)
            return
        # On the device, as a transfer takes a thousand times as long as a kernel.
        for tensor in self._plain_tensors():
            tensor[...] = self._arrays.rolled(tensor, shift)

    def _plain_tensors(self) -> list[DeviceArray]:
        return [self._tensors[name] for name in self._request.plain_data]

    def _run_queued(self) -> Results:
        return queued(self._arrays, self._plain_tensors(), self._run_passes)

    def _place(self, names: Iterable[str], shift: int = 0) -> None:
        for name in names:
            tensor = self._request.tensors[name]
            values = np.roll(tensor.values, shift) if shift else tensor.values
            values = repeated(values, tensor.shape, self._request.order)
            if self._request.is_huge:
                # Margins, and a copy to compare with, would take three times the memory.
                self._tensors[name] = self._arrays.upload(values)
            else:
                self._tensors[name] = self._memory.place(name, values, tensor.layout, tensor.margin)

    def _call(
        self, function: Callable[..., object], positional: Sequence[str], **replaced: DeviceArray
    ) -> object:
        tensors = self._tensors | replaced
        keywords = {
            name: tensors.get(name, value) for name, value in self._request.keywords.items()
        }
        return function(*(tensors[name] for name in positional), **keywords)

    def _forward(self, **leaves: DeviceArray) -> list[DeviceArray]:
        request = self._request
        function = getattr(self._backend.module, request.operator)
        results = self._call(function, request.positional, **leaves)
        if isinstance(results, tuple | list) and results and len(request.outputs) > 1:
            return list(results)
        return [results]

    def _run_passes(self) -> Results:
        request = self._request
        if request.usage == "inference":
            return self._arrays.infer(self._forward)
        if request.passes == "forward":
            return Results(self._forward())
        if backward := getattr(self._backend.module, request.operator + BACKWARD, None):
            outputs = self._forward() if request.passes == "forward+backward" else None
            return Results(outputs, self._call(backward, (GRAD, *request.positional)))
        if request.usage == "twice":
            return self._differentiate_twice()
        return self._differentiate(self._forward)

    def _differentiate(self, forward: Callable[..., list[DeviceArray]]) -> Results:
        leaves = {name: self._tensors[name] for name in self._request.wanted}
        grad = self._tensors[GRAD]
        return self._arrays.differentiate(forward, leaves, grad, self._request.positional)

    def _differentiate_twice(self) -> Results:
        """A second call on other data starts before the first one's backward pass."""
        others = {}
        for name in self._request.wanted:
            leaf = self._tensors[name]
            other = -leaf if self._request.tensors[name].is_plain_data else leaf
            others[name] = other.detach().requires_grad_()
        second: list[DeviceArray] = []

        def both(**first: DeviceArray) -> list[DeviceArray]:
            outputs = self._forward(**first)
            second.extend(self._forward(**others))
            return outputs

        results = self._differentiate(both)
        # It ends before the first one's gradients are read, in case the two share a buffer.
        if results.gradients and second[0].requires_grad:
            second[0].backward(2 * self._tensors[GRAD], inputs=list(others.values()))
        return results

    def _reply(self, results: Results, seconds: float) -> Reply:
        try:
            outputs = None if results.outputs is None else self._outputs(results.outputs)
            if results.why_no_gradients:
                reply = Reply("no_gradient", results.why_no_gradients, outputs)
            elif self._request.has_backward:
                reply = Reply("ok", outputs=outputs, gradients=self._gradients(results.gradients))
            else:
                reply = Reply("ok", outputs=outputs)
        except _MalformedError as error:
            reply = Reply("malformed", str(error))
        except ConvspecError as error:
            reply = Reply("mistake", str(error))
        modified = self._memory.damage(self._tensors)
        return replace(reply, seconds=seconds, modified=modified, copies=self._copies)

    def _outputs(self, outputs: list[DeviceArray]) -> dict[str, Array]:
        names = self._request.outputs
        if len(outputs) > len(names):
            raise _MalformedError(
                f"it returned {len(outputs)} values, but should return {', '.join(names)}"
            )
        # Any but the first may be left out.
        returned = {name: output for name, output in zip(names, outputs) if output is not None}
        return self._downloaded({names[0]: outputs[0], **returned})

    def _gradients(self, results: object) -> dict[str, Array]:
        request = self._request
        if not isinstance(results, Mapping):
            raise ConvspecError(
                f"{request.operator}{BACKWARD} returned {type(results).__name__}, but should "
                f"return a dict from input names, such as {request.wanted[0]!r}, to gradients"
            )
        absent = request.keywords.keys() - self._tensors.keys()
        gradients = {
            str(name): gradient
            for name, gradient in results.items()
            if gradient is not None and name not in absent
        }
        return self._downloaded(gradients)

    def _downloaded(self, results: Mapping[str, object]) -> dict[str, Array]:
        for name, value in results.items():
            if not isinstance(value, self._arrays.array_type):
                kind = f"a {type(value).__module__}.{type(value).__name__}"
                raise _MalformedError(
                    f"it returned {'None' if value is None else kind} for {name}, "
                    f"but ARRAYS is {self._backend.arrays_name!r}"
                )
        arrays = {name: self._arrays.download(value) for name, value in results.items()}
        for name in arrays.keys() & self._request.tilings.keys():
            tiling = self._request.tilings[name]
            arrays[name], self._copies[name] = folded(arrays[name], tiling, self._request.order)
        return arrays

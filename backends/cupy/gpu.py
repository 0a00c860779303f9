"""Runs plans on a GPU through CuPy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from threading import Lock
from typing import Any

import numpy as np

from convspec.backends.arrays import CupyArrays
from convspec.backends.cupy.cublas import matrix_product
from convspec.backends.cupy.planning.device import Device, DeviceArray, Program
from convspec.backends.cupy.planning.launch import BLOCK, Launch, Parameters
from convspec.backends.cupy.planning.plan import ALARM, Plan, Product
from convspec.backends.cupy.planning.views import View
from convspec.spec.errors import ArgumentError

# CuPy adds --device-as-default-execution-space, and NVRTC 12.1 to 12.8 refuse an option twice.
OPTIONS = ("--std=c++17",)

Step = Callable[[list[int]], None]
"""Takes the address of every buffer."""


class Gpu(Device):
    @cached_property
    def cupy(self) -> Any:
        return CupyArrays().xp

    @cached_property
    def array_type(self) -> Any:
        return self.cupy.ndarray

    def address(self, array: DeviceArray) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def program(self, plan: Plan, results: Sequence[View]) -> Program:
        cupy = self.cupy
        # Tables, events and cuBLAS handles each belong to one card.
        on_card = cache(lambda card: _CardProgram(cupy, plan, results))
        current_card = cupy.cuda.runtime.getDevice
        return lambda addresses: on_card(current_card()).run(addresses)


class _CardProgram:
    def __init__(self, cupy: Any, plan: Plan, results: Sequence[View]) -> None:
        self._cupy = cupy
        # An empty buffer has a null pointer, to which CuPy adds no offset.
        self._results = [view if view.size else replace(view, offset=0) for view in results]
        # The launches' structs and the alarms are shared by all calls.
        self._lock = Lock()
        self._buffers = {
            number: buffer
            for number, buffer in enumerate(plan.buffers)
            if buffer.kind in ("empty", "zeros")
        }
        self._tables = {
            number: cupy.array(buffer.table, blocking=True)
            for number, buffer in enumerate(plan.buffers)
            if buffer.kind == "table"
        }
        self._alarms = _Alarms(cupy, plan)
        fixed = {number: table.data.ptr for number, table in self._tables.items()}
        fixed |= self._alarms.addresses
        self._own_addresses = [
            fixed.get(number, 0)
            for number, buffer in enumerate(plan.buffers)
            if buffer.kind != "argument"
        ]
        self._steps = self._alarms.watching(plan, [_step(cupy, step) for step in plan.steps])

    def run(self, addresses: list[int]) -> list[DeviceArray]:
        cuda = self._cupy.cuda
        addresses += self._own_addresses
        memory = {}
        for number, buffer in self._buffers.items():
            block = memory[number] = cuda.alloc(buffer.bytes)
            addresses[number] = block.ptr
            if buffer.kind == "zeros":
                block.memset_async(0, buffer.bytes)
        with self._lock:
            for step in self._steps:
                step(addresses)
        array = self._cupy.ndarray
        return [
            array(view.shape, view.dtype, memory[view.buffer] + view.offset, view.strides)
            for view in self._results
        ]


class _Alarms:
    """Flags in the host's memory, which kernels write to directly."""

    def __init__(self, cupy: Any, plan: Plan) -> None:
        self._cupy = cupy
        self._problems = {
            number: buffer.problem
            for number, buffer in enumerate(plan.buffers)
            if buffer.kind == "alarm"
        }
        self.addresses: dict[int, int] = {}
        if count := len(self._problems):
            memory = cupy.cuda.alloc_pinned_memory(count * ALARM.itemsize)
            self._flags = np.frombuffer(memory, ALARM, count)
            for place, number in enumerate(self._problems):
                self.addresses[number] = memory.ptr + place * ALARM.itemsize

    def watching(self, plan: Plan, steps: list[Step]) -> list[Step]:
        """The host waits last, and only for the kernels that check, so the card is never idle."""
        checking = [
            number
            for number, step in enumerate(plan.steps)
            if isinstance(step, Launch)
            and any(view.buffer in self._problems for view in step.tensors.values())
        ]
        if not checking:
            return steps
        checked = self._cupy.cuda.Event(disable_timing=True)
        after = checking[-1] + 1
        record: Step = lambda addresses: checked.record()  # noqa: E731
        ending = partial(self._raise_any, checked)
        return [partial(self._clear, checked), *steps[:after], record, *steps[after:], ending]

    def _clear(self, checked: Any, addresses: list[int]) -> None:
        # The last call's kernels are still running only if that call was interrupted.
        if not checked.done:
            checked.synchronize()
        self._flags[:] = 0

    def _raise_any(self, checked: Any, addresses: list[int]) -> None:
        checked.synchronize()
        for is_raised, problem in zip(self._flags.tolist(), self._problems.values()):
            if is_raised:
                raise ArgumentError(problem)


@cache
def _function(cupy: Any, source: str, expression: str) -> Any:
    module = cupy.RawModule(code=source, options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


def _step(cupy: Any, step: Launch | Product) -> Step:
    return matrix_product(cupy, step) if isinstance(step, Product) else _Launcher(cupy, step)


class _Launcher:
    def __init__(self, cupy: Any, launch: Launch) -> None:
        self._function = _function(cupy, launch.source, launch.expression)
        self._grid = (launch.blocks,)
        self._parameters = Parameters(launch)
        # CuPy hands these on as they are. It would take 4 µs to convert each struct.
        self._pointers = tuple(map(cupy.cuda.function.CPointer, self._parameters.pointers))
        self._fields = [
            (self._parameters.address_field(position), view.buffer, view.offset)
            for position, view in launch.tensors.items()
        ]

    def __call__(self, addresses: list[int]) -> None:
        for field, buffer, offset in self._fields:
            field[0] = addresses[buffer] + offset
        self._function(self._grid, (BLOCK,), self._pointers)

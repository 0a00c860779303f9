"""Runs kernels on the CPU, and checks what a GPU would let pass in silence."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

from convspec.backends.cupy.emulator.compiler import compiled
from convspec.backends.cupy.emulator.guards import guarded_copy
from convspec.backends.cupy.planning.device import Device, Program
from convspec.backends.cupy.planning.launch import BLOCK, Launch, Parameters
from convspec.backends.cupy.planning.plan import Buffer, Plan, Product
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.spec.errors import ArgumentError
from convspec.spec.numerics.precision import Array

_LARGEST_GUARDED_BYTES = 2**29


class RaceError(RuntimeError):
    pass


class Emulator(Device):
    array_type = np.ndarray
    # Small, so that ordinary test cases are split into chunks.
    scratch_bytes = 2**18

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def program(self, plan: Plan, results: Sequence[View]) -> Program:
        return partial(_run, plan, results)


def _run(plan: Plan, results: Sequence[View], addresses: list[int]) -> list[Array]:
    memory = {
        number: _allocated(buffer)
        for number, buffer in enumerate(plan.buffers)
        if buffer.kind != "argument"
    }
    addresses += [block.ctypes.data for block in memory.values()]
    for step in plan.steps:
        if isinstance(step, Product):
            _multiply(step, addresses)
        else:
            _launch_twice(step, {at: _array(view, addresses) for at, view in step.tensors.items()})
    for number, buffer in enumerate(plan.buffers):
        if buffer.kind == "alarm" and memory[number].any():
            raise ArgumentError(buffer.problem)
    return [
        np.ndarray(view.shape, view.dtype, memory[view.buffer], view.offset, view.strides)
        if view.size
        else np.empty(view.shape, view.dtype)
        for view in results
    ]


def _allocated(buffer: Buffer) -> Array:
    if buffer.table is not None:
        return buffer.table
    if buffer.kind == "empty":
        # NaN in every type, so that an element that no thread writes shows.
        return np.full(buffer.bytes, 0xFF, np.uint8)
    return np.zeros(buffer.bytes, np.uint8)


def _array(view: View, addresses: Sequence[int]) -> Array:
    if not view.size:
        return np.empty(view.shape, view.dtype)
    interface = {
        "version": 3,
        "data": (addresses[view.buffer] + view.offset, False),
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(view.dtype)


def _multiply(product: Product, addresses: Sequence[int]) -> None:
    left, right, out = (_array(view, addresses) for view in product[:3])
    sums = sum_type(out.dtype)
    with np.errstate(all="ignore"):
        total = left.astype(sums) @ right.astype(sums)
        out[...] = total + out.astype(sums) if product.adds else total


def _launch_twice(launch: Launch, arrays: Mapping[int, Array]) -> None:
    """With threads in order and a guard after each array, then reversed with one before it."""
    if any(array.nbytes > _LARGEST_GUARDED_BYTES for array in arrays.values()):
        _launch(launch, arrays, is_reversed=False)
        return
    forward, backward = (
        {at: guarded_copy(array, at, at_start) for at, array in arrays.items()}
        for at_start in (False, True)
    )
    used_atomics = _launch(launch, forward, False) | _launch(launch, backward, True)
    for at, array in arrays.items():
        parameter = launch.kernel.parameters[at]
        if not parameter.is_written:
            continue
        if not used_atomics and forward[at].tobytes() != backward[at].tobytes():
            problem = f"{parameter.name} depends on the order of threads"
            raise RaceError(f"{launch.expression}: {problem}; is a barrier or an atomic missing?")
        array[...] = forward[at]


def _launch(launch: Launch, arrays: Mapping[int, Array], is_reversed: bool) -> bool:
    """Returns whether the kernel used atomics."""
    parameters = Parameters(launch)
    for at, array in arrays.items():
        parameters.address_field(at)[0] = array.ctypes.data
    function = compiled(launch.source, launch.expression)
    pointers = (ctypes.c_void_p * len(parameters.pointers))(*parameters.pointers)
    return function(pointers, launch.blocks, BLOCK, launch.kernel.has_barrier, is_reversed)

"""Runs kernels on the CPU, and checks what a GPU would let pass in silence."""

import ctypes
from collections.abc import Sequence

import numpy as np

from convspec.backends.cupy.emulator.compiler import compiled
from convspec.backends.cupy.emulator.guards import guarded_copy
from convspec.backends.cupy.launch import BLOCK, Device, TensorArgument
from convspec.backends.cupy.sources import DType, Kernel
from convspec.spec.numerics.precision import Array

_LARGEST_GUARDED_BYTES = 2**29


class RaceError(RuntimeError):
    pass


class Emulator(Device):
    xp = np
    # Small, so that ordinary test cases are split into chunks.
    scratch_bytes = 2**18

    def address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        """Poisoned, so that an element that no thread writes shows."""
        return np.full(shape, -1 if np.dtype(dtype).kind == "i" else np.nan, dtype)

    def run(
        self,
        kernel: Kernel,
        expression: str,
        blocks: int,
        arguments: Sequence[TensorArgument | Array],
    ) -> None:
        """Runs twice: threads in order with arrays that end at a guard, then reversed with arrays
        that start at one."""
        tensors = {
            n: a
            for n, a in enumerate(arguments)
            if isinstance(a, TensorArgument) and a.array is not None
        }

        def once(arrays: dict[int, Array], is_reversed: bool) -> bool:
            values = [
                a.struct(self.address(arrays[n]) if n in arrays else 0)
                if isinstance(a, TensorArgument)
                else a
                for n, a in enumerate(arguments)
            ]
            pointers = (ctypes.c_void_p * len(values))(*map(self.address, values))
            return bool(
                compiled(kernel.source, expression)(
                    pointers, blocks, BLOCK, kernel.has_barrier, is_reversed
                )
            )

        if any(tensor.array.nbytes > _LARGEST_GUARDED_BYTES for tensor in tensors.values()):
            once({n: tensor.array for n, tensor in tensors.items()}, False)
            return
        forward, backward = (
            {n: guarded_copy(tensor.array, n, at_start) for n, tensor in tensors.items()}
            for at_start in (False, True)
        )
        used_atomics = once(forward, False) | once(backward, True)
        for n, tensor in tensors.items():
            if tensor.is_written:
                if not used_atomics and forward[n].tobytes() != backward[n].tobytes():
                    problem = f"{kernel.parameters[n].name} depends on the order of threads"
                    raise RaceError(f"{expression}: {problem}; is a barrier or an atomic missing?")
                tensor.array[...] = forward[n]

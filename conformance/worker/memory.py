"""Memory in which stray reads, stray writes, unwritten output and stale caches all show."""

import ctypes
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from convspec.backends.arrays import NumpyArrays
from convspec.backends.layouts import lay_out
from convspec.conformance.worker.protocol import ResultType
from convspec.spec.numerics.precision import Array, DType
from convspec.spec.numerics.shapes import Shape

type DeviceArray = Any
"""An array of the backend's own library. Those libraries are optional, so it has no static type."""

M_PERTURB = -6
"""The option of glibc's `mallopt` that fills fresh memory with the complement of a byte."""
FILL_WITH_NAN = 0x100
"""Not 0, which would turn it off, but with a low byte of 0. 0xFF bytes are NaN in every type."""
# Freed memory is filled with the byte itself. This gives nearly 0 when fresh, and no NaN when
# freed.
_FILL_WITH_ZEROS = 0x77
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)
# The largest block that glibc can be told to keep on its heap, and what it may keep there unused.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGEST_HEAP_BLOCK = 2**25
_MOST_BYTES_KEPT = 2**28


def keep_freed_memory() -> None:
    """Or each large array gets fresh pages from the system, which takes as long as filling them."""
    _mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    _mallopt(_M_TRIM_THRESHOLD, _MOST_BYTES_KEPT)


def available_memory() -> int:
    # Imported on use, as only huge cases need it.
    import psutil

    return int(psutil.virtual_memory().available)


@contextmanager
def within_available_memory() -> Iterator[None]:
    """An allocation past that fails at once, and so the machine neither swaps nor kills others."""
    import psutil

    before = resource.getrlimit(resource.RLIMIT_DATA)
    held = getattr(psutil.Process().memory_info(), "data", 0)
    if held and before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (held + available_memory(), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@dataclass
class _Block:
    form: tuple[Shape, DType, str]
    memory: DeviceArray
    tensor: DeviceArray
    state: object
    """What a kernel could have changed about the tensor object itself."""
    original: Array


class InputMemory:
    """The current call's tensors. One that is shaped as in the last call is the same object."""

    def __init__(self, arrays: NumpyArrays) -> None:
        self._arrays = arrays
        self._blocks: dict[str, _Block] = {}

    def place(self, name: str, values: Array, layout: str, margin: float) -> DeviceArray:
        arrays = self._arrays
        if not arrays.has_layouts:
            return arrays.upload(values)
        original, place = lay_out(values, layout, margin)
        memory = arrays.upload(original)
        form = (values.shape, values.dtype, layout)
        block = self._blocks.get(name)
        if block and block.form == form and block.state == arrays.state(block.tensor):
            block.memory[...] = memory
            block.original = original
            arrays.mark_changed(block.tensor)
        else:
            tensor = arrays.view(memory, values.shape, place)
            self._blocks[name] = _Block(form, memory, tensor, arrays.state(tensor), original)
        return self._blocks[name].tensor

    def forget(self) -> None:
        self._blocks.clear()

    def damage(self, names: Iterable[str]) -> dict[str, bool]:
        """The tensors whose memory changed, and for each whether only its margins and gaps did."""
        damaged = {}
        for name in names:
            if not (block := self._blocks.get(name)):
                continue
            # Bits are compared, because NaN is not equal to itself.
            bits = f"u{block.original.itemsize}"
            before = block.original.view(bits)
            after = self._arrays.download(block.memory).view(bits)
            if before.shape != after.shape:
                damaged[name] = False
            elif (changed := before != after).any():
                margin = before[0]
                damaged[name] = bool((before[changed] == margin).all())
        return damaged


def block_sizes(results: Iterable[ResultType]) -> list[int]:
    """The blocks, in bytes, that a kernel is likely to ask for."""
    sizes = []
    for result in results:
        # It may sum in float32 or float64.
        sizes += [result.size * width for width in sorted({result.dtype.itemsize, 4, 8})]
    # One of each for the result, and one for a scratch buffer that comes before it.
    return sizes * 2


@contextmanager
def poisoned_heap(
    arrays: NumpyArrays, results: Iterable[ResultType], is_zeroed: bool
) -> Iterator[None]:
    """Memory that the backend allocates and does not write reads as NaN, or else as nearly zero."""
    # Array libraries keep freed blocks for reuse, out of malloc's sight.
    arrays.poison(block_sizes(results), 0 if is_zeroed else 0xFF)
    _mallopt(M_PERTURB, _FILL_WITH_ZEROS if is_zeroed else FILL_WITH_NAN)
    try:
        yield
    finally:
        _mallopt(M_PERTURB, 0)

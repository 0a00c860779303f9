"""Gives a worker's tensors memory in which stray reads, stray writes, unwritten output and stale caches all show."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from convspec.backends.arrays import NumpyArrays
from convspec.backends.layouts import lay_out
from convspec.spec.numerics.precision import Array

_M_PERTURB = -6
# glibc fills what it hands out with the complement of the low byte, and 0xFF bytes are NaN in every float type.
_FILL_WITH_NAN = 0x100
# It fills what is freed with the low byte itself. This gives nearly 0 in fresh memory, and no NaN in freed memory.
_FILL_WITH_ZEROS = 0x77
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)


@dataclass
class _Block:
    form: tuple[object, ...]
    memory: Any
    tensor: Any
    state: object
    original: Array


class Inputs:
    """The tensors of the current call. One that is shaped as in the last call is the same object, refilled."""

    def __init__(self, arrays: NumpyArrays) -> None:
        self._arrays = arrays
        self._blocks: dict[str, _Block] = {}

    def place(self, name: str, values: Array, layout: str, margin: float) -> Any:
        arrays = self._arrays
        if not arrays.has_layouts:
            return arrays.upload(values)
        original, place = lay_out(values, layout, margin)
        form, memory, block = (values.shape, values.dtype, layout), arrays.upload(original), self._blocks.get(name)
        if block and block.form == form and block.state == arrays.state(block.tensor):
            block.memory[...], block.original = memory, original
        else:
            tensor = arrays.view(memory, values.shape, place)
            self._blocks[name] = _Block(form, memory, tensor, arrays.state(tensor), original)
        return self._blocks[name].tensor

    def damage(self, names: Iterable[str]) -> dict[str, bool]:
        """The tensors whose memory changed, and for each whether only its margins and gaps did."""
        damaged = {}
        for name in filter(self._blocks.__contains__, names):
            block = self._blocks[name]
            bits = f"u{block.original.itemsize}"
            before, after = block.original.view(bits), self._arrays.download(block.memory).view(bits)
            if before.shape != after.shape:
                damaged[name] = False
            elif (changed := before != after).any():
                damaged[name] = bool((before[changed] == before[0]).all())
        return damaged


def block_sizes(result_sizes: Iterable[int], itemsize: int) -> list[int]:
    """The blocks, in bytes, that a kernel is likely to ask for. It may sum in a wider type."""
    return [size * width for size in result_sizes for width in sorted({itemsize, 4, 8})] * 2


@contextmanager
def poisoned_heap(arrays: NumpyArrays, result_sizes: Iterable[int], itemsize: int, is_zeroed: bool) -> Iterator[None]:
    """Memory that the backend allocates and does not write then reads as NaN, or else as nearly zero."""
    # Array libraries keep freed blocks for reuse, out of malloc's sight.
    arrays.poison(block_sizes(result_sizes, itemsize), 0 if is_zeroed else 0xFF)
    _mallopt(_M_PERTURB, _FILL_WITH_ZEROS if is_zeroed else _FILL_WITH_NAN)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)

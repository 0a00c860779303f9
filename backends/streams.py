"""The CUDA stream that a backend's array library is using.

Only these differ between the libraries: how to record an event, and how to fill memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise, starmap
from math import ceil
from typing import Any

# Several times the largest L2 cache, so that filling it leaves nothing else there.
_FLUSH_BYTES = 2**28
_TIMED_FILLS = 8


class Stream(ABC):
    @abstractmethod
    def _new_filler(self, size: int) -> Callable[[], object]:
        """Allocates so many bytes. The result queues a write to all of them."""

    @abstractmethod
    def mark(self) -> Any:
        """An event that happens when the stream gets this far."""

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """It waits for the end."""

    @cached_property
    def _fill(self) -> Callable[[], object]:
        return self._new_filler(_FLUSH_BYTES)

    @cached_property
    def _fill_seconds(self) -> float:
        """The shortest of a few, as another process may have had the card meanwhile."""
        marks = [self.mark()]
        for _ in range(_TIMED_FILLS):
            self._fill()
            marks.append(self.mark())
        return min(starmap(self.seconds_between, pairwise(marks)))

    def occupy(self, seconds: float) -> None:
        """Queues work that flushes the cache and takes at least that long, and does not wait."""
        for _ in range(max(ceil(seconds / self._fill_seconds), 1)):
            self._fill()


class CupyStream(Stream):
    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda

    def _new_filler(self, size: int) -> Callable[[], object]:
        # Outside the pool, whose total is what a call's peak memory is read from.
        memory = self._cuda.MemoryPointer(self._cuda.Memory(size), 0)
        return lambda: memory.memset_async(0, size)

    def mark(self) -> Any:
        return self._cuda.get_current_stream().record(self._cuda.Event())

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(self._cuda.get_elapsed_time(start, end)) / 1e3


class TorchStream(Stream):
    def __init__(self, torch: Any, device: Any) -> None:
        self._torch = torch
        self._device = device

    def _new_filler(self, size: int) -> Callable[[], object]:
        memory = self._torch.empty(size // 4, dtype=self._torch.int32, device=self._device)
        return lambda: memory.zero_()

    def mark(self) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        return self._torch.cuda.current_stream(self._device).record_event(event)

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

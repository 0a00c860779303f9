"""How much work may go into failures. Steps are counted, so a busy machine finds the same."""

from collections.abc import Callable
from math import inf
from time import monotonic

from convspec.conformance.worker.worker import Caller

# Imports and first compilations do not count as working time, but they too must end some day.
_WAITING_PER_WORKING_SECOND = 4

MayGoOn = Callable[[], bool]


class StepBudget:
    """A step is one small case, about 3 ms on a quick backend. The clock is only a backstop."""

    def __init__(self, worker: Caller, seconds: float, deadline: float = inf) -> None:
        """The deadline is on the monotonic clock."""
        self.was_cut_by_the_clock = False
        self._steps = 0
        self._worker = worker
        self._working_deadline = self._working_clock() + seconds
        self._deadline = min(deadline, monotonic() + _WAITING_PER_WORKING_SECOND * seconds)

    def _working_clock(self) -> float:
        return monotonic() - self._worker.start_up_seconds

    def spend(self, steps: int) -> None:
        self._steps += steps

    def has_time(self) -> bool:
        if monotonic() < self._deadline and self._working_clock() < self._working_deadline:
            return True
        self.was_cut_by_the_clock = True
        return False

    def part(self, steps: int) -> MayGoOn:
        """Says whether there is room to go on, within that many steps from now."""
        last = self._steps + steps
        return lambda: self._steps < last and self.has_time()

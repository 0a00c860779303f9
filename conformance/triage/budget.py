"""How much work may go into looking at failures. Steps are counted, so a busy machine gives the same findings."""

from collections.abc import Callable
from math import inf
from time import monotonic

# Imports and first compilations do not count as working time, but they too must end some day.
_WAITING_PER_WORKING_SECOND = 4


class Allowance:
    """A step is one small case. The clock is only a backstop for slow backends."""

    def __init__(self, seconds: float, start_up_seconds: Callable[[], float], deadline: float = inf) -> None:
        self.steps = 0
        self.was_cut_by_the_clock = False
        self._start_up_seconds = start_up_seconds
        self._working_deadline = monotonic() - start_up_seconds() + seconds
        self._deadline = min(deadline, monotonic() + _WAITING_PER_WORKING_SECOND * seconds)

    @property
    def has_time(self) -> bool:
        now = monotonic()
        has_time = now < self._deadline and now - self._start_up_seconds() < self._working_deadline
        self.was_cut_by_the_clock |= not has_time
        return has_time

    def part(self, steps: float) -> Callable[[], bool]:
        """Says whether there is room to go on, within that many steps from now."""
        last = self.steps + steps
        return lambda: self.steps < last and self.has_time

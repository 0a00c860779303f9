"""The one loop that runs cases. `check`, `fuzz`, `bench` and pytest differ in its arguments.

Units take turns, and the failures of each turn are investigated after it. Without a deadline there
is no hurry, so a unit's first turn lasts until its cases are done.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from statistics import fmean
from time import monotonic

from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import Report
from convspec.conformance.runs.backend_run import BackendRun, Limits, OnNews
from convspec.conformance.runs.run import Run, Unit
from convspec.conformance.runs.unit_run import UnitRun
from convspec.conformance.triage.budget import MayGoOn

# With a deadline, each unit should get this many turns, so that none is left with only the time
# that the others have not used. No turn is longer than the longest, so that findings come early.
_TURNS = 3
_LONGEST_TURN_SECONDS = 2.0
# One unit's investigation may take this share of the time left, or more if there are few units.
_INVESTIGATION_SHARE = 1 / 4
# A failure that is found as the time runs out is still shrunk for this long.
_SHORTEST_INVESTIGATION_SECONDS = 1.0

Progress = Callable[[str, float], None]
"""Told what is running, and what share of the whole is done."""
Deliver = Callable[[Report], None]
"""Given results as a part of the run's report."""
Schedule = Callable[[UnitRun, MayGoOn], Iterator[None]]
"""Prepares a unit and returns its steps. A step of many cases asks whether the turn is over."""


def no_progress(label: str, done: float) -> None:
    pass


@dataclass(frozen=True)
class LoopOptions:
    schedule: Schedule
    seed: int
    deadline: float = inf
    """On the monotonic clock."""
    on_news: OnNews | None = None
    on_findings: Callable[[BackendRun], None] | None = None
    """Told after new failures have been investigated."""
    checkpoint: Deliver | None = None
    """Given the whole report so far at that point, in case the run is killed."""


def run_units(
    units: Sequence[Unit], options: LoopOptions, run: Run, progress: Progress, deliver: Deliver
) -> None:
    """It delivers the results so far even if it is interrupted."""
    start = monotonic()
    deadline = options.deadline

    def show_progress(unit_run: UnitRun) -> None:
        by_time = (monotonic() - start) / max(deadline - start, 1)
        by_cases = fmean([each.progress for each in unit_run.runs] or [1])
        progress(str(unit_run.unit), min(max(by_time, by_cases), 1))

    in_progress = [_UnitInProgress(run, unit, options) for unit in units]
    try:
        for current in in_progress:
            current.prepare()
        for lap in itertools.count():
            active = [current for current in in_progress if not current.is_finished]
            for number, current in enumerate(active):
                turns_left = max(_TURNS - lap, 1) * len(active) - number
                current.take_turn(_turn_seconds(deadline, turns_left), show_progress)
                share = max(_INVESTIGATION_SHARE, 1 / len(active))
                seconds = max(share * (deadline - monotonic()), _SHORTEST_INVESTIGATION_SECONDS)
                if current.investigate(seconds) and options.checkpoint:
                    so_far = joined([run.report(), *(each.report() for each in in_progress)])
                    options.checkpoint(so_far.model_copy(update={"interrupted": True}))
            if not active or monotonic() > deadline:
                break
    finally:
        for current in in_progress:
            deliver(current.report())


def _turn_seconds(deadline: float, turns_left: int) -> float:
    if deadline == inf:
        return inf
    return min((deadline - monotonic()) / turns_left, _LONGEST_TURN_SECONDS)


class _UnitInProgress:
    """One unit, which can pause after any step."""

    def __init__(self, run: Run, unit: Unit, options: LoopOptions) -> None:
        self._options = options
        self._is_open_ended = options.deadline < inf
        limits = Limits(run.settings.cases, run.settings.budget, self._is_open_ended)
        self._unit_run = UnitRun(run, unit, options.seed, limits, options.on_news)
        self._steps: Iterator[None] = iter(())
        self._end_of_turn = -inf
        self._seconds = 0.0
        self._has_run_all_steps = False
        self.is_finished = False

    def prepare(self) -> None:
        self._steps = self._options.schedule(self._unit_run, self._has_the_turn)

    def _has_the_turn(self) -> bool:
        # Backends that keep crashing can go on only once their crashes have been investigated.
        is_stuck = self._is_open_ended and not any(each.is_healthy for each in self._unit_run.runs)
        return monotonic() < self._end_of_turn and not is_stuck

    def take_turn(self, seconds: float, show_progress: Callable[[UnitRun], None]) -> None:
        if seconds <= 0:
            return
        with self._timed():
            self._end_of_turn = monotonic() + seconds
            show_progress(self._unit_run)
            for _ in self._steps:
                if not self._has_the_turn():
                    return
                show_progress(self._unit_run)
            self._has_run_all_steps = True

    def investigate(self, seconds: float) -> bool:
        """Returns whether there was anything new."""
        deadline = monotonic() + seconds
        has_news = False
        with self._timed():
            for each in self._unit_run.runs:
                is_new = each.attempts.log.has_unexplained
                each.investigate(deadline)
                if is_new and self._options.on_findings:
                    self._options.on_findings(each)
                has_news |= is_new
        self.is_finished = self._has_run_all_steps
        return has_news

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = monotonic()
        try:
            yield
        finally:
            self._seconds += monotonic() - start

    def report(self) -> Report:
        return self._unit_run.report(self._seconds, self.is_finished or self._is_open_ended)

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
from typing import NamedTuple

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
_LATE_INVESTIGATION_SECONDS = 1.0

Progress = Callable[[str, float], None]
"""Told what is running, and what share of the whole is done."""
Deliver = Callable[[Report], None]
"""Given results as a part of the run's report."""


class Stream(NamedTuple):
    """A sequence of cases. Those of one unit get equal shares of its turns."""

    steps: Iterator[None]
    owners: Sequence[BackendRun] = ()
    """Its share ends as soon as one of these has crashed too often to go on."""


Schedule = Callable[[UnitRun, MayGoOn], list[Stream]]
"""Prepares a unit and returns its streams. A step of many cases asks whether the turn is over."""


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
                seconds = max(share * (deadline - monotonic()), _LATE_INVESTIGATION_SECONDS)
                if current.investigate(monotonic() + seconds) and options.checkpoint:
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
        self._streams: list[Stream] = []
        self._current_owners: Sequence[BackendRun] = ()
        self._end_of_turn = -inf
        self._seconds = 0.0
        self.is_finished = False

    def prepare(self) -> None:
        self._streams = self._options.schedule(self._unit_run, self._has_the_turn)

    def _has_the_turn(self) -> bool:
        is_healthy = all(owner.is_healthy for owner in self._current_owners)
        return is_healthy and monotonic() < self._end_of_turn

    def take_turn(self, seconds: float, show_progress: Callable[[UnitRun], None]) -> None:
        if seconds <= 0:
            return
        start = monotonic()
        streams = list(self._streams)
        with self._timed():
            show_progress(self._unit_run)
            for number, stream in enumerate(streams, 1):
                self._end_of_turn = start + seconds * number / len(streams)
                self._current_owners = stream.owners
                for _ in stream.steps:
                    show_progress(self._unit_run)
                    if not self._has_the_turn():
                        break
                else:
                    self._streams.remove(stream)

    def investigate(self, deadline: float) -> bool:
        """Returns whether there was anything new."""
        has_news = False
        with self._timed():
            for each in self._unit_run.runs:
                is_new = each.attempts.log.has_unexplained
                each.investigate(deadline)
                # The crashes are explained now, so a run that goes on may look for other faults.
                each.forgive_crashes()
                if is_new and self._options.on_findings:
                    self._options.on_findings(each)
                has_news |= is_new
        self.is_finished = not self._streams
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

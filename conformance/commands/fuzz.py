"""Explores until the time is up, giving each operator and dtype its turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice, takewhile
from random import SystemRandom
from time import monotonic
from typing import Any

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.commands.corpus import Corpus
from convspec.conformance.files import make_folder
from convspec.conformance.generation.search import explored
from convspec.conformance.report.model import Report
from convspec.conformance.runs.backend_run import Tally
from convspec.conformance.runs.jobs import Progress, Task, no_progress, run_tasks
from convspec.conformance.runs.run import Lineup, Unit
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.timing.comparing import add_timings

_TURNS = 3
_LONGEST_TURN = 2.0
# A failure that is found as the time runs out is still shrunk for this many seconds.
_SHORTEST_LOOK = 1.0
_PLANNED_PER_BATCH = 20
_EXPLORED_PER_BATCH = 40
_BATCHES_PER_STRICT_RUN = 10
_NO_LIMIT = 10**9

Checkpoint = Callable[[Report], None]
"""Given the report so far whenever there is a new finding."""


def fuzz(*backends: PathLike, time: str | float = "10m", progress: Progress = no_progress, **options: Any) -> Report:
    """Explores as `convspec fuzz` does, and returns the report. It takes `database` and the options of `check`."""
    return run_fuzz(Settings.from_python(backends, {"time": time, **options}), progress)


def run_fuzz(settings: Settings, progress: Progress = no_progress, checkpoint: Checkpoint | None = None) -> Report:
    deadline = monotonic() + settings.time
    defaults = {"seed": SystemRandom().randrange(10**6), "cases": _NO_LIMIT}
    settings = settings.model_copy(update={key: value for key, value in defaults.items() if not settings.is_given(key)})
    lineup, jobs = Lineup(settings), settings.jobs
    make_folder(settings.database)

    def plan(units: list[Unit]) -> list[Task]:
        # With more jobs than units, those that share a unit take different seeds.
        groups = [units[job % len(units) :: jobs] for job in range(jobs)] if units else []
        saver = checkpoint if jobs == 1 else None
        return [partial(_fuzz_units, group, job // len(units), deadline, saver) for job, group in enumerate(groups)]

    report = run_tasks(lineup, plan, progress, "fuzz")
    if settings.bench:
        add_timings(report, lineup, progress)
    return report


class _Explorer:
    """One unit's search, which can pause after any case."""

    def __init__(self, lineup: Lineup, unit: Unit, seed_offset: int) -> None:
        self.unit, self.round = unit, lineup.open(unit)
        self.round.seed += seed_offset * _NO_LIMIT
        self.round.is_complete = True
        for tally in self.round.tallies:
            tally.is_open_ended = True
        self.corpora = {tally: Corpus(lineup.settings.database, tally) for tally in self.round.tallies}
        self._strictly_checked: set[Domain] = set()
        self._searches = {domain: self._search(domain) for domain in self.round.owners}

    @property
    def is_finished(self) -> bool:
        return not self._searches

    def _search(self, domain: Domain) -> Iterator[None]:
        """Planned cases come between Hypothesis's, for their sequences of calls and their aim at boundaries."""
        current, plan = self.round, self.round.plan(domain)
        for batch in count():
            yield from self._run(domain, islice(plan, _PLANNED_PER_BATCH))
            if batch % _BATCHES_PER_STRICT_RUN == 0:
                yield from current.run_strict(domain, current.seed + batch)
                self._strictly_checked.add(domain)
            if not self._wanting_cases(domain):
                return
            yield from self._run(domain, explored(domain, f"{current.seed}/{self.unit}/{batch}", _EXPLORED_PER_BATCH))

    def _wanting_cases(self, domain: Domain) -> list[Tally]:
        return [tally for tally in self.round.owners[domain] if tally.progress < 1]

    def _run(self, domain: Domain, recipes: Iterable[Recipe | None]) -> Iterator[None]:
        for recipe in takewhile(lambda _: self._wanting_cases(domain), recipes):
            self.round.run_case(recipe, self._wanting_cases(domain))
            yield

    def add_to(self, report: Report) -> None:
        self.round.add_to(report)
        if self.round.is_strict and self.round.owners.keys() - self._strictly_checked:
            for result in (result for result in report.results if (result.op, result.dtype) == self.unit):
                result.not_exercised.append("some of the strict cases: the time ran out first")
                result.left_out.append(("limits", "some of the strict cases"))

    def take_turn(self, seconds: float) -> None:
        start, searches = monotonic(), list(self._searches.items())
        for number, (domain, search) in enumerate(searches, 1):
            for _ in search:
                is_late = monotonic() > start + seconds * number / len(searches)
                if is_late or not all(tally.is_healthy for tally in self.round.owners[domain]):
                    break
            else:
                del self._searches[domain]
        self.round.seconds += monotonic() - start

    def investigate(self, deadline: float) -> bool:
        """Returns whether there was anything new."""
        news = [tally for tally in self.round.tallies if tally.findings.has_news]
        for tally in news:
            tally.findings.investigate(tally.evidence.judged, deadline)
            self.corpora[tally].keep_shrunk(tally.findings.report())
        for tally in self.round.tallies:
            tally.forgive_crashes()
        return bool(news)


def _fuzz_units(
    units: Sequence[Unit],
    seed_offset: int,
    deadline: float,
    checkpoint: Checkpoint | None,
    lineup: Lineup,
    report: Report,
    progress: Progress,
) -> None:
    explorers, total = [_Explorer(lineup, unit, seed_offset) for unit in units], lineup.settings.time

    def follow_up(explorer: _Explorer, others: int) -> None:
        # One broken operator may not use up the time of all.
        seconds = max((deadline - monotonic()) / min(others + 1, 4), _SHORTEST_LOOK)
        if explorer.investigate(monotonic() + seconds) and checkpoint:
            so_far = report.model_copy(deep=True, update={"interrupted": True})
            for each in explorers:
                each.add_to(so_far)
            checkpoint(so_far)

    try:
        for explorer in explorers:
            for corpus in explorer.corpora.values():
                corpus.retry()
        for turns_left in (max(_TURNS - lap, 1) for lap in count()):
            active = [explorer for explorer in explorers if not explorer.is_finished]
            for number, explorer in enumerate(active):
                if (left := deadline - monotonic()) > 0:
                    progress(str(explorer.unit), 1 - left / total)
                    explorer.take_turn(min(left / (turns_left * len(active) - number), _LONGEST_TURN))
                follow_up(explorer, len(active) - 1)
            if not active or monotonic() > deadline:
                break
    finally:
        for explorer in explorers:
            explorer.add_to(report)

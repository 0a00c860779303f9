"""`fuzz`: explores until the time is up, giving each operator and dtype its turn."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice, takewhile
from random import SystemRandom
from time import monotonic

from convspec.conformance import defaults
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.commands.corpus import Corpus
from convspec.conformance.files import make_folder
from convspec.conformance.fuzzing.search import Search
from convspec.conformance.report.model import Report
from convspec.conformance.runs.backend_run import BackendRun
from convspec.conformance.runs.jobs import Task
from convspec.conformance.runs.loop import (
    Deliver,
    LoopOptions,
    Progress,
    Stream,
    no_progress,
    run_units,
)
from convspec.conformance.runs.run import Run, Unit
from convspec.conformance.runs.tasks import run_tasks
from convspec.conformance.runs.unit_run import UnitRun
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.timing.comparing import with_timings
from convspec.conformance.triage.budget import MayGoOn

# Planned cases come between Hypothesis's rounds. They make up about half, as they alone have the
# sizes of real layers. A few come before the strict cases, to show that the backend works.
_PLANNED_BEFORE_STRICT = 20
_PLANNED_AFTER_STRICT = 100
# Strict cases vary little with the seed, so they are run again only now and then.
_ROUNDS_PER_STRICT_RUN = 5
# More cases than any run gets through, and so also the distance between the seeds of two jobs.
_NO_LIMIT = 10**9
# A random seed is short enough to type.
_RANDOM_SEEDS = 10**6


def fuzz(
    *backends: PathLike,
    time: str | float = defaults.FUZZ_TIME,
    progress: Progress = no_progress,
    **options: object,
) -> Report:
    """Explores as `convspec fuzz` does. It takes `database` and the options of `check`."""
    return run_fuzz(Settings.from_python(backends, {"time": time, **options}), progress)


def run_fuzz(
    settings: Settings, progress: Progress = no_progress, checkpoint: Deliver | None = None
) -> Report:
    """`checkpoint` is given the report so far whenever there is a new finding."""
    deadline = monotonic() + settings.time
    settings = settings.with_defaults(seed=SystemRandom().randrange(_RANDOM_SEEDS), cases=_NO_LIMIT)
    run = Run.of("fuzz", settings)
    make_folder(settings.database)

    def one_task_for_each_job(units: list[Unit]) -> Iterator[Task]:
        for job in range(settings.jobs if units else 0):
            # With more jobs than units, those that share a unit take different seeds.
            repeat, first = divmod(job, len(units))
            seed = settings.seed + repeat * _NO_LIMIT
            # One job's report is not the whole run's.
            saver = checkpoint if settings.jobs == 1 else None
            yield partial(_fuzz_units, units[first :: settings.jobs], seed, deadline, saver)

    report = run_tasks(run, lambda units: list(one_task_for_each_job(units)), progress)
    return with_timings(report, run, progress) if settings.bench else report


def _fuzz_units(
    units: Sequence[Unit],
    seed: int,
    deadline: float,
    checkpoint: Deliver | None,
    run: Run,
    progress: Progress,
    deliver: Deliver,
) -> None:
    corpus = Corpus(run.settings.database)
    options = LoopOptions(
        schedule=partial(_schedule, corpus),
        seed=seed,
        deadline=deadline,
        on_news=corpus.keep_as_found,
        on_findings=corpus.keep_shrunk,
        checkpoint=checkpoint,
    )
    run_units(units, options, run, progress, deliver)


def _schedule(corpus: Corpus, unit_run: UnitRun, has_the_turn: MayGoOn) -> list[Stream]:
    # The stored cases are run at once, so that they are even if the unit never gets a turn.
    for each in unit_run.runs:
        corpus.retry(each)
    return [
        Stream(_explore(unit_run, domain, has_the_turn), owners)
        for domain, owners in unit_run.owners.items()
    ]


def _explore(unit_run: UnitRun, domain: Domain, has_the_turn: MayGoOn) -> Iterator[None]:
    plan = unit_run.planned(domain)
    search = Search(domain, f"{unit_run.seed}/{unit_run.unit}")

    def wanting() -> list[BackendRun]:
        return [owner for owner in unit_run.owners[domain] if owner.progress < 1]

    def may_go_on() -> bool:
        return has_the_turn() and bool(wanting())

    def run_case(recipe: Recipe | None) -> float:
        outcomes = unit_run.run_case(recipe, wanting())
        return max((outcome.worst_error.of_bound for outcome in outcomes), default=0.0)

    def run_planned(cases: int) -> Iterator[None]:
        for recipe in takewhile(lambda _: wanting(), islice(plan, cases)):
            run_case(recipe)
            yield

    for number in count():
        yield from run_planned(_PLANNED_BEFORE_STRICT)
        if number % _ROUNDS_PER_STRICT_RUN == 0:
            yield from unit_run.run_strict_cases(domain, unit_run.seed + number)
        yield from run_planned(_PLANNED_AFTER_STRICT)
        while wanting() and not search.run_round(run_case, may_go_on):
            yield
        if not wanting():
            return

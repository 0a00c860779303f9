"""The steps of a check, which `bench` and pytest run too: planned cases, strict cases and laws."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from random import Random

from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import smallest_call
from convspec.conformance.generation.random_cases import small_recipe
from convspec.conformance.judging.requests import request_for
from convspec.conformance.runs.backend_run import BackendRun
from convspec.conformance.runs.huge import run_huge_cases
from convspec.conformance.runs.laws import check_laws
from convspec.conformance.runs.loop import Deliver, LoopOptions, Progress, Stream, run_units
from convspec.conformance.runs.run import Run, Unit
from convspec.conformance.runs.unit_run import UnitRun
from convspec.conformance.triage.budget import MayGoOn
from convspec.spec.numerics.precision import PRECISIONS

# What is kept from a narrower type shows best. bfloat16 comes last, as it is slow to import.
_NARROWEST_FIRST = ("float16", "tf32", "float32", "float64", "bfloat16")


def check_unit(unit: Unit, run: Run, progress: Progress, deliver: Deliver) -> None:
    run_units([unit], LoopOptions(_schedule, run.settings.seed), run, progress, deliver)


def _schedule(unit_run: UnitRun, has_the_turn: MayGoOn) -> list[Stream]:
    return [Stream(_steps(unit_run))]


def _steps(unit_run: UnitRun) -> Iterator[None]:
    for each in unit_run.runs:
        _start_afresh(each)
    for domain, owners in unit_run.owners.items():
        with closing(unit_run.planned(domain, may_look_ahead=True)) as recipes:
            while _run_next_case(unit_run, recipes, owners):
                yield
        yield from unit_run.run_strict_cases(domain, unit_run.seed)
    for each in unit_run.runs:
        if each.status != "unsupported":
            check_laws(each, unit_run.seed)
            _run_after_another_dtype(each, unit_run.seed)
        if unit_run.with_huge_cases and each.status in ("pass", "known"):
            yield from run_huge_cases(each, unit_run.seed)


def _run_next_case(
    unit_run: UnitRun, recipes: Iterator[Recipe | None], owners: Sequence[BackendRun]
) -> bool:
    """A planned one, or else one that was put off as slow. Returns whether there was any."""
    if wanting := [owner for owner in owners if owner.wants_cases()]:
        unit_run.run_case(next(recipes), wanting)
        return True
    for owner in owners:
        if recipe := owner.take_postponed():
            unit_run.run_case(recipe, [owner], was_postponed=True)
            return True
    return False


def _start_afresh(run: BackendRun) -> None:
    """A unit then goes as it would in a run of its own."""
    call = smallest_call(run.domain)
    case = Recipe(call).build(run.precision) if call else None
    run.runner.worker.reset(request_for(run.runner.backend, case) if case else None)


def _run_after_another_dtype(run: BackendRun, seed: int) -> None:
    """A cache that is keyed on shapes alone shows only when one process sees them in two dtypes."""
    op, dtype = run.unit
    declared = run.runner.backend.description.dtypes
    others = [other for other in _NARROWEST_FIRST if other != dtype and other in declared]
    recipe = small_recipe(run.domain, Random(f"{seed}/{op}/{dtype}/dtypes")) if others else None
    if not (recipe and run.may_go_on()):
        return
    recipe = replace(recipe, values="dense", layouts={})
    timeout = run.attempts.times.hang_timeout()
    if run.runner.run_blind(recipe.build(PRECISIONS[others[0]]), timeout).failures:
        # That is the other dtype's failure, and its own run reports it.
        run.runner.worker.stop()
    run.attempt(recipe, recipe.build(run.precision))

"""Runs the cases of `--huge`, as far as memory and time allow, and says which it could not."""

from collections.abc import Iterator

from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import describe_shapes
from convspec.conformance.generation.huge import bytes_needed, huge_recipes
from convspec.conformance.judging.outcome import TOO_SLOW
from convspec.conformance.runs.backend_run import BackendRun
from convspec.conformance.worker.memory import available_memory

# Billions of elements take a CPU minutes, so a call gets this many timeouts.
_TIMEOUTS = 10
_GIGABYTE = 10**9


def run_huge_cases(run: BackendRun, seed: int) -> Iterator[None]:
    """It pauses after each. They come on top of the budget."""
    recipes = list(huge_recipes(run.domain, seed))
    if not recipes:
        run.counts.add_huge("no batch or channels can grow so far, by the spec and SUPPORTS")
    for recipe in recipes:
        # A fresh process gives back what the last case held.
        run.runner.worker.stop()
        run.counts.add_huge(_why_not_judged(run, recipe))
        yield
    run.runner.worker.stop()


def _why_not_judged(run: BackendRun, recipe: Recipe) -> str | None:
    backend = run.runner.backend
    shapes = describe_shapes(recipe.call)
    available = available_memory()

    def shortage(with_gradients: bool) -> str | None:
        needed = bytes_needed(recipe.call, run.precision, with_gradients)
        # A device says for itself when it is full, but the host could start to swap.
        if needed <= available or (with_gradients and backend.description.device != "cpu"):
            return None
        return f"{needed / _GIGABYTE:.0f} GB are needed and {available / _GIGABYTE:.0f} are free"

    if reason := shortage(with_gradients=False):
        return f"{reason}, for {shapes}"
    has_gradients = backend.may_have_gradients(run.unit.op) and run.counts.has_gradients
    no_room_for_gradients = shortage(with_gradients=True) if has_gradients else None
    case = recipe.build(run.precision)
    timeout = _TIMEOUTS * run.runner.worker.timeout
    outcome = run.runner.run(case, timeout, has_gradients and not no_room_for_gradients)
    if outcome.has_failure("timeout"):
        return f"{TOO_SLOW}, for {shapes}"
    run.attempts.record(recipe, case, outcome, ())
    if outcome.declined is not None:
        return f"declined, for {shapes}"
    if not (outcome.compared or outcome.failures):
        return f"the kernel ran {outcome.limit}, for {shapes}"
    if reason := no_room_for_gradients or outcome.limit:
        run.counts.add_huge(f"gradients: {reason}, for {shapes}")
    return None

"""Cases for fuzzing: Hypothesis makes the choices, and sizes leave the planned ladder."""

from random import Random

import hypothesis
from hypothesis import strategies as st

from convspec.conformance.cases.case import GRAD
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import declared, is_extent, slots
from convspec.conformance.generation.builder import Draft
from convspec.conformance.generation.covering import at_random
from convspec.conformance.generation.factors import domain_factors
from convspec.spec.evaluation.evaluation import count_terms
from convspec.spec.numerics.precision import PRECISIONS

# In units of `cost`.
_BUDGETS = (3_000, 10_000, 30_000, 60_000)
_CEILING = 100_000
_MOST_TERMS = 3_000_000
# Libraries unroll a kernel's taps, and take minutes over thousands of them.
_BITS = {"kernel": 8, "attribute": 6, "extent": 14}


def _strange(domain: Domain, rng: Random) -> Recipe | None:
    """An ordinary case in which up to three integers take any value, each order of magnitude as often."""
    operator = domain.operator
    draft = Draft(domain, at_random(domain_factors(domain), rng), rng)
    free = [slot for slot in slots(operator) if slot[0] in (*operator.spec.dimensions, *domain.keywords)]
    for _ in range(rng.randint(0, 3)):
        slot = rng.choice(free)
        kind = "kernel" if declared(operator, slot[0]).role == "kernel" else "extent"
        low = 2 ** rng.randrange(_BITS[kind if is_extent(operator, slot[0]) else "attribute"])
        draft.keep(slot, low + rng.randrange(low))
    budget = rng.choice(_BUDGETS)
    return draft.finish(budget, min(4 * budget, _CEILING))


def explored(domain: Domain, seed: str, count: int) -> list[Recipe | None]:
    """Only drawn here. Running them is the caller's job, so that a failure does not end the search."""
    recipes: list[Recipe | None] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.randoms(note_method_calls=False, use_true_random=False))
    def draw(choices: Random) -> None:
        recipes.append(_strange(domain, choices))

    draw()
    # The first is always the simplest case.
    return [recipe for recipe in recipes[1:] if recipe is None or _fits_in_memory(recipe)]


def _fits_in_memory(recipe: Recipe) -> bool:
    """`cost` does not see a formula's inner loops, and in strange proportions those can be most of the work."""
    if cost(recipe.call) < _BUDGETS[0]:
        return True
    case = recipe.build(PRECISIONS["float32"])
    return case.call.scratch <= _CEILING and count_terms(case.call, case.inputs, case.tensors[GRAD]) <= _MOST_TERMS

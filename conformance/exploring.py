"""Cases for fuzzing: Hypothesis makes the choices, and sizes leave the planned ladder."""

from random import Random

import hypothesis
from hypothesis import strategies as st

from convspec.conformance.covering import at_random
from convspec.conformance.data import Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.drafting import Draft
from convspec.conformance.factors import domain_factors
from convspec.conformance.solver import declared, is_extent, slots

# In units of `cost`.
_BUDGETS = (3_000, 10_000, 30_000, 60_000)
_CEILING = 100_000
"""Judging a sampler takes up to 4 kB for each unit."""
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
    return recipes[1:]

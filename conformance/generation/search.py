"""Hypothesis's search for failing cases, steered by what the earlier cases showed."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean

import hypothesis

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.coverage.novelty import Novelty
from convspec.conformance.generation.strategies import fits_in_memory, strange_recipes

RunCase = Callable[[Recipe | None], float]
"""Runs a case, and returns the worst error over its bound among the results that passed."""

import os

_EXAMPLES = int(os.environ.get("EX", 100))
_MODE = os.environ.get("MODE", "en")
_SCREEN = float(os.environ.get("SCREEN", 0))


class _Stop(BaseException):
    """Ends a round. Hypothesis would take an Exception for a failing test, and run it again."""


class Search:
    def __init__(self, domain: Domain, seed: str) -> None:
        self._domain = domain
        self._seed = seed
        self._rounds = 0
        self._novelty = Novelty()
        self._recent: deque[float] = deque(maxlen=50)

    def note(self, recipe: Recipe) -> None:
        self._novelty.add(recipe)

    def run_round(self, run_case: RunCase, may_go_on: Callable[[], bool]) -> None:
        self._rounds += 1
        seed = f"{self._seed}/{self._rounds}"
        scores: dict[str, tuple[float, float]] = {}

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=_EXAMPLES,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.target],
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(strange_recipes(self._domain, seed))
        def explore(recipe: Recipe | None) -> None:
            if not may_go_on():
                raise _Stop
            if recipe is None:
                return
            novelty = self._novelty.of(recipe)
            self._recent.append(novelty)
            error = 0.0
            if novelty > _SCREEN * fmean(self._recent) and fits_in_memory(recipe):
                self._novelty.add(recipe)
                error = run_case(recipe)
            if "e" in _MODE:
                hypothesis.target(error, label="error over bound")
            if "n" in _MODE:
                hypothesis.target(novelty, label="new coverage")

        with suppress(_Stop):
            explore()

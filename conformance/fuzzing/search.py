"""Hypothesis's search for failing cases, steered by what the earlier cases showed.

Hypothesis proposes points, and is told two scores for each. It spends the second half of a round
climbing them, one coordinate at a time:

- The error over its bound. A kernel that only just passes is likely to fail nearby.
- The new coverage, as novelty.py measures it.

A point that adds little coverage is not run, unless it lies beside the largest error so far.

Hypothesis cannot pause. A round that is cut short starts again with the same seed, and is told the
scores that it had, so the cases do not depend on when the cuts fall.
"""

from collections import deque
from collections.abc import Callable
from random import Random

import hypothesis

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.fuzzing.novelty import Novelty
from convspec.conformance.fuzzing.search_space import Point, SearchSpace

# About two seconds on a quick backend, which is the longest turn that a unit gets.
_POINTS_PER_ROUND = 200
# A point is run if it is at least this novel, as a share of the best of the latest few. Asking for
# more favours rare and costly levels, and finds less in the same time.
_LEAST_NOVELTY = 0.4
_LATEST_POINTS = 30
# An error counts as a new record if it is this many times the last one. Its point then gets so many
# of its neighbours run, which differ from it in up to so many coordinates.
_RECORD_FACTOR = 1.1
_NEIGHBOURS_PER_RECORD = 10
_NEIGHBOUR_DISTANCE = 2

_Scores = dict[str, float]
RunCase = Callable[[Recipe], float]
"""Runs a case, and returns the worst error over its bound among the results that passed."""


class _Stop(BaseException):
    """Hypothesis would take an Exception for a failing test, and run that again."""


class Search:
    def __init__(self, domain: Domain, seed: str) -> None:
        self._space = SearchSpace(domain)
        self._rng = Random(seed)
        self._novelty = Novelty()
        self._latest_novelties: deque[float] = deque(maxlen=_LATEST_POINTS)
        self._record_error = 0.0
        self._record_point: Point | None = None
        self._neighbours_left = 0
        self._round_seed = self._rng.randrange(2**32)
        self._round_scores: list[_Scores] = []

    def run_round(self, run_case: RunCase, may_go_on: Callable[[], bool]) -> bool:
        """Goes on with the current round, and returns whether it is complete.

        A failing case does not end it. Keeping failures is the job of `run_case`.
        """
        earlier_scores = deque(self._round_scores)
        errors: list[Exception] = []

        def scores_of(point: Point) -> _Scores:
            if earlier_scores:
                return earlier_scores.popleft()
            if not may_go_on():
                raise _Stop
            try:
                self._round_scores.append(self._visit(point, run_case))
            except Exception as error:
                errors.append(error)
                raise _Stop from None
            return self._round_scores[-1]

        @hypothesis.seed(self._round_seed)
        @hypothesis.settings(
            max_examples=_POINTS_PER_ROUND,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.target],
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(self._space.points())
        def explore(point: Point) -> None:
            for label, score in scores_of(point).items():
                hypothesis.target(score, label=label)

        try:
            explore()
        except _Stop:
            if errors:
                raise errors[0] from None
            return False
        self._round_seed = self._rng.randrange(2**32)
        self._round_scores = []
        return True

    def _visit(self, point: Point, run_case: RunCase) -> _Scores:
        novelty = self._novelty.of(point.coordinates)
        scores = {"new coverage": novelty}
        self._latest_novelties.append(novelty)
        if novelty < _LEAST_NOVELTY * max(self._latest_novelties):
            if not (self._neighbours_left and self._is_beside_the_record(point)):
                return scores
            self._neighbours_left -= 1
        self._novelty.add(point.coordinates)
        recipe = self._space.recipe(point, self._rng)
        if recipe is None:
            return scores
        error = run_case(recipe)
        if error > _RECORD_FACTOR * self._record_error:
            self._record_error = error
            self._record_point = point
            self._neighbours_left = _NEIGHBOURS_PER_RECORD
        return scores | {"error over bound": error}

    def _is_beside_the_record(self, point: Point) -> bool:
        assert self._record_point is not None
        pairs = zip(point.coordinates, self._record_point.coordinates)
        return sum(ours != theirs for ours, theirs in pairs) <= _NEIGHBOUR_DISTANCE

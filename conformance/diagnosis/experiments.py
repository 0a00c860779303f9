"""Chooses the calls that would best tell a fitted condition from its rivals.

A rival fits the evidence as well: it has another clause in place of one, or a clause more, or one
less. Thousands of calls in and beside the condition are drawn, and those are run on which the most
rivals disagree with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convspec.backends.layouts import Difference
from convspec.conformance.call_tables.clauses import Clause, Clauses
from convspec.conformance.call_tables.mutation import lowered, mutated
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.call_tables.work import WORK_PER_STEP, tiled_work_of
from convspec.conformance.diagnosis.fitting import Choice, Evidence
from convspec.spec.numerics.precision import Array

_WALKERS = 300
_STEPS = 9
# Of the steps, one in so many lowers a size, or the walkers would all gather at the limit of work.
_LOWERING_EVERY = 3
# Half of the walkers take one step in so many whether or not it leaves the condition.
_STRAYING_EVERY = 4
# Past the likeliest few hundred, rivals would not change what is chosen.
_MOST_RIVALS = 400
# A clause has earned its place once so many calls have passed that break it alone.
_PASSES_PER_CLAUSE = 4
# A call is not worth running if the rivals that it tests are together less likely than this,
# where the plainest clause is 1.
_LEAST_DOUBT = 0.02
# Odds are held as whole numbers up to this, so that every machine sums them alike.
_CERTAIN = 1024


@dataclass(frozen=True)
class Neighbourhood:
    """The calls that experiments may make."""

    most_work: float
    real_layouts: Sequence[Difference]
    avoided: Sequence[str]
    """The conditions of other faults."""

    def around(
        self, starts: CallTable, clauses: Sequence[Clause], rng: np.random.Generator
    ) -> CallTable:
        """Calls on random walks that stay within the clauses, and the steps that would leave."""
        condition = Clauses(clauses)
        walkers = starts[rng.integers(len(starts), size=_WALKERS)]
        seen = walkers[:0]
        work = tiled_work_of(walkers)
        strays_at = rng.integers(-_STRAYING_EVERY, _STRAYING_EVERY, _WALKERS)
        for step in range(_STEPS):
            is_lowering = step % _LOWERING_EVERY == _LOWERING_EVERY - 1
            changed = (lowered if is_lowering else mutated)(walkers, rng)
            changed = walkers.replaced(changed, changed.is_valid & changed.has_output)
            changed = changed.with_real_layouts(self.real_layouts)
            new_work = tiled_work_of(changed)
            is_allowed = changed.is_valid & (new_work <= self.most_work)
            for other in self.avoided:
                is_allowed &= ~changed.holds(other)
            seen += changed[is_allowed]
            # A walker may stray for a step, or a condition that is too narrow would never show it.
            is_inside = condition.all_hold(changed)
            is_taken = (is_inside | (step % _STRAYING_EVERY == strays_at)) & (
                is_allowed | (new_work < work)
            )
            walkers = walkers.replaced(changed, is_taken)
            work = np.where(is_taken, new_work, work)
        return seen


def unseen(pool: CallTable, seen: CallTable) -> CallTable:
    """Its distinct calls that have not been made yet."""
    known = set(map(bytes, seen.cells))
    rows = {key: row for row, key in enumerate(map(bytes, pool.cells)) if key not in known}
    return pool[np.array(list(rows.values()), int)]


def most_telling(pool: CallTable, evidence: Evidence, choice: Choice, count: int) -> CallTable:
    """Fewer than `count` once there is little doubt left."""
    own = Clauses(evidence.clauses(choice)).truth(pool)
    inside = own.all(axis=0)
    rivals = _rivals(evidence, choice)
    numbers = np.unique(np.concatenate([each for each, _ in rivals]))
    truth = evidence.candidates.only(numbers).truth(pool)
    disagreements = []
    weights = []
    for place, (each, chances) in enumerate(rivals):
        rest = own[np.arange(len(choice)) != place].all(axis=0)
        disagreements.append((truth[numbers.searchsorted(each)] & rest) != inside)
        weights.append(chances)
        if place < len(choice):
            without = (*choice[:place], *choice[place + 1 :])
            passes = evidence.inside(without)[1] - evidence.inside(choice)[1]
            disagreements.append((rest & ~inside)[None])
            weights.append(np.array([float(passes < _PASSES_PER_CLAUSE)]))

    disagrees = np.concatenate(disagreements).astype(np.float32)
    doubts = np.rint(_CERTAIN * np.concatenate(weights)).astype(np.float32)
    steps = 1 + tiled_work_of(pool) / WORK_PER_STEP
    rows: list[int] = []
    while len(rows) < min(count, len(pool)):
        gains = doubts @ disagrees
        gains[rows] = 0
        row = int((gains / np.sqrt(steps)).argmax())
        if gains[row] < _CERTAIN * _LEAST_DOUBT:
            break
        rows.append(row)
        doubts = doubts * (1 - disagrees[:, row])
    return pool[np.array(rows, int)]


def _rivals(evidence: Evidence, choice: Choice) -> list[tuple[Array, Array]]:
    """What could stand in place of each clause, and then what could be added, with the odds."""
    failing, passing = evidence.inside(choice)
    rivals = []
    for place in range(len(choice) + 1):
        rest = (*choice[:place], *choice[place + 1 :])
        their_failing, their_passing = evidence.inside_with_each(rest)
        lead = (their_failing - failing) - (their_passing - passing)
        odds = np.exp(evidence.costs.min(initial=np.inf) - evidence.costs + np.minimum(lead, 2))
        fitting = np.flatnonzero(lead >= 0)
        likeliest = fitting[np.argsort(-odds[fitting], kind="stable")[:_MOST_RIVALS]]
        rivals.append((likeliest, odds[likeliest]))
    return rivals


def at_random(
    pool: CallTable, clauses: Sequence[Clause], inside: int, outside: int, rng: np.random.Generator
) -> CallTable:
    """So many that meet the clauses, and for each clause so many that break it alone."""
    truth = Clauses(clauses).truth(pool)
    broken = (~truth).sum(axis=0)
    groups = [(broken == 0, inside), *(((broken == 1) & ~each, outside) for each in truth)]
    # The cheap ones are likelier, so that the costliest few do not use up the budget.
    order = np.argsort(rng.random(len(pool)) * (1 + tiled_work_of(pool) / WORK_PER_STEP) ** 0.5)
    return pool[np.concatenate([order[is_in[order]][:count] for is_in, count in groups])]

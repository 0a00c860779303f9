"""The loop of a diagnosis: fit a condition, run the calls that could disprove it, and fit again.

1. The evidence starts as the calls that have failed, the smallest first.
2. fitting.py finds the shortest condition that tells them from the calls that have passed.
3. experiments.py chooses calls on which that condition and its rivals disagree. They are run.
4. When no doubt is left, the condition is tested on random calls that it was not fitted to: some
   that meet it, and some that break each clause alone. If it gets them wrong, the loop goes on.

A condition that never passes its test gives way to one that is only necessary. A failing call
outside the condition is left to the caller, as the sign of another fault.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convspec.backends.layouts import Difference
from convspec.conformance.call_tables.clauses import Clause, Clauses
from convspec.conformance.call_tables.table import CallTable, Layouts
from convspec.conformance.call_tables.work import tiled_work_of
from convspec.conformance.cases.sizing import smallest_call
from convspec.conformance.diagnosis.experiments import (
    Neighbourhood,
    at_random,
    most_telling,
    unseen,
)
from convspec.conformance.diagnosis.fitting import EXACT, NECESSARY, Evidence, Prices
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array

Strength = Literal["exact", "necessary", "untested"]
Experiment = Callable[[Call, Layouts], bool | None]
"""Whether such a call fails in the same way. None if it says nothing."""

# An experiment may take this many times the work of the smallest failing case, or about 10 ms.
_MOST_GROWTH = 4
_NEGLIGIBLE_WORK = 300_000
_CALLS_PER_ROUND = 16
_MOST_ROUNDS = 30
# A test has so many calls inside the condition, and so many outside each clause.
_TESTED_INSIDE = 24
_TESTED_OUTSIDE = 6
_MOST_TESTS = 4
# Of the calls inside, this share may pass, as data can hide a fault. Of those that break a clause,
# this share may fail, as there may be a second fault.
_MOST_PASSING = 0.13
_MOST_FAILING = 0.5
# Nearly any fault needs a few elements to show in, so a clause that asks for no more is no cause.
_FEW = 4


@dataclass(frozen=True)
class Diagnosis:
    clauses: tuple[Clause, ...] = ()
    strength: Strength = "untested"
    """What fresh cases showed the clauses to be. With none, "exact" means that every call fails."""
    causes: frozenset[str] = frozenset()
    """The variables and layouts that the operator's smallest call would have to change."""

    @property
    def condition(self) -> str:
        return " and ".join(map(str, self.clauses))


def diagnose(
    failing: CallTable, avoided: Sequence[str], run: Experiment, may_go_on: Callable[[], bool]
) -> Diagnosis:
    """The first of the failing calls is the smallest. `avoided` are other faults' conditions."""
    search = _Search(failing, avoided, run, may_go_on)
    strength: Strength = "exact"
    clauses = search.tested_fit(EXACT)
    if clauses is None:
        strength = "necessary"
        clauses = search.tested_fit(NECESSARY)
    if clauses is None:
        return Diagnosis()
    return Diagnosis(tuple(clauses), strength, _causes(clauses, failing))


class _Search:
    def __init__(
        self,
        failing: CallTable,
        avoided: Sequence[str],
        run: Experiment,
        may_go_on: Callable[[], bool],
    ) -> None:
        self._evidence = Evidence(failing, np.ones(len(failing), bool))
        self._tried = failing
        self._run = run
        self._may_go_on = may_go_on
        # Seeded, so that the same failure always gets the same diagnosis.
        self._rng = np.random.default_rng(0)
        smallest = failing[:1]
        real_layouts: tuple[Difference, ...] = ("elements",)
        if (smallest.with_real_layouts().cells != smallest.cells).any():
            real_layouts += ("strides",)
        most_work = max(_MOST_GROWTH * tiled_work_of(smallest)[0], _NEGLIGIBLE_WORK)
        self._neighbourhood = Neighbourhood(most_work, real_layouts, avoided)
        self._pool = failing[:0]

    def tested_fit(self, prices: Prices) -> list[Clause] | None:
        """None if no condition passes its test."""
        clauses: list[Clause] = []
        tests = 0
        # Doubts about a condition that is only necessary never end, so it is tested at once.
        rounds = _MOST_ROUNDS if prices is EXACT else 0
        while tests < _MOST_TESTS:
            choice = self._evidence.best(prices, clauses)
            clauses = self._evidence.clauses(choice)
            pool = self._pool_around(clauses)
            telling = pool[:0]
            if rounds and len(pool) and self._may_go_on():
                rounds -= 1
                telling = most_telling(pool, self._evidence, choice, _CALLS_PER_ROUND)
            if len(telling) > 1:
                self._observe(telling, self._may_go_on)
                continue
            tests += 1
            if self._passes_a_test(clauses, pool, prices):
                return clauses
            if prices is EXACT and not self._may_go_on():
                break
        return None

    def _pool_around(self, clauses: Sequence[Clause]) -> CallTable:
        """The walks start from failing calls, and go on from where the last ones led."""
        condition = Clauses(clauses)
        failing = self._evidence.calls[self._evidence.fails]
        failing = failing[condition.all_hold(failing)]
        earlier = self._pool[condition.all_hold(self._pool)]
        earlier = earlier[self._rng.permutation(len(earlier))[: len(failing)]]
        smallest = failing[np.zeros(1 + len(failing) // 4, int)]
        self._pool = self._neighbourhood.around(smallest + failing + earlier, clauses, self._rng)
        return unseen(self._pool, self._tried)

    def _observe(self, calls: CallTable, may_go_on: Callable[[], bool]) -> tuple[CallTable, Array]:
        """The calls that said something, and whether each failed."""
        results = {row: self._run(*calls.call(row)) for row in range(len(calls)) if may_go_on()}
        rows = [row for row, fails in results.items() if fails is not None]
        observed = calls[np.array(rows, int)]
        fails = np.array([results[row] for row in rows], bool)
        self._tried += calls
        evidence = self._evidence
        self._evidence = Evidence(evidence.calls + observed, np.append(evidence.fails, fails))
        return observed, fails

    def _passes_a_test(self, clauses: Sequence[Clause], pool: CallTable, prices: Prices) -> bool:
        inside = _TESTED_INSIDE if prices is EXACT else 0
        outside = _TESTED_OUTSIDE if prices is EXACT else 3 * _TESTED_OUTSIDE
        calls = at_random(pool, clauses, inside, outside, self._rng)
        calls = calls[self._rng.permutation(len(calls))]
        calls, fails = self._observe(calls, lambda: True)
        truth = Clauses(clauses).truth(calls)
        is_inside = truth.all(axis=0)
        if prices is NECESSARY:
            return not fails.any() and bool(len(calls) or not clauses)
        if not is_inside.any() or 1 - fails[is_inside].mean() > _MOST_PASSING:
            return False
        if any(fails[~each].mean() > _MOST_FAILING for each in truth if not each.all()):
            return False
        # An error may have been luck, or the first sign of a better condition.
        is_flawless = bool((fails == is_inside).all())
        return (
            is_flawless or self._evidence.clauses(self._evidence.best(prices, clauses)) == clauses
        )


def _causes(clauses: Sequence[Clause], failing: CallTable) -> frozenset[str]:
    smallest = smallest_call(failing.domain)
    assert smallest is not None
    is_met = Clauses(clauses).truth(CallTable.of(failing.domain, [(smallest, {})]))[:, 0]
    causes: set[str] = set()
    for (subject, relation, number, _), holds in zip(clauses, is_met):
        is_weak = subject.kind in ("size", "product") and relation == ">" and number < _FEW
        if not (holds or is_weak):
            causes |= subject.names
    return frozenset(causes)

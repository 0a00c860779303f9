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
from itertools import count
from math import ceil
from typing import Literal

import numpy as np

from convspec.backends.layouts import Difference
from convspec.conformance.call_tables.clauses import Clause, Clauses
from convspec.conformance.call_tables.quantities import integers_of
from convspec.conformance.call_tables.table import CallTable, Layouts
from convspec.conformance.call_tables.work import tiled_work_of
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import smallest_call
from convspec.conformance.diagnosis.experiments import (
    Neighbourhood,
    at_random,
    most_telling,
    unseen,
)
from convspec.conformance.diagnosis.fitting import EXACT, NECESSARY, Evidence, Prices, fit
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array

Strength = Literal["exact", "necessary", "untested"]
Experiment = Callable[[Call, Layouts], bool | None]
"""Whether such a call fails in the same way. None if it says nothing."""

# An experiment may take this many times the work of the smallest failing case, or about 10 ms.
_MOST_GROWTH = 4
_NEGLIGIBLE_WORK = 300_000
# A usual fault takes about six rounds, after a first look at so many plain calls.
_FIRST_LOOK = 24
_CALLS_PER_ROUND = 16
_MOST_ROUNDS = 20
_MOST_ROUNDS_WITH_LUCK = 7
# After so many rounds in a row with no clear condition, the fault is taken to depend on luck.
_MOST_MUDDLED = 5
# A test has so many calls inside the condition, and so many outside each clause.
_TESTED_INSIDE = 24
_TESTED_OUTSIDE = 6
_MOST_TESTS = 4
# Of the calls inside, this share may pass, as data can hide a fault. Of those that break a clause,
# this share may fail, as there may be a second fault.
_MOST_PASSING = 0.13
_MOST_FAILING = 0.5
# A fault is said to need nothing only if this share of the calls says something. The rest may be
# the very ones that pass, with a result that is all zero.
_LEAST_TELLING = 0.6
# A condition that is only necessary needs so many failures among the calls inside. Outside each
# clause, as many calls are run as would bring so many failures at that rate.
_FEWEST_FAILING = 3
_EXPECTED_FAILURES = 5
# Pixels, or elements.
_FEW = 4


@dataclass(frozen=True)
class Diagnosis:
    clauses: tuple[Clause, ...] = ()
    strength: Strength = "untested"
    """What fresh calls showed the clauses to be. With none, "exact" is that nearly all fail."""
    causes: frozenset[str] = frozenset()
    """The variables and layouts that the operator's smallest call would have to change."""

    @property
    def condition(self) -> str:
        return " and ".join(map(str, self.clauses))


def diagnose(
    failing: CallTable,
    avoided: Sequence[str],
    run: Experiment,
    may_go_on: Callable[[], bool],
    needs_luck: bool = False,
) -> Diagnosis:
    """The first of the failing calls is the smallest. `avoided` are other faults' conditions.

    `needs_luck`: that call fails on some data only.
    """
    search = _Search(failing, avoided, run, may_go_on)
    search.look_around()
    if (clauses := search.exact_condition(needs_luck)) is not None:
        if all(_is_weak(clause, failing.domain) for clause in clauses):
            clauses = []
        return Diagnosis(tuple(clauses), "exact", _causes(clauses, failing))
    if clauses := search.necessary_condition():
        return Diagnosis(tuple(clauses), "necessary", _causes(clauses, failing))
    return Diagnosis()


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
        self._plainest = _plainest_call(failing.domain)

    def look_around(self) -> None:
        """Near the plainest call, or two common faults would look like one that needs nothing."""
        pool = unseen(self._neighbourhood.around(self._plainest, [], self._rng), self._tried)
        self._observe(at_random(pool, [], _FIRST_LOOK, 0, self._rng), self._may_go_on)

    def exact_condition(self, needs_luck: bool) -> list[Clause] | None:
        """None if no condition passes its test."""
        prices = EXACT._replace(upper_limit=NECESSARY.upper_limit) if needs_luck else EXACT
        # With luck in it, a longer search mostly finds accidents.
        most_rounds = _MOST_ROUNDS_WITH_LUCK if needs_luck else _MOST_ROUNDS
        most_tests = 1 if needs_luck else _MOST_TESTS
        clauses: list[Clause] = []
        tests = 0
        muddled = 0
        for round_ in count():
            fitted = fit(self._evidence, prices, clauses)
            clauses = fitted.clauses
            muddled = muddled + 1 if fitted.is_muddled else 0
            if muddled == _MOST_MUDDLED:
                break
            pool = self._pool_around(clauses)
            if fitted.second:
                pool = pool[~Clauses(fitted.second).all_hold(pool)]
            if round_ < most_rounds and len(pool) and self._may_go_on():
                telling = most_telling(pool, fitted.evidence, fitted.choice, _CALLS_PER_ROUND)
                if len(telling) > 1:
                    self._observe(telling, self._may_go_on)
                    continue
            if self._passes_a_test(clauses, pool, prices):
                return clauses
            tests += 1
            if tests == most_tests or not self._may_go_on():
                break
        return None

    def necessary_condition(self) -> list[Clause]:
        """The rarer the failures are inside it, the more calls have to pass outside."""
        proven: list[Clause] = []
        for _ in range(_MOST_TESTS):
            fitted = self._evidence.clauses(self._evidence.best(NECESSARY))
            clauses = [clause for clause in fitted if not _is_weak(clause, self._tried.domain)]
            if not clauses:
                return []
            pool = self._pool_around(clauses)
            _, fails = self._observe(at_random(pool, clauses, _TESTED_INSIDE, 0, self._rng))
            if fails.sum() < _FEWEST_FAILING:
                break
            outside = max(ceil(_EXPECTED_FAILURES / fails.mean()), _TESTED_OUTSIDE)
            calls, fails = self._observe(at_random(pool, clauses, 0, outside, self._rng))
            # A clause that too few calls broke alone has not been put to the test.
            is_broken = ~Clauses(clauses).truth(calls)
            holds_up = (is_broken.sum(axis=1) > outside // 2) & ~(is_broken & fails).any(axis=1)
            proven = [clause for clause, is_kept in zip(clauses, holds_up) if is_kept]
            if not fails.any():
                break
        failing = self._evidence.calls[self._evidence.fails]
        return [clause for clause in proven if Clauses([clause]).all_hold(failing).all()]

    def _pool_around(self, clauses: Sequence[Clause]) -> CallTable:
        """The walks start from failing calls, and go on from where the last ones led."""
        condition = Clauses(clauses)
        failing = self._evidence.calls[self._evidence.fails]
        failing = failing[condition.all_hold(failing)]
        earlier = self._pool[condition.all_hold(self._pool)]
        earlier = earlier[self._rng.permutation(len(earlier))[: len(failing)]]
        plain = failing[:1] + self._plainest[condition.all_hold(self._plainest)]
        smallest = plain[np.arange(2 + len(failing) // 2) % len(plain)]
        self._pool = self._neighbourhood.around(smallest + failing + earlier, clauses, self._rng)
        return unseen(self._pool, self._tried)

    def _observe(
        self, calls: CallTable, may_go_on: Callable[[], bool] = lambda: True
    ) -> tuple[CallTable, Array]:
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
        drawn = at_random(pool, clauses, _TESTED_INSIDE, _TESTED_OUTSIDE, self._rng)
        calls, fails = self._observe(drawn[self._rng.permutation(len(drawn))])
        if not clauses and len(calls) < _LEAST_TELLING * len(drawn):
            return False
        truth = Clauses(clauses).truth(calls)
        is_inside = truth.all(axis=0)
        if not is_inside.any() or 1 - fails[is_inside].mean() > _MOST_PASSING:
            return False
        if any(fails[~each].mean() > _MOST_FAILING for each in truth if not each.all()):
            return False
        # An error may have been luck, or the first sign of a better condition.
        is_flawless = bool((fails == is_inside).all())
        return is_flawless or fit(self._evidence, prices, clauses).clauses == clauses


def _plainest_call(domain: Domain) -> CallTable:
    call = smallest_call(domain)
    assert call is not None
    return CallTable.of(domain, [(call, {})])


def _causes(clauses: Sequence[Clause], failing: CallTable) -> frozenset[str]:
    is_met = Clauses(clauses).truth(_plainest_call(failing.domain))[:, 0]
    causes: set[str] = set()
    for clause, holds in zip(clauses, is_met):
        if not (holds or _is_weak(clause, failing.domain)):
            causes |= clause.subject.names
    return frozenset(causes)


def _is_weak(clause: Clause, domain: Domain) -> bool:
    """Nearly any fault needs a few pixels to show in, so asking for no more names no cause."""
    maps = {each.name for each in integers_of(domain) if each.axes and not each.is_setting}
    maps -= {each.name for each in domain.variables if each.role == "kernel"}
    is_about_maps = clause.subject.kind == "product" or clause.subject.names <= maps
    return is_about_maps and clause.relation == ">" and clause.number < _FEW

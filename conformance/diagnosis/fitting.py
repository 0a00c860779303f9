"""Fits a conjunction of clauses to calls that failed and calls that passed. A pure function.

The best condition is the one with the shortest description: a price for each clause, and one for
each call that it gets wrong. Neither kind of error is forbidden. A call may pass because its data
hid the fault, and one may fail because of a second fault.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convspec.conformance.call_tables.clauses import Clause, Clauses
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.diagnosis.candidates import candidate_clauses, cost_of
from convspec.spec.numerics.precision import Array

MOST_CLAUSES = 6
"""A longer condition would not be read, and is more likely an accident of the sample."""

# In nats. A clause has to rule out at least two passing calls to pay for itself.
_CLAUSE_COST = 4.0
_BEAM_WIDTH = 8
# Fewer failing calls than this could not pay for a condition of their own.
_FEWEST_FOR_A_FAULT = 3
_TURNS = 2
# Fitting a pair takes several times as long, and a longer first condition is seldom the right one.
_LONGEST_OF_A_PAIR = 4
_MOST_ERRORS = 0.2

Choice = tuple[int, ...]
"""The numbers of some candidate clauses."""


class Prices(NamedTuple):
    """Of each error, in nats."""

    failing_outside: float
    passing_inside: float
    upper_limit: float = 0
    """Of a clause that rules out large calls."""


EXACT = Prices(2.0, 3.0)
"""For a condition that is both necessary and sufficient. A failure outside it costs less, as that
may get a condition of its own."""
NECESSARY = Prices(1000.0, 1.2, upper_limit=1000.0)
"""For one that all failing calls meet, where it takes something else too, such as rare data. Large
calls have other data and wider bounds, so that they pass is no sign of a limit."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Every condition that is fitted holds for the first failing call."""

    calls: CallTable
    fails: Array

    @cached_property
    def candidates(self) -> Clauses:
        return candidate_clauses(self.calls[self.fails])

    @cached_property
    def costs(self) -> Array:
        return np.array([_CLAUSE_COST + cost_of(each) for each in self.candidates.clauses])

    @cached_property
    def _is_upper_limit(self) -> Array:
        return np.array([each.relation in ("<", "<=") for each in self.candidates.clauses])

    @cached_property
    def _truth(self) -> tuple[Array, Array]:
        """Of each candidate, as bits, for the failing calls and for the passing ones."""
        truth = self.candidates.truth(self.calls)
        return _packed(truth[:, self.fails]), _packed(truth[:, ~self.fails])

    def clauses(self, choice: Choice) -> list[Clause]:
        return [self.candidates.clauses[number] for number in choice]

    def without(self, clauses: Sequence[Clause]) -> "Evidence":
        """The failing calls that meet these clauses are left out."""
        is_kept = ~(self.fails & Clauses(clauses).all_hold(self.calls))
        return Evidence(self.calls[is_kept], self.fails[is_kept])

    def inside(self, choice: Choice) -> tuple[int, int]:
        """How many failing and passing calls meet these clauses."""
        if not choice:
            return int(self.fails.sum()), int((~self.fails).sum())
        failing, passing = self.inside_with_each(choice)
        return int(failing[choice[0]]), int(passing[choice[0]])

    def inside_with_each(self, choice: Choice) -> tuple[Array, Array]:
        """The same with one clause more, for each candidate."""
        failing, passing = (
            np.bitwise_count(bits & np.bitwise_and.reduce(bits[list(choice)])).sum(1, int)
            for bits in self._truth
        )
        return failing, passing

    def _lengths_with_each(self, choice: Choice, prices: Prices) -> Array:
        failing, passing = self.inside_with_each(choice)
        errors = prices.failing_outside * (self.fails.sum() - failing)
        errors = errors + prices.passing_inside * passing
        costs = self.costs + prices.upper_limit * self._is_upper_limit
        return np.asarray(errors + costs + costs[list(choice)].sum())

    def length(self, choice: Choice, prices: Prices) -> float:
        failing, passing = self.inside(choice)
        errors = prices.failing_outside * (self.fails.sum() - failing)
        costs = self.costs + prices.upper_limit * self._is_upper_limit
        return float(errors + prices.passing_inside * passing + costs[list(choice)].sum())

    def best(self, prices: Prices, earlier: Iterable[Clause] = ()) -> Choice:
        """By a beam search, whose results and an earlier fit are then improved clause by clause."""
        numbers = {clause: number for number, clause in enumerate(self.candidates.clauses)}
        starts: list[Choice] = [(), tuple(numbers[each] for each in earlier if each in numbers)]
        beam: list[Choice] = [()]
        for _ in range(MOST_CLAUSES if numbers else 0):
            lengths = {}
            for choice in beam:
                with_each = self._lengths_with_each(choice, prices)
                for number in np.argsort(with_each, kind="stable")[:_BEAM_WIDTH].tolist():
                    lengths[tuple(sorted({*choice, number}))] = with_each[number]
            beam = sorted(lengths, key=lengths.__getitem__)[:_BEAM_WIDTH]
            starts.append(beam[0])
        improved = (self._improved(choice, prices) for choice in dict.fromkeys(starts))
        return min(improved, key=lambda choice: self.length(choice, prices))

    def _improved(self, choice: Choice, prices: Prices) -> Choice:
        """Drops, swaps or adds a clause, or puts one in place of two, for as long as that helps."""
        while len(self.costs):
            rests = [
                tuple(each for each in choice if each not in (a, b))
                for a in choice
                for b in choice
                if a <= b
            ]
            rests += [choice] if len(choice) < MOST_CLAUSES else []
            swaps = [(*rest, int(self._lengths_with_each(rest, prices).argmin())) for rest in rests]
            better = min(
                [choice, *rests, *swaps], key=lambda each: round(self.length(each, prices), 6)
            )
            if better == choice:
                break
            choice = tuple(sorted(set(better)))
        return choice


class Fit(NamedTuple):
    evidence: Evidence
    """Without the failing calls that a second fault explains."""
    choice: Choice
    second: list[Clause]
    """That fault's condition, if there seems to be one."""

    @property
    def clauses(self) -> list[Clause]:
        return self.evidence.clauses(self.choice)

    @property
    def is_muddled(self) -> bool:
        """It takes nearly all the clauses allowed, or is wrong about many calls all the same."""
        failing, passing = self.evidence.inside(self.choice)
        errors = self.evidence.fails.sum() - failing + passing
        return len(self.choice) >= MOST_CLAUSES or bool(
            errors > _MOST_ERRORS * len(self.evidence.fails)
        )


def fit(evidence: Evidence, prices: Prices, earlier: Iterable[Clause]) -> Fit:
    """Fitted alone, a condition twists itself to take in a second fault's calls too.

    So if failing calls are left outside it, two conditions are fitted in turn, each to what the
    other leaves, and the shortest pair wins.
    """
    alone = Fit(evidence, evidence.best(prices, earlier), [])
    latest = alone.clauses
    pairs = []
    for _ in range(_TURNS if len(latest) <= _LONGEST_OF_A_PAIR else 0):
        rest = evidence.without(latest)
        if rest.fails.sum() < _FEWEST_FOR_A_FAULT:
            break
        other = rest.clauses(rest.best(prices))
        pairs.append((latest, other))
        latest = other
    if not pairs:
        return alone
    first_call = evidence.calls[:1]
    fits = {evidence.length(alone.choice, prices): alone}
    for pair in pairs:
        for own, second in (pair, pair[::-1]):
            if Clauses(own).all_hold(first_call) and not Clauses(second).all_hold(first_call):
                rest = evidence.without(second)
                choice = rest.best(prices, own)
                passing = (Clauses(second).all_hold(evidence.calls) & ~evidence.fails).sum()
                length = rest.length(choice, prices) + prices.passing_inside * passing
                length += sum(_CLAUSE_COST + cost_of(each) for each in second)
                fits.setdefault(length, Fit(rest, choice, second))
    return fits[min(fits)]


def _packed(truth: Array) -> Array:
    """In 64-bit words."""
    padded = np.pad(truth, [(0, 0), (0, -truth.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)

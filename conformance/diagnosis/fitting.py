"""Fits a conjunction of clauses to calls that failed and calls that passed. A pure function.

The best condition is the one with the shortest description: a price for each clause, and one for
each call that it gets wrong. Neither kind of error is forbidden. A call may pass because its data
hid the fault, and one may fail because of a second fault.
"""

from collections.abc import Iterable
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

Choice = tuple[int, ...]
"""The numbers of some candidate clauses."""


class Prices(NamedTuple):
    """Of each error, in nats."""

    failing_outside: float
    passing_inside: float


EXACT = Prices(3.0, 3.0)
"""For a condition that is both necessary and sufficient."""
NECESSARY = Prices(1000.0, 0.4)
"""For one that all failing calls meet, where it takes something else too, such as rare data."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The first call is the smallest that fails, and every condition holds for it."""

    calls: CallTable
    fails: Array

    @cached_property
    def candidates(self) -> Clauses:
        return candidate_clauses(self.calls[self.fails])

    @cached_property
    def costs(self) -> Array:
        return np.array([_CLAUSE_COST + cost_of(each) for each in self.candidates.clauses])

    @cached_property
    def _truth(self) -> tuple[Array, Array]:
        """Of each candidate, as bits, for the failing calls and for the passing ones."""
        truth = self.candidates.truth(self.calls)
        return _packed(truth[:, self.fails]), _packed(truth[:, ~self.fails])

    def clauses(self, choice: Choice) -> list[Clause]:
        return [self.candidates.clauses[number] for number in choice]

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
        return np.asarray(errors + self.costs + self.costs[list(choice)].sum())

    def _length(self, choice: Choice, prices: Prices) -> float:
        failing, passing = self.inside(choice)
        errors = prices.failing_outside * (self.fails.sum() - failing)
        return float(errors + prices.passing_inside * passing + self.costs[list(choice)].sum())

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
        return min(improved, key=lambda choice: self._length(choice, prices))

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
                [choice, *rests, *swaps], key=lambda each: round(self._length(each, prices), 6)
            )
            if better == choice:
                break
            choice = tuple(sorted(set(better)))
        return choice


def _packed(truth: Array) -> Array:
    """In 64-bit words."""
    padded = np.pad(truth, [(0, 0), (0, -truth.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)

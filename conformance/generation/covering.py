"""Selects a level of every factor for each case: at random, or so as to cover combinations."""

from collections.abc import Collection, Iterable, Sequence
from math import inf
from random import Random

import numpy as np

from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.factors import (
    MOST_GROWTH,
    Factors,
    Level,
    Selection,
    Variant,
    factors_of,
)
from convspec.spec.numerics.precision import Array

# A level gets one ticket for each quarter of its weight.
_TICKETS_PER_WEIGHT = 4
# A combination that has been met n times is needed 1 / (1 + 4n) as much as a new one.
_DISCOUNT_PER_MEETING = 4
# Needs are whole numbers up to this, so that every machine makes the same choice.
_FULL_NEED = 2**20
# Scores are raised by up to this share at random, so that seeds differ in more than their data.
_JITTER = 0.3


def allowed_levels(
    levels: Sequence[Level],
    chosen: Collection[Level],
    most_growth: int = MOST_GROWTH,
    most_unusual: float = inf,
) -> list[Level]:
    """`most_growth` limits each level, and `most_unusual` the whole case."""
    room = min(most_growth, MOST_GROWTH - sum(level.growth for level in chosen))
    may_be_unusual = sum(level.is_unusual for level in chosen) < most_unusual
    affordable = (level for level in levels if level.growth <= room)
    return [level for level in affordable if may_be_unusual or not level.is_unusual]


def tickets(levels: Iterable[Level]) -> list[Level]:
    """Each level as many times as its weight asks for, to be drawn from evenly."""
    return [
        level for level in levels for _ in range(round(_TICKETS_PER_WEIGHT * level.weight) or 1)
    ]


def random_selection(domain: Domain, rng: Random, most_growth: int = MOST_GROWTH) -> Selection:
    """With no regard to earlier cases."""
    chosen: dict[str, Level] = {}
    for name, levels in factors_of(domain).items():
        chosen[name] = rng.choice(tickets(allowed_levels(levels, chosen.values(), most_growth)))
    return Selection.of({name: rng.choice(level.variants) for name, level in chosen.items()})


class Covering:
    """A greedy covering array: pairs and triples of levels are met as evenly as can be."""

    def __init__(self, factors: Factors, rng: Random) -> None:
        self._factors = factors
        self._rng = rng
        levels = [level for group in factors.values() for level in group]
        self._columns = {level: column for column, level in enumerate(levels)}
        self._history = np.zeros((0, len(levels)))
        """A row for each case so far, with a 1 under each of its levels."""
        self._unused_variants: dict[Level, list[Variant]] = {}

    def select(self, most_growth: int, most_unusual: float = inf) -> Selection:
        chosen: dict[str, Level] = {}
        for name in self._rng.sample(list(self._factors), len(self._factors)):
            others = list(chosen.values())
            candidates = allowed_levels(self._factors[name], others, most_growth, most_unusual)
            chosen[name] = self._most_needed(candidates, others)
        row = np.zeros(len(self._columns))
        row[[self._columns[level] for level in chosen.values()]] = 1
        self._history = np.vstack([self._history, row])
        return Selection.of({name: self._next_variant(chosen[name]) for name in self._factors})

    def _cases_with(self, levels: Sequence[Level]) -> Array:
        return self._history[:, [self._columns[level] for level in levels]]

    def _most_needed(self, candidates: Sequence[Level], chosen: Sequence[Level]) -> Level:
        """What is missing comes first, and then all grow in proportion to their weights."""
        ours = self._cases_with(candidates)
        if chosen:
            theirs = self._cases_with(chosen)
            # How often each candidate has met each pair of chosen levels. A level paired with
            # itself counts the pairs.
            meetings = (ours.T[:, None] * theirs.T) @ theirs
        else:
            meetings = ours.sum(axis=0)[:, None, None]
        needs = _FULL_NEED // (_DISCOUNT_PER_MEETING * meetings.astype(np.int64) + 1)
        scores = [
            need * level.weight * (1 + _JITTER * self._rng.random())
            for need, level in zip(needs.sum(axis=(1, 2)).tolist(), candidates)
        ]
        return candidates[scores.index(max(scores))]

    def _next_variant(self, level: Level) -> Variant:
        """None comes twice before all have come once."""
        if not self._unused_variants.get(level):
            self._unused_variants[level] = self._rng.sample(level.variants, len(level.variants))
        return self._unused_variants[level].pop()


# Fast paths want plain arguments, and their faults show when just one or two things are not.
_PLAIN_SHARE = 0.4
_UNUSUAL_IN_A_PLAIN_CASE = [1, 1, 2, 2, 3]


class Selector:
    """Covers plain cases and free ones separately, so that neither crowds out the other."""

    def __init__(self, domain: Domain, rng: Random) -> None:
        self.domain = domain
        self.rng = rng
        self.plain = Covering(factors_of(domain), rng)
        self.free = Covering(factors_of(domain), rng)

    def select(self, most_growth: int = MOST_GROWTH) -> Selection:
        if self.rng.random() < _PLAIN_SHARE:
            return self.plain.select(most_growth, self.rng.choice(_UNUSUAL_IN_A_PLAIN_CASE))
        return self.free.select(most_growth)

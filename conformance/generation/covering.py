"""Picks a level of every factor for each case, so that pairs and triples of levels are met as evenly as can be."""

from collections.abc import Mapping
from random import Random
from typing import Any

import numpy as np

from convspec.conformance.generation.factors import MOST_GROWTH, Factors, Level

_ANY_NUMBER = 1000


def _allowed(levels: list[Level], chosen: Mapping[str, Level], most_unusual: int, most_growth: int) -> list[Level]:
    room = min(most_growth, MOST_GROWTH - sum(level.growth for level in chosen.values()))
    is_full = sum(level.is_unusual for level in chosen.values()) >= most_unusual
    return [level for level in levels if level.growth <= room and not (is_full and level.is_unusual)]


def at_random(factors: Factors, rng: Random, most_growth: int = MOST_GROWTH) -> dict[str, Any]:
    """A variant of each factor, with no regard to earlier cases."""
    chosen: dict[str, Level] = {}
    for name, levels in factors.items():
        allowed = _allowed(levels, chosen, _ANY_NUMBER, most_growth)
        chosen[name] = rng.choice([level for level in allowed for _ in range(round(4 * level.weight) or 1)])
    return {name: rng.choice(level.variants) for name, level in chosen.items()}


class Covering:
    def __init__(self, factors: Factors, rng: Random) -> None:
        self._factors, self._rng = factors, rng
        levels = [level for group in factors.values() for level in group]
        self._columns = {level: column for column, level in enumerate(levels)}
        self._history = np.zeros((0, len(levels)))
        """A row for each case so far, with a 1 under each of its levels."""
        self._decks: dict[Level, list[Any]] = {}

    def choose(self, most_unusual: int = _ANY_NUMBER, most_growth: int = MOST_GROWTH) -> dict[str, Any]:
        """A variant of each factor."""
        chosen: dict[str, Level] = {}
        for name in self._rng.sample(list(self._factors), len(self._factors)):
            candidates = _allowed(self._factors[name], chosen, most_unusual, most_growth)
            chosen[name] = self._most_needed(candidates, list(chosen.values()))
        row = np.zeros(len(self._columns))
        row[[self._columns[level] for level in chosen.values()]] = 1
        self._history = np.vstack([self._history, row])
        return {name: self._deal(chosen[name]) for name in self._factors}

    def _most_needed(self, candidates: list[Level], chosen: list[Level]) -> Level:
        """Weight over count, as seats are shared out: what is missing comes first, and then all grow in proportion."""
        ours, theirs = (self._history[:, [self._columns[level] for level in part]] for part in (candidates, chosen))
        # Counts of whole numbers are exact, so every machine makes the same choice.
        counts = (ours.T[:, None] * theirs.T) @ theirs if chosen else ours.sum(axis=0)[:, None, None]
        needs = (2**20 // (4 * counts.astype(np.int64) + 1)).sum(axis=(1, 2)).tolist()
        scores = [need * level.weight * (1 + 0.3 * self._rng.random()) for need, level in zip(needs, candidates)]
        return candidates[scores.index(max(scores))]

    def _deal(self, level: Level) -> Any:
        if not self._decks.get(level):
            self._decks[level] = self._rng.sample(level.variants, len(level.variants))
        return self._decks[level].pop()

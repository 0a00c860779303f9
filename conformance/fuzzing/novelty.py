"""How much a case would add to those before it. Fuzzing steers by this.

The goals are soon all reached, so this is finer. A case is a list of features, and a fault mostly
needs two or three of them at once. The novelty of a case is the share of its triples of features
that no earlier case has had.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from itertools import combinations
from random import Random

import numpy as np

from convspec.spec.numerics.precision import Array

# Triples are hashed into a table of this many flags, as coverage-guided fuzzers do with branches.
# That is a quarter of a megabyte for each operator and dtype, however long a run is.
_TABLE_BITS = 18
# Once a case adds less than this, nearly all has been seen, and the count starts afresh.
_SATURATED = 0.01


@cache
def _triples(count: int) -> Array:
    return np.array(list(combinations(range(count), 3)))


class Novelty:
    def __init__(self) -> None:
        self._is_seen = np.zeros(2**_TABLE_BITS, bool)
        self._keys: dict[tuple[int, Hashable], int] = {}
        self._rng = Random(0)

    def _slots(self, features: Sequence[Hashable]) -> Array:
        """Zobrist hashing: each feature has a random key, and a triple's slot is their XOR."""
        for feature in enumerate(features):
            if feature not in self._keys:
                self._keys[feature] = self._rng.getrandbits(_TABLE_BITS)
        keys = np.array([self._keys[feature] for feature in enumerate(features)])
        return np.asarray(np.bitwise_xor.reduce(keys[_triples(len(keys))], axis=1))

    def _unseen_share(self, slots: Array) -> float:
        return 1 - float(self._is_seen[slots].mean())

    def of(self, features: Sequence[Hashable]) -> float:
        return self._unseen_share(self._slots(features))

    def add(self, features: Sequence[Hashable]) -> None:
        slots = self._slots(features)
        if self._unseen_share(slots) < _SATURATED:
            self._is_seen[:] = False
        self._is_seen[slots] = True

"""How much a case would add to those before it. Fuzzing steers by this.

The goals are soon all reached, so this is finer. A case is a list of features, such as "C is a
multiple of 8 between 16 and 31", and a fault mostly needs two or three of them at once. The novelty
of a case is the share of its triples of features that no earlier case has had.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from zlib import crc32

import numpy as np

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.recipe import Recipe
from convspec.spec.arguments import GRAD
from convspec.spec.numerics.precision import Array

# Whether a size is a multiple of this tells whole vectors from ragged ones.
_ALIGNMENT = 8
# Sizes up to this each behave in a way of their own.
_LARGEST_SPECIAL = 4
# Triples are hashed into a table of this many flags, as coverage-guided fuzzers do with branches.
# That is a megabyte for each operator and dtype, however long a run is.
_TABLE_BITS = 20
# 2^64 over the golden ratio. The top bits of a product with it depend on all of the other factor's.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def _size_class(size: int) -> object:
    return size if size <= _LARGEST_SPECIAL else (size.bit_length(), size % _ALIGNMENT == 0)


def _features(recipe: Recipe) -> Iterator[object]:
    call = recipe.call
    for variable in call.operator.variables.values():
        if variable.is_integer:
            yield from map(_size_class, call.integers(variable.name))
        else:
            yield call.value(variable.name)
    for name in (*call.operator.spec.inputs, GRAD):
        yield recipe.layouts.get(name, CONTIGUOUS)
    yield recipe.values
    yield recipe.positions


@cache
def _triples(count: int) -> Array:
    return np.array(list(combinations(range(count), 3)))


def _slots(recipe: Recipe) -> Array:
    # Python's own hash of a string changes from process to process.
    hashes = [crc32(repr(feature).encode()) for feature in enumerate(_features(recipe))]
    mixed = np.array(hashes, np.uint64) ** 2
    sums = mixed[_triples(len(hashes))].sum(axis=1)
    return np.asarray(sums * _MIXER >> np.uint64(64 - _TABLE_BITS))


class Novelty:
    def __init__(self) -> None:
        self._is_seen = np.zeros(2**_TABLE_BITS, bool)

    def of(self, recipe: Recipe) -> float:
        return 1 - float(self._is_seen[_slots(recipe)].mean())

    def add(self, recipe: Recipe) -> None:
        self._is_seen[_slots(recipe)] = True

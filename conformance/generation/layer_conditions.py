"""Draws conditions that real layers meet, out of the classes that kernels tell apart.

A class is a clause such as `C % 16 == 0`, `N * prod(M) > 2048`, `groups == C` or a layout. They
are sorted into topics: one for each variable, product, pair of variables, option and tensor.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, product
from math import ceil
from typing import NamedTuple

import numpy as np

from convspec.conformance.call_tables.clauses import Clause, Clauses, Relation
from convspec.conformance.call_tables.quantities import Quantity, properties_of, quantities_of
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.cases.domain import Domain
from convspec.spec.numerics.precision import Array

_MOST_CLAUSES = 4
# With fewer, the plan would meet these very conditions and not others like them.
_CONDITIONS_PER_LAYER = 80

# A clause that is drawn less often than this is not worth evaluating. A relation takes longer, as
# it is a formula of its own.
_FEWEST_USES = 8
_FEWEST_USES_OF_A_RELATION = 100

# The widths of vectors, warps and tiles, and the sizes of blocks up to CUDA's limit on a grid.
_TILES = (8, 16, 32, 64, 128, 256)
_BLOCKS = tuple(2**power for power in range(7, 17))
_NUMBERS: dict[str, dict[Relation, tuple[int, ...]]] = {
    "size": {
        ">": (1, *_TILES, 1024),
        ">=": _TILES,
        "<=": (4, 16, 64),
        "==": (1, 2, 3, 4, 5, 7, 16),
        "multiple of": (4, 8, 16, 32, 64),
        "no multiple of": (2, 8, 32),
    },
    "setting": {">": (0, 1, 2, 4, 16), "==": (0, 1, 2, 3, 4)},
    "product": {">": _BLOCKS, "<=": (1024,), "multiple of": (32,), "no multiple of": (32,)},
}
# A size passes many thresholds and has only one value, yet code tests for values as often.
_RELATION_WEIGHTS: dict[Relation, float] = {"==": 3, "<=": 0.3, "no multiple of": 0.6}
# Relations past this complexity would seldom be drawn, and take time to evaluate all the same.
_MOST_COMPLEX = 1.15
# Each kind's share of the topics that are drawn.
_KIND_SHARES = {
    "size": 0.55,
    "product": 0.1,
    "setting": 0.12,
    "relation": 0.12,
    "option": 0.06,
    "layout": 0.05,
}
# Kernels have a path of their own for a value that a fair share of the layers has, but not all.
_COMMON_SHARES = (0.03, 0.7)
# Equality and a ratio of 2 are below this complexity.
_PLAIN_RELATION = 0.45
# A listed pair counts as so many drawn conditions, times the share of the layers with its value, up
# to a typical share. A limit by itself counts as so many.
_PAIR_WEIGHT = 40
_TYPICAL_SHARE = 0.2
_LIMIT_WEIGHT = 100
# Several waves of thread blocks, a matrix product's usual tile, and what such a pair counts as.
_LONG_PRODUCTS = (2**12, 2**14)
_WIDE_TILE = 64
_LONG_AND_WIDE_WEIGHT = 30


class Conditions(NamedTuple):
    clauses: Clauses
    rows: Array
    """The numbers of each condition's clauses. A shorter condition repeats one."""


class _Classes(NamedTuple):
    clauses: Clauses
    weights: Array
    """Within its topic. The clauses of a topic lie together."""
    topic_sizes: Array
    topic_shares: Array


def conditions_of(layers: CallTable, cheap: CallTable, rng: np.random.Generator) -> Conditions:
    """`cheap` is a sample of affordable calls. A clause that most of them meet is seldom drawn."""
    classes = _classes_of(layers.domain)
    truth = classes.clauses.truth(layers + cheap)
    rarity = 1 - truth[:, len(layers) :].mean(axis=1, dtype=np.float32)
    truth = truth[:, : len(layers)]
    pairs = [*_listed(classes.clauses, truth.mean(axis=1)), *_long_and_wide(classes.clauses, truth)]
    listed = np.array(pairs, int).reshape(-1, 2)
    rows = np.concatenate([_drawn(classes, truth, rarity, rng), np.tile(listed, 2)])
    is_relation = np.array([each.subject.kind == "relation" for each in classes.clauses.clauses])
    fewest_uses = np.where(is_relation, _FEWEST_USES_OF_A_RELATION, _FEWEST_USES)
    is_used = np.bincount(rows.ravel(), minlength=len(truth)) >= fewest_uses
    rows = rows[is_used[rows].all(axis=1)]
    # In few bytes, as `fuzz` holds them for every operator and dtype at once.
    renumbered = (is_used.cumsum() - 1).astype(np.min_scalar_type(len(truth)))[
        rows[rng.permutation(len(rows))]
    ]
    return Conditions(classes.clauses.only(np.flatnonzero(is_used)), renumbered)


def _drawn(classes: _Classes, truth: Array, rarity: Array, rng: np.random.Generator) -> Array:
    """For each clause of a condition, a topic is drawn, and then a clause of it that holds."""
    weights = truth.T * (classes.weights * rarity).astype(np.float32)
    starts = np.cumsum(classes.topic_sizes) - classes.topic_sizes
    totals = np.add.reduceat(weights, starts, axis=1) + np.finfo(np.float32).eps
    # A topic is drawn less for a layer that has nothing rare in it.
    interest = np.add.reduceat(weights * rarity, starts, axis=1) / totals
    weights *= np.repeat(classes.topic_shares * interest / totals, classes.topic_sizes, axis=1)
    ends = weights.cumsum(axis=1, dtype=float)
    draws = rng.random((len(ends), _CONDITIONS_PER_LAYER * _MOST_CLAUSES)) * ends[:, -1:]
    numbers = [row.searchsorted(own, "right") for row, own in zip(ends, draws) if row[-1]]
    conditions = np.array(numbers, int).reshape(-1, _MOST_CLAUSES)
    # Half of them have three clauses.
    conditions[::2, -1] = conditions[::2, 0]
    return conditions


def _listed(clauses: Clauses, shares: Array) -> Iterator[tuple[int, int]]:
    """What is too rare among layers to be drawn often, and must be met all the same.

    That is every common value or ratio with every other, and with every layout and option, and
    every product past a grid's limit.
    """
    choices = []
    common = []
    for number, (subject, relation, limit, _) in enumerate(clauses.clauses):
        is_ratio = subject.kind == "relation" and subject.complexity < _PLAIN_RELATION
        is_value = relation == "==" and not subject.complexity and limit < _TILES[0]
        is_common = _COMMON_SHARES[0] <= shares[number] <= _COMMON_SHARES[1]
        if is_common and (is_ratio or is_value or subject.kind == "option"):
            common.append(number)
        elif subject.kind in ("layout", "option"):
            choices.append(number)
        if relation == ">" and limit == _BLOCKS[-1] and shares[number]:
            yield from [(number, number)] * _LIMIT_WEIGHT
    for pair in (*product(choices, common), *combinations(common, 2)):
        yield from [pair] * ceil(_PAIR_WEIGHT * min(shares[pair[1]], _TYPICAL_SHARE))


def _long_and_wide(clauses: Clauses, truth: Array) -> Iterator[tuple[int, int]]:
    """Every long product with every other size at a whole tile, where some layer has both.

    Kernels tile two such axes at once, as a matrix product does. That is costly, and so the drawn
    conditions alone would be met with one of the two kept short.
    """
    long = []
    wide = []
    for number, (subject, relation, limit, _) in enumerate(clauses.clauses):
        if subject.kind == "product" and relation == ">" and limit in _LONG_PRODUCTS:
            long.append((number, subject.names))
        elif subject.kind == "size" and (relation, limit) == ("multiple of", _WIDE_TILE):
            wide.append((number, subject.names))
    for (a, factors), (b, names) in product(long, wide):
        if factors.isdisjoint(names) and (truth[a] & truth[b]).any():
            yield from [(a, b)] * _LONG_AND_WIDE_WEIGHT


@lru_cache(maxsize=64)
def _classes_of(domain: Domain) -> _Classes:
    simple = (each for each in properties_of(domain) if each.complexity <= _MOST_COMPLEX)
    # The layouts are all listed one by one, so their groups would add nothing.
    clauses = [Clause(each) for each in simple if "row_major" not in each.text]
    for quantity in (each for each in quantities_of(domain) if each.is_formed):
        clauses += _clauses_on(quantity)
    topics: dict[tuple[str, frozenset[str]], list[Clause]] = {}
    for clause in clauses:
        topics.setdefault((clause.subject.kind, clause.subject.names), []).append(clause)
    clauses = [clause for topic in topics.values() for clause in topic]

    def likelihood(clause: Clause) -> float:
        return float(np.exp(-clause.subject.complexity))

    weights = [_RELATION_WEIGHTS.get(each.relation, 1) * likelihood(each) for each in clauses]
    shares = np.array([max(map(likelihood, topic)) for topic in topics.values()], np.float32)
    kinds = np.array([kind for kind, _ in topics])
    for kind in set(kinds.tolist()):
        shares[kinds == kind] *= _KIND_SHARES[kind] / shares[kinds == kind].sum()
    sizes = np.array(list(map(len, topics.values())))
    return _Classes(Clauses(clauses), np.array(weights), sizes, shares)


def _clauses_on(quantity: Quantity) -> Iterator[Clause]:
    for relation, numbers in _NUMBERS[quantity.kind].items():
        yield from (Clause(quantity, relation, number) for number in numbers)

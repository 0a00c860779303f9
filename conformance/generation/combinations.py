"""Cases that meet the conditions of real layers: three or four classes of sizes, products,
relations, options and layouts at once, as the fast paths of kernels ask for.

A real layer is too large to judge, but a fault needs only a few of its many properties. So this is
a weighted set cover. The elements are conditions that some layer meets, and a case covers those
that it meets too, at the price of its work.

1. The candidates start as layers whose sizes are divided until they are affordable.
2. In each round they climb: a random change is kept if it meets more of the unmet conditions for
   its price.
3. The best are then picked greedily, first a few small ones and then a few large ones.

A case that is cheap has few large sizes at once, so each round also has one of the spec's own
workloads, as nearly whole as can be afforded.

What a case adds falls from round to round, so a run that is cut short has had the broadest.
"""

from collections.abc import Iterator
from random import Random

import numpy as np

from convspec.conformance.call_tables.mutation import lowered, mutated, with_any_layouts
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.call_tables.work import SMALL_WORK, tiled_work_of
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.random_data import PositionStyle, ValueStyle
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.layer_conditions import Conditions, conditions_of
from convspec.conformance.generation.layers import affordable_workloads, realistic_layers
from convspec.conformance.generation.outline import with_usage
from convspec.spec.numerics.precision import Array

_ROUNDS = 10
_SMALL_PER_ROUND = 8
_LARGE_PER_ROUND = 15

# In units of `work_of`. The large cases of a run then take about two seconds, and the largest
# about two hundred megabytes.
_WORK_PER_ROUND = 5_000_000
_MOST_WORK = 2_000_000
# Enough for one image through most layers of a ResNet-50.
_MOST_WORK_OF_A_WORKLOAD = 3_000_000
_MEAN_WORK = _WORK_PER_ROUND / _LARGE_PER_ROUND
# Climbers of each of the two sizes, changes that are tried on each at once, and steps in a round.
_CLIMBERS = 96
_PROPOSALS = 6
_STEPS = 2
_LAYOUT_DRAWS = 6
# Enough to divide most layers down to a small case, though some divisions break a rule.
_DIVISIONS = 14
# Climbing looks at this many of the unmet conditions, and picking at this many.
_CLIMBED_CONDITIONS = 1500
_PICKED_CONDITIONS = 12_000
# A case may be the only one to meet its conditions, so these all show a lost term. The first does
# so in a long sum too, and is the quickest to judge.
_STYLES: list[tuple[ValueStyle, PositionStyle]] = [
    ("sharp", "between"),
    ("sharp", "lattice"),
    ("integers", "lattice"),
    ("dense", "around"),
]


def combination_recipes(domain: Domain, rng: Random, with_large: bool) -> Iterator[Recipe]:
    generator = np.random.default_rng(rng.getrandbits(64))
    layers = realistic_layers(domain, generator)
    if not len(layers):
        return
    reserves = _affordable(layers, generator)
    cover = _Cover(conditions_of(layers, reserves, generator))
    climbers = _newcomers(reserves, generator)
    workloads = affordable_workloads(domain, _MOST_WORK_OF_A_WORKLOAD * with_large)
    workloads = workloads[generator.permutation(len(workloads))]
    work_left = 0.0
    for round_ in range(_ROUNDS):
        candidates = _newcomers(reserves, generator)
        for _ in range(_STEPS):
            climbers, runners_up = _climbed(climbers, candidates[: len(climbers)], cover, generator)
            candidates += climbers + runners_up
        # One small case can try a layout of every tensor, which climbing would be slow to find.
        candidates += with_any_layouts(
            sum([climbers[::2]] * _LAYOUT_DRAWS, candidates[:0]), generator
        )
        work_left += _WORK_PER_ROUND * with_large
        workload = workloads[round_ : round_ + 1]
        cover.add(workload)
        picks = cover.pick(candidates, work_left - tiled_work_of(workload).sum()) + workload
        for row, work in enumerate(tiled_work_of(picks).tolist()):
            call, layouts = picks.call(row)
            is_large = work > SMALL_WORK
            work_left -= work * is_large
            values, positions = _STYLES[0] if is_large else rng.choice(_STYLES)
            seed = rng.randrange(2**32)
            yield with_usage(Recipe(call, values, positions, seed, layouts, is_tiled=is_large))


def _small_and_large(small: float, large: float, count: int) -> Array:
    """In every table here, the rows are meant to be small and large in turn."""
    return np.resize([small, large], count)


def _affordable(layers: CallTable, rng: np.random.Generator) -> CallTable:
    limits = _small_and_large(SMALL_WORK, _MEAN_WORK, len(layers))
    work = tiled_work_of(layers)
    for _ in range(_DIVISIONS):
        smaller = lowered(layers, rng)
        less_work = tiled_work_of(smaller)
        is_taken = (work > limits) & smaller.is_valid & (less_work < work)
        layers = layers.replaced(smaller, is_taken)
        work = np.where(is_taken, less_work, work)
    return layers.with_real_layouts()


def _newcomers(reserves: CallTable, rng: np.random.Generator) -> CallTable:
    pairs = rng.integers(len(reserves) // 2, size=2 * _CLIMBERS)
    return reserves[2 * pairs + np.arange(len(pairs)) % 2]


def _climbed(
    climbers: CallTable, newcomers: CallTable, cover: "_Cover", rng: np.random.Generator
) -> tuple[CallTable, CallTable]:
    """For each climber, the best and the next best of itself, its changes and a newcomer."""
    count = len(climbers)
    proposals = climbers[np.tile(np.arange(count), _PROPOSALS)]
    # A size can often grow only if another shrinks, which takes two changes.
    for _ in range(2):
        changed = mutated(proposals, rng)
        proposals = proposals.replaced(changed, changed.is_valid & changed.has_output)
    rivals = (climbers + proposals + newcomers).with_real_layouts()
    work = tiled_work_of(rivals).reshape(-1, count)
    gains = cover.gains(rivals).reshape(-1, count)
    scores = (gains + 1) / (work + _small_and_large(SMALL_WORK, _MEAN_WORK, count))
    scores = np.where(work <= _small_and_large(SMALL_WORK, _MOST_WORK, count), scores, -work)
    best, next_best = np.argsort(-scores, axis=0, kind="stable")[:2] * count + np.arange(count)
    return rivals[best], rivals[next_best]


class _Cover:
    """The conditions that no case so far meets."""

    def __init__(self, conditions: Conditions) -> None:
        self._clauses, self._unmet = conditions

    def gains(self, table: CallTable) -> Array:
        """For each call, on a sample of the conditions."""
        meets = self._meets(self._clauses.truth(table), _CLIMBED_CONDITIONS)
        return np.asarray(meets.sum(axis=0, dtype=np.uint16))

    def _meets(self, truth: Array, most: int | None = None) -> Array:
        """A row for each of the first unmet conditions, and a column for each call."""
        bits = np.packbits(truth, axis=1)
        return np.unpackbits(np.bitwise_and.reduce(bits[self._unmet[:most].T]), 1, truth.shape[1])

    def pick(self, candidates: CallTable, work_left: float) -> CallTable:
        """A round's cases. The small ones go first, so that the large have only the rest to do."""
        work = tiled_work_of(candidates)
        truth = self._clauses.truth(candidates)
        meets = self._meets(truth, _PICKED_CONDITIONS)
        gains = meets.sum(axis=0, dtype=np.uint16)
        is_unmet = np.ones(len(meets), bool)
        rows = []
        for left in range(_SMALL_PER_ROUND + _LARGE_PER_ROUND, 0, -1):
            limit = price = float(SMALL_WORK)
            if left <= _LARGE_PER_ROUND:
                limit = min(work_left, _MOST_WORK)
                # Each pick uses up its share of the round, however little work it is.
                price = max(work_left / left, SMALL_WORK)
            scores = np.where(work <= limit, gains / (work + price), 0)
            if not scores.any():
                continue
            rows.append(int(scores.argmax()))
            newly_met = is_unmet & (meets[:, rows[-1]] > 0)
            gains -= meets[newly_met].sum(axis=0, dtype=np.uint16)
            is_unmet &= ~newly_met
            work_left -= work[rows[-1]] * (work[rows[-1]] > SMALL_WORK)
        picks = candidates[np.array(rows, int)]
        self.add(picks)
        return picks

    def add(self, cases: CallTable) -> None:
        self._unmet = self._unmet[~self._meets(self._clauses.truth(cases)).any(axis=1)]

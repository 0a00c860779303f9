"""Changes each call of a table at random, as far as the rules allow.

A change is to one integer, option or layout. Rules and fast paths tie integers together, as in a
square map or a depthwise layer, so the changed integer often takes others along.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.call_tables.table import FOLLOWS_DEFAULT, CallTable, columns_of
from convspec.conformance.cases.domain import Domain
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import Array

# What a fresh value is drawn from. Networks have powers of two and their small multiples; the
# ragged values beside those come from the steps below.
_ROUND_SIZES = [factor * 2**power for power in range(1, 10) for factor in (1, 1, 3 / 2, 7 / 4)]
_FRESH_VALUES = {
    "batch": [1, 1, 1, 2, 2, 3, 4, 8, 16, 32, 64, 128, 256],
    "channels": [1, 1, 1, 2, 3, 3, 5, *_ROUND_SIZES, 1024, 2048],
    "size": [1, 1, 1, 2, 3, 5, 9, *_ROUND_SIZES, 1024, 4096],
    "kernel": [1, 1, 1, 2, 2, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11, 16],
    "setting": [0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6, 8, 16, 32],
}
# What an integer is multiplied by; what it is divided by, where the last leaves 1; what is added
# to it; and its ratio to another. Thirds and sevenths keep 3x3 and 7x7 bins dividing the channels.
_FACTORS = [1 / 2, 1 / 2, 1 / 2, 1 / 4, 1 / 8, 1 / 3, 1 / 7, 3 / 4, 2, 2, 2, 3, 4, 3 / 2]
_DIVISORS = [2, 2, 3, 4, 4, 7, 8, 16, 2**17]
_STEPS = [-2, -1, -1, 1, 1, 1, 2, 3, 8]
_RATIOS = [1, 1, 1, 2, 1 / 2, 1 / 2, 4]
# The shares of the changes that draw a fresh value, scale, step, copy another integer in some
# ratio, and go back to the default.
_CHANGE_SHARES = np.array([0.3, 0.3, 0.15, 0.15, 0.1])
# The shares that change one integer alone; every axis of its variable; every related integer that
# was equal to it; every related integer, in proportion; and those on its axis, in proportion.
_REACH_SHARES = np.array([0.23, 0.27, 0.27, 0.15, 0.08])
# An extent has more classes of values than an attribute or a layout has, so it gets more changes.
_EXTENT_WEIGHT = 3
_LAYOUT_WEIGHT = 0.5
# Past CUDA's limit on a grid's y and z, and small enough that products stay within int64.
_LARGEST_INTEGER = 2**17
# Libraries unroll a kernel's taps and a stride's phases, and take minutes over thousands of them.
# By rank, this is the most that a kernel or a per-axis attribute grows to.
_LARGEST_WINDOW = {1: 256, 2: 32, 3: 16}
# Half of the changes of layout go to contiguous, and half of the rest to channels-last.
_LAYOUT_TICKETS = np.array([0] * 20 + [1] * 10 + list(range(2, len(LAYOUTS))))
# This share of those two is given to every tensor at once.
_WHOLE_MODEL_SHARE = 0.5


class _Choices(NamedTuple):
    """What each column of a domain may be changed to."""

    weights: Array
    fresh: Array
    fresh_counts: Array
    defaults: Array
    largest: Array
    same_variable: Array
    same_axis: Array
    related: Array
    """For each pair of integers, whether one may stand in a ratio to the other."""
    on_the_axis_of: Array
    """For each pair of integers, that of the first one's variable on the second one's axis."""


def mutated(table: CallTable, rng: np.random.Generator) -> CallTable:
    """Each row with one change. Some rows are no longer valid."""
    choices = _choices(table.domain)
    columns = table.columns
    chosen = _drawn(choices.weights, len(table), rng)
    fresh = choices.fresh[chosen, rng.integers(choices.fresh_counts[chosen])]

    cells = table.cells.copy()
    rows = np.flatnonzero(chosen >= columns.integer_count)
    cells[rows, chosen[rows]] = fresh[rows]
    # A model has all its tensors in one memory format.
    layouts = list(columns.of_layout.values())
    is_memory_format = (chosen >= layouts[0]) & (fresh <= LAYOUTS.index("channels_last"))
    is_whole = is_memory_format & (rng.random(len(table)) < _WHOLE_MODEL_SHARE)
    changed = CallTable(table.domain, cells).with_cells(is_whole, layouts, fresh[is_whole, None])

    rows = np.flatnonzero(chosen < columns.integer_count)
    proposed = _proposed(table.integers[rows], chosen[rows], fresh[rows], choices, rng)
    return _with_integers(changed, rows, chosen[rows], proposed, table, rng)


def with_any_layouts(table: CallTable, rng: np.random.Generator) -> CallTable:
    """Each tensor that is sent gets one at random, all as often."""
    choices = _choices(table.domain)
    cells = table.cells.copy()
    for column in table.columns.of_layout.values():
        if choices.weights[column]:
            cells[:, column] = rng.choice(np.unique(choices.fresh[column]), len(table))
    return CallTable(table.domain, cells).with_real_layouts()


def lowered(table: CallTable, rng: np.random.Generator) -> CallTable:
    """Each row with a size divided, the larger ones more often. Some rows are no longer valid."""
    is_extent = [each.variable.is_extent for each in table.operator.components]
    chances = np.log(np.maximum(table.integers, 1)) * is_extent
    chosen = (rng.random(chances.shape) * chances).argmax(axis=1)
    proposed = np.ceil(table.integers / rng.choice(_DIVISORS, (len(table), 1)))
    return _with_integers(table, np.arange(len(table)), chosen, proposed, table, rng)


def _drawn(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Several times quicker than `rng.choice`."""
    ends = np.cumsum(shares)
    return np.asarray(ends.searchsorted(rng.random(count) * ends[-1], "right"))


def _proposed(
    integers: Array, chosen: Array, fresh: Array, choices: _Choices, rng: np.random.Generator
) -> Array:
    """A new value for the chosen integer, and for its variable's other axes."""
    count = len(integers)
    partner = (rng.random(integers.shape) * choices.related[chosen]).argmax(axis=1)
    partners = np.take_along_axis(integers, choices.on_the_axis_of[partner], axis=1)
    proposals = [
        fresh[:, None],
        np.ceil(integers * rng.choice(_FACTORS, (count, 1))),
        np.maximum(integers + rng.choice(_STEPS, (count, 1)), 0),
        np.floor(partners * rng.choice(_RATIOS, (count, 1))),
        choices.defaults[chosen, None],
    ]
    return np.asarray(np.choose(_drawn(_CHANGE_SHARES, count, rng)[:, None], proposals))


def _with_integers(
    table: CallTable,
    rows: Array,
    chosen: Array,
    proposed: Array,
    original: CallTable,
    rng: np.random.Generator,
) -> CallTable:
    """In these rows, the chosen integer takes its proposed value, and may take others along."""
    choices = _choices(table.domain)
    integers = original.integers[rows]
    old = np.take_along_axis(integers, chosen[:, None], axis=1)
    new = np.take_along_axis(proposed, chosen[:, None], axis=1)
    related = choices.related[chosen]
    is_chosen = np.arange(integers.shape[1]) == chosen[:, None]
    in_proportion = np.ceil(np.maximum(integers, 1) * new / np.maximum(old, 1))
    reaches = [
        (is_chosen, new),
        (choices.same_variable[chosen], proposed),
        (related & (integers == old), new),
        (is_chosen | (related & (integers > 1)), in_proportion),
        (is_chosen | (related & choices.same_axis[chosen]), in_proportion),
    ]
    # Only the attribute itself has its default to go back to.
    reach = np.where(new == FOLLOWS_DEFAULT, 1, _drawn(_REACH_SHARES, len(rows), rng)[:, None])
    is_changed, values = (np.choose(reach, options) for options in zip(*reaches))
    cells = table.cells.copy()
    columns = slice(integers.shape[1])
    values = np.minimum(values, np.maximum(choices.largest, integers))
    cells[rows, columns] = np.where(is_changed, values, cells[rows, columns])
    return CallTable(table.domain, cells)


@lru_cache(maxsize=256)
def _choices(domain: Domain) -> _Choices:
    operator = domain.operator
    columns = columns_of(operator)
    weights = np.zeros(columns.count)
    fresh = [np.zeros(1, int)] * columns.count
    for variable in domain.variables:
        for column in columns.of_variable[variable.name]:
            weights[column] = (_EXTENT_WEIGHT if variable.is_extent else 1) / variable.axes**0.5
            fresh[column] = _fresh_values(variable)
    for name, column in columns.of_layout.items():
        is_sent = name in domain.inputs or name not in operator.spec.inputs
        weights[column] = _LAYOUT_WEIGHT * is_sent
        fresh[column] = _LAYOUT_TICKETS
        if not operator.family.may_repeat_rows(name):
            fresh[column] = _LAYOUT_TICKETS[LAYOUTS.index("broadcast") != _LAYOUT_TICKETS]

    variables = [component.variable for component in operator.components]
    defaults = [
        FOLLOWS_DEFAULT if each.name in operator.family.defaults else _plainest(each)
        for each in variables
    ]
    window = _LARGEST_WINDOW.get(operator.rank, min(_LARGEST_WINDOW.values()))
    is_window = (each.per_axis and (each.is_setting or each.role == "kernel") for each in variables)
    largest = [window if each else _LARGEST_INTEGER for each in is_window]
    same_variable = [[a is b for b in variables] for a in variables]
    same_axis = [
        [a.axis == b.axis and b.variable.is_extent for b in operator.components]
        for a in operator.components
    ]
    related = [
        [a is b or (b in domain.variables and _are_related(a, b)) for b in variables]
        for a in variables
    ]
    on_the_axis_of = [
        [columns.of_variable[a.name][min(b.axis, a.axes - 1)] for b in operator.components]
        for a in variables
    ]
    counts = list(map(len, fresh))
    padded = [np.resize(values, max(counts)) for values in fresh]
    parts = (padded, counts, defaults, largest, same_variable, same_axis, related, on_the_axis_of)
    return _Choices(weights, *map(np.array, parts))


def _fresh_values(variable: Variable) -> Array:
    if not variable.is_integer:
        return np.arange(len(variable.options))
    return np.array(_FRESH_VALUES[variable.role if variable.is_extent else "setting"], int)


def _plainest(variable: Variable) -> int:
    return variable.default if isinstance(variable.default, int) else max(variable.minimum, 1)


def _are_related(a: Variable, b: Variable) -> bool:
    """Maps go with maps, kernels with strides and paddings, and channels with groups."""

    def kinds(variable: Variable) -> set[str]:
        if variable.is_extent:
            return {variable.role}
        return {"kernel"} if variable.per_axis else {"channels"}

    return bool(kinds(a) & kinds(b))

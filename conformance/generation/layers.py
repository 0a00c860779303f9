"""Calls as real networks make them.

No list of layers could be complete, so these are the spec's workloads at other widths, resolutions
and batch sizes, and with a few random changes. Most are far too large to judge. The plan only takes
from them which combinations occur at all.
"""

from functools import lru_cache

import numpy as np

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.call_tables.mutation import mutated
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.call_tables.work import elements_of, tiled_work_of
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Target, Targets
from convspec.spec.model.call import Call
from convspec.spec.model.schema import Role
from convspec.spec.numerics.precision import Array

_LAYERS = 1000
# These stand in for workloads where a spec has none.
_TYPICAL_SIZES = {"batch": 4, "channels": 64, "size": 32, "kernel": 3}
# Sizes up to this, such as three colours, are part of a network's design and are not scaled.
_LARGEST_DESIGN_SIZE = 7
# A network widens as its maps shrink. Sevenths lead from ImageNet's maps to powers of two.
_WIDTH_FACTORS = (1 / 2, 1, 1, 3 / 2, 2, 4, 8)
_MAP_FACTORS = (1 / 4, 1 / 2, 4 / 7, 1, 1, 8 / 7, 2, 4)
_OBLONG_SHARE = 0.4
_ASPECTS = (1, 1, 3 / 4, 4 / 3, 3 / 2, 2)
# Some sizes are drawn by themselves, so that proportions which no workload has occur too.
_REDRAWN_SHARE = 0.25
_USUAL_SIZES = {
    "channels": (3, 16, 32, 64, 96, 128, 256, 320, 512, 1024),
    "size": (7, 8, 14, 16, 28, 32, 56, 64, 100, 128, 224, 256, 512),
    "kernel": (1, 2, 3, 5, 5, 7),
}
# So are some strides, dilations and other counts, each a few steps above its least value.
_REDRAWN_SETTING_SHARE = 0.12
_SETTING_STEPS = (0, 1, 1, 2, 3)
# The rest keep their padding, whatever has become of their kernel.
_CENTRED_SHARE = 0.4
# The user of a network chooses the batch and the memory format, whatever its design.
_BATCHES = (1, 1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256)
_CHANNELS_LAST_SHARE = 0.35
# A tail is left where a size is a little past a tile.
_RAGGED_SHARE = 0.08
_TAILS = (1, 2, 3, 5)
_CHANGES = (0, 0, 1, 1, 2, 3, 5)
# Four gigabytes in float32.
_MOST_ELEMENTS = 10**9


def realistic_layers(domain: Domain, rng: np.random.Generator) -> CallTable:
    """Empty if the domain has no call."""
    starts = CallTable.of(domain, ((call, {}) for call in _starting_calls(domain)))
    if not len(starts):
        return starts
    layers = starts[rng.integers(len(starts), size=_LAYERS)]
    sizes = (_other_widths, _other_maps, _redrawn_sizes, _other_batches, _ragged_sizes)
    for change in (*sizes, _redrawn_settings, _centred_windows):
        changed = change(layers, rng)
        layers = layers.replaced(changed, _is_realistic(changed))
    changes = rng.choice(_CHANGES, _LAYERS)
    for step in range(max(_CHANGES)):
        changed = mutated(layers, rng)
        layers = layers.replaced(changed, (step < changes) & _is_realistic(changed))
    rows = rng.random(_LAYERS) < _CHANNELS_LAST_SHARE
    columns = layers.columns.of_layout.values()
    return layers.with_cells(rows, columns, LAYOUTS.index("channels_last")).with_real_layouts()


def affordable_workloads(domain: Domain, most_work: float) -> CallTable:
    """Each as nearly whole as that work allows. The batch gives way first, and then the maps."""
    layers = CallTable.of(domain, ((call, {}) for call in _starting_calls(domain)))
    for role in ("batch", "size"):
        while True:
            halves = (layers.integers + 1) // 2
            smaller = layers.with_integers(_has_role(layers, role), halves)
            is_taken = (tiled_work_of(layers) > most_work) & _is_realistic(smaller)
            if (smaller.cells == layers.cells)[is_taken].all():
                break
            layers = layers.replaced(smaller, is_taken)
    return layers[tiled_work_of(layers) <= most_work]


@lru_cache(maxsize=256)
def _starting_calls(domain: Domain) -> list[Call]:
    """For each workload, the nearest call that the backend accepts."""
    operator = domain.operator
    typical = Targets()
    for variable in (each for each in domain.variables if each.is_extent):
        typical = typical.with_every_axis(variable, Target(_TYPICAL_SIZES[variable.role]))
    workloads = [Targets.exactly(operator, each.values, each.given) for each in operator.workloads]
    return list(filter(None, (solve(domain, targets) for targets in workloads or [typical])))


def _is_realistic(table: CallTable) -> Array:
    return np.asarray(table.is_valid & table.has_output & (elements_of(table) <= _MOST_ELEMENTS))


def _has_role(layers: CallTable, *roles: Role) -> Array:
    variables = (each.variable for each in layers.operator.components)
    return np.array([each.is_extent and each.role in roles for each in variables])


def _scaled(layers: CallTable, columns: Array, factors: Array) -> CallTable:
    is_scaled = columns & (layers.integers > _LARGEST_DESIGN_SIZE)
    return layers.with_integers(is_scaled, np.ceil(layers.integers * factors))


def _other_widths(layers: CallTable, rng: np.random.Generator) -> CallTable:
    # Groups are scaled too, so that a depthwise layer stays one.
    variables = (each.variable for each in layers.operator.components)
    is_count = np.array([each.is_setting and not each.per_axis for each in variables])
    columns = _has_role(layers, "channels") | is_count
    return _scaled(layers, columns, rng.choice(_WIDTH_FACTORS, (_LAYERS, 1)))


def _other_maps(layers: CallTable, rng: np.random.Generator) -> CallTable:
    """All maps alike, so that an exact upscaling stays one."""
    operator = layers.operator
    is_oblong = rng.random((_LAYERS, 1)) < _OBLONG_SHARE
    aspects = np.where(is_oblong, rng.choice(_ASPECTS, (_LAYERS, max(operator.rank, 1))), 1)
    axes = [each.axis for each in operator.components]
    factors = rng.choice(_MAP_FACTORS, (_LAYERS, 1)) * aspects[:, axes]
    return _scaled(layers, _has_role(layers, "size"), factors)


def _redrawn_sizes(layers: CallTable, rng: np.random.Generator) -> CallTable:
    for variable in layers.domain.variables:
        if variable.is_extent and variable.role in _USUAL_SIZES:
            rows = rng.random(_LAYERS) < _REDRAWN_SHARE
            sizes = rng.choice(_USUAL_SIZES[variable.role], (rows.sum(), 1))
            layers = layers.with_cells(rows, layers.columns.of_variable[variable.name], sizes)
    return layers


def _redrawn_settings(layers: CallTable, rng: np.random.Generator) -> CallTable:
    for variable in layers.domain.variables:
        has_plain_default = variable.name not in layers.operator.family.defaults
        if variable.is_integer and variable.is_setting and has_plain_default:
            rows = rng.random(_LAYERS) < _REDRAWN_SETTING_SHARE
            values = variable.minimum + rng.choice(_SETTING_STEPS, (rows.sum(), 1))
            layers = layers.with_cells(rows, layers.columns.of_variable[variable.name], values)
    return layers


def _centred_windows(layers: CallTable, rng: np.random.Generator) -> CallTable:
    """Many layers are padded by half of their kernel."""
    variables = [each for each in layers.domain.variables if each.per_axis]
    kernels = [each for each in variables if each.role == "kernel"]
    paddings = [each for each in variables if each.is_setting and each.minimum == 0]
    if not (kernels and paddings):
        return layers
    rows = rng.random(_LAYERS) < _CENTRED_SHARE
    columns = layers.columns.of_variable
    halves = layers.integers[rows][:, columns[kernels[0].name]] // 2
    return layers.with_cells(rows, columns[paddings[0].name], halves)


def _other_batches(layers: CallTable, rng: np.random.Generator) -> CallTable:
    batches = rng.choice(_BATCHES, layers.integers.shape)
    return layers.with_integers(_has_role(layers, "batch"), batches)


def _ragged_sizes(layers: CallTable, rng: np.random.Generator) -> CallTable:
    shape = layers.integers.shape
    is_ragged = _has_role(layers, "batch", "channels", "size") & (rng.random(shape) < _RAGGED_SHARE)
    return layers.with_integers(is_ragged, layers.integers + rng.choice(_TAILS, shape))

"""What the wrong elements of a tensor look like, taken together."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from convspec.conformance.judging.errors import element_errors
from convspec.conformance.judging.fingerprint import Fingerprint
from convspec.spec.evaluation.expected import Expected
from convspec.spec.numerics.precision import Array

Symptom = Literal["nan", "partly_nan", "constant", "mirrored", "finite"]
"""NaN or infinite, throughout or in part; one number; the right values mirrored; anything else."""

RATIO_TOLERANCE = 0.02
"""Ratios this close are the same but for rounding, even in bfloat16."""
# The sides of the error map in the HTML report.
_MOST_CELLS = 24
# JSON has no infinity.
_LARGEST_CELL = 1e30
# With fewer different right values than this, a result could be constant or mirrored by chance.
_TELLING_VALUES = 6
# They are looked for among this many, to keep a large case quick.
_MOST_VALUES_SORTED = 1000
# A value counts only if it is this many times its bound, so that it cannot be taken for zero.
_CLEAR_OF_ZERO = 4
# bfloat16 loses what is added to a number 256 times as large.
_SWAMPING = 100


@dataclass(frozen=True)
class ErrorPattern:
    shape: tuple[int, ...]
    first: tuple[int, ...]
    last: tuple[int, ...]
    """The corners of the box around the wrong elements."""
    interior_axes: int
    """The most trailing axes on which one of them is neither first nor last."""
    ratio: float | None
    """Observed over expected, if that is the same for all."""
    cells: Array = field(repr=False, compare=False)
    """Error over bound along the last two axes, in blocks, with the worst of the other axes."""
    symptoms: frozenset[Symptom]
    fingerprint: Fingerprint


def error_pattern(expected: Expected, observed: Array, excess: Array) -> ErrorPattern:
    """`excess` is each element's error over its bound."""
    is_wrong = excess > 1
    indices = np.argwhere(is_wrong)
    is_interior = (indices > 0) & (indices < np.array(observed.shape) - 1)
    trailing_interior_axes = is_interior[:, ::-1].cumprod(axis=1).sum(axis=1)
    return ErrorPattern(
        shape=observed.shape,
        first=tuple(indices.min(axis=0).tolist()),
        last=tuple(indices.max(axis=0).tolist()),
        interior_axes=int(trailing_interior_axes.max()),
        ratio=_common_ratio(expected.value[is_wrong], observed[is_wrong]),
        cells=_cells(excess),
        symptoms=_symptoms(expected, observed, observed[is_wrong]),
        fingerprint=Fingerprint.of(expected, observed, is_wrong),
    )


def _common_ratio(right: Array, wrong: Array) -> float | None:
    with np.errstate(all="ignore"):
        ratios = wrong / right
        if not (np.isfinite(ratios).all() and np.isfinite(right).all()):
            return None
        is_common = np.allclose(ratios, ratios[0], rtol=RATIO_TOLERANCE, atol=0)
    return float(ratios[0]) if is_common else None


def _cells(excess: Array) -> Array:
    rows, columns = (1, *excess.shape)[-2:]
    cells = excess.reshape(-1, rows, columns).max(axis=0)
    for axis, length in enumerate(cells.shape):
        count = min(length, _MOST_CELLS)
        cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
    return np.asarray(np.minimum(cells, _LARGEST_CELL))


def _symptoms(expected: Expected, observed: Array, wrong: Array) -> frozenset[Symptom]:
    is_finite = np.isfinite(wrong)
    if not is_finite.all():
        is_total = observed.size >= _TELLING_VALUES and not np.isfinite(observed).any()
        symptom: Symptom = "nan" if is_total else "partly_nan"
        return frozenset([symptom, "finite"] if is_finite.any() else [symptom])
    is_clear = np.abs(expected.value) > _CLEAR_OF_ZERO * (expected.bound + expected.slack)
    clear_values = expected.value[is_clear]
    if np.unique(clear_values[:_MOST_VALUES_SORTED]).size < _TELLING_VALUES:
        return frozenset(["finite"])
    # Zeros are left to `finite`, because a kernel that drops work leaves nothing else in some
    # cases. So is a number that is large enough to swamp the right values when added to them.
    first = observed.flat[0]
    lowest = expected.bound[is_clear].min()
    highest = _SWAMPING * np.abs(clear_values).max()
    if lowest < abs(first) < highest and (observed == first).all():
        return frozenset(["constant"])
    return frozenset(["mirrored" if _is_mirrored(expected, observed) else "finite"])


def _is_mirrored(expected: Expected, observed: Array) -> bool:
    """In its sign, along all axes, along the last two, or along any one."""
    axes = [None, (-2, -1)[-observed.ndim :], *range(observed.ndim)]
    mirrors = [-observed, *(np.flip(observed, axis) for axis in axes)]
    return any((element_errors(expected, mirror) <= expected.bound).all() for mirror in mirrors)

"""Holds one observed tensor against what the spec expects."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from convspec.conformance.judging.fingerprint import Fingerprint
from convspec.conformance.worker.protocol import Usage
from convspec.spec.evaluation.evaluation import Expected
from convspec.spec.numerics.precision import POSITIONS, TRANSFORMS, Array, Precision

Kind = Literal["value", "shape", "dtype", "missing", "modified_input", "exception", "crash", "timeout", "accepted"]

Symptom = Literal["nan", "partly_nan", "constant", "mirrored", "finite"]
"""What wrong values look like: NaN or infinite, throughout or in part; one number; the right ones mirrored; other."""

MOST_UNJUDGED = 0.5
"""With a larger share of a result's elements unjudged, there is no verdict."""

_MOST_CELLS = 24
# A result's overall gain may be off by one rounding for each constant of a two-dimensional transform, and by chance.
_GAIN_UNITS = 12
_STANDARD_ERRORS = 8
_FEWEST_OF_EACH_SIGN = 32
# With fewer different right values than this, a result could be constant or mirrored by chance.
_TELLING_VALUES = 6
# bfloat16 loses what is added to a number 256 times as large.
_SWAMPING = 100


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    expected: float
    observed: float
    bound: float
    slack: float
    wrong: int
    """How many elements of the tensor are out of bounds."""
    also: tuple[tuple[int, ...], ...] = ()
    """The other elements in the total, when it is a shared total that is wrong."""
    alternatives: tuple[float, ...] = ()
    """Other values that would conform."""


@dataclass(frozen=True)
class Spread:
    """The wrong elements of a tensor, taken together."""

    shape: tuple[int, ...]
    first: tuple[int, ...]
    last: tuple[int, ...]
    interior_axes: int
    """The most trailing axes on which one of them is neither first nor last."""
    ratio: float | None
    """Observed over expected, if that is the same for all."""
    cells: Array = field(repr=False, compare=False)
    """Error over bound along the last two axes, in coarse blocks, with the worst of the other axes."""
    symptoms: frozenset[Symptom]
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Failure:
    kind: Kind
    tensor: str | None
    """The output (`y`) or gradient (`dx`) concerned, or `gradients` for a backward call that gave none."""
    message: str
    element: Element | None = None
    excess: float = np.inf
    """Error over bound."""
    output: str = ""
    """What the backend printed."""
    spread: Spread | None = None
    wanted: tuple[str, ...] = ()
    """The inputs whose gradients the failing call was asked for. None are, in a plain forward call."""
    usage: Usage | None = None
    ends_worker: bool = False
    """The process was lost, or left unusable."""

    @property
    def signature(self) -> tuple[str, str | None]:
        return self.kind, self.tensor

    @property
    def raised(self) -> str | None:
        """The name of the exception's type."""
        match = re.search(r"call raised (\w+)", self.message)
        return match[1] if match and self.kind == "exception" else None


@dataclass(frozen=True)
class Accuracy:
    of_bound: float = 0.0
    ulp: float = 0.0

    def __or__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(max(self.of_bound, other.of_bound), max(self.ulp, other.ulp))


def _errors(expected: Expected, observed: Array) -> Array:
    """How far each element lies outside what the spec allows before rounding; 0 where it is not judged."""
    errors = np.maximum(np.abs(observed - expected.value) - expected.slack, 0)
    errors[np.isnan(errors)] = np.inf
    errors[np.isinf(expected.bound) | (observed == expected.value)] = 0
    if choices := expected.choices:
        errors.flat[choices.positions[observed.flat[choices.positions] == choices.values]] = 0
    return np.asarray(errors)


def over_bound(errors: Array, bound: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(errors > 0, errors / bound, 0)


def is_weak(expected: Expected) -> bool:
    """Whether all zeros would pass."""
    return bool(np.all(np.abs(expected.value) <= expected.bound + expected.slack))


def unjudged_share(expected: Expected) -> float:
    """The share of the elements whose bound is infinite, or larger than any value in the tensor."""
    largest = max(float(np.abs(expected.value).max()), expected.largest_term)
    return float(np.mean(np.isinf(expected.bound) | (expected.bound > (largest or np.inf))))


def judge(
    name: str, expected: Expected, observed: Array, dtype: np.dtype[Any], precision: Precision
) -> Failure | Accuracy:
    if observed.shape != expected.value.shape:
        return Failure("shape", name, f"{name} has shape {observed.shape}, but should have {expected.value.shape}")
    if observed.dtype != dtype:
        return Failure("dtype", name, f"{name} has dtype {observed.dtype}, but should have {dtype}")
    if not observed.size:
        return Accuracy()
    with np.errstate(all="ignore"):
        observed = observed.astype(np.float64)
        errors = _errors(expected, observed)
    excess = over_bound(errors, expected.bound)
    worst = int(excess.argmax())
    if excess.flat[worst] > 1:
        choices = expected.choices
        element = Element(
            _index(worst, observed),
            expected=float(expected.value.flat[worst]),
            observed=float(observed.flat[worst]),
            bound=float(expected.bound.flat[worst]),
            slack=float(expected.slack.flat[worst]),
            wrong=int((excess > 1).sum()),
            alternatives=tuple(choices.values[choices.positions == worst][1:].tolist()) if choices else (),
        )
        message = f"{name} is wrong in {element.wrong} of {observed.size} elements"
        spread = _spread(expected, observed, excess)
        return Failure("value", name, message, element, float(excess.flat[worst]), spread=spread)
    if failure := _judge_pools(name, expected, observed) or _judge_gain(name, expected, observed, precision):
        return failure
    ulp = 2.0 ** (np.frexp(expected.largest_term)[1] - precision.bits)
    return Accuracy(float(excess.flat[worst]), float(errors.max() / ulp) if expected.largest_term else 0.0)


def _cells(excess: Array) -> Array:
    cells = excess.reshape(-1, *(1, *excess.shape)[-2:]).max(axis=0)
    for axis, length in enumerate(cells.shape):
        count = min(length, _MOST_CELLS)
        cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
    return np.asarray(np.minimum(cells, 1e30))


def _spread(expected: Expected, observed: Array, excess: Array) -> Spread:
    is_wrong = excess > 1
    at, right, wrong = np.argwhere(is_wrong), expected.value[is_wrong], observed[is_wrong]
    is_interior = (at > 0) & (at < np.array(observed.shape) - 1)
    with np.errstate(all="ignore"):
        ratios = wrong / right
        is_even = np.isfinite([ratios, right]).all() and np.allclose(ratios, ratios[0], rtol=0.02, atol=0)
    return Spread(
        observed.shape,
        tuple(at.min(axis=0).tolist()),
        tuple(at.max(axis=0).tolist()),
        int(is_interior[:, ::-1].cumprod(axis=1).sum(axis=1).max()),
        float(ratios[0]) if is_even else None,
        _cells(excess),
        _symptoms(expected, observed, wrong),
        Fingerprint.of(expected, observed, is_wrong),
    )


def _symptoms(expected: Expected, observed: Array, wrong: Array) -> frozenset[Symptom]:
    is_finite = np.isfinite(wrong)
    if not is_finite.all():
        is_total = observed.size >= _TELLING_VALUES and not np.isfinite(observed).any()
        symptom: Symptom = "nan" if is_total else "partly_nan"
        return frozenset([symptom, "finite"] if is_finite.any() else [symptom])
    is_clear = np.abs(expected.value) > 4 * (expected.bound + expected.slack)
    if np.unique(expected.value[is_clear][:1000]).size >= _TELLING_VALUES:
        # Zeros are left to `finite`, because a kernel that drops work leaves nothing else in some cases.
        # So is a number that is large enough to swamp the right values when it is added to them.
        is_in_range = (
            expected.bound[is_clear].min() < abs(observed.flat[0]) < _SWAMPING * np.abs(expected.value[is_clear]).max()
        )
        if is_in_range and (observed == observed.flat[0]).all():
            return frozenset(["constant"])
        axes = [None, (-2, -1)[-observed.ndim :], *range(observed.ndim)]
        mirrors = [-observed, *(np.flip(observed, axis) for axis in axes)]
        with np.errstate(all="ignore"):
            if any((_errors(expected, mirror) <= expected.bound).all() for mirror in mirrors):
                return frozenset(["mirrored"])
    return frozenset(["finite"])


def _judge_gain(name: str, expected: Expected, observed: Array, precision: Precision) -> Failure | None:
    """The wide floor of 16-bit transforms admits a result that is 10% too large. But rounding errs both ways."""
    if TRANSFORMS not in precision.low or POSITIONS in precision.low or not precision.is_16_bit:
        return None
    is_judged = np.isfinite(expected.bound) & (expected.slack == 0)
    right, errors = expected.value[is_judged], (observed - expected.value)[is_judged]
    # Elements of one sign may all round the same way, and so may those that underflow.
    is_telling = np.abs(right) > 2**precision.bits * precision.smallest
    if min((is_telling & (right > 0)).sum(), (is_telling & (right < 0)).sum()) < _FEWEST_OF_EACH_SIGN:
        return None
    gain = float(errors @ right / (right @ right))
    standard_error = float(np.linalg.norm((errors - gain * right) * right) / (right @ right))
    allowed = _GAIN_UNITS * precision.narrow_unit + _STANDARD_ERRORS * standard_error
    if abs(gain) <= allowed:
        return None
    worst = int(np.flatnonzero(is_judged)[(np.sign(gain) * errors * right).argmax()])
    value, seen = float(expected.value.flat[worst]), float(observed.flat[worst])
    element = Element(_index(worst, observed), value, seen, abs(seen - value) / 2, slack=0.0, wrong=right.size)
    return Failure(
        "value", name, f"{name} as a whole is {1 + gain:.3g} times what it should be", element, abs(gain) / allowed
    )


def _judge_pools(name: str, expected: Expected, observed: Array) -> Failure | None:
    if not (pools := expected.pools):
        return None
    totals, bounds = (
        np.bincount(pools.labels, part.reshape(-1), len(pools.totals)) for part in (observed, expected.bound)
    )
    excess = over_bound(np.abs(totals - pools.totals), bounds)
    worst = int(np.nan_to_num(excess).argmax())
    if not excess[worst] > 1:
        return None
    first, *others = (_index(position, observed) for position in np.flatnonzero(pools.labels == worst))
    numbers = (float(pools.totals[worst]), float(totals[worst]), float(bounds[worst]))
    element = Element(first, *numbers, slack=0.0, wrong=1 + len(others), also=tuple(others))
    return Failure("value", name, f"the shares of a tie in {name} do not add up", element, float(excess[worst]))


def _index(position: Any, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, array.shape)))


def disagreement(expected: Expected, first: Array, second: Array) -> float:
    """How far two backends are apart, over the distance that the spec allows between two correct ones."""
    if first.dtype.kind == "i" or not first.shape == second.shape == expected.value.shape:
        return 0.0
    with np.errstate(all="ignore"):
        gap = np.abs(first.astype(np.float64) - second.astype(np.float64)) - 2 * expected.slack
    gap[np.isnan(gap)] = np.inf
    gap[np.isinf(expected.bound) | (first == second)] = 0
    return float(over_bound(gap, 2 * expected.bound).max(initial=0))

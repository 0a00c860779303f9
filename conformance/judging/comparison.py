"""Holds one observed tensor against what the spec expects. A pure function of the two."""

from dataclasses import dataclass

import numpy as np

from convspec.conformance.judging.errors import element_errors, over_bound
from convspec.conformance.judging.failure import Element, Failure
from convspec.conformance.judging.patterns import error_pattern
from convspec.conformance.worker.protocol import Copies
from convspec.spec.evaluation.expected import Expected
from convspec.spec.numerics.precision import POSITIONS, TRANSFORMS, Array, DType, Precision
from convspec.spec.numerics.shapes import Shape

# A result's overall gain may be off by one rounding for each constant of a two-dimensional
# transform, and by chance. So many standard errors are never reached in millions of cases.
_GAIN_UNITS = 12
_STANDARD_ERRORS = 8
# With fewer elements, the standard error is itself too uncertain.
_FEWEST_OF_EACH_SIGN = 32


@dataclass(frozen=True)
class WorstError:
    of_bound: float = 0.0
    ulp: float = 0.0
    """In units in the last place of the largest term."""

    def __or__(self, other: "WorstError") -> "WorstError":
        return WorstError(max(self.of_bound, other.of_bound), max(self.ulp, other.ulp))


def compare_tensor(
    name: str, expected: Expected, observed: Array, dtype: DType, precision: Precision
) -> Failure | WorstError:
    shape = expected.value.shape
    if observed.shape != shape:
        return wrong_shape(name, observed.shape, shape)
    if observed.dtype != dtype:
        return Failure("dtype", name, f"{name} has dtype {observed.dtype}, but should have {dtype}")
    if not observed.size:
        return WorstError()
    with np.errstate(all="ignore"):
        observed = observed.astype(np.float64)
    errors = element_errors(expected, observed)
    excess = over_bound(errors, expected.bound)
    worst = float(excess.max())
    if worst > 1:
        return _wrong_elements(name, expected, observed, excess)
    failure = _wrong_pool(name, expected, observed)
    failure = failure or _wrong_gain(name, expected, observed, precision)
    if failure:
        return failure
    if not expected.largest_term:
        return WorstError(worst)
    ulp = 2.0 ** (np.frexp(expected.largest_term)[1] - precision.bits)
    return WorstError(worst, float(errors.max() / ulp))


def wrong_shape(name: str, observed: Shape, expected: Shape) -> Failure:
    return Failure("shape", name, f"{name} has shape {observed}, but should have {expected}")


@np.errstate(invalid="ignore")  # Casting a signalling NaN warns.
def worst_copies(expected: Expected, first: Array, copies: Copies) -> Array:
    """Of each element of a tiled result: the first copy, unless another one is out of bounds.

    Copies may settle a tie differently, so they are not mixed without need.
    """
    worst = first
    for extreme in (copies.lowest, copies.highest):
        if not np.array_equal(extreme, first):
            errors = element_errors(expected, extreme.astype(np.float64))
            worst = np.where(errors > expected.bound, extreme.astype(first.dtype), worst)
    return worst


def _wrong_elements(name: str, expected: Expected, observed: Array, excess: Array) -> Failure:
    worst = int(excess.argmax())
    alternatives = []
    if choices := expected.choices:
        alternatives = choices.values[choices.positions == worst][1:].tolist()
    element = Element(
        _index(worst, observed),
        expected=float(expected.value.flat[worst]),
        observed=float(observed.flat[worst]),
        bound=float(expected.bound.flat[worst]),
        slack=float(expected.slack.flat[worst]),
        wrong=int((excess > 1).sum()),
        alternatives=tuple(alternatives),
    )
    message = f"{name} is wrong in {element.wrong} of {observed.size} elements"
    pattern = error_pattern(expected, observed, excess)
    return Failure("value", name, message, element, float(excess.flat[worst]), pattern=pattern)


def _wrong_pool(name: str, expected: Expected, observed: Array) -> Failure | None:
    """Tied maxima may share a gradient in any way, but the shares must add up."""
    if not (pools := expected.pools):
        return None
    totals = pools.add_up(observed)
    bounds = pools.add_up(expected.bound)
    excess = over_bound(np.abs(totals - pools.totals), bounds)
    worst = int(np.nan_to_num(excess).argmax())
    if not excess[worst] > 1:
        return None
    first, *others = (_index(at, observed) for at in np.flatnonzero(pools.labels == worst).tolist())
    element = Element(
        first,
        expected=float(pools.totals[worst]),
        observed=float(totals[worst]),
        bound=float(bounds[worst]),
        slack=0.0,
        wrong=1 + len(others),
        also=tuple(others),
    )
    message = f"the shares of a tie in {name} do not add up"
    return Failure("value", name, message, element, float(excess[worst]))


def _wrong_gain(
    name: str, expected: Expected, observed: Array, precision: Precision
) -> Failure | None:
    """The wide floor of 16-bit transforms admits a result that is 10% too large throughout.

    But rounding errs both ways, so a least-squares fit of the errors to the right values shows it.
    """
    if TRANSFORMS not in precision.low or POSITIONS in precision.low or not precision.is_16_bit:
        return None
    is_judged = np.isfinite(expected.bound) & (expected.slack == 0)
    right = expected.value[is_judged]
    errors = (observed - expected.value)[is_judged]
    # Elements of one sign may all round the same way, and so may those that underflow.
    smallest_normal = 2**precision.bits * precision.smallest
    positive = (right > smallest_normal).sum()
    negative = (right < -smallest_normal).sum()
    if min(positive, negative) < _FEWEST_OF_EACH_SIGN:
        return None
    gain = float(errors @ right / (right @ right))
    standard_error = float(np.linalg.norm((errors - gain * right) * right) / (right @ right))
    allowed = _GAIN_UNITS * precision.narrow_unit + _STANDARD_ERRORS * standard_error
    if abs(gain) <= allowed:
        return None
    worst = int(np.flatnonzero(is_judged)[(np.sign(gain) * errors * right).argmax()])
    value = float(expected.value.flat[worst])
    seen = float(observed.flat[worst])
    # No element is out of its own bound, so the reproducer gets one that tells the two apart.
    bound = abs(seen - value) / 2
    element = Element(_index(worst, observed), value, seen, bound, slack=0.0, wrong=right.size)
    message = f"{name} as a whole is {1 + gain:.3g} times what it should be"
    return Failure("value", name, message, element, abs(gain) / allowed)


def _index(position: int, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, array.shape)))

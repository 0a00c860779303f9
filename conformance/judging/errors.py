"""Measures of how far observed values are from expected ones."""

import numpy as np

from convspec.spec.evaluation.expected import Expected
from convspec.spec.numerics.precision import Array

MOST_UNJUDGED = 0.5
"""With a larger share of a result's elements unjudged, there is no verdict."""


def element_errors(expected: Expected, observed: Array) -> Array:
    """How far each element is outside what the spec allows before rounding; 0 if it is unjudged."""
    with np.errstate(all="ignore"):
        errors: Array = np.maximum(np.abs(observed - expected.value) - expected.slack, 0)
    errors[np.isnan(errors)] = np.inf
    errors[np.isinf(expected.bound) | (observed == expected.value)] = 0
    if choices := expected.choices:
        is_chosen = observed.flat[choices.positions] == choices.values
        errors.flat[choices.positions[is_chosen]] = 0
    return errors


def over_bound(errors: Array, bound: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(errors > 0, errors / bound, 0)


def zeros_would_pass(expected: Expected) -> bool:
    return bool(np.all(np.abs(expected.value) <= expected.bound + expected.slack))


def unjudged_share(expected: Expected) -> float:
    """The share of the elements whose bound is infinite, or larger than any value in the tensor."""
    largest = max(float(np.abs(expected.value).max()), expected.largest_term)
    return float(np.mean(np.isinf(expected.bound) | (expected.bound > (largest or np.inf))))


def disagreement(expected: Expected, first: Array, second: Array) -> float:
    """The gap between two backends, over the gap that the spec allows between two correct ones."""
    if first.dtype.kind == "i" or not first.shape == second.shape == expected.value.shape:
        return 0.0
    with np.errstate(all="ignore"):
        gap = np.abs(first.astype(np.float64) - second.astype(np.float64)) - 2 * expected.slack
    gap[np.isnan(gap)] = np.inf
    gap[np.isinf(expected.bound) | (first == second)] = 0
    return float(over_bound(gap, 2 * expected.bound).max(initial=0))

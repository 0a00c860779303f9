"""Data on which one lost term shows, however long the sum and however narrow the type.

A sum's bound grows with its non-zero terms, so on dense data a long sum hides a whole term. Here no
value is near zero, and tensors are thinned out until every sum is short enough. A narrow type gets
only -1, 0 and 1, whose sums are exact while they fit, so that it needs less thinning.
"""

from functools import lru_cache
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.sizing import tiny_call
from convspec.spec.arguments import GRAD
from convspec.spec.evaluation.profile import Extent, index_lengths, profile_of
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import SUMS, Array, Precision
from convspec.spec.numerics.shapes import Shape

LONGEST_WRITTEN_OUT = 100
"""A reproducer makes a larger tensor from its seed, and so shrinking leaves such a one whole."""

# A term is at least 1/4 and on average 9/16. With n of them, float32 allows an error of about
# n^2 u / 2, and a narrow type 2 n v. These shares of 1 / sqrt(u) and 1 / v keep both under 1/8.
_WIDE_SHARE = 0.4
_NARROW_SHARE = 0.06
# Signs cancel, so a partial sum reaches about half of the terms, and whole numbers are exact up
# to 2^bits. The rest is room for the denser ends of the axes.
_EXACT_SHARE = 1.0


def seeded(seed, shape, density, is_whole):  # type: ignore[no-untyped-def]
    rng = np.random.default_rng(seed)
    values = rng.random(shape) - 0.5
    values = np.copysign(1, values) if is_whole else values + np.copysign(0.5, values)
    if density < 1 and values.size:
        # Kernels mostly lose the last element of an axis, so that is kept more often.
        chance = np.float32(1)
        for length in shape:
            chance = np.multiply.outer(chance, 1 + (np.arange(length) == length - 1) * length / 8)
        values *= rng.random(shape, np.float32) < chance * (density / chance.mean())
    return values


class SeededData(NamedTuple):
    """The arguments of `seeded`. Reproducers copy that function, so it has no annotations."""

    seed: int
    shape: Shape
    density: float
    is_whole: bool

    def values(self) -> Array:
        return np.asarray(seeded(*self))  # type: ignore[no-untyped-call]


def sharp_densities(call: Call, precision: Precision) -> tuple[dict[str, float], bool]:
    """The share of each tensor's elements that are not zero, and whether they are whole."""
    longest = _WIDE_SHARE / sqrt(precision.unit)
    if precision.narrow_unit:
        longest = _NARROW_SHARE / precision.narrow_unit
    if SUMS in precision.low:
        longest = sqrt(longest)
    densities = _densities(call, longest)
    is_whole = bool(precision.narrow_unit) and min(densities.values()) < 1
    # Interpolation weights are rounded whatever the data is.
    if is_whole and _is_plain_product(call.operator):
        densities = _densities(call, _EXACT_SHARE * 2**precision.bits)
    return {name: float(f"{density:.2g}") for name, density in densities.items()}, is_whole


def _is_plain_product(operator: Operator) -> bool:
    family = operator.family
    return (
        operator.has_kernel
        and not family.draws
        and "/" not in family.forward.text.replace("//", "")
    )


def _densities(call: Call, longest: float) -> dict[str, float]:
    """For the tensors that are multiplied, so that no result has more non-zero terms than that."""
    operator = call.operator
    plain = [name for name in operator.required_inputs if name not in operator.family.draws]
    densities = dict.fromkeys([*plain, GRAD], 1.0)
    outputs = prod(call.shape(GRAD))
    for result in [*reversed(operator.spec.gradients), GRAD]:
        if result != GRAD and result not in call.given:
            continue
        # Each result is a sum of products of the other tensors, but a bias's of `grad` alone.
        is_added = result in operator.optional_inputs and len(call.shape(result)) == 1
        factors = [GRAD] if is_added else [name for name in densities if name != result]
        # Ties would make a maximum's gradient slow to judge, and less telling.
        factors = [name for name in factors if not operator.is_ordinal(name)]
        terms = outputs if is_added else max(_terms(call), outputs)
        length = terms / max(prod(call.shape(result)), 1) * prod(densities[f] for f in factors)
        for name in factors if length > longest else ():
            densities[name] *= (longest / length) ** (1 / len(factors))
    return densities


def _terms(call: Call) -> int:
    """Of the forward formula's longest sum."""
    lengths = index_lengths(call)
    return max((prod(lengths[i] for i in each) for each in _summed(call.operator)), default=1)


@lru_cache(maxsize=256)
def _summed(operator: Operator) -> list[frozenset[int]]:
    call = tiny_call(operator, {})
    sums = profile_of(call, {}).sums if call else []
    return [Extent.of_product(factors).indices for factors in sums]

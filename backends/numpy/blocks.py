"""Splits work so that NumPy's temporaries stay in the cache, and memory grows no faster than the
inputs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from convspec.spec.numerics.precision import Array

BLOCK = 2**18
"""In elements."""


def blocks(count: int, elements_each: int, block: int = BLOCK) -> Iterator[slice]:
    """There is at least one, even with nothing to do."""
    step = max(block // max(elements_each, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))


def by_items(
    function: Callable[..., Any],
    batched: Mapping[str, Array | None],
    elements_each: int,
    **rest: Any,
) -> Any:
    """Calls it on a few batch items at a time.

    Gradients of what is not batched are summed, and the rest joined.
    """
    count, whole = (
        len(next(tensor for tensor in batched.values() if tensor is not None)),
        dict[str, Array](),
    )
    for items in blocks(count, elements_each):
        part = function(
            **{key: None if t is None else t[items] for key, t in batched.items()}, **rest
        )
        if items.stop - items.start == count:
            return part
        for key, values in part.items() if isinstance(part, dict) else [("", part)]:
            if key and key not in batched:
                whole[key] = whole[key] + values if key in whole else values
            else:
                if key not in whole:
                    whole[key] = _empty_batch(values, count)
                whole[key][items] = values
    return whole.get("", whole)


def _empty_batch(like: Array, count: int) -> Array:
    """In the same layout, so that filling it transposes nothing."""
    order = [0, *sorted(range(1, like.ndim), key=lambda axis: -like.strides[axis])]
    in_memory = np.empty([count, *(like.shape[axis] for axis in order[1:])], like.dtype)
    return in_memory.transpose(np.argsort(order).tolist())


def first_largest(taps: Array) -> tuple[Array, Array]:
    """The maxima along axis 0, and where the first of each lies. np.argmax is several times slower
    on that axis."""
    largest = taps.max(axis=0)
    countdown = np.arange(len(taps) - 1, -1, -1, dtype=np.min_scalar_type(len(taps)))
    countdown = countdown.reshape((-1,) + (1,) * largest.ndim)
    return largest, len(taps) - 1 - ((taps == largest).view(np.uint8) * countdown).max(axis=0)

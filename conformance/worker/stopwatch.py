"""The worker's timer. Transfers, compilation and messages lie outside it."""

from collections.abc import Callable
from functools import partial
from operator import matmul
from statistics import median
from time import perf_counter
from typing import TypeVar

import numpy as np

from convspec.backends.arrays import NumpyArrays
from convspec.spec.numerics.precision import PRECISIONS

Returned = TypeVar("Returned")

# Three samples give a median and a spread. More than the most would add nothing to either.
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 2000
# A slow call gets its fewest samples only within this many times the time asked for.
_PATIENCE = 8
# A large device reaches its peak only on large matrices, which a small one takes too long over.
_MATRIX_SIZES = (1024, 2048, 4096, 8192)
_PROBE_SECONDS = 0.1
# A product that takes this long has filled the device.
_FILLING_SECONDS = 0.005
# Larger than any cache.
_COPY_BYTES = 2**28


def timed(arrays: NumpyArrays, work: Callable[[], Returned]) -> tuple[Returned, float]:
    arrays.wait()
    start = perf_counter()
    results = work()
    arrays.wait(results)
    return results, perf_counter() - start


def sample_times(
    arrays: NumpyArrays,
    work: Callable[[], object],
    seconds: float,
    before: Callable[[], object] | None = None,
) -> list[float]:
    """`before` runs ahead of each call, outside the timer."""

    def one_sample() -> float:
        if before:
            before()
        return timed(arrays, work)[1]

    samples = [one_sample()]
    start = perf_counter()
    while len(samples) < _MOST_SAMPLES:
        limit = seconds * (_PATIENCE if len(samples) < _FEWEST_SAMPLES else 1)
        if perf_counter() - start + samples[0] > limit:
            break
        samples.append(one_sample())
    return samples


def peak_rates(arrays: NumpyArrays, dtype: str) -> list[float]:
    """Operations a second in a matrix product, and bytes a second, read and written, in a copy."""
    storage = PRECISIONS[dtype].storage
    if arrays.device_name == "cpu" and PRECISIONS[dtype].is_16_bit:
        # A CPU computes the 16-bit types in float32.
        storage = np.dtype(np.float32)
    rates = []
    for size in _MATRIX_SIZES:
        matrix = arrays.upload(np.full((size, size), 0.5, storage))
        seconds = min(sample_times(arrays, partial(matmul, matrix, matrix), _PROBE_SECONDS))
        rates.append(2 * size**3 / seconds)
        if seconds > _FILLING_SECONDS:
            break
    source, target = (arrays.upload(np.ones(_COPY_BYTES // 4, np.float32)) for _ in range(2))
    copy_times = sample_times(arrays, partial(arrays.copy, source, target), _PROBE_SECONDS)
    return [max(rates), 2 * _COPY_BYTES / median(copy_times)]

"""The worker's timer. Transfers, compilation and messages lie outside it."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from convspec.backends.arrays import NumpyArrays
from convspec.spec.numerics.precision import PRECISIONS

_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 2000
_PATIENCE = 8
"""A slow call gets its fewest samples only within this many times the time asked for."""
_MATRIX_SIZES = (1024, 2048, 4096, 8192)
_COPY_BYTES = 2**28
_PROBE_SECONDS = 0.1


def timed(arrays: NumpyArrays, work: Callable[[], Any]) -> tuple[Any, float]:
    arrays.wait()
    start = perf_counter()
    results = work()
    arrays.wait(results)
    return results, perf_counter() - start


def sample(
    arrays: NumpyArrays, work: Callable[[], Any], seconds: float, before: Callable[[], object] = object
) -> list[float]:
    """`before` runs ahead of each call, outside the timer."""

    def one_sample() -> float:
        before()
        return timed(arrays, work)[1]

    samples, start = [one_sample()], perf_counter()
    while len(samples) < _MOST_SAMPLES:
        limit = seconds * (_PATIENCE if len(samples) < _FEWEST_SAMPLES else 1)
        if perf_counter() - start + samples[0] > limit:
            break
        samples.append(one_sample())
    return samples


def peak_rates(arrays: NumpyArrays, dtype: str) -> list[float]:
    """Operations a second in a matrix product, and bytes a second, read and written, in a copy."""
    storage = PRECISIONS[dtype].storage
    # On a CPU the 16-bit types are computed in float32.
    storage = np.dtype(np.float32) if arrays.device_name == "cpu" and storage.itemsize < 4 else storage
    rates = []
    for size in _MATRIX_SIZES:
        matrix = arrays.upload(np.full((size, size), 0.5, storage))
        seconds = min(sample(arrays, lambda matrix=matrix: matrix @ matrix, _PROBE_SECONDS))  # type: ignore[misc]
        rates.append(2 * size**3 / seconds)
        if seconds > _PROBE_SECONDS / 20:
            break
    source, target = (arrays.upload(np.ones(_COPY_BYTES // 4, np.float32)) for _ in range(2))
    return [max(rates), 2 * _COPY_BYTES / median(sample(arrays, lambda: arrays.copy(source, target), _PROBE_SECONDS))]

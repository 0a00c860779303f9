"""The worker's timer. Transfers, compilation and messages lie outside it."""

from collections.abc import Callable
from functools import partial
from operator import matmul
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from convspec.backends.arrays import NumpyArrays
from convspec.backends.streams import Stream
from convspec.spec.numerics.precision import PRECISIONS

# Three samples give a median and a spread. More than the most would add nothing to either.
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 2000
# A slow call gets its fewest samples only within this many times the time asked for.
_PATIENCE = 8
# The stream is kept busy for this many times what the host needs to queue a call, and the events.
_HEAD_START = 2
_EVENT_SECONDS = 50e-6
# A call that takes the host longer than this waits for the device, so a head start is no use.
_LONGEST_HEAD_START = 0.01
# A large device reaches its peak only on large matrices, which a small one takes too long over.
_MATRIX_SIZES = (1024, 2048, 4096, 8192)
_PROBE_SECONDS = 0.1
# A product that takes this long has filled the device.
_FILLING_SECONDS = 0.005
# Larger than any cache.
_COPY_BYTES = 2**28


class Times(NamedTuple):
    samples: list[float]
    host_seconds: float | None = None
    """What a call takes to return, if the samples are a device's time alone."""


def timed[Returned](arrays: NumpyArrays, work: Callable[[], Returned]) -> tuple[Returned, float]:
    arrays.wait()
    start = perf_counter()
    results = work()
    arrays.wait(results)
    return results, perf_counter() - start


def sample_times(
    arrays: NumpyArrays,
    work: Callable[[], object],
    seconds: float,
    before: Callable[[], object] = lambda: None,
) -> Times:
    """`before` runs ahead of each call, outside the timer."""
    stream = arrays.stream
    if stream is None:
        return Times(_repeated(lambda: timed(arrays, work)[1], seconds, before))
    host = median(_repeated(partial(_host_time, arrays, work), seconds / 4, before))
    head_start = min(_HEAD_START * host + _EVENT_SECONDS, _LONGEST_HEAD_START)
    sample = partial(_device_time, arrays, stream, work, head_start)
    return Times(_repeated(sample, seconds, before), host)


def _host_time(arrays: NumpyArrays, work: Callable[[], object]) -> float:
    arrays.wait()
    start = perf_counter()
    work()
    return perf_counter() - start


def _device_time(
    arrays: NumpyArrays, stream: Stream, work: Callable[[], object], head_start: float
) -> float:
    """The call is queued behind other work, so that the device never waits for the host."""
    arrays.wait()
    stream.occupy(head_start)
    start = stream.mark()
    work()
    return stream.seconds_between(start, stream.mark())


def _repeated(
    sample: Callable[[], float], seconds: float, before: Callable[[], object]
) -> list[float]:
    before()
    samples = [sample()]
    start = perf_counter()
    while len(samples) < _MOST_SAMPLES:
        limit = seconds * (_PATIENCE if len(samples) < _FEWEST_SAMPLES else 1)
        if perf_counter() - start + samples[0] > limit:
            break
        before()
        samples.append(sample())
    return samples


def peak_rates(arrays: NumpyArrays, dtype: str) -> list[float]:
    """Operations a second in a matrix product, and bytes a second, read and written, in a copy."""
    storage = PRECISIONS[dtype].storage
    if arrays.device_name == "cpu" and PRECISIONS[dtype].is_16_bit:
        # A CPU computes the 16-bit types in float32.
        storage = np.dtype(np.float32)

    def probe(work: Callable[[], object]) -> list[float]:
        # The first call may load a library, or compile.
        timed(arrays, work)
        return sample_times(arrays, work, _PROBE_SECONDS).samples

    rates = []
    # A card draws less power on equal values, and so runs faster than it would on real ones.
    tile = np.random.default_rng(0).uniform(-1, 1, (_MATRIX_SIZES[0],) * 2).astype(storage)
    for size in _MATRIX_SIZES:
        matrix = arrays.upload(np.tile(tile, (size // len(tile),) * 2))
        seconds = min(probe(partial(matmul, matrix, matrix)))
        rates.append(2 * size**3 / seconds)
        if seconds > _FILLING_SECONDS:
            break
    source, target = (arrays.upload(np.ones(_COPY_BYTES // 4, np.float32)) for _ in range(2))
    return [max(rates), 2 * _COPY_BYTES / median(probe(partial(arrays.copy, source, target)))]

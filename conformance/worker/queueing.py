"""Calls a kernel as a busy program does, with work ahead of it on the stream and work right after.

Waiting for the whole device would hide a kernel that runs on another stream, and is not ordered
against the caller's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from convspec.backends.arrays import NumpyArrays, Results
from convspec.conformance.worker.memory import DeviceArray

# Longer than a wrapper takes to launch its kernels.
_BUSY_SECONDS = 0.002


def queued(
    arrays: NumpyArrays, inputs: Sequence[DeviceArray], call: Callable[[], Results]
) -> Results:
    """The inputs are zeros until the stream's earlier work is done. Results are copied at once."""
    if arrays.stream is None:
        return call()
    originals = [arrays.clone(tensor) for tensor in inputs]
    for tensor in inputs:
        tensor[...] = 0
    # Each stream reuses its own freed memory, which must not hold the right results already.
    arrays.wait(call())
    arrays.stream.occupy(_BUSY_SECONDS)
    for tensor, original in zip(inputs, originals):
        tensor[...] = original
    results = call()

    def copied(value: Any) -> Any:
        """Anything but an array is left to be reported."""
        return arrays.clone(value) if isinstance(value, arrays.array_type) else value

    if results.outputs is not None:
        results = results._replace(outputs=list(map(copied, results.outputs)))
    if isinstance(results.gradients, Mapping):
        gradients = {name: copied(value) for name, value in results.gradients.items()}
        results = results._replace(gradients=gradients)
    return results

"""Judges the results of a workload, which is too large for the spec to work out whole.

A sample of its items is judged by the spec. For the rest, the call is made again with every item
moved on by one place. A right kernel gives the same results, moved with them. Where the two differ
most, the spec judges that item in both.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.replies import Exchange, judge_call
from convspec.conformance.judging.requests import request_for
from convspec.conformance.judging.runner import Runner
from convspec.conformance.timing.sampling import Sample
from convspec.conformance.worker.protocol import Passes, Reply
from convspec.spec.numerics.precision import SUMS, Array

# A sum over all items belongs to none of them, and changes with their order by rounding alone. In
# 16 bits that is 1% of the largest value, while one item lost from 64 changes it by about 15%.
_REORDERING_ERROR = 0.03


class Found(NamedTuple):
    failure: Failure
    part: Case
    """The part of the workload that shows it."""


def failures_at_full_size(
    runner: Runner, sample: Sample, timed: Reply, with_gradients: bool
) -> list[Found]:
    """`timed` is the reply to the whole case."""
    passes: Passes = "backward" if with_gradients else "forward"
    found = _judged(runner, sample, timed, passes)
    if found or not sample.picks:
        return found
    moved = sample.rolled()
    request = request_for(runner.backend, moved, passes, is_blind=True)
    again = runner.worker.call(request)
    if failures := judge_call(Exchange(sample.part, request, again)).failures:
        return [Found(failure, sample.part) for failure in failures]
    comparison = _Comparison(runner, sample, passes, timed, moved, again)
    names = [name for name in _results(timed, passes) if name in _results(again, passes)]
    return next(filter(None, map(comparison.failures_in, names)), [])


def _results(reply: Reply, passes: Passes) -> Mapping[str, Array]:
    return (reply.outputs or {}) if passes == "forward" else reply.gradients


@dataclass(frozen=True)
class _Comparison:
    """Of the timed call with the one on moved items."""

    runner: Runner
    sample: Sample
    passes: Passes
    timed: Reply
    moved: Case
    again: Reply

    def failures_in(self, name: str) -> list[Found]:
        sample = self.sample
        first = _results(self.timed, self.passes)[name]
        second = _results(self.again, self.passes)[name]
        if first.shape != second.shape:
            failure = Failure("shape", None, f"the shape of {name} changes from call to call")
            return [Found(failure, sample.part)]
        gap = _gap(first, sample.roll(name, second, -1))
        if not gap.any():
            return []
        worst = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
        item = sample.around(name, worst, 0, sample.whole)
        moved_item = sample.around(name, worst, 1, self.moved)
        found = []
        for suspect, reply in ((item, self.timed), (moved_item, self.again)):
            if suspect:
                found += _judged(self.runner, suspect, reply, self.passes)
        if found:
            return found
        is_gradient = self.passes != "forward"
        # The spec judges gradients on a call of their own, which may not go wrong as this one did.
        is_lost = is_gradient and np.isinf(gap.max())
        if is_lost or (item is None and self._exceeds_reordering(first, gap)):
            tensor = f"d{name}" if is_gradient else name
            message = f"{tensor} changes with the order of the items, or is not finite"
            wanted = sample.whole.differentiable if is_gradient else ()
            return [Found(Failure("value", tensor, message, wanted=wanted), sample.part)]
        return []

    def _exceeds_reordering(self, values: Array, gap: Array) -> bool:
        if SUMS in self.runner.backend.as_declared(self.sample.part).precision.low:
            return False
        return bool(gap.max() > _REORDERING_ERROR * np.abs(values.astype(float)).max())


def _gap(first: Array, second: Array) -> Array:
    """Infinite where either is not finite: a workload's data is too tame to overflow."""
    wide = np.float64 if first.dtype.itemsize > 4 else np.float32
    with np.errstate(all="ignore"):
        gap = np.abs(first.astype(wide) - second.astype(wide))
    return np.asarray(np.nan_to_num(gap, nan=np.inf, posinf=np.inf))


def _judged(runner: Runner, sample: Sample, reply: Reply, passes: Passes) -> list[Found]:
    backend = runner.backend
    sample = replace(sample, part=backend.as_declared(sample.part))
    if passes != "forward":
        # The timed gradients sum over the whole call, so it is made again with a sparser `grad`.
        request = request_for(backend, sample.with_sampled_grad(), passes, is_blind=True)
        sparse = runner.worker.call(request)
        reply = replace(sparse, outputs=reply.outputs or sparse.outputs)
    outputs = None if reply.outputs is None else sample.cut(reply.outputs)
    reply = replace(reply, outputs=outputs, gradients=sample.cut(reply.gradients))
    outcome = runner.judge(Exchange(sample.part, request_for(backend, sample.part, passes), reply))
    found = []
    for failure in outcome.failures:
        if failure.kind == "value":
            failure = replace(failure, message=f"{failure.message} of a sample")
        found.append(Found(failure, sample.part))
    return found

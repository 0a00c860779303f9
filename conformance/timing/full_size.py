"""Judges the results of a workload, which is too large for the spec to work out whole.

A sample of its items is judged by the spec. For the rest, the call is made again with every item moved on by one place.
A right kernel gives the same results, moved with them. Where the two differ most, the spec judges that item in both.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.judging.outcome import Trial
from convspec.conformance.judging.runner import Subject
from convspec.conformance.timing.sampling import Sample
from convspec.conformance.worker.protocol import Reply
from convspec.spec.numerics.precision import SUMS, Array

# A sum over all items belongs to none of them, and changes with their order by rounding alone. In 16 bits that is 1% of
# the largest value, while one item lost from 64 changes it by about 15%.
_REORDERING_ERROR = 0.03

Found = tuple[Failure, Case]
"""With the part of the workload that shows it."""


def failures_at_full_size(subject: Subject, sample: Sample, timed: Reply, with_gradients: bool) -> list[Found]:
    """`timed` is the reply to the whole case."""
    wanted = sample.whole.differentiable if with_gradients else ()
    found = list(_judged(subject, sample, timed, wanted))
    if found or not sample.picks:
        return found
    moved = sample.rolled()
    again, trial = subject.worker.call(request := subject.request(moved, wanted)), Trial()
    trial.take(sample.part, request, again)
    found += [(failure, sample.part) for failure in trial.failures]
    ours, theirs = ((reply.gradients if wanted else reply.outputs or {}) for reply in (timed, again))
    for name in (name for name in ours if name in theirs and not found):
        if ours[name].shape != theirs[name].shape:
            found.append((Failure("shape", None, f"the shape of {name} changes from call to call"), sample.part))
            continue
        gap = _gap(ours[name], sample.roll(name, theirs[name], -1))
        if not gap.any():
            continue
        worst = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
        suspects = [(sample.around(name, worst, 0, sample.whole), timed), (sample.around(name, worst, 1, moved), again)]
        for suspect, reply in suspects:
            found += _judged(subject, suspect, reply, wanted) if suspect else ()
        is_shared = suspects[0][0] is None and SUMS not in subject.as_declared(sample.part).precision.low
        # The spec judges gradients on a call of their own, which may not go wrong where the timed one did.
        is_lost = bool(wanted) and np.isinf(gap.max())
        if not found and (
            is_lost or (is_shared and gap.max() > _REORDERING_ERROR * np.abs(ours[name].astype(float)).max())
        ):
            tensor = f"d{name}" if wanted else name
            message = f"{tensor} changes with the order of the items, or is not finite"
            found.append((Failure("value", tensor, message, wanted=wanted), sample.part))
    return found


def _gap(first: Array, second: Array) -> Array:
    """Infinite where either is not finite: a workload's data is too tame to overflow."""
    with np.errstate(all="ignore"):
        wide = np.float64 if first.dtype.itemsize > 4 else np.float32
        return np.asarray(np.nan_to_num(np.abs(first.astype(wide) - second.astype(wide)), nan=np.inf, posinf=np.inf))


def _judged(subject: Subject, sample: Sample, reply: Reply, wanted: tuple[str, ...]) -> Iterator[Found]:
    sample = replace(sample, part=subject.as_declared(sample.part))
    request, trial = subject.request(sample.part, wanted), Trial()
    if wanted:
        # The timed gradients sum over the whole call, so the same call is made with a sparser incoming one.
        sparse = subject.worker.call(subject.request(sample.with_sampled_grad(), wanted))
        reply = replace(sparse, outputs=reply.outputs or sparse.outputs)

    def cut(arrays: dict[str, Array]) -> dict[str, Array]:
        return {name: sample.cut(name, v) if name in sample.whole.call.shapes else v for name, v in arrays.items()}

    subject.judge(
        sample.part,
        request,
        replace(reply, outputs=reply.outputs and cut(reply.outputs), gradients=cut(reply.gradients)),
        trial,
    )
    for failure in trial.failures:
        yield replace(failure, message=failure.message + " of a sample" * (failure.kind == "value")), sample.part

"""Judges one reply of a backend. These are pure functions of what was expected and observed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.sizing import cost
from convspec.conformance.judging.capabilities import Capabilities
from convspec.conformance.judging.comparison import compare_tensor, worst_copies, wrong_shape
from convspec.conformance.judging.errors import zeros_would_pass
from convspec.conformance.judging.failure import GRADIENTS, Failure
from convspec.conformance.judging.outcome import (
    FORWARD_ONLY,
    NO_REASON,
    OUT_OF_MEMORY,
    Compared,
    Gap,
    Outcome,
)
from convspec.conformance.worker.protocol import Reply, Request
from convspec.spec.arguments import BACKWARD
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.evaluation.expected import Expected
from convspec.spec.numerics.precision import Array

LEAVES_AUTODIFF = "although other cases have gradients"

# In units of `cost`. No way of computing a smaller case fills a machine's memory, so there it is a
# bug.
_LARGE_ENOUGH_TO_FILL_MEMORY = 1000
_USAGE_WORDS = {
    "inference": "under no_grad",
    "twice": "when a second call comes before the backward pass",
    "repeated": "when the same call is made again and again",
    "queued": "when its stream is busy, as if it ran on another one without waiting",
}


class Exchange(NamedTuple):
    case: Case
    request: Request
    reply: Reply


def judge_call(exchange: Exchange) -> Outcome:
    """How the call went, apart from the values that it returned."""
    case, request, reply = exchange
    outcome = Outcome(
        requests=(request,), seconds=reply.seconds, resident_bytes=reply.resident_bytes
    )
    if reply.is_out_of_memory and cost(case.call) >= _LARGE_ENOUGH_TO_FILL_MEMORY:
        return replace(outcome, limit=OUT_OF_MEMORY)
    tensor = GRADIENTS if request.has_backward else None
    call = "the backward call" if request.has_backward else "the call"
    if reply.kind == "malformed":
        failure = Failure("missing", tensor, reply.detail)
    elif reply.kind in ("exception", "crash", "timeout"):
        ends_worker = reply.is_process_broken or reply.kind != "exception"
        failure = Failure(reply.kind, tensor, f"{call} {reply.detail}", ends_worker=ends_worker)
    elif reply.modified:
        places = (
            f"{'beside' if is_beside else 'to'} its input {name}"
            for name, is_beside in reply.modified.items()
        )
        failure = Failure("modified_input", tensor, f"{call} wrote {' and '.join(places)}")
    else:
        return outcome
    return outcome + _failed(failure, exchange)


def judge_reply(exchange: Exchange, backend: Capabilities, has_autodiff: bool = False) -> Outcome:
    """`has_autodiff`: other cases of this operator and dtype have had gradients from autodiff."""
    parts = list(_judge_outputs(exchange, backend))
    if exchange.request.has_backward:
        parts += _judge_gradients(exchange, backend, has_autodiff)
    return sum(parts, judge_call(exchange))


def judge_gap(gap: Gap, exchange: Exchange, backend: Capabilities) -> Outcome:
    """A result may be left out, unless the backend has promised them all."""
    if not backend.description.requires_gradients:
        return Outcome(gaps=(gap,))
    message = f"{gap}, yet the backend sets GRADIENTS = True"
    return _failed(Failure("missing", gap.name, message), exchange)


def _judge_outputs(exchange: Exchange, backend: Capabilities) -> Iterator[Outcome]:
    case, request, reply = exchange
    if reply.outputs is None:
        return
    for name, output in case.operator.spec.outputs.items():
        if name in reply.outputs:
            yield _compared(name, case.outputs[name], reply.outputs[name], exchange)
        elif not output.optional:
            yield _failed(Failure("missing", name, f"{name}: it is not returned"), exchange)
        elif not request.has_backward:
            yield judge_gap(Gap(name, "it is not returned"), exchange, backend)


def _judge_gradients(
    exchange: Exchange, backend: Capabilities, has_autodiff: bool
) -> Iterator[Outcome]:
    case, request, reply = exchange
    function = request.operator + BACKWARD
    if reply.kind == "no_gradient":
        yield _judge_lack_of_autodiff(exchange, backend, has_autodiff)
    elif reply.kind == "declined":
        gap = Gap(GRADIENTS, f"declined ({reply.detail or NO_REASON})")
        yield judge_gap(gap, exchange, backend)
    elif reply.kind == "ok":
        inputs = case.operator.spec.inputs
        for key in reply.gradients:
            if key not in inputs:
                problem = f"{function} returned the key {key!r}, which is not an input's name"
                raise ConvspecError(f"{backend.name}: {problem}. {suggest(key, inputs)}")
        for name in request.wanted:
            if name in reply.gradients:
                yield _compared(f"d{name}", case.gradients[name], reply.gradients[name], exchange)
            else:
                yield judge_gap(Gap(f"d{name}", f"{function} leaves it out"), exchange, backend)


def _judge_lack_of_autodiff(
    exchange: Exchange, backend: Capabilities, has_autodiff: bool
) -> Outcome:
    case, request, reply = exchange
    are_due = has_autodiff or backend.description.requires_gradients
    # Where every gradient is zero, as with no boxes, the output need not be connected to anything.
    if are_due and all(zeros_would_pass(case.gradients[name]) for name in request.wanted):
        return Outcome()
    if has_autodiff:
        message = f"{GRADIENTS}: {reply.detail}, {LEAVES_AUTODIFF}"
        return _failed(Failure("missing", GRADIENTS, message), exchange)
    return judge_gap(Gap(GRADIENTS, f"{FORWARD_ONLY}; {reply.detail}"), exchange, backend)


def _compared(name: str, expected: Expected, observed: Array, exchange: Exchange) -> Outcome:
    case = exchange.case
    dtype = case.operator.dtype_of(name, case.precision)
    key = name if name in case.operator.spec.outputs else name.removeprefix("d")
    if copies := exchange.reply.copies.get(key):
        if copies.shape != case.call.shapes[key]:
            return _failed(wrong_shape(name, copies.shape, case.call.shapes[key]), exchange)
        observed = worst_copies(expected, observed, copies)
    verdict = compare_tensor(name, expected, observed, dtype, case.precision)
    if isinstance(verdict, Failure) and copies and verdict.element:
        verdict = replace(verdict, message=f"{verdict.message} that repeat")
    compared = {name: Compared(expected, observed)}
    if isinstance(verdict, Failure):
        return replace(_failed(verdict, exchange), compared=compared)
    return Outcome(worst_error=verdict, compared=compared)


def _failed(failure: Failure, exchange: Exchange) -> Outcome:
    """Adds how the call was made, where that was not the plain way."""
    case, request, reply = exchange
    headline, newline, detail = failure.message.partition("\n")
    if request.usage:
        headline += f", {_USAGE_WORDS[request.usage]}"
    elif request.has_backward and request.wanted != case.differentiable:
        headline += f", with a gradient wanted only for {' and '.join(request.wanted)}"
    elif request.has_backward and failure.tensor in request.outputs:
        headline += ", in the call that records gradients"
    failure = replace(
        failure,
        message=headline + newline + detail,
        output=reply.output,
        wanted=request.wanted,
        usage=request.usage,
    )
    return Outcome(failures=(failure,))

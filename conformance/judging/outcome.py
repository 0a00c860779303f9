"""What became of one case on one backend, and how the backend's replies decide that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.sizing import cost
from convspec.conformance.judging.comparison import Accuracy, Failure, judge
from convspec.conformance.worker.protocol import Reply, Request
from convspec.spec.evaluation.evaluation import Expected
from convspec.spec.numerics.precision import Array

GRADIENTS = "gradients"
"""What a failure names as its tensor when the backward call as a whole went wrong."""
FORWARD_ONLY = "forward only"
OUT_OF_MEMORY, TOO_SLOW = "out of memory", "too slow"

# In units of `cost`. No way of computing a smaller case fills a machine's memory, so there it is a bug.
_LARGE_ENOUGH_TO_FILL_MEMORY = 1000
# A failure that came back at once may still show in only one call in five, and 0.8^30 is 0.1%.
_FEWEST_TRIES = 30
# Seen once in n cases, a failure may be four times rarer than that and still be missed under 1% of the time.
_TRIES_PER_CASE_SEEN = 20
_USAGES = {
    "inference": "under no_grad",
    "twice": "when a second call comes before the backward pass",
    "repeated": "when the same call is made again and again",
}


class Gap(NamedTuple):
    """A result that the backend did not give, and need not."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"

    @property
    def brief(self) -> str:
        """Without the backend's own words, which may differ from case to case."""
        return self.name + next(
            (f" ({word})" for word in (FORWARD_ONLY, "declined") if self.reason.startswith(word)), ""
        )


@dataclass
class Trial:
    declined: str | None = None
    limit: str | None = None
    """Why the case was too large for the backend, if it was."""
    failures: list[Failure] = field(default_factory=list)
    accuracy: Accuracy = field(default_factory=Accuracy)
    observed: dict[str, tuple[Expected, Array]] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    seconds: float = 0.0
    resident_bytes: int = 0
    is_excused: bool = False
    """A known failure covers something that went wrong."""

    def left_out(self, tensor: str | None) -> str | None:
        """Why this trial says nothing about a result, if it does not."""
        if self.declined is not None:
            return self.declined or "no reason given"
        if self.failures or tensor in self.observed:
            return None
        return self.limit or next((str(gap) for gap in self.gaps if tensor and gap.name in (GRADIENTS, tensor)), None)

    def take(self, case: Case, request: Request, reply: Reply) -> None:
        """Notes how a call went, apart from the values that it returned."""
        self.requests.append(request)
        self.seconds += reply.seconds
        self.resident_bytes = reply.resident_bytes
        tensor, call = (GRADIENTS, "the backward call") if request.wanted else (None, "the call")
        if reply.is_out_of_memory and cost(case.call) >= _LARGE_ENOUGH_TO_FILL_MEMORY:
            self.limit = OUT_OF_MEMORY
        elif reply.kind == "malformed":
            self.fail(Failure("missing", tensor, reply.detail), case, request, reply)
        elif reply.kind in ("exception", "crash", "timeout"):
            failure = Failure(reply.kind, tensor, f"{call} {reply.detail}")
            self.fail(replace(failure, ends_worker=reply.poisoned or reply.kind != "exception"), case, request, reply)
        elif reply.modified:
            places = [f"{'beside' if beside else 'to'} its input {name}" for name, beside in reply.modified.items()]
            self.fail(Failure("modified_input", tensor, f"{call} wrote {' and '.join(places)}"), case, request, reply)

    def compare(self, name: str, observed: Array, case: Case, request: Request, reply: Reply) -> None:
        """Judges an output or a gradient. One that failed in an earlier call of this trial is not judged again."""
        if any(failure.tensor == name for failure in self.failures):
            return
        output = case.call.operator.spec.outputs.get(name)
        expected = case.outputs[name] if output else case.gradients[name.removeprefix("d")]
        dtype = np.dtype(np.int64) if output and output.type == "int" else case.precision.storage
        verdict = judge(name, expected, observed, dtype, case.precision)
        self.observed.setdefault(name, (expected, observed))
        if isinstance(verdict, Failure):
            self.fail(verdict, case, request, reply)
        else:
            self.accuracy |= verdict

    def fail(self, failure: Failure, case: Case, request: Request, reply: Reply) -> None:
        headline, newline, detail = failure.message.partition("\n")
        if request.usage:
            headline += f", {_USAGES[request.usage]}"
        elif request.wanted and request.wanted != case.differentiable:
            headline += f", with a gradient wanted only for {' and '.join(request.wanted)}"
        elif request.wanted and failure.tensor in request.outputs:
            headline += ", in the call that records gradients"
        message = headline + newline + detail
        self.failures.append(
            replace(failure, message=message, output=reply.output, wanted=request.wanted, usage=request.usage)
        )


def tries_needed(repeats: bool, failures: int, cases: int) -> int:
    """How many passes in a row show that a failure is gone."""
    return max(_FEWEST_TRIES, 0 if repeats else _TRIES_PER_CASE_SEEN * cases // max(failures, 1))


def until_it_fails(
    run: Callable[[], Trial], tensor: str | None, tries: int, seconds: float
) -> tuple[Trial, str | None]:
    """The last trial, and why it does not settle whether the failure is gone, if it does not."""
    trial = run()
    # The first call may have compiled.
    deadline = monotonic() + seconds
    for done in range(1, tries):
        if trial.failures or trial.left_out(tensor):
            break
        if monotonic() > deadline:
            is_enough = tries == _FEWEST_TRIES
            return trial, None if is_enough else f"the budget allowed only {done} of the {tries} tries that it needs"
        trial = run()
    return trial, trial.left_out(tensor)

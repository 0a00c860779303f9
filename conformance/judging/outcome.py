"""What became of one case on one backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from convspec.conformance.judging.comparison import WorstError
from convspec.conformance.judging.failure import GRADIENTS, Failure, FailureKind
from convspec.conformance.worker.protocol import Request
from convspec.spec.evaluation.expected import Expected
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array

FORWARD_ONLY = "forward only"
OUT_OF_MEMORY = "out of memory"
TOO_SLOW = "too slow"
NO_REASON = "no reason given"


class Gap(NamedTuple):
    """A result that the backend did not give, and need not."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"

    @property
    def is_forward_only(self) -> bool:
        return self.reason.startswith(FORWARD_ONLY)

    @property
    def brief(self) -> str:
        """Without the backend's own words, which may differ from case to case."""
        for words in (FORWARD_ONLY, "declined"):
            if self.reason.startswith(words):
                return f"{self.name} ({words})"
        return self.name


class Compared(NamedTuple):
    expected: Expected
    observed: Array


@dataclass(frozen=True)
class Outcome:
    declined: str | None = None
    """The backend's reason, if it declined the case."""
    limit: str | None = None
    """Why the case was too large for the backend, if it was."""
    failures: tuple[Failure, ...] = ()
    worst_error: WorstError = field(default_factory=WorstError)
    """Among the results that passed."""
    compared: Mapping[str, Compared] = field(default_factory=dict)
    """By the name of the output or gradient, from the first call that gave it."""
    gaps: tuple[Gap, ...] = ()
    requests: tuple[Request, ...] = ()
    seconds: float = 0.0
    resident_bytes: int = 0

    def __add__(self, later: "Outcome") -> "Outcome":
        """With what a later call showed. A result that is wrong again fails only once."""
        wrong = {failure.tensor for failure in self.failures} & later.compared.keys()
        news = (failure for failure in later.failures if failure.tensor not in wrong)
        compared = dict(self.compared)
        for name, pair in later.compared.items():
            compared.setdefault(name, pair)
        return Outcome(
            limit=later.limit or self.limit,
            failures=(*self.failures, *news),
            worst_error=self.worst_error | later.worst_error,
            compared=compared,
            gaps=tuple(dict.fromkeys(self.gaps + later.gaps)),
            requests=self.requests + later.requests,
            seconds=self.seconds + later.seconds,
            resident_bytes=later.resident_bytes if later.requests else self.resident_bytes,
        )

    @property
    def allows_more_calls(self) -> bool:
        """Wrong values do not end a case, or a known failure would hide what later calls show."""
        kinds = {failure.kind for failure in self.failures}
        return not self.limit and kinds <= {"value", "dtype"}

    def has_gradients(self, operator: Operator) -> bool:
        return any(name not in operator.spec.outputs for name in self.compared)

    def has_failure(self, kind: FailureKind) -> bool:
        return any(failure.kind == kind for failure in self.failures)

    def why_silent_on(self, tensor: str | None) -> str | None:
        """Why it says nothing about a result, if it does not."""
        if self.declined is not None:
            return self.declined or NO_REASON
        if self.failures or tensor in self.compared:
            return None
        gaps = (str(gap) for gap in self.gaps if tensor and gap.name in (GRADIENTS, tensor))
        return self.limit or next(gaps, None)

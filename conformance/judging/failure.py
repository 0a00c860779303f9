"""What is wrong with one result of one call."""

import re
from dataclasses import dataclass
from math import inf
from typing import Literal

from convspec.conformance.judging.patterns import ErrorPattern
from convspec.conformance.worker.protocol import Usage

FailureKind = Literal[
    "value",
    "shape",
    "dtype",
    "missing",
    "modified_input",
    "exception",
    "crash",
    "timeout",
    "accepted",
]

GRADIENTS = "gradients"
"""What a failure names as its tensor when the backward call as a whole went wrong."""


@dataclass(frozen=True)
class Element:
    """The worst of the wrong elements."""

    index: tuple[int, ...]
    expected: float
    observed: float
    bound: float
    slack: float
    wrong: int
    """How many elements of the tensor are out of bounds."""
    also: tuple[tuple[int, ...], ...] = ()
    """The other elements in the total, when it is a shared total that is wrong."""
    alternatives: tuple[float, ...] = ()
    """Other values that would conform."""


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    tensor: str | None
    """The output (`y`) or gradient (`dx`) concerned, or GRADIENTS, or None for a forward call."""
    message: str
    element: Element | None = None
    excess: float = inf
    """Error over bound."""
    output: str = ""
    """What the backend printed."""
    pattern: ErrorPattern | None = None
    wanted: tuple[str, ...] = ()
    """The inputs whose gradients the failing call was asked for."""
    usage: Usage | None = None
    ends_worker: bool = False
    """The process was lost, or left unusable."""

    @property
    def signature(self) -> tuple[str, str | None]:
        return self.kind, self.tensor

    @property
    def raised(self) -> str | None:
        """The name of the exception's type."""
        match = re.search(r"call raised (\w+)", self.message)
        return match[1] if match and self.kind == "exception" else None

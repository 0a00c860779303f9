"""The messages between the checker and a backend's worker process."""

from dataclasses import dataclass, field
from typing import Any, Literal

from convspec.spec.precision import Array


@dataclass(frozen=True)
class Request:
    operator: str
    dtype: str
    tensors: dict[str, tuple[Array, str]]
    """Values and layout, by name. With an incoming gradient among them, gradients are asked for."""
    positional: tuple[str, ...]
    keywords: dict[str, Any]
    """Attributes, and None for each optional tensor; those that are present replace it."""
    results: tuple[str, ...]
    """The names of the outputs, or of the inputs to differentiate."""
    variables: dict[str, Any]
    """Every dimension and attribute, for the report."""
    margins: dict[str, float]
    """What fills the memory around each tensor."""
    result_sizes: tuple[int, ...] = ()
    timed: bool = False


@dataclass
class Reply:
    kind: Literal["ok", "declined", "no_gradient", "malformed", "mistake", "exception", "crash", "timeout"]
    detail: str = ""
    arrays: dict[str, Array] = field(default_factory=dict)
    modified: dict[str, bool] = field(default_factory=dict)
    """The inputs whose memory changed, and for each whether only the memory beside its elements did."""
    seconds: float = 0.0
    output: str = ""
    poisoned: bool = False
    """The device is unusable in this process."""

"""The messages between the checker and a backend's worker process."""

from dataclasses import dataclass, field
from typing import Any, Literal

from convspec.spec.numerics.precision import Array

Usage = Literal["inference", "twice", "repeated"]
"""Further ways in which models call a kernel: under `no_grad`; twice before either backward pass, as a shared layer is;
and again and again with one shape, after which it may tune itself or capture a graph."""


@dataclass(frozen=True, eq=False)
class Request:
    operator: str
    dtype: str
    tensors: dict[str, tuple[Array, str]]
    """Values and layout, by name. With an incoming gradient among them, gradients are asked for."""
    positional: tuple[str, ...]
    keywords: dict[str, Any]
    """Attributes, and None for each optional tensor; those that are present replace it."""
    outputs: tuple[str, ...]
    wanted: tuple[str, ...]
    """The inputs to differentiate."""
    variables: dict[str, Any]
    """Every dimension and attribute, for the report."""
    margins: dict[str, float]
    """What fills the memory around each tensor."""
    result_sizes: tuple[int, ...] = ()
    has_zeroed_heap: bool = False
    usage: Usage | None = None
    plain_data: tuple[str, ...] = ()
    """The tensors that may hold any values, unlike boxes or indices."""

    @property
    def bytes(self) -> int:
        return sum(values.nbytes for values, _ in self.tensors.values())


@dataclass(frozen=True)
class Stopwatch:
    """Asks for a call to be timed. With an incoming gradient, the forward call counts too.

    Each call but the last gets other plain data, so that no result can be kept and reused.
    """

    request: Request
    seconds: float
    """How long to go on taking samples. One more call then gives the results and peak memory. 0 asks for a warm-up."""


@dataclass(frozen=True)
class Roofline:
    """Asks for the best matrix product and copy that the backend's array library reaches."""

    dtype: str


Message = Request | Stopwatch | Roofline


@dataclass
class Reply:
    kind: Literal["ok", "declined", "no_gradient", "malformed", "mistake", "exception", "crash", "timeout"]
    detail: str = ""
    outputs: dict[str, Array] | None = None
    """None if no forward call returned."""
    gradients: dict[str, Array] = field(default_factory=dict)
    modified: dict[str, bool] = field(default_factory=dict)
    """The inputs whose memory changed, and for each whether only the memory beside its elements did."""
    seconds: float = 0.0
    samples: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    output: str = ""
    poisoned: bool = False
    """The device is unusable in this process."""
    is_out_of_memory: bool = False
    resident_bytes: int = 0
    """The most memory that the process has held so far."""

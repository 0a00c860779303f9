"""The messages between the checker and a backend's worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Literal, NamedTuple

from convspec.backends.loading import Description
from convspec.spec.arguments import VariableValue
from convspec.spec.numerics.precision import Array, DType
from convspec.spec.numerics.shapes import Shape

HUGE = 2**31
"""A tensor with more elements than this has offsets that 32 bits cannot hold."""

Passes = Literal["forward", "backward", "forward+backward"]
"""Autodiff cannot run the backward pass alone, so there the last two are the same."""

Usage = Literal["inference", "twice", "repeated", "queued"]
"""Further ways in which models call a kernel: under `no_grad`; twice before either backward pass,
as a shared layer is; again and again with one shape, after which it may tune itself; and on a CUDA
stream that is still busy."""

ReplyKind = Literal[
    "ok", "declined", "no_gradient", "malformed", "mistake", "exception", "crash", "timeout"
]


class TensorArgument(NamedTuple):
    values: Array
    layout: str
    margin: float
    """What fills the memory around it."""
    is_plain_data: bool
    """It may hold any values, unlike boxes or indices."""
    shape: Shape
    """Where this is longer than the values, they repeat."""

    @property
    def dtype(self) -> DType:
        return self.values.dtype


class ResultType(NamedTuple):
    dtype: DType
    size: int


class Tiling(NamedTuple):
    shape: Shape
    part: Shape
    """Of the items that repeat."""


class Copies(NamedTuple):
    """Stands for a result whose items should repeat. The reply has the first copy of each."""

    shape: Shape
    lowest: Array
    highest: Array
    """Both are empty if the shape is wrong."""


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for one call of a kernel."""

    operator: str
    dtype: str
    """The arithmetic that is tested, such as tf32. Each tensor and result has its own dtype."""
    passes: Passes
    tensors: Mapping[str, TensorArgument]
    """The inputs that are present, and the incoming gradient for a backward pass."""
    positional: tuple[str, ...]
    keywords: Mapping[str, VariableValue | None]
    """Attributes, and None for each optional tensor; those that are present replace it."""
    outputs: tuple[str, ...]
    variables: Mapping[str, VariableValue]
    """Every dimension and attribute, for the report."""
    wanted: tuple[str, ...] = ()
    """The inputs to differentiate."""
    results: tuple[ResultType, ...] = ()
    """What the kernel is likely to allocate, so that such blocks can be poisoned beforehand."""
    has_zeroed_heap: bool = False
    usage: Usage | None = None
    distinct_items: Mapping[str, int] = field(default_factory=dict)
    """Of a tiled case's dimensions, for the report."""
    order: int = 0
    """The seed of the order in which its items repeat."""
    tilings: Mapping[str, Tiling] = field(default_factory=dict)
    """Of its results, by the name of the output or input that each is shaped like."""

    @property
    def has_backward(self) -> bool:
        return self.passes != "forward"

    @property
    def plain_data(self) -> list[str]:
        return [name for name, tensor in self.tensors.items() if tensor.is_plain_data]

    @property
    def bytes(self) -> int:
        """As the backend gets them."""
        return sum(prod(each.shape) * each.dtype.itemsize for each in self.tensors.values())

    @property
    def is_huge(self) -> bool:
        return any(prod(tiling.shape) > HUGE for tiling in self.tilings.values())


@dataclass(frozen=True)
class TimingRequest:
    """Asks for a call to be timed.

    Each call but the last gets other plain data, so that no result can be kept and reused.
    """

    request: Request
    seconds: float
    """How long to take samples. One more call then gives the results. 0 asks for a warm-up."""


@dataclass(frozen=True)
class RooflineRequest:
    """Asks for the best matrix product and copy that the backend's array library reaches."""

    dtype: str


Message = Request | TimingRequest | RooflineRequest


class LoadRequest(NamedTuple):
    """The first message that a process gets."""

    backend: str
    import_path: list[str]
    families: dict[str, str] | None
    """Each operator's family, if the process is to describe the backend."""


@dataclass(frozen=True)
class Reply:
    kind: ReplyKind
    detail: str = ""
    outputs: Mapping[str, Array] | None = None
    """None if no forward call returned."""
    gradients: Mapping[str, Array] = field(default_factory=dict)
    copies: Mapping[str, Copies] = field(default_factory=dict)
    """By the keys of `outputs` and `gradients`."""
    modified: Mapping[str, bool] = field(default_factory=dict)
    """The inputs whose memory changed, and for each whether only that beside its elements did."""
    seconds: float = 0.0
    samples: Sequence[float] = ()
    host_seconds: float | None = None
    peak_bytes: int | None = None
    output: str = ""
    """What the backend printed."""
    is_process_broken: bool = False
    """Every further call in this process would fail, as after an illegal address on a GPU."""
    is_out_of_memory: bool = False
    resident_bytes: int = 0
    """The most memory that the process has held so far."""
    description: Description | None = None
    """The answer to a LoadRequest."""

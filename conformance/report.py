"""What a run found, as the JSON report holds it. docs/commands.md describes the format."""

from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.case import GRAD, Case, Demand
from convspec.conformance.files import write_atomically
from convspec.conformance.judge import Element, Kind, Spread
from convspec.conformance.protocol import Request
from convspec.spec.errors import ConvspecError
from convspec.spec.operator import Call, Operator
from convspec.spec.precision import precision_named

Status = Literal["pass", "fail", "known", "unsupported"]
Passes = Literal["forward", "forward+backward"]
Command = Literal["check", "fuzz", "replay", "bench"]
FORMAT = 1


class _Record(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class StoredTensor(_Record):
    shape: tuple[int, ...]
    layout: Annotated[str, Field(pattern=f"^({'|'.join(LAYOUTS)})$")]
    values: list[int] | list[float]
    """In row-major order, whatever the layout."""

    @model_validator(mode="after")
    def _check_size(self) -> "StoredTensor":
        if min(self.shape, default=0) < 0 or prod(self.shape) != len(self.values):
            raise ValueError(f"{len(self.values)} values do not fill the shape {self.shape}")
        return self


class StoredCase(_Record):
    op: str
    dtype: str
    variables: dict[str, Any]
    """Every dimension and attribute."""
    tensors: dict[str, StoredTensor]
    """The inputs that are present, and `grad` for a backward call."""
    demand: Demand = "conform"
    about: str = ""
    backward_first: bool = False

    @classmethod
    def of(cls, request: Request, case: Case | None = None) -> "StoredCase":
        tensors = {
            name: StoredTensor(
                shape=values.shape,
                layout=layout,
                values=values.astype(values.dtype if values.dtype.kind == "i" else float).reshape(-1).tolist(),
            )
            for name, (values, layout) in request.tensors.items()
        }
        stored = cls(op=request.operator, dtype=request.dtype, variables=request.variables, tensors=tensors)
        if case:
            stored.demand, stored.about, stored.backward_first = case.demand, case.about, case.backward_first
        return stored

    def restore(self, operator: Operator) -> Case:
        try:
            return self._restore(operator)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise ConvspecError(f"a stored case is damaged, or does not fit the spec of {self.op}: {error}") from None

    def _restore(self, operator: Operator) -> Case:
        precision, inputs, tensors = precision_named(self.dtype), operator.spec.inputs, {}
        for name, tensor in self.tensors.items():
            is_integer = name != GRAD and inputs[name].type == "int"
            tensors[name] = np.array(tensor.values, np.int64 if is_integer else precision.storage).reshape(tensor.shape)
        shapes = {name: tensor.shape for name, tensor in tensors.items() if name != GRAD}
        if self.demand == "refuse":
            values = {name: tuple(v) if isinstance(v, list) else v for name, v in self.variables.items()}
            call = Call(operator, values, frozenset(shapes))
            tensors = {name: tensors[name] for name in operator.required_inputs} | {GRAD: np.zeros(1)} | tensors
        else:
            call = operator.bind(shapes, {name: self.variables.get(name) for name in operator.spec.attributes})
            tensors.setdefault(GRAD, np.ones(call.shapes[operator.family.differentiated], precision.storage))
            call.check_grad(tensors[GRAD].shape)
        layouts = {name: tensor.layout for name, tensor in self.tensors.items()}
        case = Case(call, precision, tensors, layouts, self.backward_first, self.demand, self.about)
        if case.is_judged:
            case.evaluation.check_data()
        return case


class ErrorMap(_Record):
    shape: tuple[int, ...]
    cells: Annotated[list[list[float]], Field(min_length=1)]
    """Error over bound along the last two axes, in coarse blocks, with the worst of the other axes."""

    @classmethod
    def of(cls, spreads: Iterable[Spread | None]) -> "ErrorMap | None":
        """From the failing case that shows most: the smallest one is often a single element."""
        best = max(filter(None, spreads), key=lambda spread: (min(spread.cells.shape), spread.cells.size), default=None)
        if best is None:
            return None
        return cls(shape=best.shape, cells=[[float(f"{v:.3g}") for v in row] for row in best.cells])


class Finding(_Record):
    kind: Kind
    tensor: str | None
    message: str
    element: Element | None
    case: StoredCase
    earlier: list[StoredCase] = []
    """The calls that must come first, in the same process, for the case to fail."""
    count: int = 1
    """How many cases failed in this way."""
    repeats: bool = True
    when: str | None = None
    """A condition that all of them meet, and outside which variations of the case passed."""
    hints: list[str] = []
    error_map: ErrorMap | None = None
    known: str | None = None
    """The reason given by the known failure that covers it."""
    output: str
    script: str


class Reach(_Record):
    reached: int
    missed: list[str] = []
    """What the rules and SUPPORTS allow, but no judged case had."""


class Accuracy(_Record):
    error_over_bound: float
    """The worst of any element that passed."""
    ulp: float
    """The error, in ULP of the largest term, that nine cases in ten stay within."""
    worst_ulp: float
    """Mostly a measure of the longest sum."""


class Timing(_Record):
    backend: str
    op: str
    dtype: str
    workload: str
    passes: Passes
    shapes: dict[str, tuple[int, ...]] = {}
    is_as_stated: bool = True
    """Or else it is the nearest workload that the backend accepts, and is not compared with others."""
    status: Literal["timed", "wrong", "too slow", "declined"]
    is_known: bool = False
    """It is wrong, but a known failure covers that."""
    note: str = ""
    seconds: float | None = None
    """The median."""
    spread: float | None = None
    """The interquartile range over the median."""
    samples: int = 0
    gflops: float | None = None
    gigabytes_per_second: float | None = None
    roofline_share: float | None = None
    speedup: float | None = None
    """The baseline's time over this one."""
    peak_bytes: int | None = None

    @property
    def is_failure(self) -> bool:
        return self.status == "wrong" and not self.is_known


class Peak(_Record):
    """What a device reaches in a large matrix product and in a copy."""

    device: str
    dtype: str
    gflops: float
    gigabytes_per_second: float


class Result(_Record):
    backend: str
    op: str
    dtype: str
    status: Status
    cases: int = 0
    declined: int = 0
    findings: list[Finding] = []
    accuracy: Accuracy | None = None
    weak: int = 0
    """Judged cases that an all-zero output would have passed."""
    laws: dict[str, int] = {}
    """The cases on which each law held."""
    coverage: dict[str, Reach] = {}
    declined_reasons: dict[str, int] = {}
    not_exercised: list[str] = []
    seconds: float = 0.0
    backend_seconds: float | None = None


class Agreement(_Record):
    backends: tuple[str, str]
    op: str
    dtype: str
    cases: int = 0
    disagreeing: int = 0
    """Cases on which the two are further apart than two correct kernels can be."""
    worst: float = 0.0
    """The largest gap over that distance, leaving out cases that hit a known failure."""


class KnownFailureUse(_Record):
    backend: str
    place: str
    reason: str
    cases: int
    """The judged cases that the entry covers."""
    failures: int


class BackendInfo(_Record):
    name: str
    arrays: str
    versions: dict[str, str]
    emulated: bool = False
    notes: list[str] = []


class Report(_Record):
    format: Literal[1] = 1
    command: Command = "check"
    seed: int
    requested_cases: int = 0
    requested_ops: list[str] = []
    strict: bool = False
    specs: list[str] = []
    shards: list[tuple[int, int]] = []
    """The parts of a split run that it holds. None are listed for a whole run."""
    interrupted: bool = False
    incomplete: str | None = None
    """What else keeps it from giving a verdict."""
    backends: list[BackendInfo] = []
    unavailable: dict[str, str] = {}
    """The default backends that this machine cannot run, and why."""
    results: list[Result] = []
    agreement: list[Agreement] = []
    known_failures: list[KnownFailureUse] = []
    baseline: str | None = None
    timings: list[Timing] = []
    peaks: list[Peak] = []

    @property
    def stale_known_failures(self) -> list[KnownFailureUse]:
        """Another shard may have seen the failure."""
        return [] if self.shards else [use for use in self.known_failures if not use.failures]

    @property
    def problem(self) -> str | None:
        """Why the run gives no verdict, if so."""
        if self.interrupted or self.incomplete:
            return self.incomplete or "interrupted; the report is partial"
        # Only the merged report can tell what no shard has judged.
        if self.shards or self.command == "replay":
            return None
        judged = {(result.backend, result.op) for result in self.results if result.status != "unsupported"}
        for backend in self.backends:
            for op in self.requested_ops:
                if (backend.name, op) not in judged:
                    return f"{op} is unsupported on {backend.name}"
        return None if judged else "everything was unsupported"

    @property
    def exit_code(self) -> int:
        """0 if the backends conform, 1 if one does not, 2 if there is no verdict."""
        if any(r.status == "fail" for r in self.results) or any(timing.is_failure for timing in self.timings):
            return 1
        return 2 if self.problem else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def add_known_failures(self, uses: Iterable[KnownFailureUse]) -> None:
        for use in uses:
            same = (ours for ours in self.known_failures if (ours.backend, ours.place) == (use.backend, use.place))
            if ours := next(same, None):
                ours.cases, ours.failures = ours.cases + use.cases, ours.failures + use.failures
            else:
                self.known_failures.append(use.model_copy())

    def absorb(self, part: "Report") -> None:
        """Adds another part of the same run."""
        names = {backend.name for backend in self.backends}
        self.backends += [backend for backend in part.backends if backend.name not in names]
        self.unavailable |= part.unavailable
        self.results += part.results
        self.agreement += part.agreement
        self.timings += part.timings
        self.peaks += [peak for peak in part.peaks if peak not in self.peaks]
        self.add_known_failures(part.known_failures)

    def write_json(self, path: Path | str) -> None:
        write_atomically(Path(path), self.model_dump_json() + "\n")

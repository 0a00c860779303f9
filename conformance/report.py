"""What a run found, as the JSON report holds it. docs/commands.md describes the format."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from convspec.conformance.case import GRAD, Case, Demand
from convspec.conformance.judge import Element, Kind
from convspec.conformance.protocol import Request
from convspec.spec.errors import ConvspecError
from convspec.spec.operator import Call, Operator
from convspec.spec.precision import precision_named

Status = Literal["pass", "fail", "known", "unsupported"]


class _Record(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class StoredTensor(_Record):
    shape: tuple[int, ...]
    layout: str
    values: list[int] | list[float]
    """In row-major order, whatever the layout."""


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
        precision, inputs = precision_named(self.dtype), operator.spec.inputs
        given, tensors = frozenset(self.tensors.keys() & inputs), {GRAD: np.zeros(1, precision.storage)}
        if self.demand == "refuse":
            values = {name: tuple(v) if isinstance(v, list) else v for name, v in self.variables.items()}
            call = Call(operator, values, given)
        else:
            call = operator.call(self.variables, given)
            tensors[GRAD] = np.zeros(call.shapes[operator.family.differentiated], precision.storage)
        for name, tensor in self.tensors.items():
            is_integer = name in inputs and inputs[name].type == "int"
            tensors[name] = np.array(tensor.values, np.int64 if is_integer else precision.storage).reshape(tensor.shape)
        layouts = {name: tensor.layout for name, tensor in self.tensors.items()}
        return Case(call, precision, tensors, layouts, self.backward_first, self.demand, self.about)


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


class Benchmark(_Record):
    workload: str
    shapes: dict[str, tuple[int, ...]] = {}
    seconds: float | None = None
    gflops: float | None = None
    gigabytes_per_second: float | None = None
    note: str = ""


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
    benchmark: Benchmark | None = None


class Agreement(_Record):
    backends: tuple[str, str]
    op: str
    dtype: str
    cases: int = 0
    disagreeing: int = 0
    """Cases on which the two are further apart than two correct kernels can be."""
    worst: float = 0.0
    """The largest gap over that distance, leaving out cases that hit a known failure."""


class StaleEntry(_Record):
    backend: str
    place: str
    reason: str
    cases: int


class BackendInfo(_Record):
    name: str
    arrays: str
    versions: dict[str, str]
    emulated: bool = False
    notes: list[str] = []


class Report(_Record):
    format: Literal[1] = 1
    seed: int
    requested_cases: int
    requested_ops: list[str] = []
    strict: bool = False
    interrupted: bool = False
    backends: list[BackendInfo] = []
    unavailable: dict[str, str] = {}
    """The default backends that this machine cannot run, and why."""
    results: list[Result] = []
    agreement: list[Agreement] = []
    stale_known_failures: list[StaleEntry] = []

    @property
    def problem(self) -> str | None:
        """Why the run gives no verdict, if so."""
        if self.interrupted:
            return "interrupted; the report is partial"
        judged = {(result.backend, result.op) for result in self.results if result.status != "unsupported"}
        for backend in self.backends:
            for op in self.requested_ops:
                if (backend.name, op) not in judged:
                    return f"{op} is unsupported on {backend.name}"
        return None if judged else "everything was unsupported"

    @property
    def exit_code(self) -> int:
        """0 if the backends conform, 1 if one does not, 2 if there is no verdict."""
        if any(result.status == "fail" for result in self.results):
            return 1
        return 2 if self.problem else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def write_json(self, path: Path | str) -> None:
        """Replaces the file in one step, so that a reader never sees half a report."""
        path = Path(path).resolve()
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            partial.write_text(self.model_dump_json() + "\n", encoding="utf-8")
            partial.replace(path)
        except OSError as error:
            raise ConvspecError(f"cannot write {path}: {error.strerror}") from None

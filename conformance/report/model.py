"""What a run found, as the JSON report holds it. docs/formats.md describes the format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr
from pydantic_core import to_json

from convspec.conformance.cases.stored import Record, StoredCase
from convspec.conformance.files import write_atomically
from convspec.conformance.judging.comparison import Element, Kind, Spread
from convspec.spec.text import encodable

Status = Literal["pass", "fail", "known", "unsupported"]
Passes = Literal["forward", "forward+backward"]
Command = Literal["check", "fuzz", "replay", "bench"]
FORMAT = 1


class ErrorMap(Record):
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


class Finding(Record):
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
    reproduced: bool | None = None
    """Whether the script showed the failure, if it was run."""
    entries: list[dict[str, Any]] = []
    """The known-failure entries that would cover it."""


class Reach(Record):
    reached: int
    missed: list[str] = []
    """What the rules and SUPPORTS allow, but no judged case had."""


class Accuracy(Record):
    error_over_bound: float
    """The worst of any element that passed."""
    ulp: float
    """The error, in ULP of the largest term, that nine cases in ten stay within."""
    worst_ulp: float
    """Mostly a measure of the longest sum."""


class Timing(Record):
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


class Peak(Record):
    """What a device reaches in a large matrix product and in a copy."""

    device: str
    dtype: str
    gflops: float
    gigabytes_per_second: float


class Result(Record):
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
    unjudged: dict[str, float] = {}
    """For each result, the share of its elements that was left open, as a mean over the cases."""
    laws: dict[str, int] = {}
    """The cases on which each law held."""
    coverage: dict[str, Reach] = {}
    declined_reasons: dict[str, int] = {}
    declined_when: str | None = None
    not_exercised: list[str] = []
    left_out: list[tuple[str, str]] = []
    """The same and more for the last line, in a few words each, with the kind of thing that it is."""
    stopped: str | None = None
    """Where time or memory ran out."""
    no_verdict: str | None = None
    """Why it is unsupported, if that is not the backend's own choice."""
    seconds: float = 0.0
    backend_seconds: float | None = None


class Agreement(Record):
    backends: tuple[str, str]
    op: str
    dtype: str
    cases: int = 0
    disagreeing: int = 0
    """Cases on which the two are further apart than two correct kernels can be."""
    worst: float = 0.0
    """The largest gap over that distance, leaving out cases that hit a known failure."""


class KnownFailureUse(Record):
    backend: str
    place: str
    reason: str
    cases: int
    """The judged cases that the entry covers."""
    failures: int


class BackendInfo(Record):
    name: str
    arrays: str
    versions: dict[str, str]
    digest: str = ""
    """Of the backend's own source files."""
    operators: list[str] = []
    dtypes: list[str] = []
    left_out: list[str] = []
    """What the file holds, or could do, and no case reaches."""
    emulated: bool = False
    notes: list[str] = []


class Report(Record):
    format: Literal[1] = 1
    command: Command = "check"
    seed: int
    requested_cases: int = 0
    requested_ops: list[str] = []
    requested_dtypes: list[str] = []
    has_default_backends: bool = False
    strict: bool = False
    specs: list[str] = []
    shards: list[tuple[int, int]] = []
    """The parts of a split run that it holds. None are listed for a whole run."""
    split: str = ""
    """A digest of the operators and dtypes that were split, which all shards of a run share."""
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
    _is_own: bool = PrivateAttr(False)

    @property
    def is_own(self) -> bool:
        """Whether this process made it, so that its backends are those that the caller named."""
        return self._is_own

    def as_own(self) -> "Report":
        self._is_own = True
        return self

    @property
    def stale_known_failures(self) -> list[KnownFailureUse]:
        """Another shard may have seen the failure."""
        return [] if self.shards else [use for use in self.known_failures if not use.failures]

    @property
    def problem(self) -> str | None:
        """Why the run gives no verdict, if so."""
        if self.interrupted or self.incomplete:
            return self.incomplete or "interrupted; the report is partial"
        for result in (result for result in self.results if result.no_verdict):
            return f"{result.op} in {result.dtype} on {result.backend}: {result.no_verdict}"
        # Only the merged report can tell what no shard has judged.
        if self.shards or self.command == "replay":
            return None
        judged = {(result.backend, result.op) for result in self.results if result.status != "unsupported"}
        for backend in self.backends:
            for op in self.requested_ops:
                if (backend.name, op) not in judged:
                    return f"{op} is unsupported on {backend.name}"
        if missing := next(self._dtypes_not_run(), None):
            return missing
        if not judged:
            return "everything was unsupported"
        # One that lacks the dtypes asked for has declined nothing.
        idle = {result.backend for result in self.results if result.declined} - {name for name, _ in judged}
        return f"everything was unsupported on {min(idle)}" if idle else None

    def _dtypes_not_run(self) -> Iterator[str]:
        judged = {(result.backend, result.dtype) for result in self.results if result.status != "unsupported"}
        for dtype in self.requested_dtypes:
            lacking = [backend.name for backend in self.backends if (backend.name, dtype) not in judged]
            # Nobody asked for any one of the default backends.
            if lacking and not (self.has_default_backends and len(lacking) < len(self.backends)):
                yield f"{dtype} never ran on {lacking[0]}"

    @property
    def exit_code(self) -> int:
        """0 if the backends conform, 1 if one does not, 2 if there is no verdict."""
        if any(r.status == "fail" for r in self.results) or any(timing.is_failure for timing in self.timings):
            return 1
        return 2 if self.problem else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok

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
        self.split = self.split or part.split
        self.results += part.results
        self.agreement += part.agreement
        self.timings += part.timings
        self.peaks += [peak for peak in part.peaks if peak not in self.peaks]
        self.add_known_failures(part.known_failures)

    def as_json(self) -> str:
        return to_json(_encodable(self.model_dump()), inf_nan_mode="strings").decode()

    def write_json(self, path: Path | str) -> None:
        write_atomically(Path(path), self.as_json() + "\n")


def _encodable(data: Any) -> Any:
    """Any text in a report may hold a file name that is not in UTF-8."""
    if isinstance(data, dict):
        return {_encodable(key): _encodable(value) for key, value in data.items()}
    if isinstance(data, list | tuple) and data and not isinstance(data[0], int | float):
        return [_encodable(item) for item in data]
    return encodable(data) if isinstance(data, str) else data


def failed_start(command: Command, reason: str) -> Report:
    """Takes the place of an older report, whose pass could be mistaken for this run's."""
    return Report(command=command, seed=0, incomplete=reason)

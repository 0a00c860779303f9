"""What a run found, as the JSON report holds it. docs/formats.md describes the format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr
from pydantic_core import to_json

from convspec.conformance.cases.stored import Record, StoredCase
from convspec.conformance.coverage.reached import GoalCount
from convspec.conformance.files import write_atomically
from convspec.conformance.judging.capabilities import Capabilities
from convspec.conformance.judging.failure import Element, FailureKind
from convspec.conformance.judging.patterns import ErrorPattern
from convspec.conformance.known.entries import EntryData
from convspec.spec.text import encodable

Status = Literal["pass", "fail", "known", "unsupported"]
TimedPasses = Literal["forward", "forward+backward"]
Command = Literal["check", "fuzz", "replay", "bench"]
FORMAT = 1


class ErrorMap(Record):
    shape: tuple[int, ...]
    cells: Annotated[list[list[float]], Field(min_length=1)]
    """Error over bound along the last two axes, in blocks, with the worst of the other axes."""

    @classmethod
    def of(cls, patterns: Iterable[ErrorPattern | None]) -> "ErrorMap | None":
        """From the failing case that shows most: the smallest one is often a single element."""

        def detail(pattern: ErrorPattern) -> tuple[int, int]:
            return min(pattern.cells.shape), pattern.cells.size

        best = max(filter(None, patterns), key=detail, default=None)
        if best is None:
            return None
        cells = [[float(f"{excess:.3g}") for excess in row] for row in best.cells]
        return cls(shape=best.shape, cells=cells)


class Finding(Record):
    kind: FailureKind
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
    entries: list[EntryData] = []
    """The known-failure entries that would cover it."""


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
    passes: TimedPasses
    shapes: dict[str, tuple[int, ...]] = {}
    is_as_stated: bool = True
    """Or else it is the nearest workload that the backend accepts, and is not compared."""
    scale: int = 1
    """How many times the workload's batch it has, so as to fill a GPU."""
    status: Literal["timed", "wrong", "too slow", "declined"]
    is_known: bool = False
    """It is wrong, but a known failure covers that."""
    note: str = ""
    seconds: float | None = None
    """The median."""
    host_seconds: float | None = None
    """On CUDA: how long a call takes to return. `seconds` is then the device's time alone."""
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
    """For each result, the share of its elements left unjudged, as a mean over the cases."""
    laws: dict[str, int] = {}
    """The cases on which each law held."""
    huge_cases: int = 0
    """Those past 2^31 elements that were judged."""
    coverage: dict[str, GoalCount] = {}
    declined_reasons: dict[str, int] = {}
    declined_when: str | None = None
    not_exercised: list[str] = []
    left_out: list[tuple[str, str]] = []
    """The same and more for the last line, in a few words each, with its kind."""
    stopped: str | None = None
    """Where time or memory ran out."""
    no_verdict: str | None = None
    """Why it is unsupported, if that is not the backend's own choice."""
    seconds: float = 0.0
    """What the operator and dtype took in all, with the checker's work and every backend's."""
    backend_seconds: float | None = None
    """What this backend's calls took. None if it is emulated."""


class Agreement(Record):
    backends: tuple[str, str]
    op: str
    dtype: str
    cases: int = 0
    disagreeing: int = 0
    """Cases on which the two differ by more than two correct kernels can."""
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

    @classmethod
    def of(cls, backend: Capabilities) -> "BackendInfo":
        description = backend.description
        return cls(
            name=backend.name,
            arrays=description.arrays,
            versions=description.versions,
            digest=description.digest,
            operators=list(backend.domains),
            dtypes=list(description.dtypes),
            emulated=description.is_emulated,
            left_out=list(description.left_out),
            notes=list(backend.misspelt_parameters()),
        )


class Report(Record):
    format: Literal[1] = 1
    command: Command = "check"
    seed: int
    requested_cases: int = 0
    requested_ops: list[str] = []
    requested_dtypes: list[str] = []
    has_default_backends: bool = False
    strict: bool = False
    huge: bool = False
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
    def judged_results(self) -> list[Result]:
        return [result for result in self.results if result.status != "unsupported"]

    @property
    def problem(self) -> str | None:
        """Why the run gives no verdict, if so."""
        return next(self._problems(), None)

    def _problems(self) -> Iterator[str]:
        if self.interrupted or self.incomplete:
            yield self.incomplete or "interrupted; the report is partial"
        for result in self.results:
            if result.no_verdict:
                yield f"{result.op} in {result.dtype} on {result.backend}: {result.no_verdict}"
        # Only the merged report can tell what no shard has judged.
        if not self.shards and self.command != "replay":
            yield from self._unjudged_requests()

    def _unjudged_requests(self) -> Iterator[str]:
        judged = self.judged_results
        names = [backend.name for backend in self.backends]
        ops = {(result.backend, result.op) for result in judged}
        for name in names:
            for op in self.requested_ops:
                if (name, op) not in ops:
                    yield f"{op} is unsupported on {name}"
        dtypes = {(result.backend, result.dtype) for result in judged}
        for dtype in self.requested_dtypes:
            lacking = [name for name in names if (name, dtype) not in dtypes]
            # Nobody asked for any one of the default backends.
            if lacking and not (self.has_default_backends and lacking != names):
                yield f"{dtype} never ran on {lacking[0]}"
        if not judged:
            yield "everything was unsupported"
        if self.huge and judged and not any(each.huge_cases for each in judged):
            reasons = [each.stopped for each in judged if each.stopped and each.status != "fail"]
            yield from (f"no huge case could be run: {reason}" for reason in reasons[:1])
        # One that lacks the dtypes asked for has declined nothing.
        declining = {result.backend for result in self.results if result.declined}
        for name in sorted(declining - {result.backend for result in judged}):
            yield f"everything was unsupported on {name}"

    @property
    def exit_code(self) -> int:
        """0 if the backends conform, 1 if one does not, 2 if there is no verdict."""
        has_wrong_result = any(result.status == "fail" for result in self.results)
        if has_wrong_result or any(timing.is_failure for timing in self.timings):
            return 1
        return 2 if self.problem else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok

    def as_json(self) -> str:
        return to_json(_encodable(self.model_dump()), inf_nan_mode="strings").decode()

    @property
    def new_entries(self) -> list[EntryData]:
        """The known-failure entries that would cover its new findings."""
        findings = (finding for result in self.results for finding in result.findings)
        return [entry for finding in findings for entry in finding.entries]

    def write_json(self, path: Path | str) -> None:
        write_atomically(Path(path), self.as_json() + "\n")


def _encodable(data: object) -> object:
    """Any text in a report may hold a file name that is not in UTF-8."""
    if isinstance(data, dict):
        return {_encodable(key): _encodable(value) for key, value in data.items()}
    # A tensor's values are many, and hold no text.
    if isinstance(data, list | tuple) and data and not isinstance(data[0], int | float):
        return [_encodable(item) for item in data]
    return encodable(data) if isinstance(data, str) else data


def failed_start(command: Command, reason: str) -> Report:
    """Takes the place of an older report, whose pass could be mistaken for this run's."""
    return Report(command=command, seed=0, incomplete=reason)

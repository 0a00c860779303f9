"""Checks backends against the spec."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic

from threadpoolctl import threadpool_limits

from convspec.conformance.bench import measure
from convspec.conformance.known import KnownFailure, built_in_file, read_known_failures
from convspec.conformance.report import BackendInfo, Report, Result, StaleEntry
from convspec.conformance.round import Round
from convspec.conformance.subject import Subject
from convspec.conformance.tally import Tally
from convspec.conformance.worker import Worker
from convspec.spec.catalog import Catalog, built_in, select
from convspec.spec.errors import ConvspecError
from convspec.spec.operator import Operator
from convspec.spec.precision import PRECISIONS, precision_named

PathLike = str | os.PathLike[str]
Progress = Callable[[str, float], None]
"""Told what is running and what share of the whole is done."""

_DEFAULT_BACKENDS = (("numpy",), ("cupy",), ("torch:cuda", "torch"))
"""Of each group, the first that this machine can run."""
_LONGEST_TIMEOUT = 86_400


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def check(
    *backends: PathLike | Sequence[PathLike],
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    cases: int = 300,
    seed: int = 1,
    timeout: float = 30,
    known: PathLike | None = None,
    bench: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Runs generated cases on each backend, as `convspec check` does, and returns the report.

    A backend is a path, a module name, an entry point or a built-in name. A wrong kernel shows in the report;
    a mistake in a backend file or an option raises ConvspecError.
    """
    if cases < 1:
        raise ConvspecError(f"cases must be at least 1, not {cases}")
    if not (math.isfinite(timeout) and 0 < timeout <= _LONGEST_TIMEOUT):
        raise ConvspecError(f"timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout}")
    catalog = built_in()
    operators = select(catalog, [ops] if isinstance(ops, str) else ops)
    wanted_dtypes = {precision_named(name).name for name in ([dtypes] if isinstance(dtypes, str) else dtypes)}
    groups = [[item] if isinstance(item, str | os.PathLike) else item for item in backends]
    names = dict.fromkeys(os.fspath(name) for group in groups for name in group)
    if known is not None:
        read_known_failures(Path(known), catalog, set())  # Its mistakes should not wait for a framework to load.

    report = Report(seed=seed, requested_cases=cases, requested_ops=[operator.name for operator in operators])
    try:
        # The spec's small matrix products gain nothing from threads, which would compete with the backend's.
        with ExitStack() as workers, threadpool_limits(1):
            run = _Run(report, catalog, bench, progress or (lambda label, done: None))
            for choices in [(name,) for name in names] or _DEFAULT_BACKENDS:
                run.add_backend(choices, workers, timeout, known, is_optional=not names)
            run.run(operators, wanted_dtypes)
    except KeyboardInterrupt:
        report.interrupted = True
        raise Interrupted(report) from None
    return report


class _Run:
    def __init__(self, report: Report, catalog: Catalog, bench: bool, progress: Progress) -> None:
        self.report, self.catalog, self.bench, self.progress = report, catalog, bench, progress
        self.subjects: dict[Subject, list[KnownFailure]] = {}

    def add_backend(
        self, choices: Sequence[str], workers: ExitStack, timeout: float, known: PathLike | None, is_optional: bool
    ) -> None:
        for name in choices:
            self.progress(f"loading {name}", 0)
            try:
                subject = Subject(workers.enter_context(closing(Worker(name, self.catalog, timeout))), self.catalog)
            except ConvspecError as error:
                if not is_optional:
                    raise
                self.report.unavailable[name] = str(error).removeprefix(f"{name}: ")
                continue
            description, path = subject.description, Path(known) if known is not None else built_in_file(name)
            aliases = {name, name.partition(":")[0], *(["torch:cpu"] if name == "torch" else [])}
            aliases |= {":".join(name.split(":")[:2])}
            self.subjects[subject] = read_known_failures(path, self.catalog, aliases) if path else []
            notes = subject.near_misses(self.catalog)
            info = BackendInfo(name=name, arrays=description.arrays, versions=description.versions, notes=notes)
            info.emulated = description.is_emulated
            self.report.backends.append(info)
            return

    def run(self, named: Sequence[Operator], wanted_dtypes: set[str]) -> None:
        operators = named or [op for op in self.catalog.values() if any(op.name in s.domains for s in self.subjects)]
        dtypes = wanted_dtypes or {dtype for subject in self.subjects for dtype in subject.description.dtypes}
        rounds = [(operator, dtype) for operator in operators for dtype in PRECISIONS if dtype in dtypes]
        for number, (operator, dtype) in enumerate(rounds):
            tallies = []
            for subject, known in self.subjects.items():
                has_operator, has_dtype = operator.name in subject.domains, dtype in subject.description.dtypes
                if has_operator and has_dtype:
                    tallies.append(Tally(subject, operator, dtype, self.report.requested_cases, known))
                elif (has_operator or named) and (has_dtype or wanted_dtypes):
                    result = Result(backend=subject.name, op=operator.name, dtype=dtype, status="unsupported")
                    result.not_exercised = [f"{dtype}: not in DTYPES" if has_operator else "there is no such function"]
                    self.report.results.append(result)

            def advance(done: float, label: str = f"{operator.name} {dtype}", number: int = number) -> None:
                self.progress(label, (number + done) / len(rounds))

            advance(0)
            self._run_round(Round(tallies, self.report.seed), advance)
        self.report.stale_known_failures = [
            StaleEntry(backend=subject.name, place=str(item.place), reason=item.entry.reason, cases=item.matched)
            for subject, known in self.subjects.items()
            for item in known
            if item.matched and not item.failed
        ]

    def _run_round(self, current: Round, advance: Callable[[float], None]) -> None:
        start, is_complete = monotonic(), False
        try:
            current.run(advance)
            is_complete = True
        finally:
            results = {tally: tally.result(monotonic() - start) for tally in current.tallies}
            # A round that was cut short can show a failure, but not a pass.
            self.report.results += [result for result in results.values() if is_complete or result.status == "fail"]
        self.report.agreement += [agreement for agreement in current.agreement.values() if agreement.cases]
        for tally, result in results.items():
            if self.bench and result.status in ("pass", "known") and not tally.subject.description.is_emulated:
                result.benchmark = measure(tally.subject, tally.operator, tally.dtype)

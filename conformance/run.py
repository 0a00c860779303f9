"""One run: its backends, and the order in which their operators, dtypes and laws are checked."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic

from convspec.conformance.bench import measure
from convspec.conformance.known import KnownFailure, built_in_file, read_known_failures
from convspec.conformance.laws import check_on_backend
from convspec.conformance.report import BackendInfo, Benchmark, Report, Result, StaleEntry
from convspec.conformance.round import Round
from convspec.conformance.subject import Subject
from convspec.conformance.tally import Tally
from convspec.conformance.worker import Worker
from convspec.spec.catalog import Catalog, built_in
from convspec.spec.errors import ConvspecError
from convspec.spec.operator import Operator
from convspec.spec.precision import PRECISIONS

PathLike = str | os.PathLike[str]
Progress = Callable[[str, float], None]
"""Told what is running and what share of the whole is done."""

_CASES_PER_LAW_CASE = 30


class Run:
    def __init__(self, report: Report, catalog: Catalog, bench: bool, progress: Progress) -> None:
        self.report, self.catalog, self.bench, self.progress = report, catalog, bench, progress
        self.subjects: dict[Subject, list[KnownFailure]] = {}
        self._tallies: dict[tuple[Subject, Operator, str], Tally] = {}
        self._rows: list[Tally | Result] = []
        """A tally stays open to the end, because a later operator's law may still call this one."""
        self._complete: dict[Tally, Benchmark | None] = {}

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
            description, path = subject.description, built_in_file(name)
            # torch:cuda:1 also goes by torch:cuda and torch.
            aliases = {":".join((name if name != "torch" else "torch:cpu").split(":")[:parts]) for parts in (1, 2, 3)}
            if known is not None:
                self.subjects[subject] = read_known_failures(Path(known), self.catalog, aliases)
            else:
                self.subjects[subject] = read_known_failures(path, built_in(), aliases) if path else []
            info = BackendInfo(name=name, arrays=description.arrays, versions=description.versions)
            info.emulated, info.notes = description.is_emulated, subject.near_misses(self.catalog)
            self.report.backends.append(info)
            return

    def _tally(self, subject: Subject, operator: Operator, dtype: str) -> Tally:
        key = subject, operator, dtype
        if key not in self._tallies:
            self._tallies[key] = Tally(subject, operator, dtype, self.report.requested_cases, self.subjects[subject])
        return self._tallies[key]

    def run(self, named: Sequence[Operator], wanted_dtypes: set[str]) -> None:
        operators = named or [op for op in self.catalog.values() if any(op.name in s.domains for s in self.subjects)]
        dtypes = wanted_dtypes or {dtype for subject in self.subjects for dtype in subject.description.dtypes}
        rounds = [(operator, dtype) for operator in operators for dtype in PRECISIONS if dtype in dtypes]
        try:
            for number, (operator, dtype) in enumerate(rounds):

                def advance(done: float, label: str = f"{operator.name} {dtype}", number: int = number) -> None:
                    self.progress(label, (number + done) / len(rounds))

                advance(0)
                self._run_round(self._open_rows(operator, dtype, bool(named), bool(wanted_dtypes)), advance)
        finally:
            self._close_rows()
        self.report.stale_known_failures = [
            StaleEntry(backend=subject.name, place=str(item.place), reason=item.entry.reason, cases=item.matched)
            for subject, known in self.subjects.items()
            for item in known
            if item.matched and not item.failed
        ]

    def _open_rows(self, operator: Operator, dtype: str, is_named: bool, is_wanted: bool) -> list[Tally]:
        rows: list[Tally | Result] = []
        for subject in self.subjects:
            has_operator, has_dtype = operator.name in subject.domains, dtype in subject.description.dtypes
            if has_operator and has_dtype:
                rows.append(self._tally(subject, operator, dtype))
            elif (has_operator or is_named) and (has_dtype or is_wanted):
                result = Result(backend=subject.name, op=operator.name, dtype=dtype, status="unsupported")
                result.not_exercised = [f"{dtype}: not in DTYPES" if has_operator else "there is no such function"]
                rows.append(result)
        self._rows += rows
        return [row for row in rows if isinstance(row, Tally)]

    def _close_rows(self) -> None:
        for row in self._rows:
            result = row
            if isinstance(row, Tally):
                result = row.result()
                # A round that was cut short can show a failure, but not a pass.
                if row not in self._complete and result.status != "fail":
                    continue
                result.benchmark = self._complete.get(row) if result.status != "fail" else None
            assert isinstance(result, Result)
            self.report.results.append(result)

    def _run_round(self, tallies: list[Tally], advance: Callable[[float], None]) -> None:
        start, current = monotonic(), Round(tallies, self.report.seed, self.report.strict)
        current.run(advance)
        self.report.agreement += [agreement for agreement in current.agreement.values() if agreement.cases]
        for tally in (tally for tally in tallies if tally.status in ("pass", "known")):
            self._check_laws(tally)
        # A law's calls may also have failed on another operator.
        for tally in self._tallies.values():
            tally.findings.investigate()
        seconds = monotonic() - start
        for tally in tallies:
            tally.seconds, self._complete[tally] = seconds, None
        for tally in tallies:
            if self.bench and tally.status in ("pass", "known") and not tally.subject.description.is_emulated:
                self._complete[tally] = measure(tally.subject, tally.operator, tally.dtype)

    def _check_laws(self, tally: Tally) -> None:
        subject, operator, wanted = tally.subject, tally.operator, -(-tally.wanted // _CASES_PER_LAW_CASE)

        def tally_for(callee: Operator) -> Tally:
            return self._tally(subject, callee, tally.dtype)

        for name, law in operator.family.laws.items():
            if all(callee.name in subject.domains for callee in operator.callees(law)):
                precision = PRECISIONS[tally.dtype]
                tally.laws[name] = check_on_backend(tally.domain, name, precision, self.report.seed, wanted, tally_for)

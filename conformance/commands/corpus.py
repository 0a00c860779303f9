"""Keeps failing cases in Hypothesis's example database, so that the next run tries them first."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from convspec.conformance.cases.stored import Record, StoredCase
from convspec.conformance.judging.requests import failing_request, restored_case, restored_requests
from convspec.conformance.runs.backend_run import BackendRun
from convspec.conformance.triage.faults import Occurrence
from convspec.conformance.triage.reruns import tries_needed, until_it_fails
from convspec.spec.errors import ConvspecError

# A few are enough to find the fault again, if the run is killed before it has shrunk one.
_MOST_UNSHRUNK = 4
# The stored cases should not hold up the search. One that needs longer to clear is kept.
_RETRY_SECONDS = 10


class _StoredFailure(Record):
    """Whole calls, because Hypothesis's own choices would mean other cases in another release."""

    case: StoredCase
    tensor: str | None
    earlier: list[StoredCase] = []
    repeats: bool = False
    one_in: int = 100
    """It failed once in this many cases. Until that is known, it is taken to be rare."""


class Corpus:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = DirectoryBasedExampleDatabase(folder)
        self._superseded: dict[BackendRun, set[bytes]] = defaultdict(set)
        """What is to be deleted once its fault has been shrunk and stored."""
        self._unshrunk: Counter[BackendRun] = Counter()

    def _key(self, run: BackendRun) -> bytes:
        backend = run.backend.name
        if Path(backend).is_file():
            # Told from the database, so that the folder that a run starts in does not matter.
            backend = os.path.relpath(backend, self._folder)
        return f"convspec 1 {backend} {run.unit}".encode()

    def _save(self, run: BackendRun, stored: _StoredFailure) -> bytes:
        value = stored.model_dump_json().encode()
        self._database.save(self._key(run), value)
        return value

    def retry(self, run: BackendRun) -> None:
        """Runs the stored cases, and forgets those that now pass or are known failures."""
        runner = run.runner
        for value in sorted(self._database.fetch(self._key(run)), key=len):
            try:
                stored = _StoredFailure.model_validate_json(value)
                case = restored_case(runner.backend, stored.case)
                earlier = restored_requests(runner.backend, stored.earlier)
            except (ValueError, ConvspecError):
                continue  # It is damaged, or the backend does not accept it now.
            runner.restart_with(earlier)
            tries = tries_needed(stored.repeats, 1, stored.one_in)
            outcome, why_unsettled = until_it_fails(
                runner, case, stored.tensor, tries, _RETRY_SECONDS
            )
            attempt = run.record(case, outcome, earlier)
            if not all(each.excuse for each in attempt.failures):
                self._superseded[run].add(value)
            elif not why_unsettled:
                self._database.delete(self._key(run), value)

    def keep_as_found(self, run: BackendRun, occurrence: Occurrence) -> None:
        """At once, in case the run is killed while it shrinks."""
        if occurrence.excuse or self._unshrunk[run] >= _MOST_UNSHRUNK:
            return
        self._unshrunk[run] += 1
        request = failing_request(run.runner.backend, occurrence.case, occurrence.failure)
        case = StoredCase.of(request, occurrence.case)
        stored = _StoredFailure(case=case, tensor=occurrence.failure.tensor)
        self._superseded[run].add(self._save(run, stored))

    def keep_shrunk(self, run: BackendRun) -> None:
        superseded = self._superseded.pop(run, set())
        for finding in (each for each in run.attempts.findings() if each.known is None):
            stored = _StoredFailure(
                case=finding.case,
                tensor=finding.tensor,
                earlier=finding.earlier,
                repeats=finding.repeats,
                one_in=max(run.counts.judged // finding.count, 1),
            )
            superseded.discard(self._save(run, stored))
        for value in superseded:
            self._database.delete(self._key(run), value)
        del self._unshrunk[run]

"""Keeps a backend's failing cases in Hypothesis's example database, so that the next run tries them first."""

import os
from functools import partial
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.stored import Record, StoredCase
from convspec.conformance.judging.outcome import tries_needed, until_it_fails
from convspec.conformance.known.entries import excuse_for
from convspec.conformance.report.model import Finding
from convspec.conformance.runs.backend_run import Tally
from convspec.conformance.triage.faults import Occurrence
from convspec.spec.errors import ConvspecError

_MOST_UNSHRUNK = 4
# The stored cases should not hold up the search. One that needs longer to clear is kept.
_RETRY_SECONDS = 10


class _Entry(Record):
    """Whole calls, because Hypothesis's own choices would mean other cases in another release."""

    case: StoredCase
    tensor: str | None
    earlier: list[StoredCase] = []
    repeats: bool = False
    one_in: int = 100
    """It failed once in this many cases."""


class Corpus:
    def __init__(self, folder: Path, tally: Tally) -> None:
        self._database, self._tally, backend = DirectoryBasedExampleDatabase(folder), tally, tally.subject.name
        # Told from the database, so that the folder that a run starts in does not matter.
        backend = os.path.relpath(backend, folder) if Path(backend).is_file() else backend
        self._key = f"convspec 1 {backend} {tally.operator.name} {tally.dtype}".encode()
        self._superseded: set[bytes] = set()
        self._unshrunk = 0
        tally.findings.on_new = self._keep_as_found

    def retry(self) -> None:
        """Runs the stored cases, and forgets those that now pass or are known failures."""
        tally, subject = self._tally, self._tally.subject
        for value in sorted(self._database.fetch(self._key), key=len):
            try:
                entry = _Entry.model_validate_json(value)
                case, calls = subject.restore(entry.case), subject.restore_calls(entry.earlier)
            except (ValueError, ConvspecError):
                continue  # It is damaged, or the backend does not accept it now.
            subject.repeat(calls)
            tries = tries_needed(entry.repeats, 1, entry.one_in)
            trial, doubt = until_it_fails(partial(subject.run, case), entry.tensor, tries, _RETRY_SECONDS)
            if trial.declined is None:
                tally.evidence.add(case, trial)
            tally.record(
                Recipe(case.call, layouts=case.wished_layouts, frozen=case.frozen, usage=case.usage), case, trial, calls
            )
            if not all(excuse_for(tally.known, subject, case, failure) for failure in trial.failures):
                self._superseded.add(value)
            elif not doubt:
                self._database.delete(self._key, value)

    def _save(self, entry: _Entry) -> bytes:
        self._database.save(self._key, value := entry.model_dump_json().encode())
        return value

    def _keep_as_found(self, occurrence: Occurrence) -> None:
        """At once, in case the run is killed while it shrinks."""
        if not occurrence.excuse and self._unshrunk < _MOST_UNSHRUNK:
            self._unshrunk += 1
            case, failure = occurrence.case, occurrence.failure
            stored = StoredCase.of(self._tally.subject.request(case, failure.wanted, failure.usage), case)
            self._superseded.add(self._save(_Entry(case=stored, tensor=failure.tensor)))

    def keep_shrunk(self, findings: list[Finding]) -> None:
        shrunk = {
            self._save(
                _Entry(
                    case=found.case,
                    tensor=found.tensor,
                    earlier=found.earlier,
                    repeats=found.repeats,
                    one_in=max(self._tally.evidence.judged // found.count, 1),
                )
            )
            for found in findings
            if found.known is None
        }
        for value in self._superseded - shrunk:
            self._database.delete(self._key, value)
        self._superseded, self._unshrunk = set(), 0

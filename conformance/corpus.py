"""Keeps a backend's failing cases in Hypothesis's example database, so that the next run tries them first."""

from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase
from pydantic import TypeAdapter

from convspec.conformance.data import Recipe
from convspec.conformance.investigation import Occurrence
from convspec.conformance.report import Finding
from convspec.conformance.stored import StoredCase
from convspec.conformance.subject import is_backward
from convspec.conformance.tally import Tally
from convspec.spec.errors import ConvspecError

_CALLS = TypeAdapter(list[StoredCase])
"""Whole calls as JSON, the failing one last. Hypothesis's own choices would mean other cases in another release."""
_MOST_UNSHRUNK = 4


class Corpus:
    def __init__(self, folder: Path, tally: Tally) -> None:
        self._database, self._tally = DirectoryBasedExampleDatabase(folder), tally
        backend = Path(tally.subject.name).as_posix()
        self._key = f"convspec 1 {backend} {tally.operator.name} {tally.dtype}".encode()
        self._superseded: set[bytes] = set()
        self._unshrunk = 0
        tally.findings.on_new = self._keep_as_found

    def retry(self) -> None:
        """Runs the stored cases, and forgets those that now pass."""
        tally, subject = self._tally, self._tally.subject
        for value in sorted(self._database.fetch(self._key), key=len):
            try:
                *earlier, last = _CALLS.validate_json(value)
                case, calls = subject.restore(last), subject.restore_calls(earlier)
            except (ValueError, ConvspecError):
                continue  # It is damaged, or the backend does not accept it now.
            subject.repeat(calls)
            trial = tally.run_stored(Recipe(case.call, layouts=case.wished_layouts), case)
            if trial.failures and not trial.is_excused:
                self._superseded.add(value)
            elif trial.declined is None:
                self._database.delete(self._key, value)

    def _save(self, calls: list[StoredCase]) -> bytes:
        self._database.save(self._key, value := _CALLS.dump_json(calls))
        return value

    def _keep_as_found(self, occurrence: Occurrence) -> None:
        """At once, in case the run is killed while it shrinks."""
        if not occurrence.excuse and self._unshrunk < _MOST_UNSHRUNK:
            self._unshrunk += 1
            request = self._tally.subject.request(occurrence.case, is_backward(occurrence.failure, occurrence.case))
            self._superseded.add(self._save([StoredCase.of(request, occurrence.case)]))

    def keep_shrunk(self, findings: list[Finding]) -> None:
        shrunk = {self._save([*finding.earlier, finding.case]) for finding in findings if finding.known is None}
        for value in self._superseded - shrunk:
            self._database.delete(self._key, value)
        self._superseded, self._unshrunk = set(), 0

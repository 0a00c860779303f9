"""Words a fault as known-failure entries that cover it and nothing else, and adds entries to a file."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from convspec.backends.loading import is_file_name
from convspec.conformance.files import write_atomically
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.known.entries import PASSED, Entry, stored_entries
from convspec.conformance.report.model import Report
from convspec.conformance.runs.counts import Sent
from convspec.conformance.triage.diagnosis import holds_in
from convspec.conformance.triage.faults import Fault

_REASON = "Not fixed yet."


def entries_for(fault: Fault, backend: str, sent: Sequence[Sent]) -> list[dict[str, Any]]:
    """One for the fault's own result, and one for each gradient that went wrong with it.

    Each lists the cases that failed and how, so that on those cases any second fault shows. A condition extends it to
    the cases of other seeds. Without one, it covers the listed cases alone.
    """
    operator, when = fault.case.call.operator, " and ".join(fault.clauses())
    failures: dict[tuple[str, str | None], dict[str, Failure]] = {}
    for member in fault.members:
        for failure in (member.failure, *member.followers):
            failures.setdefault(failure.signature, {})[member.case.digest] = failure
    covered = [each.digest for each in sent if holds_in(when, operator, each.scope)] if when and fault.is_steady else []
    entries = []
    for (kind, tensor), by_case in failures.items():
        seen = [*by_case.values(), *(stray.failure for stray in fault.strays if stray.failure.tensor == tensor)]
        listed = dict.fromkeys(covered, PASSED)
        for digest, failure in by_case.items():
            listed[digest] = str(failure.spread.fingerprint) if failure.spread and fault.is_steady else ""
        symptoms = {symptom for failure in seen if failure.spread for symptom in failure.spread.symptoms}
        # Another seed's cases may be small enough for a few NaN to fill them.
        symptoms = {"nan" if symptom == "partly_nan" else symptom for symptom in symptoms}
        entry = {
            "op": operator.name,
            "backend": backend,
            "dtype": fault.case.precision.name,
            "kind": kind,
            "tensor": tensor,
            "when": when,
            "demand": sorted({member.case.demand for member in fault.members}) * (fault.case.demand != "conform"),
            "observed": sorted(symptoms | {"finite"}) * (kind == "value"),
            "raises": sorted({failure.raised for failure in seen if failure.raised}),
            "reason": _REASON,
            "cases": " ".join(f"{digest}:{result}".rstrip(":") for digest, result in listed.items()),
        }
        entries.append({key: value for key, value in entry.items() if value})
    return entries


def as_yaml(entries: Sequence[dict[str, Any]], width: int) -> str:
    return yaml.dump(list(entries), Dumper=_Dumper, sort_keys=False, width=width, allow_unicode=True) if entries else ""


class _Dumper(yaml.SafeDumper):
    """Writes lists of words on one line."""

    def represent_sequence(self, tag: str, sequence: Iterable[Any], flow_style: bool | None = None) -> Any:
        return super().represent_sequence(tag, sequence, all(isinstance(item, str) for item in sequence))


def write_known(report: Report, path: Path) -> int:
    """Adds the entries for a report's new failures, and leaves the rest of the file as it is. Returns how many."""
    old = stored_entries(path) if path.exists() else []
    have = [entry.model_dump(exclude={"reason"}) for entry in old]
    entries = [dict(entry) for result in report.results for finding in result.findings for entry in finding.entries]
    for entry in entries:
        if is_file_name(entry["backend"]):
            entry["backend"] = _relative(entry["backend"], path.parent)
    entries = [entry for entry in entries if Entry(**entry).model_dump(exclude={"reason"}) not in have]
    if entries or not path.exists():
        write_atomically(path, _extendable_text(path, old) + as_yaml(entries, 120))
    return len(entries)


def _relative(backend: str, folder: Path) -> str:
    name = os.path.relpath(Path(backend).expanduser().resolve(), folder.resolve())
    return name if is_file_name(name) else f"./{name}"


def _extendable_text(path: Path, entries: Sequence[Entry]) -> str:
    """The file's own text, comments and all. Only where no entry could follow that is it written afresh."""
    text = path.read_text("utf-8-sig", "replace").rstrip() if path.exists() else ""
    text += "\n" * bool(text)
    try:
        if yaml.safe_load(text + "- {}")[len(entries) :] == [{}]:
            return text
    except yaml.YAMLError:
        pass
    return as_yaml([entry.model_dump(exclude_unset=True) for entry in entries], 120)

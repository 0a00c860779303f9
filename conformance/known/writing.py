"""Adds entries to a known-failures file."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from convspec.backends.loading import is_file_name
from convspec.conformance.files import write_atomically
from convspec.conformance.known.entries import Entry, EntryData
from convspec.conformance.known.reading import stored_entries

# Lists of cases are folded at this width.
_FILE_WIDTH = 120


class _Dumper(yaml.SafeDumper):
    """Writes lists of words on one line."""

    def represent_sequence(
        self, tag: str, sequence: Iterable[object], flow_style: bool | None = None
    ) -> yaml.SequenceNode:
        are_words = all(isinstance(item, str) for item in sequence)
        return super().represent_sequence(tag, sequence, flow_style=are_words)


def as_yaml(entries: Sequence[EntryData], width: int = _FILE_WIDTH) -> str:
    if not entries:
        return ""
    return yaml.dump(
        list(entries), Dumper=_Dumper, sort_keys=False, width=width, allow_unicode=True
    )


def add_entries(entries: Iterable[EntryData], path: Path) -> int:
    """Adds those that the file lacks, and leaves the rest of it as it is. Returns how many."""
    old = stored_entries(path) if path.exists() else []
    present = [_without_reason(entry) for entry in old]
    placed = [{**each, "backend": _relative(str(each["backend"]), path.parent)} for each in entries]
    new = [each for each in placed if _without_reason(Entry.model_validate(each)) not in present]
    if new or not path.exists():
        write_atomically(path, _extendable_text(path, old) + as_yaml(new))
    return len(new)


def _without_reason(entry: Entry) -> EntryData:
    """People rewrite the reason, and the entry stays the same."""
    return entry.model_dump(exclude={"reason"})


def _relative(backend: str, folder: Path) -> str:
    if not is_file_name(backend):
        return backend
    name = os.path.relpath(Path(backend).expanduser().resolve(), folder.resolve())
    return name if is_file_name(name) else f"./{name}"


def _extendable_text(path: Path, entries: Sequence[Entry]) -> str:
    """The file's own text, comments and all. It is rewritten only if no entry could follow it."""
    text = path.read_text("utf-8-sig", "replace").rstrip() if path.exists() else ""
    if text:
        text += "\n"
    with suppress(yaml.YAMLError):
        if yaml.safe_load(text + "- {}")[len(entries) :] == [{}]:
            return text
    return as_yaml([entry.model_dump(exclude_unset=True) for entry in entries])

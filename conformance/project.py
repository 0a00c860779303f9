"""Reads settings from `[tool.convspec]` in a pyproject.toml."""

import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from convspec.backends.loading import is_file_name
from convspec.conformance.settings import PathLike, Settings
from convspec.spec.errors import ConvspecError

_SPELLINGS = {"backend": "backends", "op": "ops", "dtype": "dtypes", "specs": "spec"}
# How alike a table's name must be to be taken for a misspelling: `tools`, or `conv-spec`.
_LIKE_TOOL = 0.7
_LIKE_CONVSPEC = 0.8


def project_settings(
    options: Mapping[str, object], folder: Path, ignored: Collection[str] = ()
) -> Settings:
    """The options, over all but `ignored` of the nearest pyproject.toml at or above the folder."""
    candidates = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    files = [path for path in candidates if path.is_file()]
    stored = _stored_settings(files[0]) if files else {}
    values = {key: value for key, value in stored.items() if key not in ignored}
    values |= {key: value for key, value in options.items() if value not in (None, [], ())}
    settings = Settings.of(values)
    if "backends" in options and not settings.backends:
        _refuse_shadowed_backends(files)
    return settings


def _refuse_shadowed_backends(files: Sequence[Path]) -> None:
    """The built-in backends would run in their place, and pass."""
    for path in files[1:]:
        table = _table(path)
        if isinstance(table, dict) and "backends" in map(_setting_name, table):
            raise ConvspecError(
                f"{path} names backends, but only the nearest pyproject.toml is read, and "
                f"{files[0]} names none; run from the other folder, or name the backends"
            )


def _setting_name(key: str) -> str:
    return _SPELLINGS.get(key.lower(), key.lower())


def _table(path: Path) -> object:
    """`[tool.convspec]`, or None."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConvspecError(f"{path}: cannot be read: {error}") from None
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    for name, table in list(tables.items()):
        if get_close_matches(name.lower(), ["tool"], cutoff=_LIKE_TOOL):
            tables |= {f"{name}.{key}": value for key, value in table.items()}
    for title, table in tables.items():
        if title.lower() == "tool.convspec":
            return table
    for title in tables:
        last_word = title.lower().rpartition(".")[2]
        if get_close_matches(last_word, ["convspec"], cutoff=_LIKE_CONVSPEC):
            raise ConvspecError(f"{path}: should [{title}] be named [tool.convspec]?")
    return None


def _stored_settings(path: Path) -> dict[str, object]:
    """With its paths told from the current folder."""
    table = _table(path)
    if table is None:
        return {}
    origin = f"{path}: [tool.convspec] "
    if not isinstance(table, dict):
        raise ConvspecError(f"{origin}should be a table")
    values = {_setting_name(key): value for key, value in table.items()}
    if len(values) < len(table):
        raise ConvspecError(f"{origin}gives one setting twice, under two spellings")
    settings = Settings.of(values, origin)
    if settings.is_given("backends") and not settings.backends:
        raise ConvspecError(f"{origin}backends is empty; leave it out to run the built-in ones")

    def from_here(name: PathLike) -> str:
        return os.path.relpath(path.parent / Path(name).expanduser())

    def backend_from_here(name: str) -> str:
        return from_here(name) if is_file_name(name) else name

    return settings.model_dump(exclude_unset=True) | {
        "backends": list(map(backend_from_here, settings.backends)),
        "baseline": settings.baseline and backend_from_here(settings.baseline),
        "spec": list(map(from_here, settings.spec)),
        "known": settings.known and from_here(settings.known),
        "database": from_here(settings.database),
    }

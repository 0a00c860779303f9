"""What a run is asked to do, from arguments or from `[tool.convspec]` in a pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from convspec.backends.loading import is_built_in, is_file_name
from convspec.spec.errors import ConvspecError, suggest

PathLike = str | os.PathLike[str]

_LONGEST_TIMEOUT = 86_400
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_PLURALS = {"backend": "backends", "op": "ops", "dtype": "dtypes", "specs": "spec"}


def seconds_in(duration: Any) -> Any:
    """
    >>> seconds_in("1h30m"), seconds_in("90S"), seconds_in("2.5")
    (5400.0, 90.0, 2.5)
    """
    if not isinstance(duration, str):
        return duration
    text, part = duration.lower().replace(" ", ""), r"(\d+(?:\.\d+)?)(h|m|s|$)"
    if not re.fullmatch(f"(?:{part}){{1,3}}", text):
        raise ValueError("should look like 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit or "s"] for number, unit in re.findall(part, text))


def _shard(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value.strip())
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise ValueError("should look like 1/4, counting from 1")
    return int(match[1]), int(match[2])


def _flat(value: Any) -> Any:
    """One name, or any nesting of lists of them."""
    if isinstance(value, str | os.PathLike):
        return (os.fspath(value),)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return tuple(dict.fromkeys(name for item in value for name in _flat(item)))
    raise ValueError("should be a name or a list of names")


def _backend_names(value: Any) -> Any:
    """A comma separates names, unless it is part of a file's. Built-in names may be in any letter case."""
    parts = (part.strip() for name in _flat(value) for part in ([name] if Path(name).exists() else name.split(",")))
    names = tuple(dict.fromkeys(name.lower() if is_built_in(name.lower()) else name for name in parts))
    if "" in names:
        raise ValueError("should be names, none of them empty")
    return names


Names = Annotated[tuple[str, ...], BeforeValidator(_flat)]
Seconds = Annotated[float, BeforeValidator(seconds_in), Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    backends: Annotated[tuple[str, ...], BeforeValidator(_backend_names)] = ()
    ops: Names = ()
    dtypes: Names = ()
    cases: Annotated[int, Field(ge=1)] = 300
    seed: int = 1
    strict: bool = False
    bench: bool = False
    baseline: str | None = None
    timeout: Annotated[float, Field(gt=0, le=_LONGEST_TIMEOUT, allow_inf_nan=False)] = 30
    budget: Seconds = 60
    known: Path | None = None
    spec: Names = ()
    jobs: Annotated[int, Field(ge=1, le=256)] = 1
    shard: Annotated[tuple[int, int] | None, BeforeValidator(_shard)] = None
    time: Seconds = 600
    database: Path = Path(".hypothesis/examples")

    @property
    def prefers_float32(self) -> bool:
        return False

    @classmethod
    def of(cls, values: Mapping[str, Any], origin: str = "") -> "Settings":
        """None leaves a setting at its default."""
        try:
            return cls(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            key, message = str(first["loc"][0]), re.sub("^(Input|Value error,) ", "", first["msg"])
            if first["type"] == "extra_forbidden":
                raise ConvspecError(f"{origin}unknown setting {key!r}. {suggest(key, cls.model_fields)}") from None
            raise ConvspecError(f"{origin}{key} {message}, not {values[key]!r}") from None

    @classmethod
    def from_python(cls, backends: tuple[Any, ...], options: Mapping[str, Any]) -> "Settings":
        """No backends mean the built-in ones. An empty list is more likely a search that found none."""
        settings = cls.of({**options, "backends": backends})
        if backends and not settings.backends:
            raise ConvspecError("the list of backends is empty; leave it out to run the built-in ones")
        return settings

    def is_given(self, key: str) -> bool:
        return key in self.model_fields_set


class BenchSettings(Settings):
    """Timing every workload in every dtype would take very long."""

    @property
    def prefers_float32(self) -> bool:
        return True


def project_settings(options: Mapping[str, Any], folder: Path, ignored: Collection[str] = ()) -> Settings:
    """The options, over what the nearest pyproject.toml at or above the folder says of all but `ignored`."""
    files = [path for parent in (folder, *folder.parents) if (path := parent / "pyproject.toml").is_file()]
    stored = _stored_settings(files[0]) if files else {}
    stored = {key: value for key, value in stored.items() if key not in ignored}
    settings = Settings.of(stored | {key: value for key, value in options.items() if value not in (None, [], ())})
    if "backends" in options and not settings.backends:
        _refuse_shadowed_backends(files)
    return settings


def _refuse_shadowed_backends(files: list[Path]) -> None:
    """The built-in backends would run in their place, and pass."""
    for path in files[1:]:
        table = _table(path)
        if isinstance(table, dict) and {"backend", "backends"} & {key.lower() for key in table}:
            raise ConvspecError(
                f"{path} names backends, but only the nearest pyproject.toml is read, and {files[0]} names none; "
                "run from the other folder, or name the backends"
            )


def _table(path: Path) -> Any:
    """`[tool.convspec]`, or None."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConvspecError(f"{path}: cannot be read: {error}") from None
    titled = {name: value for name, value in tables.items() if isinstance(value, dict)}
    for parent in get_close_matches("tool", list(titled), cutoff=0.7) + [n for n in titled if n.lower() == "tool"]:
        titled |= {f"{parent}.{name}": value for name, value in titled[parent].items()}
    for title, table in titled.items():
        if title.lower() == "tool.convspec":
            return table
    for title in titled:
        if get_close_matches(title.lower().rpartition(".")[2], ["convspec"], cutoff=0.8):
            raise ConvspecError(f"{path}: should [{title}] be named [tool.convspec]?")
    return None


def _stored_settings(path: Path) -> dict[str, Any]:
    if (table := _table(path)) is None:
        return {}
    if not isinstance(table, dict):
        raise ConvspecError(f"{path}: [tool.convspec] should be a table")
    values = {_PLURALS.get(key.lower(), key.lower()): value for key, value in table.items()}
    if len(values) < len(table):
        raise ConvspecError(f"{path}: [tool.convspec] gives one setting twice, under two spellings")
    stored = Settings.of(values, f"{path}: [tool.convspec] ").model_dump(exclude_unset=True)
    if stored.get("backends") == ():
        raise ConvspecError(f"{path}: [tool.convspec] backends is empty; leave it out to run the built-in ones")

    def from_here(name: PathLike) -> str:
        return os.path.relpath(path.parent / Path(name).expanduser())

    stored.setdefault("database", Settings().database)
    stored["backends"] = [from_here(n) if is_file_name(n) else n for n in stored.get("backends", ())]
    if is_file_name(stored.get("baseline") or ""):
        stored["baseline"] = from_here(stored["baseline"])
    stored["spec"] = [from_here(name) for name in stored.get("spec", ())]
    return stored | {key: from_here(stored[key]) for key in ("known", "database") if key in stored}

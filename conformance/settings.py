"""What a run is asked to do, from arguments or from `[tool.convspec]` in a pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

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


Names = Annotated[tuple[str, ...], BeforeValidator(_flat)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    backends: Names = ()
    ops: Names = ()
    dtypes: Names = ()
    cases: Annotated[int, Field(ge=1)] = 300
    seed: int = 1
    strict: bool = False
    bench: bool = False
    baseline: str | None = None
    timeout: Annotated[float, Field(gt=0, le=_LONGEST_TIMEOUT, allow_inf_nan=False)] = 30
    known: Path | None = None
    spec: Names = ()
    jobs: Annotated[int, Field(ge=1, le=256)] = 1
    shard: Annotated[tuple[int, int] | None, BeforeValidator(_shard)] = None
    time: Annotated[float, BeforeValidator(seconds_in), Field(gt=0, allow_inf_nan=False)] = 600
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

    def is_given(self, key: str) -> bool:
        return key in self.model_fields_set


class BenchSettings(Settings):
    """Timing every workload in every dtype would take very long."""

    @property
    def prefers_float32(self) -> bool:
        return True


def project_settings(options: Mapping[str, Any], folder: Path, ignored: Collection[str] = ()) -> Settings:
    """The options, over what the nearest pyproject.toml at or above the folder says of all but `ignored`."""
    files = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    stored = _stored_settings(path) if (path := next(filter(Path.is_file, files), None)) else {}
    stored = {key: value for key, value in stored.items() if key not in ignored}
    return Settings.of(stored | {key: value for key, value in options.items() if value not in (None, [], ())})


def _stored_settings(path: Path) -> dict[str, Any]:
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise ConvspecError(f"{path}: cannot be read: {error}") from None
    if (table := {name.lower(): value for name, value in tools.items()}.get("convspec")) is None:
        return {}
    if not isinstance(table, dict):
        raise ConvspecError(f"{path}: [tool.convspec] should be a table")
    values = {_PLURALS.get(key.lower(), key.lower()): value for key, value in table.items()}
    if len(values) < len(table):
        raise ConvspecError(f"{path}: [tool.convspec] gives one setting twice, under two spellings")
    stored = Settings.of(values, f"{path}: [tool.convspec] ").model_dump(exclude_unset=True)

    def from_here(name: PathLike) -> str:
        return os.path.relpath(path.parent / Path(name).expanduser())

    stored.setdefault("database", Settings().database)
    stored["backends"] = [from_here(n) if n.lower().endswith(".py") else n for n in stored.get("backends", ())]
    if (stored.get("baseline") or "").lower().endswith(".py"):
        stored["baseline"] = from_here(stored["baseline"])
    stored["spec"] = [from_here(name) for name in stored.get("spec", ())]
    return stored | {key: from_here(stored[key]) for key in ("known", "database") if key in stored}

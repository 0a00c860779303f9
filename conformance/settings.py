"""What a run is asked to do."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from convspec.backends.loading import is_built_in
from convspec.conformance import defaults
from convspec.spec.errors import ConvspecError, suggest

PathLike = str | os.PathLike[str]

LONGEST_TIMEOUT = 86_400
"""A day. A call that takes longer is a mistake, and the system's timers overflow at some point."""
# More than any machine has cores to use.
_MOST_JOBS = 256
_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}


def seconds_in(duration: object) -> object:
    """
    >>> seconds_in("1h30m"), seconds_in("90S"), seconds_in("2.5")
    (5400.0, 90.0, 2.5)
    """
    if not isinstance(duration, str):
        return duration
    text = duration.lower().replace(" ", "")
    part = r"(\d+(?:\.\d+)?)(h|m|s|$)"
    if not re.fullmatch(f"(?:{part}){{1,3}}", text):
        raise ValueError("should look like 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def _shard(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value.strip())
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise ValueError("should look like 1/4, counting from 1")
    return int(match[1]), int(match[2])


def _flat(value: object) -> tuple[str, ...]:
    """One name, or any nesting of lists of them."""
    if isinstance(value, str | os.PathLike):
        return (os.fspath(value),)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return tuple(dict.fromkeys(name for item in value for name in _flat(item)))
    raise ValueError("should be a name or a list of names")


def _backend_names(value: object) -> tuple[str, ...]:
    """A comma separates names, unless it is in a file's. Built-in ones may be in any case."""
    names = []
    for text in _flat(value):
        for name in map(str.strip, [text] if Path(text).exists() else text.split(",")):
            names.append(name.lower() if is_built_in(name.lower()) else name)
    if "" in names:
        raise ValueError("should be names, none of them empty")
    return tuple(dict.fromkeys(names))


Names = Annotated[tuple[str, ...], BeforeValidator(_flat)]
Seconds = Annotated[float, BeforeValidator(seconds_in), Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    backends: Annotated[tuple[str, ...], BeforeValidator(_backend_names)] = ()
    ops: Names = ()
    dtypes: Names = ()
    cases: Annotated[int, Field(ge=1)] = defaults.CASES
    seed: int = defaults.SEED
    strict: bool = False
    huge: bool = False
    bench: bool = False
    baseline: str | None = None
    timeout: Annotated[float, Field(gt=0, le=LONGEST_TIMEOUT, allow_inf_nan=False)] = (
        defaults.TIMEOUT
    )
    budget: Seconds = defaults.BUDGET
    known: Path | None = None
    spec: Names = ()
    jobs: Annotated[int, Field(ge=1, le=_MOST_JOBS)] = 1
    shard: Annotated[tuple[int, int] | None, BeforeValidator(_shard)] = None
    time: Seconds = cast(float, seconds_in(defaults.FUZZ_TIME))
    database: Path = Path(".hypothesis/examples")

    @classmethod
    def of(cls, values: Mapping[str, object], origin: str = "") -> "Settings":
        """None leaves a setting at its default."""
        given = {key: value for key, value in values.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                problem = f"unknown setting {key!r}. {suggest(key, cls.model_fields)}"
            else:
                message = re.sub("^(Input|Value error,) ", "", first["msg"])
                problem = f"{key} {message}, not {values[key]!r}"
            raise ConvspecError(origin + problem) from None

    @classmethod
    def from_python(cls, backends: Sequence[object], options: Mapping[str, object]) -> "Settings":
        """No backends mean the built-in ones. An empty list is more likely a failed search."""
        settings = cls.of({**options, "backends": backends})
        if backends and not settings.backends:
            raise ConvspecError(
                "the list of backends is empty; leave it out to run the built-in ones"
            )
        return settings

    def is_given(self, key: str) -> bool:
        return key in self.model_fields_set

    def with_defaults(self, **values: int) -> "Settings":
        """With a command's own defaults for what was not given."""
        missing = {key: value for key, value in values.items() if not self.is_given(key)}
        return self.model_copy(update=missing)

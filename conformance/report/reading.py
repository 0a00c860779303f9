"""Reads a stored report."""

from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from convspec.conformance.report.model import FORMAT, Report
from convspec.spec.errors import ConvspecError
from convspec.spec.limits import read_within_limit

# In bytes: a hundred times a whole run's report with many findings.
_LARGEST_REPORT = 500_000_000


def read_report(path: Path | str) -> Report:
    data = _json_in(path)
    if not (isinstance(data, dict) and type(data.get("format")) is int and "results" in data):
        problem = "it is not a convspec report, which has `format` and `results`"
        raise ConvspecError(f"{path}: {problem}")
    if data["format"] > FORMAT:
        problem = f"its format is {data['format']}, and this convspec reads up to {FORMAT}"
        raise ConvspecError(f"{path}: {problem}; upgrade it")
    try:
        return Report.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ConvspecError(f"{path}: it is damaged at {place}: {first['msg']}") from None


def _json_in(path: Path | str) -> object:
    content = read_within_limit(Path(path), _LARGEST_REPORT)
    try:
        return from_json(content.decode("utf-8-sig"))
    except ValueError as error:
        raise ConvspecError(f"{path}: it is damaged, or not JSON in UTF-8: {error}") from None

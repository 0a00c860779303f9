"""What a spec may ask for. Anything past these is refused before the work is done."""

from collections.abc import Iterable
from math import prod
from pathlib import Path

from convspec.spec.errors import ConvspecError

# Each is ten or more times what the built-in specs need, and within what Python's stack and a few
# gigabytes hold.
MAX_BYTES = 1_000_000
MAX_YAML_DEPTH = 40
MAX_CHARACTERS = 20_000
MAX_FORMULA_DEPTH = 60
MAX_OPERATIONS = 20_000
"""In one formula, with its helpers written out."""
MAX_COMPONENTS = 32
MAX_CALL_DEPTH = 3
MAX_ELEMENTS = 100_000_000
MAX_TERMS = 2_000_000_000


class TooLargeError(ValueError):
    """The cause of the error that a formula is blamed for, when a case is past a limit."""


def read_within_limit(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise ConvspecError(f"{path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise ConvspecError(f"{path}: the file is larger than the limit of {most_bytes:,} bytes")
    return content


def check_size(shape: Iterable[int], limit: int = MAX_ELEMENTS) -> None:
    if (size := prod(shape)) > limit:
        raise TooLargeError(f"this needs {size:,} values for one case, and the limit is {limit:,}")

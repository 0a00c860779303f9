"""Writes files so that a reader never sees half of one."""

import os
from pathlib import Path

from convspec.spec.errors import ConvspecError


def check_writable(path: Path, is_yaml: bool = False) -> None:
    """Before a run, so that its results are not lost."""
    folder = path.resolve().parent
    if path.exists() and not path.is_file():
        raise ConvspecError(f"cannot write {path}: it is not a regular file")
    if path.suffix.lower() in (".py", ".toml", *([] if is_yaml else [".yaml", ".yml"])):
        raise ConvspecError(f"cannot write to {path}, which is named like a source file")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ConvspecError(f"cannot write {path}: {folder} is not a writable folder")


def write_atomically(path: Path, text: str) -> None:
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        partial.replace(target)
    except OSError as error:
        raise ConvspecError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConvspecError(f"cannot make the folder {path}: {error.strerror}") from None

"""The commands that write files for the user: `new`, `export` and `docs`."""

from pathlib import Path
from typing import Any

from convspec.cli.describing import project_catalog
from convspec.conformance.files import make_folder, write_atomically
from convspec.conformance.project import project_settings
from convspec.conformance.report.formats.terminal import output_console, say
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import select
from convspec.spec.pages.starter import starter_file


def new_backend(path: Path, ops: list[str], arrays: str, specs: list[Path]) -> None:
    if path.suffix.lower() != ".py":
        raise ConvspecError(f"{path}: a backend file's name ends in .py")
    text = starter_file(select(project_catalog(specs), ops), arrays.lower())
    make_folder(path.parent)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConvspecError(f"{path} already exists, and is left as it is") from None
    except OSError as error:
        raise ConvspecError(f"cannot write {path}: {error.strerror}") from None
    options = "".join(f" --spec {spec}" for spec in specs)
    say(
        output_console(),
        f"Wrote {path}. Call your kernel in it, then run: convspec check {path}{options}",
    )


def export(arguments: dict[str, Any]) -> None:
    from convspec.conformance.commands.export import export_cases

    out = arguments.pop("out")
    supports = arguments.pop("supports")
    count = export_cases(project_settings(arguments, Path.cwd()), supports, Path(out))
    say(output_console(), f"Wrote {count} cases to {out}. {Path(out) / 'cases.json'} lists them.")


def write_docs(out: Path, ops: list[str], specs: list[Path]) -> None:
    from convspec.spec.pages.reference import MARK, reference_files

    catalog = project_catalog(specs)
    files = reference_files(select(catalog, ops or catalog))
    for path in (out / name for name in files):
        if path.is_file() and MARK.encode() not in path.read_bytes():
            raise ConvspecError(
                f"{path} exists and was not written by convspec; choose another folder"
            )
    for name, text in files.items():
        make_folder((out / name).parent)
        write_atomically(out / name, text)
    say(output_console(), f"Wrote {len(files)} files to {out}. Start at {out / 'index.md'}.")

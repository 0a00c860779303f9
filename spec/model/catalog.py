"""Finds the operators: the built-in ones, and any from the user's own spec files."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.limits import MAX_CALL_DEPTH
from convspec.spec.model.family import Family
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import SpecFile
from convspec.spec.model.yaml_file import YamlFile
from convspec.spec.text import listed_names

Catalog = Mapping[str, Operator]

_SPEC_FILE = TypeAdapter(SpecFile)


def spec_files(path: Path) -> list[Path]:
    """The file itself, or the YAML files in a folder."""
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml")):
        return files
    raise ConvspecError(f"{path}: the folder has no .yaml files")


def _read(paths: Iterable[Path], base: Catalog) -> dict[str, Operator]:
    """The operators in these files, which may call each other and those of `base`."""
    files = {file.resolve(): YamlFile(file) for path in paths for file in spec_files(path)}.values()
    specs = {file: file.parse(_SPEC_FILE) for file in files}
    callable_names = {name for spec in specs.values() for name in (spec.name, *spec.operator_ranks)}
    callable_names |= {
        name for operator in base.values() for name in (operator.name, operator.spec.name)
    }
    operators: dict[str, Operator] = {}
    visible = dict(base)
    for file, spec in specs.items():
        family = Family(file, spec, sorted(callable_names))
        for name, rank in spec.operator_ranks.items():
            if name in operators:
                raise file.error(
                    ("name",), f"{name} is already defined in {operators[name].family.file.path}"
                )
            operators[name] = visible[name] = Operator(family, name, rank, visible)
    for operator in operators.values():
        _check_calls(operator, [])
    return operators


def _check_calls(operator: Operator, callers: list[Operator]) -> None:
    if operator in callers or len(callers) > MAX_CALL_DEPTH:
        chain = " calls ".join(link.name for link in (*callers, operator))
        problem = (
            f"{chain}; operators may call each other at most {MAX_CALL_DEPTH} deep, "
            f"and not in a circle"
        )
        raise callers[0].family.file.error(("forward",), problem)
    for callee in operator.callees(operator.family.forward, *operator.family.gradients.values()):
        _check_calls(callee, [*callers, operator])
    operator.callees(*operator.family.laws.values())


@cache
def built_in() -> Catalog:
    return _read([Path(__file__).parents[1] / "operators"], {})


def read_operators(*paths: Path) -> dict[str, Operator]:
    """The operators in the user's files or folders."""
    return _read(paths, built_in())


def select(catalog: Catalog, names: Iterable[str]) -> list[Operator]:
    """The operators with these names.

    A family's name, such as the one without `2d`, selects every rank.
    """
    chosen: dict[str, Operator] = {}
    for name in listed_names(names):
        matches = {
            key: op
            for key, op in catalog.items()
            if name.lower() in (key.lower(), op.spec.name.lower())
        }
        if not matches:
            raise ConvspecError(f"unknown operator {name!r}. {suggest(name, catalog)}")
        chosen |= matches
    return list(chosen.values())


def families_of(catalog: Catalog) -> dict[str, str]:
    return {name: operator.spec.name for name, operator in catalog.items()}


def operator_named(name: str, *specs: Path) -> Operator:
    operator, *others = select({**built_in(), **read_operators(*specs)}, [name])
    if others:
        raise ConvspecError(
            f"{name!r} is a family; choose from {', '.join(op.name for op in (operator, *others))}"
        )
    return operator

"""Finds the operators."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.family import Family
from convspec.spec.operator import Operator

Catalog = Mapping[str, Operator]


def read_operators(path: Path) -> dict[str, Operator]:
    family = Family(path)
    spec = family.spec
    ranks = {f"{spec.name}{rank}d": rank for rank in spec.ranks} or {spec.name: spec.rank}
    return {name: Operator(family, name, rank) for name, rank in ranks.items()}


@cache
def built_in() -> Catalog:
    paths = sorted(Path(__file__).with_name("operators").glob("*.yaml"))
    return {name: operator for path in paths for name, operator in read_operators(path).items()}


def select(catalog: Catalog, names: Iterable[str]) -> list[Operator]:
    """The operators with these names. A family's name, such as the one without `2d`, selects every rank."""
    chosen: dict[str, Operator] = {}
    for name in names:
        matches = {key: op for key, op in catalog.items() if name.lower() in (key.lower(), op.spec.name.lower())}
        if not matches:
            raise ConvspecError(f"unknown operator {name!r}. {suggest(name, catalog)}")
        chosen |= matches
    return list(chosen.values())


def operator_named(name: str) -> Operator:
    operator, *others = select(built_in(), [name])
    if others:
        raise ConvspecError(f"{name!r} is a family; choose from {', '.join(op.name for op in (operator, *others))}")
    return operator

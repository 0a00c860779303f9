"""Reads a known-failures file, and finds its mistakes before any case is run."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

import convspec.backends
from convspec.backends.loading import is_file_name
from convspec.conformance.cases.case import DIGEST_BYTES, Case
from convspec.conformance.cases.conditions import CASE_WORDS
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve
from convspec.conformance.judging.failure import GRADIENTS
from convspec.conformance.known.entries import MARKS, PASSED, Entry, KnownFailure
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import Vocabulary, parse_program
from convspec.spec.model.catalog import Catalog, select
from convspec.spec.model.conditions import parse_condition
from convspec.spec.model.operator import Operator
from convspec.spec.model.yaml_file import YamlFile
from convspec.spec.numerics.precision import PRECISIONS, dtype_names
from convspec.spec.text import listed_names

_FINGERPRINT = r"-?(inf|\d+(\.\d*)?(e[-+]\d+)?)(/\d+)?"
_LISTED_CASE = re.compile(rf"[0-9a-f]{{{2 * DIGEST_BYTES}}}(:({PASSED}|{_FINGERPRINT}))?")
# Written entries list their cases, at a few thousand bytes each.
_MOST_BYTES = 20_000_000
_LONGEST_QUOTE = 40


def built_in_file(backend: str) -> Path | None:
    family = backend.partition(":")[0]
    path = Path(convspec.backends.__file__).parent / family / "known_failures.yaml"
    return path if "/" not in backend and path.is_file() else None


def read_known_failures(
    path: Path, catalog: Catalog, backend_names: Collection[str]
) -> list[KnownFailure]:
    """The entries that concern a backend, which may go by several names."""
    file = YamlFile(path, _MOST_BYTES)
    ours = {_identity(name, Path()) for name in backend_names}
    known = []
    for number, entry in enumerate(_entries(file)):
        checked = _checked(file, number, entry, catalog)
        named = {_identity(name, path.parent) for name in entry.backend}
        if not named or named & ours:
            known.append(checked)
    return known


def stored_entries(path: Path) -> list[Entry]:
    return _entries(YamlFile(path, _MOST_BYTES))


def _identity(backend: str, folder: Path) -> Path | str:
    return (folder / Path(backend).expanduser()).resolve() if is_file_name(backend) else backend


def _entries(file: YamlFile) -> list[Entry]:
    if file.data is None:
        return []
    if not isinstance(file.data, list):
        raise file.error((), "expected a list of entries, each starting with `- op:`")
    return file.parse(TypeAdapter(list[Entry]))


def _checked(file: YamlFile, number: int, entry: Entry, catalog: Catalog) -> KnownFailure:
    @contextmanager
    def blamed_on(key: str) -> Iterator[None]:
        try:
            yield
        except ConvspecError as error:
            raise file.error((number, key), str(error)) from None

    with blamed_on("op"):
        is_for_all = [op.lower() for op in entry.op] == ["all"]
        operators = select(catalog, catalog if is_for_all else entry.op)
    with blamed_on("dtype"):
        plain = {"dtype": dtype_names(entry.dtype), "tensor": listed_names(entry.tensor)}
        entry = entry.model_copy(update=plain)
    with blamed_on("tensor"):
        results = [name for operator in operators for name in _result_names(operator)]
        for name in entry.tensor:
            if name not in results:
                raise ConvspecError(f"no result is named {name!r}. {suggest(name, results)}")
    with blamed_on("cases"):
        for word in entry.cases.split():
            if not _LISTED_CASE.fullmatch(word):
                quote = word[:_LONGEST_QUOTE]
                raise ConvspecError(f"{quote!r} is not a case as --write-known lists them")

    conditions = {}
    elements = {}
    for operator in operators:
        place = file.place(number, "when")
        conditions[operator.name] = parse_condition(operator, entry.when, place, CASE_WORDS)
        if entry.elements:
            place = file.place(number, "elements")
            elements[operator.name] = parse_program(entry.elements, place, _marking(operator))
    known = KnownFailure(entry, file.place(number), conditions, elements)
    # A formula that cannot be evaluated should say so now, not when a case first reaches it.
    for case in filter(None, map(_smallest_case, operators)):
        if case.operator.family.evaluator.holds(conditions[case.operator.name], case.scope):
            known.marked_elements(case)
    return known


@lru_cache(maxsize=256)
def _smallest_case(operator: Operator) -> Case | None:
    call = solve(Domain.whole(operator))
    return Recipe(call).build(PRECISIONS["float32"]) if call else None


def _marking(operator: Operator) -> Vocabulary:
    vocabulary = operator.family.after_forward
    return replace(vocabulary, names=[*vocabulary.names, MARKS], writable=[MARKS])


def _result_names(operator: Operator) -> list[str]:
    return [*operator.spec.outputs, *(f"d{name}" for name in operator.spec.gradients), GRADIENTS]

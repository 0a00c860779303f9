"""Known failures: faults that are reported but do not fail the run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import isnan
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, TypeAdapter

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.case import Case, Demand
from convspec.conformance.data import Recipe
from convspec.conformance.domain import Domain
from convspec.conformance.judge import Failure, Kind
from convspec.conformance.solver import solve
from convspec.conformance.subject import GRADIENTS
from convspec.spec.catalog import Catalog, select
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.operator import Operator
from convspec.spec.precision import PRECISIONS, precision_named
from convspec.spec.syntax import Formula, Place
from convspec.spec.yaml_file import Model, YamlFile

_FACTS = {"dtype": tuple(PRECISIONS), "layout": LAYOUTS}

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


class Entry(Model):
    op: OneOrMore[str]
    reason: str
    when: Annotated[str, BeforeValidator(_as_text)] = "True"
    dtype: OneOrMore[str] = []
    kind: OneOrMore[Kind] = []
    tensor: OneOrMore[str] = []
    backend: OneOrMore[str] = []
    observed: Literal["nan"] | None = None
    demand: OneOrMore[Demand] = ["conform", "exact"]


@dataclass(eq=False)
class KnownFailure:
    entry: Entry
    place: Place
    conditions: dict[str, Formula]
    """By operator."""

    def applies_to(self, case: Case) -> bool:
        operator = case.call.operator
        if operator.name not in self.conditions or case.precision.name not in (self.entry.dtype or PRECISIONS):
            return False
        if case.demand not in self.entry.demand:
            return False
        return operator.family.evaluator.holds(self.conditions[operator.name], case.scope)

    def explains(self, failure: Failure) -> bool:
        kinds, tensors = self.entry.kind, self.entry.tensor
        if self.entry.observed and not (failure.element and isnan(failure.element.observed)):
            return False
        return (not kinds or failure.kind in kinds) and (not tensors or failure.tensor in tensors)


def excuse_for(known: Iterable[KnownFailure], case: Case, failure: Failure) -> KnownFailure | None:
    return next((entry for entry in known if entry.applies_to(case) and entry.explains(failure)), None)


@lru_cache(maxsize=1024)
def case_condition(operator: Operator, text: str) -> Formula:
    """A condition of our own making, in the language of `when`."""
    return operator.condition(text, Place("a diagnosis"), _FACTS)


def built_in_file(backend: str) -> Path | None:
    import convspec.backends

    path = Path(convspec.backends.__file__).parent / backend.partition(":")[0] / "known_failures.yaml"
    return path if "/" not in backend and path.is_file() else None


def read_known_failures(path: Path, catalog: Catalog, backend_names: set[str]) -> list[KnownFailure]:
    """The entries that concern a backend, which may go by several names."""
    file = YamlFile(path)
    known = [_checked(file, number, entry, catalog) for number, entry in enumerate(_entries(file))]
    # As paths, so that ./kernel.py is kernel.py.
    ours = {Path(name).resolve() for name in backend_names}
    return [k for k in known if not k.entry.backend or ours & {Path(name).resolve() for name in k.entry.backend}]


def _entries(file: YamlFile) -> list[Entry]:
    if file.data is None:
        return []
    if not isinstance(file.data, list):
        raise file.error((), "expected a list of entries, each starting with `- op:`")
    return file.parse(TypeAdapter(list[Entry]))


def _checked(file: YamlFile, number: int, entry: Entry, catalog: Catalog) -> KnownFailure:
    key = "op"
    try:
        operators = select(catalog, catalog if entry.op == ["all"] else entry.op)
        key = "dtype"
        entry = entry.model_copy(update={"dtype": [precision_named(dtype).name for dtype in entry.dtype]})
        key = "tensor"
        tensors = [name for operator in operators for name in _result_names(operator)]
        for name in set(entry.tensor) - set(tensors):
            raise ConvspecError(f"no result is named {name!r}. {suggest(name, tensors)}")
    except ConvspecError as error:
        raise file.error((number, key), str(error)) from None
    place = file.place(number, "when")
    conditions = {operator.name: operator.condition(entry.when, place, _FACTS) for operator in operators}
    for operator in operators:
        # A condition that cannot be evaluated should say so now, not when a case first reaches it.
        if call := solve(Domain.whole(operator), {}):
            operator.family.evaluator.holds(conditions[operator.name], Recipe(call).build(PRECISIONS["float32"]).scope)
    return KnownFailure(entry, file.place(number), conditions)


def _result_names(operator: Operator) -> list[str]:
    return [*operator.spec.outputs, *(f"d{name}" for name in operator.spec.gradients), GRADIENTS]

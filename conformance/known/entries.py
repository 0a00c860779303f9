"""Known failures: faults that are reported but do not fail the run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, TypeAdapter

from convspec.backends.layouts import LAYOUTS
from convspec.backends.loading import is_file_name
from convspec.conformance.cases.case import Case, Demand
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve
from convspec.conformance.judging.comparison import Failure, Kind, Symptom
from convspec.conformance.judging.fingerprint import Fingerprint
from convspec.conformance.judging.outcome import GRADIENTS
from convspec.conformance.judging.runner import Subject
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import Formula, Place, Vocabulary, parse_program
from convspec.spec.model.catalog import Catalog, select
from convspec.spec.model.operator import Operator
from convspec.spec.model.yaml_file import Model, YamlFile
from convspec.spec.numerics.precision import PRECISIONS, dtype_names
from convspec.spec.text import listed_names

PASSED = "ok"
"""In `cases`, what follows a case that meets the condition and yet passed."""

_FACTS = {"dtype": tuple(PRECISIONS), "layout": LAYOUTS}
_NOT_FINITE = {"nan", "partly_nan"}
_MARKS = "wrong"
_LISTED_CASE = re.compile(rf"[0-9a-f]{{10}}(:({PASSED}|-?(inf|\d+(\.\d*)?(e[-+]\d+)?)(/\d+)?))?")
# Written entries list their cases, at a few thousand bytes each.
_MOST_BYTES = 20_000_000

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


def _as_words(value: Any) -> Any:
    values = value if isinstance(value, list) else [] if value is None else [value]
    return [word.lower() for word in listed_names(values)] if all(isinstance(v, str) for v in values) else values


Words = Annotated[list[Item], BeforeValidator(_as_words)]


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


class Entry(Model):
    op: OneOrMore[str]
    reason: str
    when: Annotated[str, BeforeValidator(_as_text)] = "True"
    dtype: OneOrMore[str] = []
    kind: Words[Kind] = []
    tensor: OneOrMore[str] = []
    backend: OneOrMore[str] = []
    observed: Words[Literal[Symptom, "poison"]] = []
    raises: OneOrMore[str] = []
    elements: str = ""
    cases: str = ""
    demand: Words[Demand] = ["conform", "exact"]


@dataclass(eq=False)
class KnownFailure:
    entry: Entry
    place: Place
    conditions: dict[str, Formula]
    elements: dict[str, Formula]
    """Both by operator."""

    @cached_property
    def listed(self) -> dict[str, str]:
        """By a case's digest: the fingerprint of its wrong result, or PASSED, or nothing."""
        return dict(word.partition(":")[::2] for word in self.entry.cases.split())

    def applies_to(self, case: Case) -> bool:
        operator = case.call.operator
        if operator.name not in self.conditions or case.precision.name not in (self.entry.dtype or PRECISIONS):
            return False
        if case.demand not in self.entry.demand:
            return False
        if self.listed and "when" not in self.entry.model_fields_set:
            return case.digest in self.listed
        return operator.family.evaluator.holds(self.conditions[operator.name], case.scope)

    def describes(self, case: Case, failure: Failure) -> bool:
        """Whether the failure looks like this fault. The entry applies to the case."""
        entry = self.entry
        narrowings = ((entry.kind, failure.kind), (entry.tensor, failure.tensor))
        if any(allowed and ours not in allowed for allowed, ours in narrowings):
            return False
        if entry.raises and failure.kind == "exception" and failure.raised not in entry.raises:
            return False
        if entry.observed and (failure.kind == "value" or not entry.kind):
            symptoms = failure.spread.symptoms if failure.spread else {"finite" if failure.element else None}
            has_poison = "poison" in entry.observed and not case.has_zeroed_heap
            has_nan = has_poison or "nan" in entry.observed
            if not symptoms <= {*entry.observed, *(_NOT_FINITE if has_nan else ())}:
                return False
        if not (result := self.listed and self.listed.get(case.digest)):
            return True
        return result != PASSED and bool(
            failure.spread and failure.spread.fingerprint.matches(Fingerprint.parse(result))
        )

    def control(self, case: Case, failure: Failure) -> Case | None:
        """The case without what sets the fault off, where the entry says what that is. The backend must pass it."""
        control = case
        if (
            "poison" in self.entry.observed
            and failure.spread
            and failure.spread.symptoms & _NOT_FINITE
            and not case.has_zeroed_heap
        ):
            control = control.unpoisoned()
        if self.entry.demand == ["exact"]:
            control = replace(control, demand="conform")
        if marks := self.elements.get(case.call.operator.name):
            marked = case.evaluation.marked(marks, _MARKS)
            control = replace(control, ignored=marked if case.ignored is None else marked | case.ignored)
        return None if control is case or failure.kind != "value" else control


def excuse_for(
    known: Sequence[KnownFailure], subject: Subject, case: Case, failure: Failure, sample: Case | None = None
) -> KnownFailure | None:
    """The entry that covers a failure. A sample stands in for a case that is too large to run again."""
    for entry in known:
        if not (entry.applies_to(case) and entry.describes(case, failure)):
            continue
        if (control := entry.control(sample or case, failure)) is None:
            return entry
        # Without its poison, memory that was never written is still wrong, and the same entry may allow for that.
        is_unpoisoned = control.has_zeroed_heap and not case.has_zeroed_heap
        others = [other for other in known if other is not entry or is_unpoisoned]
        if is_unpoisoned:
            # A library may keep scratch memory from call to call, with the poison in it.
            subject.worker.stop()
        trial = subject.run(control, with_gradients=bool(failure.wanted))
        # A crash in the control is no sign that the values are right.
        left = [again for again in trial.failures if again.tensor == failure.tensor or again.kind != "value"]
        if not trial.left_out(failure.tensor) and all(excuse_for(others, subject, control, again) for again in left):
            return entry
    return None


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
    file = YamlFile(path, _MOST_BYTES)
    known = [_checked(file, number, entry, catalog) for number, entry in enumerate(_entries(file))]
    ours = {_identity(name, Path()) for name in backend_names}
    return [k for k in known if not k.entry.backend or ours & {_identity(n, path.parent) for n in k.entry.backend}]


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
    key = "op"
    try:
        operators = select(catalog, catalog if [op.lower() for op in entry.op] == ["all"] else entry.op)
        key = "dtype"
        entry = entry.model_copy(update={"dtype": dtype_names(entry.dtype), "tensor": listed_names(entry.tensor)})
        key = "tensor"
        tensors = [name for operator in operators for name in _result_names(operator)]
        for name in set(entry.tensor) - set(tensors):
            raise ConvspecError(f"no result is named {name!r}. {suggest(name, tensors)}")
        key = "cases"
        for word in (word for word in entry.cases.split() if not _LISTED_CASE.fullmatch(word)):
            raise ConvspecError(f"{word[:40]!r} is not a case as --write-known lists them")
    except ConvspecError as error:
        raise file.error((number, key), str(error)) from None
    place = file.place(number, "when")
    conditions = {operator.name: operator.condition(entry.when, place, _FACTS) for operator in operators}
    elements = {
        operator.name: parse_program(entry.elements, file.place(number, "elements"), _marking(operator))
        for operator in operators
        if entry.elements
    }
    for operator in operators:
        # A formula that cannot be evaluated should say so now, not when a case first reaches it.
        if call := solve(Domain.whole(operator), {}):
            case = Recipe(call).build(PRECISIONS["float32"])
            if operator.family.evaluator.holds(conditions[operator.name], case.scope) and elements:
                case.evaluation.marked(elements[operator.name], _MARKS)
    return KnownFailure(entry, file.place(number), conditions, elements)


def _marking(operator: Operator) -> Vocabulary:
    vocabulary = operator.family.after_forward
    return replace(vocabulary, names=[*vocabulary.names, _MARKS], writable=[_MARKS])


def _result_names(operator: Operator) -> list[str]:
    return [*operator.spec.outputs, *(f"d{name}" for name in operator.spec.gradients), GRADIENTS]

"""One entry of a known-failures file, and which failures it covers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator

from convspec.conformance.cases.case import Case, Demand
from convspec.conformance.judging.failure import Failure, FailureKind
from convspec.conformance.judging.fingerprint import Fingerprint
from convspec.conformance.judging.patterns import Symptom
from convspec.spec.evaluation.inspection import marked_elements
from convspec.spec.language.syntax import Formula, Place
from convspec.spec.model.yaml_file import Model
from convspec.spec.numerics.precision import Array
from convspec.spec.text import listed_names

PASSED = "ok"
"""In `cases`, what follows a case that meets the condition and yet passed."""
MARKS = "wrong"
"""The tensor that an entry's `elements` formula adds to."""

_NOT_FINITE = frozenset(["nan", "partly_nan"])


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _as_words(value: object) -> Sequence[object]:
    values = [] if value is None else _as_list(value)
    texts = [each for each in values if isinstance(each, str)]
    if len(texts) < len(values):
        return values  # Validation will say what is wrong with them.
    return [word.lower() for word in listed_names(texts)]


def _as_text(value: object) -> object:
    """YAML reads `when: true` as a truth value."""
    return str(value) if isinstance(value, bool) else value


type OneOrMore[Item] = Annotated[list[Item], BeforeValidator(_as_list)]
type Words[Item] = Annotated[list[Item], BeforeValidator(_as_words)]


class Entry(Model):
    """As the file has it. docs/known-failures.md describes the keys."""

    op: OneOrMore[str]
    reason: str
    when: Annotated[str, BeforeValidator(_as_text)] = "True"
    dtype: OneOrMore[str] = []
    kind: Words[FailureKind] = []
    tensor: OneOrMore[str] = []
    backend: OneOrMore[str] = []
    observed: Words[Literal[Symptom, "poison"]] = []
    raises: OneOrMore[str] = []
    elements: str = ""
    cases: str = ""
    demand: Words[Demand] = ["conform", "exact"]


EntryData = dict[str, str | list[str]]
"""An entry with only the keys that it needs, as reports hold it."""


@dataclass(eq=False)
class KnownFailure:
    entry: Entry
    place: Place
    conditions: dict[str, Formula]
    elements: dict[str, Formula]
    """Both by operator."""

    @cached_property
    def _listed_cases(self) -> dict[str, str]:
        """By a case's digest: the fingerprint of its wrong result, or PASSED, or nothing."""
        words = (word.partition(":") for word in self.entry.cases.split())
        return {digest: result for digest, _, result in words}

    def applies_to(self, case: Case) -> bool:
        entry = self.entry
        condition = self.conditions.get(case.operator.name)
        if condition is None or case.demand not in entry.demand:
            return False
        if entry.dtype and case.precision.name not in entry.dtype:
            return False
        if self._listed_cases and "when" not in entry.model_fields_set:
            return case.digest in self._listed_cases
        return case.operator.family.evaluator.holds(condition, case.scope)

    def describes(self, case: Case, failure: Failure) -> bool:
        """Whether the failure looks like this fault. The entry applies to the case."""
        entry = self.entry
        if entry.kind and failure.kind not in entry.kind:
            return False
        if entry.tensor and failure.tensor not in entry.tensor:
            return False
        if entry.raises and failure.kind == "exception" and failure.raised not in entry.raises:
            return False
        return self._allows_symptoms(case, failure) and self._matches_listing(case, failure)

    def _allows_symptoms(self, case: Case, failure: Failure) -> bool:
        allowed: set[str] = set(self.entry.observed)
        if not allowed:
            return True
        if failure.kind != "value":
            # `observed` is about wrong values, so any other kind must be named.
            return bool(self.entry.kind)
        if "nan" in allowed or ("poison" in allowed and not case.has_zeroed_heap):
            allowed |= _NOT_FINITE
        if failure.pattern:
            return failure.pattern.symptoms <= allowed
        return failure.element is not None and "finite" in allowed

    def _matches_listing(self, case: Case, failure: Failure) -> bool:
        result = self._listed_cases.get(case.digest) if self._listed_cases else None
        if not result:
            return True
        if result == PASSED or failure.pattern is None:
            return False
        return failure.pattern.fingerprint.matches(Fingerprint.parse(result))

    def marked_elements(self, case: Case) -> Array | None:
        """Those that the fault may get wrong, if the entry says which."""
        formula = self.elements.get(case.operator.name)
        if formula is None:
            return None
        return marked_elements(case.part, case.inputs, case.judged_precision, formula, MARKS)

    def control(self, case: Case, failure: Failure) -> Case | None:
        """The case without what sets the fault off, if the entry says what that is.

        The backend must pass it, or it has a second fault.
        """
        if failure.kind != "value":
            return None
        control = case
        is_not_finite = failure.pattern is not None and failure.pattern.symptoms & _NOT_FINITE
        if is_not_finite and "poison" in self.entry.observed and not case.has_zeroed_heap:
            control = control.unpoisoned()
        if self.entry.demand == ["exact"]:
            control = replace(control, demand="conform")
        if (marked := self.marked_elements(case)) is not None:
            ignored = marked if case.ignored is None else marked | case.ignored
            control = replace(control, ignored=ignored)
        return None if control is case else control

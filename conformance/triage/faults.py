"""A fault: the failures that seem to have one cause, and all that has been learnt about them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import floor, inf, log10

from convspec.conformance import defaults
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.conditions import holds_for
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.diagnosis.search import Diagnosis
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.patterns import ErrorPattern
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.reproducers.testing import Script
from convspec.conformance.worker.protocol import Request
from convspec.spec.numerics.real import largest

MOST_MEMBERS = 2 * defaults.CASES
"""A default run's cases, with its laws and strict cases. A fuzzing run must not grow for ever."""

# With more alternatives than this, only what they have in common is told.
_MOST_ALTERNATIVES = 3
# Past float16's range, and so past anything that ordinary data has.
_HUGE = 1e5


@dataclass(frozen=True, eq=False)
class Occurrence:
    """One failure of one case."""

    recipe: Recipe
    case: Case
    failure: Failure
    excuse: KnownFailure | None = None
    history: Sequence[Request] = ()
    """The calls that the same process had made before."""
    also_wrong: Sequence[Failure] = ()
    """The gradients that were wrong along with an output."""
    is_trial: bool = False
    """A diagnosis made the case, so it does not count among the run's."""

    @property
    def size(self) -> int:
        return cost(self.case.call) if self.case.is_judged else 0


@dataclass(frozen=True, eq=False)
class Fault:
    case: Case
    failure: Failure
    """The smallest case that shows it, and how that fails."""
    members: tuple[Occurrence, ...]
    count: int = 1
    diagnoses: tuple[Diagnosis, ...] = ()
    earlier: Sequence[Request] = ()
    """The calls that must come first."""
    repeats: bool = True
    remarks: tuple[str, ...] = ()
    """Hints that took calls of their own to find."""
    is_steady: bool = False
    """Its cases give the same wrong results each time."""
    script: Script | None = None

    @property
    def may_be_steady(self) -> bool:
        """True until it has been tested, so that an interrupted run writes the narrowest entry."""
        return self.is_steady or self.script is None

    @classmethod
    def of(cls, occurrence: Occurrence) -> "Fault":
        member = replace(occurrence, history=())
        return cls(occurrence.case, occurrence.failure, (member,), int(not member.is_trial))

    @property
    def excuse(self) -> KnownFailure | None:
        return self.members[0].excuse

    @property
    def stands_alone(self) -> bool:
        """Whether its case has right values, and shows the fault each time with no earlier call."""
        return self.case.is_judged and self.repeats and not self.earlier

    @property
    def patterns(self) -> list[ErrorPattern]:
        """Of its own result, in the cases that hold all their items."""
        own = (each for each in self.members if each.failure.tensor == self.failure.tensor)
        return [
            each.failure.pattern
            for each in own
            if each.failure.pattern and not each.case.distinct_items
        ]

    @property
    def also_wrong(self) -> set[str | None]:
        """The gradients that were wrong along with its output."""
        return {failure.tensor for each in self.members for failure in each.also_wrong}

    def may_explain(self, case: Case) -> bool:
        conditions = [each.condition for each in self.diagnoses] or [""]
        return any(not text or holds_for(text, case) for text in conditions)

    def is_like(self, newer: "Fault") -> bool:
        if newer.earlier or not newer.repeats:
            return False
        ours = self._causes()
        theirs = newer._causes()
        if not theirs or self.condition == newer.condition:
            return True
        return bool(ours) and (ours <= theirs or theirs <= ours)

    def _causes(self) -> set[str]:
        return set(self.diagnoses[0].causes if self.diagnoses else ())

    def with_members(self, occurrences: Sequence[Occurrence]) -> "Fault":
        # Nothing more is worked out about a known failure, so its cases are only counted.
        room = 0 if self.excuse else MOST_MEMBERS - len(self.members)
        kept = [replace(occurrence, history=()) for occurrence in occurrences[:room]]
        count = self.count + sum(not each.is_trial for each in occurrences)
        return replace(self, members=(*self.members, *kept), count=count)

    def merged_with(self, newer: "Fault") -> "Fault":
        diagnoses = self.diagnoses + (newer.diagnoses or (Diagnosis(),))
        cases = [self.case, *(each.case for each in self.members)]
        if newer.is_explained and newer.condition and all(map(newer.may_explain, cases)):
            # The first condition was a corner of this one.
            diagnoses = newer.diagnoses
        return replace(self.with_members(newer.members), diagnoses=diagnoses)

    def with_remarks(self, remarks: Iterable[str]) -> "Fault":
        return replace(self, remarks=(*self.remarks, *remarks))

    @cached_property
    def _alternatives(self) -> list[list[str]]:
        """The clauses of each diagnosis, if between them they cover every failing case."""
        cases = [self.case, *(each.case for each in self.members)]
        terms = [list(map(str, each.clauses)) for each in self.diagnoses]
        is_short = 0 < len(terms) <= _MOST_ALTERNATIVES and all(terms)
        if is_short and all(map(self.may_explain, cases)):
            return terms
        clauses = dict.fromkeys(clause for term in terms for clause in term)
        return [[text for text in clauses if all(holds_for(text, case) for case in cases)]]

    @property
    def is_explained(self) -> bool:
        """Whether fresh cases showed its condition to be enough for it, as well as needed."""
        terms = [list(map(str, each.clauses)) for each in self.diagnoses]
        is_exact = all(each.strength == "exact" for each in self.diagnoses)
        return is_exact and terms == self._alternatives

    @property
    def condition_on_calls(self) -> str:
        terms = self._alternatives
        common = [text for text in terms[0] if all(text in term for term in terms)]
        rests = [" and ".join(text for text in term if text not in common) for term in terms]
        if not all(rests):
            return " and ".join(common)
        # `or` goes axis by axis, which `all` keeps it from.
        has_axes = self.case.operator.rank > 1
        either = " or ".join(f"all({rest})" if has_axes else rest for rest in rests)
        return " and ".join([*common, f"({either})"]) if common else either

    @property
    def condition(self) -> str:
        """What every failing case meets."""
        on_calls = self.condition_on_calls
        on_data = list(self._magnitude_clauses())
        if on_data and len(self._alternatives) > 1:
            on_calls = f"({on_calls})"
        return " and ".join(filter(None, [on_calls, *on_data]))

    def _magnitude_clauses(self) -> Iterator[str]:
        """For tensors that are huge in every failing case, though shrinking prefers small ones."""
        cases = [self.case, *(each.case for each in self.members)]
        for name in self.case.inputs if self.case.is_judged else ():
            least = min(
                largest(each.tensors[name]) if name in each.tensors else 0 for each in cases
            )
            if _HUGE <= least < inf:
                yield f"largest({name}) >= 1e{floor(log10(least))}"

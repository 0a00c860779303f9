"""The cases of a default `convspec check`, as recipes, and which of them meet a condition."""

from collections.abc import Iterator
from itertools import islice
from math import prod

from clauses import Condition
from scopes import scope_of

from convspec.conformance import defaults
from convspec.conformance.cases.conditions import holds_in
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.plan import planned
from convspec.spec.model.catalog import operator_named


class DefaultRun:
    """For a backend that supports every call. It builds no tensors."""

    def __init__(self, op: str, seed: int, dtype: str) -> None:
        self._operator = operator_named(op)
        plan = planned(Domain.whole(self._operator), seed, dtype)
        self._recipes = sorted(islice(filter(None, plan), defaults.CASES), key=_elements)
        self._scopes = [scope_of(each.call, each.layouts, dtype) for each in self._recipes]
        self._truths: dict[tuple[str, int], bool] = {}

    def meeting(self, condition: Condition) -> Iterator[Recipe]:
        """Smallest first."""
        for number, recipe in enumerate(self._recipes):
            if all(self._holds(clause, number) for clause in condition):
                yield recipe

    def meets(self, condition: Condition) -> bool:
        return next(self.meeting(condition), None) is not None

    def _holds(self, clause: str, number: int) -> bool:
        # Conditions share most of their clauses, so each is evaluated at most once for a case.
        if (clause, number) not in self._truths:
            self._truths[clause, number] = holds_in(clause, self._operator, self._scopes[number])
        return self._truths[clause, number]


def _elements(recipe: Recipe) -> int:
    return sum(map(prod, recipe.call.shapes.values()))

"""Which of an operator's goals the cases so far have reached."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import cast

from convspec.backends.layouts import layout_difference
from convspec.conformance.cases.conditions import case_condition, holds_in
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.stored import Record
from convspec.conformance.coverage.goals import Goal, goals_of, is_possible
from convspec.spec.arguments import GRAD
from convspec.spec.language.values import Scope, TensorFacts, Value
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator


class GoalCount(Record):
    reached: int
    missed: list[str] = []
    """What the rules and SUPPORTS allow, but no judged case had."""


class GoalCoverage:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        operator = domain.operator
        self._unmet = {goal: case_condition(operator, goal.condition) for goal in goals_of(domain)}

    @property
    def unmet(self) -> Collection[Goal]:
        return self._unmet.keys()

    def add(self, call: Call, layouts: Mapping[str, str]) -> None:
        scope = _scope(call, layouts)
        for goal, formula in list(self._unmet.items()):
            used = tuple([(name, scope[name]) for name in formula.uses])
            if _holds(call.operator, goal.condition, cast(Hashable, used)):
                del self._unmet[goal]

    def by_kind(self, is_counted: Callable[[Goal], bool]) -> dict[str, GoalCount]:
        counts: dict[str, GoalCount] = {}
        for goal, kind in goals_of(self._domain).items():
            if not is_counted(goal):
                continue
            count = counts.setdefault(kind, GoalCount(reached=0))
            if goal not in self._unmet:
                count.reached += 1
            elif is_possible(goal, self._domain):
                count.missed.append(goal.condition)
        return counts


def _scope(call: Call, layouts: Mapping[str, str]) -> Scope:
    """A layout counts only if it moves an element."""
    facts = {**call.tensor_facts, GRAD: TensorFacts(call.shape(GRAD))}
    for name, layout in layouts.items():
        if facts[name].given and layout_difference(call.shape(name), layout) == "elements":
            facts[name] = replace(facts[name], layout=layout)
    return {**call.values, **facts}


# Most goals are about one small number, which the next case is likely to share.
@lru_cache(maxsize=2**14)
def _holds(operator: Operator, condition: str, used: tuple[tuple[str, Value], ...]) -> bool:
    return holds_in(condition, operator, dict(used))

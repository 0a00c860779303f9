"""Which of an operator's goals the cases so far have reached."""

from collections.abc import Callable, Collection

from convspec.conformance.call_tables.table import CallTable, Layouts
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.stored import Record
from convspec.conformance.coverage.goals import Goal, goals_of, is_possible
from convspec.spec.model.call import Call

# A goal takes as long to look for in so many calls as in one.
_MOST_WAITING = 500


class GoalCount(Record):
    reached: int
    missed: list[str] = []
    """What the rules and SUPPORTS allow, but no judged case had."""


class GoalCoverage:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._unmet = list(goals_of(domain))
        self._waiting: list[tuple[Call, Layouts]] = []

    @property
    def unmet(self) -> Collection[Goal]:
        self._look_at_waiting()
        return self._unmet

    def add(self, call: Call, layouts: Layouts) -> None:
        self._waiting.append((call, layouts))
        if len(self._waiting) >= _MOST_WAITING:
            self._look_at_waiting()

    def _look_at_waiting(self) -> None:
        if self._waiting and self._unmet:
            # A layout counts only if it moves an element.
            table = CallTable.of(self._domain, self._waiting).with_real_layouts()
            self._unmet = [goal for goal in self._unmet if not table.holds(goal.condition).any()]
        self._waiting = []

    def by_kind(self, is_counted: Callable[[Goal], bool]) -> dict[str, GoalCount]:
        counts: dict[str, GoalCount] = {}
        unmet = set(self.unmet)
        for goal, kind in goals_of(self._domain).items():
            if not is_counted(goal):
                continue
            count = counts.setdefault(kind, GoalCount(reached=0))
            if goal not in unmet:
                count.reached += 1
            elif is_possible(goal, self._domain):
                count.missed.append(goal.condition)
        return counts

"""What a run should reach on one operator, enumerated from its spec.

A goal is a condition in the formula language. To add some, yield them from a function here, and
list that in GOAL_KINDS. A case that meets the condition reaches the goal, the plan aims at goals
that are still missing, and the report counts and names them.

The solver may not find a call for a condition on many variables. Such a goal needs an `aim` that
says more, such as `stride > 2 and K == 2` for `stride > K > 1`.
"""

import ast
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from convspec.backends.layouts import LAYOUTS, layout_difference
from convspec.conformance.cases.conditions import at_default, has_option, off_default
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import solve
from convspec.spec.arguments import GRAD
from convspec.spec.language.values import components
from convspec.spec.model.call import Call

OPTIONS = "options"
LAYOUT_GOALS = "layouts"
RULE_BOUNDARIES = "limits of rules"

# Of vectors, warps and tiles. Kernels are seldom wider than the first few.
_WIDTHS = (4, 8, 16, 32, 64, 128, 256)
_WIDEST_KERNEL = 16
# What float16 can count twice over, and CUDA's limit on a grid's y and z.
_LONG_SIZES = (4096, 65_536)
# The pairs of two enums with more members than this would crowd out everything else.
_MOST_PAIRED = 24
# What to add to the right side of an inequality so that equality only just meets it.
_GAPS = {ast.LtE: "", ast.GtE: "", ast.Lt: " - 1", ast.Gt: " + 1"}


@dataclass(frozen=True)
class Goal:
    condition: str
    """What a case must meet to reach it. Reports show this text."""
    is_large: bool = False
    """Only the plan's few large cases can afford it, so no other is aimed at it."""
    layout: tuple[str, str] | None = None
    """A tensor and its layout. The solver knows nothing of layouts, so the plan sets this."""
    aim: str = ""
    """What the solver is asked for, if that is not the condition itself."""


def _option_conditions(domain: Domain) -> list[list[str]]:
    """For each keyword but a size, the cases that a kernel may treat differently."""
    conditions = []
    for variable in domain.variables:
        if not variable.is_integer:
            conditions.append([has_option(variable, option) for option in variable.options])
        elif not variable.is_extent:
            conditions.append([at_default(variable), off_default(variable)])
    return conditions


def _options(domain: Domain, sample: Call) -> Iterator[Goal]:
    for conditions in _option_conditions(domain):
        yield from map(Goal, conditions)


def _pairs_of_options(domain: Domain, sample: Call) -> Iterator[Goal]:
    for first, second in combinations(_option_conditions(domain), 2):
        for a, b in itertools.product(first[:_MOST_PAIRED], second[:_MOST_PAIRED]):
            yield Goal(f"{a} and {b}")


def _sizes(domain: Domain, sample: Call) -> Iterator[Goal]:
    for size in domain.operator.extents:
        is_kernel = size.variable.role == "kernel"
        for smallest in range(size.variable.minimum, 2):
            yield Goal(f"{size} == {smallest}")
        for width in _WIDTHS:
            if not is_kernel or width <= _WIDEST_KERNEL:
                yield Goal(f"{size} == {width}")
                if width < _WIDTHS[-1]:
                    yield Goal(f"{width} < {size} < {2 * width}")
        yield Goal(f"{size} > {_WIDTHS[-1]}")
        if not is_kernel:
            yield from (Goal(f"{size} > {length}", is_large=True) for length in _LONG_SIZES)
    for name in domain.operator.spec.sizes:
        value = sample.values[name]
        for axis, part in enumerate(components(value)):
            if type(part) is int:
                yield Goal(f"{name}[{axis}] == 1" if type(value) is tuple else f"{name} == 1")


def _rule_boundaries(domain: Domain, sample: Call) -> Iterator[Goal]:
    """Each inequality in a rule only just holds, and nothing else satisfies the rule."""
    for rule in domain.operator.family.rules.values():
        alternatives = [rule.expression]
        if isinstance(rule.expression, ast.BoolOp) and isinstance(rule.expression.op, ast.Or):
            alternatives = rule.expression.values
        for alternative in alternatives:
            match alternative:
                case ast.Compare(left=left, ops=[relation], comparators=[right]) if (
                    type(relation) in _GAPS
                ):
                    limit = ast.unparse(right) + _GAPS[type(relation)]
                    others = [other for other in alternatives if other is not alternative]
                    unmet = [f"not all({ast.unparse(other)})" for other in others]
                    yield Goal(" and ".join([*unmet, f"any({ast.unparse(left)} == {limit})"]))


def _layouts(domain: Domain, sample: Call) -> Iterator[Goal]:
    operator = domain.operator
    for name in domain.inputs + ([GRAD] if operator.spec.gradients else []):
        pattern = operator.family.shape_pattern(operator.shaped_like(name))
        # Along an axis of length 1, a stride makes no difference.
        aims = [f"({ast.unparse(part).removeprefix('*')}) > 1" for part in pattern]
        if name in operator.optional_inputs:
            aims.append(f"given({name})")
        # Any shape whose axes all differ shows whether this many axes can have a layout at all.
        shape = tuple(range(2, 2 + len(sample.shape(name))))
        for layout in LAYOUTS:
            can_be_built = layout != "broadcast" or operator.family.may_repeat_rows(name)
            if can_be_built and layout_difference(shape, layout) == "elements":
                condition = f"layout({name}) == {layout!r}"
                yield Goal(condition, layout=(name, layout), aim=" and ".join(aims))


GOAL_KINDS: dict[str, Callable[[Domain, Call], Iterator[Goal]]] = {
    OPTIONS: _options,
    "pairs of options": _pairs_of_options,
    "sizes": _sizes,
    RULE_BOUNDARIES: _rule_boundaries,
    LAYOUT_GOALS: _layouts,
}
"""By their keys in the JSON report. Each function is given the domain and its smallest call."""

KIND_LABELS = {RULE_BOUNDARIES: "rule boundaries"}
"""What people are shown, where that is not the stored key."""


@lru_cache(maxsize=256)
def goals_of(domain: Domain) -> dict[Goal, str]:
    """Each with its kind."""
    sample = solve(domain)
    if sample is None:
        return {}
    return {goal: kind for kind, goals in GOAL_KINDS.items() for goal in goals(domain, sample)}


def domain_of(goal: Goal, domain: Domain) -> Domain:
    return domain.aimed_at(goal.aim or goal.condition)


@lru_cache(maxsize=4096)
def is_possible(goal: Goal, domain: Domain) -> bool:
    """Whether the solver finds such a call. A goal that is not is never reported as missed."""
    return solve(domain_of(goal, domain)) is not None

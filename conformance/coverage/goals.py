"""What a run should reach on one operator, enumerated from its spec, and how much of that it has reached."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product
from typing import Any

from convspec.backends.layouts import CONTIGUOUS, LAYOUTS, differs_from_contiguous
from convspec.conformance.cases.case import GRAD
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.solver import declared, is_extent, is_integer, options, slot_name, slots, solve
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Call, Operator

OPTIONS, PAIRS, SIZES, LIMITS, LAID_OUT = "options", "pairs of options", "sizes", "limits of rules", "layouts"

_WIDTHS = (4, 8, 16, 32, 64, 128, 256)
_LONG = (256, 4096, 65_536)
_WIDEST_KERNEL = 16
_MOST_PAIRED = 24
_GAPS = {ast.LtE: "", ast.GtE: "", ast.Lt: " - 1", ast.Gt: " + 1"}


@dataclass(frozen=True)
class Goal:
    kind: str
    condition: str
    """What a call must meet to reach it, in the formula language."""
    layout: tuple[str, str] | None = None
    is_large: bool = False


def option_text(operator: Operator, name: str, value: Any) -> str:
    """The condition that a tensor is present or not, or an attribute has this value, or an integer its default."""
    if name in operator.spec.inputs:
        return f"given({name})" if value else f"not given({name})"
    if is_integer(operator, name):
        default = declared(operator, name).default
        default = tuple(default) if isinstance(default, list) else default
        default = f"({default})" if isinstance(default, str) and not default.isidentifier() else default
        differs = f"any({name} != {default})" if declared(operator, name).per_axis else f"{name} != {default}"
        return f"{name} == {default}" if value else differs
    if isinstance(value, bool):
        return name if value else f"not {name}"
    return f"{name} == {value!r}"


def _option_names(domain: Domain) -> list[str]:
    operator = domain.operator
    return [
        name
        for name in operator.keywords
        if name in domain.keywords and not (is_integer(operator, name) and is_extent(operator, name))
    ]


def _size_texts(name: str, size: int) -> Iterator[str]:
    if size <= 1 or size in _WIDTHS:
        yield f"{name} == {size}"
    yield from (f"{width} < {name} < {2 * width}" for width in _WIDTHS[:-1] if width < size < 2 * width)
    yield from (f"{name} > {length}" for length in _LONG if size > length)


def _derived_sizes(call: Call) -> Iterator[tuple[str, int]]:
    for name in call.operator.family.sizes:
        value = call.values[name]
        for axis, size in enumerate(components(value)):
            if type(size) is int:
                yield (f"{name}[{axis}]" if type(value) is tuple else name), size


def _limits(operator: Operator) -> Iterator[str]:
    """For each inequality in a rule, the condition that it only just holds and nothing else satisfies the rule."""
    for rule in (rule.expression for rule in operator.family.rules.values()):
        options = rule.values if isinstance(rule, ast.BoolOp) and isinstance(rule.op, ast.Or) else [rule]
        for option in options:
            if isinstance(option, ast.Compare) and len(option.ops) == 1 and type(option.ops[0]) in _GAPS:
                left, right = ast.unparse(option.left), ast.unparse(option.comparators[0]) + _GAPS[type(option.ops[0])]
                unmet = [f"not all({ast.unparse(other)})" for other in options if other is not option]
                yield " and ".join([*unmet, f"any({left} == {right})"])


def _layout_goals(domain: Domain, sample: Call) -> Iterator[tuple[str, Goal]]:
    operator, family = domain.operator, domain.operator.family
    optional = [name for name in operator.optional_inputs if name in domain.keywords]
    for name in (*operator.required_inputs, *optional, *([GRAD] if operator.spec.gradients else [])):
        shaped_like = family.differentiated if name == GRAD else name
        sizes = [ast.unparse(part).removeprefix("*") for part in family.shape_pattern(shaped_like)]
        condition = " and ".join([*(f"({size}) > 1" for size in sizes), *([f"given({name})"] * (name in optional))])
        for layout in LAYOUTS:
            shape = tuple(range(2, 2 + len(sample.shapes[shaped_like])))
            if differs_from_contiguous(shape, layout) and (layout != "broadcast" or family.may_repeat_rows(name)):
                yield f"layout({name}) == {layout!r}", Goal(LAID_OUT, condition, (name, layout))


@lru_cache(maxsize=256)
def goals_of(domain: Domain) -> dict[str, Goal]:
    """By the condition that names each."""
    operator, sample = domain.operator, solve(domain, {})
    if sample is None:
        return {}
    settings = [
        [
            option_text(operator, name, v)
            for v in ([True, False] if is_integer(operator, name) else options(operator, name))
        ]
        for name in _option_names(domain)
    ]
    goals = {text: Goal(OPTIONS, text) for texts in settings for text in texts}
    for first, second in combinations([texts[:_MOST_PAIRED] for texts in settings], 2):
        goals |= {f"{a} and {b}": Goal(PAIRS, f"{a} and {b}") for a, b in product(first, second)}
    for slot in slots(operator):
        variable = declared(operator, slot[0])
        if is_extent(operator, slot[0]):
            is_kernel = variable.role == "kernel"
            widths = [width for width in _WIDTHS if not is_kernel or width <= _WIDEST_KERNEL]
            ladder = [*range(variable.min, 2), *(width + step for width in widths for step in (0, 1))]
            for size in (*ladder, *(length + 1 for length in _LONG[: 1 if is_kernel else None])):
                for text in _size_texts(slot_name(operator, slot), size):
                    goals.setdefault(text, Goal(SIZES, text, is_large=size > _LONG[1]))
    goals |= {f"{name} == 1": Goal(SIZES, f"{name} == 1") for name, _ in _derived_sizes(sample)}
    goals |= {text: Goal(LIMITS, text) for text in _limits(operator)}
    return goals | dict(_layout_goals(domain, sample))


@lru_cache(maxsize=4096)
def is_possible(domain: Domain, goal: Goal) -> bool:
    """False if the rules or SUPPORTS leave no such call."""
    return solve(domain.steered(goal.condition), {}, attempts=12) is not None


class Coverage:
    def __init__(self, domain: Domain) -> None:
        self._domain, self._options = domain, _option_names(domain)
        self._extents = [slot for slot in slots(domain.operator) if is_extent(domain.operator, slot[0])]
        self.unmet = dict(goals_of(domain))
        self.limits = [goal for goal in self.unmet.values() if goal.kind == LIMITS and is_possible(domain, goal)]

    def add(self, call: Call, layouts: Mapping[str, str]) -> None:
        for text in self._facts(call, layouts):
            self.unmet.pop(text, None)

    def _facts(self, call: Call, layouts: Mapping[str, str]) -> Iterator[str]:
        operator = call.operator
        settings = [
            option_text(
                operator,
                name,
                call.is_default(name) if is_integer(operator, name) else call.values.get(name, name in call.given),
            )
            for name in self._options
        ]
        yield from settings
        yield from map(" and ".join, combinations(settings, 2))
        for name, axis in self._extents:
            yield from _size_texts(slot_name(operator, (name, axis)), components(call.values[name])[axis])
        yield from (f"{name} == {size}" for name, size in _derived_sizes(call))
        for text in (goal.condition for goal in self.limits if goal.condition in self.unmet):
            yield from [text] * self._domain.steered(text).admits(call)
        for name, layout in layouts.items():
            shape = call.shapes[operator.family.differentiated if name == GRAD else name]
            if layout != CONTIGUOUS and name in (*call.given, GRAD) and differs_from_contiguous(shape, layout):
                yield f"layout({name}) == {layout!r}"

    def by_kind(self) -> dict[str, tuple[int, list[str]]]:
        """How many goals were reached, and which were missed though they are possible."""
        kinds: dict[str, tuple[int, list[str]]] = {}
        for text, goal in goals_of(self._domain).items():
            reached, missed = kinds.get(goal.kind, (0, []))
            if text in self.unmet and is_possible(self._domain, goal):
                missed.append(text)
            kinds[goal.kind] = reached + (text not in self.unmet), missed
        return kinds

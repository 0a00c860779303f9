"""Conditions on built cases, as text in the formula language."""

from functools import lru_cache

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import Case
from convspec.spec.arguments import Option
from convspec.spec.language.syntax import Formula, Place
from convspec.spec.language.values import Scope
from convspec.spec.model.conditions import parse_condition
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import PRECISIONS

CASE_WORDS = {"dtype": tuple(PRECISIONS), "layout": LAYOUTS}
"""What such a condition may compare `dtype` and `layout(...)` with."""


@lru_cache(maxsize=4096)
def case_condition(operator: Operator, text: str) -> Formula:
    """A condition of our own making, in the language of a known failure's `when`."""
    return parse_condition(operator, text, Place("a generated condition"), CASE_WORDS)


def holds_in(text: str, operator: Operator, scope: Scope) -> bool:
    return operator.family.evaluator.holds(case_condition(operator, text), scope)


def holds_for(text: str, case: Case) -> bool:
    return holds_in(text, case.operator, case.scope)


def has_option(variable: Variable, option: Option) -> str:
    """The condition that a tensor is present or not, or that an attribute has this value."""
    if variable.kind in ("tensor", "bool"):
        flag = f"given({variable.name})" if variable.kind == "tensor" else variable.name
        return flag if option else f"not {flag}"
    return f"{variable.name} == {option!r}"


def at_default(variable: Variable) -> str:
    """For an integer attribute."""
    return f"{variable.name} == {_default_text(variable)}"


def off_default(variable: Variable) -> str:
    differs = f"{variable.name} != {_default_text(variable)}"
    return f"any({differs})" if variable.per_axis else differs


def _default_text(variable: Variable) -> str:
    is_compound = isinstance(variable.default, str) and not variable.default.isidentifier()
    return f"({variable.default})" if is_compound else str(variable.default)

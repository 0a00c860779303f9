"""Finds a short condition that tells the cases a backend declined from those it took."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from convspec.backends.layouts import CONTIGUOUS
from convspec.conformance.cases.conditions import has_option
from convspec.spec.language.values import Scope, TensorFacts, components
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import Array

# Of vectors and warps, which kernels ask their sizes to be multiples of.
_WIDTHS = (2, 4, 8, 16, 32, 64)
# A longer condition would not be read.
_MOST_ALTERNATIVES = 4
# The pairs of this many clauses take about a tenth of a second.
_MOST_PAIRED = 150
# Some pair of clauses fits by chance, so a pair must do twice as well as one alone.
_PAIR_WEIGHT = 0.5
# A condition that explains less of the declined cases than this would mislead.
_LEAST_EXPLAINED = 0.8


class _Clause(NamedTuple):
    text: str
    holds: Array
    """For each case."""
    weight: float = 1


def decline_condition(
    operator: Operator, declined: Sequence[Scope], taken: Sequence[Scope]
) -> str | None:
    """Alternatives that no case taken meets, each chosen for the declined cases that it adds."""
    if not (declined and taken):
        return None
    is_declined = np.arange(len(declined) + len(taken)) < len(declined)
    clauses = list(_clauses(operator, [*declined, *taken], is_declined))
    unexplained = is_declined.copy()
    chosen: list[str] = []
    while unexplained.any() and len(chosen) < _MOST_ALTERNATIVES:
        best = _best(clauses, unexplained, is_declined)
        if best is None:
            break
        chosen.append(best.text)
        unexplained &= ~best.holds
    if unexplained.sum() > (1 - _LEAST_EXPLAINED) * len(declined):
        return None
    condition = " or ".join(chosen)
    return f"mostly {condition}" if unexplained.any() else condition


def _best(clauses: Sequence[_Clause], unexplained: Array, is_declined: Array) -> _Clause | None:
    def explains(clause: _Clause) -> float:
        return clause.weight * int((clause.holds & unexplained).sum())

    def holds_on_a_taken_case(clause: _Clause) -> bool:
        return bool((clause.holds & ~is_declined).any())

    singles = sorted(clauses, key=explains, reverse=True)
    too_wide = list(filter(holds_on_a_taken_case, singles))[:_MOST_PAIRED]
    pairs = [
        _Clause(f"{a.text} and {b.text}", a.holds & b.holds, _PAIR_WEIGHT)
        for a, b in combinations(too_wide, 2)
    ]
    fitting = (each for each in singles + pairs if not holds_on_a_taken_case(each))
    return max(filter(explains, fitting), key=explains, default=None)


def _clauses(operator: Operator, scopes: Sequence[Scope], is_declined: Array) -> Iterator[_Clause]:
    """The plainest come first, and so win ties."""
    variables = operator.variables.values()
    for variable in (each for each in variables if not each.is_integer):
        # A tensor's option is whether it is given.
        values = np.array([getattr(s[variable.name], "given", s[variable.name]) for s in scopes])
        for option in variable.options:
            yield _Clause(has_option(variable, option), values == option)
            if not isinstance(option, bool):
                yield _Clause(f"{variable.name} != {option!r}", values != option)
    for variable in (each for each in variables if each.is_integer):
        sizes = np.array([components(scope[variable.name]) for scope in scopes])
        yield from _integer_clauses(variable, sizes, is_declined)
    for name in operator.spec.inputs:
        layouts = np.array([cast(TensorFacts, scope[name]).layout for scope in scopes])
        yield _Clause(f"layout({name}) != {CONTIGUOUS!r}", layouts != CONTIGUOUS)


def _integer_clauses(variable: Variable, sizes: Array, is_declined: Array) -> Iterator[_Clause]:
    """`sizes` has a row for each case, and a column for each axis."""
    name = variable.name
    for relation, holds in _relations(sizes, is_declined):
        text = f"any({name} {relation})" if variable.axes > 1 else f"{name} {relation}"
        yield _Clause(text, np.asarray(holds.any(axis=1)))
    if variable.axes > 1:
        for component in variable.components:
            for relation, holds in _relations(sizes[:, component.axis], is_declined):
                yield _Clause(f"{component} {relation}", holds)
        yield _Clause(f"min({name}) != max({name})", sizes.min(axis=1) != sizes.max(axis=1))


def _relations(sizes: Array, is_declined: Array) -> Iterator[tuple[str, Array]]:
    lowest_taken = sizes[~is_declined].min()
    highest_taken = sizes[~is_declined].max()
    lowest_declined = sizes[is_declined].min()
    for limit in dict.fromkeys([highest_taken, lowest_taken]):
        yield f"> {limit}", sizes > limit
    yield f"!= {highest_taken}", sizes != highest_taken
    yield f"< {lowest_taken}", sizes < lowest_taken
    yield f"== {lowest_declined}", sizes == lowest_declined
    for width in _WIDTHS:
        yield f"% {width} != 0", sizes % width != 0
    yield "% 2 == 0", sizes % 2 == 0

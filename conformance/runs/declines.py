"""Finds a short condition that tells the cases a backend declined from those it took."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from convspec.conformance.cases.solver import is_integer, options, slot_name, slots
from convspec.conformance.coverage.goals import option_text
from convspec.spec.language.expressions import Scope
from convspec.spec.language.functions import components
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array

_WIDTHS = (2, 4, 8, 16, 32, 64)
_MOST_ALTERNATIVES = 4
_MOST_PAIRED = 150
# A condition that leaves out more of the declined cases than this would mislead.
_LEAST_EXPLAINED = 0.8

Clauses = dict[str, Array]
"""For each, the cases that meet it."""


def decline_condition(operator: Operator, declined: Sequence[Scope], taken: Sequence[Scope]) -> str | None:
    """Alternatives that no case taken meets, chosen one by one for the most declined cases that they add."""
    if not (declined and taken):
        return None
    is_declined = np.arange(len(declined) + len(taken)) < len(declined)
    clauses = dict(_clauses(operator, [*declined, *taken], is_declined))
    left, chosen = is_declined.copy(), list[str]()
    while left.any() and len(chosen) < _MOST_ALTERNATIVES:
        best = _best(clauses, left, is_declined)
        if best is None:
            break
        chosen.append(best[0])
        left &= ~best[1]
    if left.sum() > (1 - _LEAST_EXPLAINED) * len(declined):
        return None
    return "mostly " * bool(left.any()) + " or ".join(chosen)


def _best(clauses: Clauses, left: Array, is_declined: Array) -> tuple[str, Array] | None:
    """A pair of clauses must do twice as well as one alone, because some pair fits by chance."""
    useful = sorted(clauses, key=lambda text: -(clauses[text] & left).sum())
    mixed = [text for text in useful if (clauses[text] & ~is_declined).any()][:_MOST_PAIRED]
    singles = [(text, clauses[text], 2) for text in useful]
    pairs = [(f"{a} and {b}", clauses[a] & clauses[b], 1) for a, b in combinations(mixed, 2)]
    pure = [each for each in singles + pairs if (each[1] & left).any() and not (each[1] & ~is_declined).any()]
    return max(pure, key=lambda each: (each[1] & left).sum() * each[2])[:2] if pure else None


def _clauses(operator: Operator, scopes: Sequence[Scope], is_declined: Array) -> Iterator[tuple[str, Array]]:
    """The plainest come first, and so win ties."""
    for name in (name for name in operator.keywords if not is_integer(operator, name)):
        values = np.array([getattr(scope[name], "given", scope[name]) for scope in scopes])
        for option in options(operator, name):
            yield option_text(operator, name, option), values == option
            if not isinstance(option, bool):
                yield f"{name} != {option!r}", values != option
    for name in dict.fromkeys(name for name, _ in slots(operator)):
        sizes = np.array([components(scope[name]) for scope in scopes])
        for relation, holds in _relations(sizes, is_declined):
            yield (
                (f"any({name} {relation})" if sizes.shape[1] > 1 else f"{name} {relation}"),
                np.asarray(holds.any(axis=1)),
            )
        for axis in range(sizes.shape[1]) if sizes.shape[1] > 1 else ():
            for relation, holds in _relations(sizes[:, axis], is_declined):
                yield f"{slot_name(operator, (name, axis))} {relation}", holds
        if sizes.shape[1] > 1:
            yield f"min({name}) != max({name})", sizes.min(axis=1) != sizes.max(axis=1)
    for name in operator.spec.inputs:
        yield f"layout({name}) != 'contiguous'", np.array([scope[name].layout != "contiguous" for scope in scopes])


def _relations(sizes: Array, is_declined: Array) -> Iterator[tuple[str, Array]]:
    low, high = sizes[~is_declined].min(), sizes[~is_declined].max()
    for limit in dict.fromkeys([high, low]):
        yield f"> {limit}", sizes > limit
    yield f"!= {high}", sizes != high
    yield f"< {low}", sizes < low
    yield f"== {sizes[is_declined].min()}", sizes == sizes[is_declined].min()
    for width in _WIDTHS:
        yield f"% {width} != 0", sizes % width != 0
    yield "% 2 == 0", sizes % 2 == 0

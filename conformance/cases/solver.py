"""Turns wishes for dimensions and attributes into a valid call.

Variables are settled one at a time, each among the values that the rules still allow, so nothing is drawn and then
thrown away. Only a dead end, which takes an unusual SUPPORTS condition, starts over in another order.
"""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from convspec.conformance.cases.domain import Domain
from convspec.spec.language.expressions import Scope, TensorFacts
from convspec.spec.language.functions import components
from convspec.spec.language.syntax import Formula
from convspec.spec.model.operator import Call, Operator
from convspec.spec.numerics.contraction import axes_of
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Value

_ATTEMPTS = 60
_SEARCH_WIDTHS = (48, 500, 10_000, 140_000)
_WIDEST_STEP = 4


class Wish(NamedTuple):
    """For an integer: of the valid values from `at_least` on, pass over `skip` and take the next."""

    at_least: int
    skip: int = 0


Wishes = dict[str, Any]
"""By name: a tuple of Wish for an integer (one for each axis), a value for other attributes, and True for an
optional tensor that is present. What is left out takes its default, or else its smallest value."""


Slot = tuple[str, int]
"""An integer variable and one of its axes."""


def declared(operator: Operator, name: str) -> Any:
    return operator.spec.dimensions.get(name) or operator.spec.attributes.get(name)


def is_integer(operator: Operator, name: str) -> bool:
    return name not in operator.spec.inputs and getattr(declared(operator, name), "type", "int") == "int"


def axis_count(operator: Operator, name: str) -> int:
    return operator.rank if declared(operator, name).per_axis else 1


def is_extent(operator: Operator, name: str) -> bool:
    """Whether an integer sets how large the tensors are, as dimensions and required attributes do."""
    return getattr(declared(operator, name), "default", None) is None


def slots(operator: Operator) -> Iterator[Slot]:
    for name in (*operator.spec.dimensions, *operator.spec.attributes):
        if is_integer(operator, name):
            yield from ((name, axis) for axis in range(axis_count(operator, name)))


def slot_name(operator: Operator, slot: Slot) -> str:
    return f"{slot[0]}[{slot[1]}]" if declared(operator, slot[0]).per_axis else slot[0]


def wish_for(operator: Operator, wishes: Wishes, slot: Slot, wish: Wish) -> None:
    name, axis = slot
    current = wishes.get(name) or (Wish(0),) * axis_count(operator, name)
    wishes[name] = (*current[:axis], wish, *current[axis + 1 :])


def options(operator: Operator, name: str) -> list[Any]:
    """The values of a variable that is not an integer."""
    attribute = operator.spec.attributes.get(name)
    if attribute is None or attribute.type == "bool":
        return [False, True]
    default = [] if attribute.default is None or isinstance(attribute.default, str) else [float(attribute.default)]
    return list(attribute.values) or default + attribute.samples


def wishes_for(operator: Operator, values: Mapping[str, Any], given: frozenset[str] | list[str]) -> Wishes:
    """Wishes for exactly these values."""
    wishes: Wishes = dict.fromkeys(set(given) & set(operator.optional_inputs), True)
    for name, value in values.items():
        value = operator.normalise(name, value)
        wishes[name] = tuple(map(Wish, components(value))) if is_integer(operator, name) else value
    return wishes


def solve(domain: Domain, wishes: Wishes, attempts: int = _ATTEMPTS) -> Call | None:
    """The valid call nearest to the wishes, or None if none is found."""
    operator, spec = domain.operator, domain.operator.spec
    free = [
        name
        for name in (*operator.keywords, *reversed(spec.dimensions))
        if name in (*domain.keywords, *spec.dimensions)
    ]
    wishes = {name: wish for name, wish in wishes.items() if name in free}
    # An attribute whose default is a formula follows it unless something is wished for.
    order = [name for name in free if name in wishes or name not in operator.family.defaults]
    detours = Random(0)
    for attempt in range(attempts):
        search = _Search(domain, order)
        involved = search.run(wishes)
        if search.is_complete:
            values = {name: search.settled[name] for name in order if name not in spec.inputs}
            # The search has checked every rule that is not waived.
            return operator.unchecked(values, [name for name in order if name in spec.inputs and search.settled[name]])
        blamed = [name for name in free if name in involved]
        if not blamed:
            break
        last = detours.choice(blamed)
        order = [name for name in order if name != last] + [last]
        if attempt >= 4:
            wishes.pop(detours.choice(blamed), None)
    return None


class _PartialScope(Scope):
    """Works out sizes, defaults and shapes from the variables settled so far, as they are asked for."""

    def __init__(self, operator: Operator, settled: Scope) -> None:
        super().__init__(operator.constants | {k: v for k, v in settled.items() if k not in operator.spec.inputs})
        self._operator, self._settled = operator, settled

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Value:
        operator, family = self._operator, self._operator.family
        if name in operator.spec.inputs:
            given = self._settled.get(name, name in operator.required_inputs)
            value: Value = TensorFacts(family.evaluator.evaluate(family.shapes[name], self), given)
        elif formula := family.sizes.get(name) or family.defaults.get(name):
            value = family.evaluator.evaluate(formula, self)
            if name in family.defaults and type(value) is not tuple and declared(operator, name).per_axis:
                value = (value,) * operator.rank
        else:
            value = operator.default(name, self)
        self[name] = value
        return value


@lru_cache(maxsize=256)
def _deciders(domain: Domain, order: tuple[str, ...]) -> dict[str | None, list[tuple[Formula, set[str]]]]:
    """Each condition and what it depends on, under the last of those variables, or None if there is none."""
    family = domain.operator.family

    @cache
    def depends_on(formula: Formula) -> set[str]:
        names = set(formula.uses)
        for name in formula.uses:
            follows_default = None if name in order else family.defaults.get(name)
            if source := family.sizes.get(name) or family.shapes.get(name) or follows_default:
                names |= depends_on(source)
        return names

    deciders: dict[str | None, list[tuple[Formula, set[str]]]] = {}
    for condition in (*(rule for name, rule in family.rules.items() if name != domain.waived), *domain.conditions):
        needs = depends_on(condition)
        deciders.setdefault(next((name for name in reversed(order) if name in needs), None), []).append(
            (condition, needs)
        )
    return deciders


class _Search:
    def __init__(self, domain: Domain, order: list[str]) -> None:
        self.operator, self.order = domain.operator, order
        self.settled: Scope = {}
        self.is_complete = False
        self._is_breaking = bool(domain.waived)
        self._decided_by = _deciders(domain, tuple(order))

    def run(self, wishes: Wishes) -> set[str]:
        """Settles every variable, or returns the names involved in a dead end."""
        evaluator = self.operator.family.evaluator
        if not all(evaluator.holds(c, _PartialScope(self.operator, {})) for c, _ in self._decided_by.get(None, ())):
            return set()
        for name in self.order:
            settle = self._settle_integer if is_integer(self.operator, name) else self._settle_option
            value = settle(name, wishes.get(name))
            if value is None:
                return {needed for _, needs in self._decided_by[name] for needed in needs}
            self.settled[name] = value
        self.is_complete = True
        return set()

    def _verdicts(self, name: str, candidates: Value) -> list[Array]:
        """What the conditions that this variable decides say about each candidate."""
        conditions = self._decided_by.get(name, ())
        scope = _PartialScope(self.operator, self.settled | {name: candidates}) if conditions else {}
        return [part for condition, _ in conditions for part in self.operator.family.evaluator.truths(condition, scope)]

    def _default(self, name: str) -> Any:
        attribute = self.operator.spec.attributes.get(name)
        if attribute is None or attribute.default is None or name in self.operator.family.defaults:
            return None
        return self.operator.default(name, {})

    def _settle_option(self, name: str, wish: Any) -> Any:
        preferred = [value for value in (wish, self._default(name)) if value is not None]
        candidates = preferred + options(self.operator, name)
        if self._is_breaking and getattr(declared(self.operator, name), "type", "") == "float":
            candidates += [0.0, -1.0, 1e6]
        return next((value for value in candidates if all(self._verdicts(name, value))), None)

    def _settle_integer(self, name: str, wishes: tuple[Wish, ...] | None) -> Any:
        variable, count = declared(self.operator, name), axis_count(self.operator, name)
        wishes = wishes or tuple(map(Wish, components(self._default(name) or (variable.min,) * count)))
        wishes = tuple(Wish(max(wish.at_least, variable.min), wish.skip) for wish in wishes)
        if name not in self._decided_by:
            chosen = [wish.at_least + wish.skip for wish in wishes]
            return tuple(chosen) if variable.per_axis else chosen[0]
        for width in _SEARCH_WIDTHS:
            ranges = [
                np.concatenate(
                    [
                        np.arange(variable.min, min(variable.min + width, start)),
                        np.arange(start, start + max(width, _WIDEST_STEP * skip)),
                    ]
                )
                for start, skip in wishes
            ]
            # Each axis's candidates lie along their own array axis, so a condition across axes sees every combination.
            spread = tuple(values.reshape((-1,) + (1,) * axis) for axis, values in enumerate(ranges))
            verdicts = self._verdicts(name, spread if variable.per_axis else spread[0])
            if chosen := _choose(ranges, wishes, verdicts):
                return tuple(chosen) if variable.per_axis else chosen[0]
            if any(len(axes_of(part)) > 1 for part in verdicts):
                break  # Every combination of a wider range would not fit in memory.
        return None


def _choose(ranges: list[Array], wishes: tuple[Wish, ...], verdicts: list[Array]) -> list[int]:
    """One valid candidate for each axis, or an empty list."""
    valid, joint = [np.ones(len(values), bool) for values in ranges], []
    for verdict in verdicts:
        axes = axes_of(verdict)
        if len(axes) > 1:
            joint.append(verdict)
        else:
            valid[-1 - min(axes, default=-1)] &= verdict.reshape(-1)
    chosen = []
    for axis, (values, wish) in enumerate(zip(ranges, wishes)):
        if joint:
            together = np.ones([len(other) for other in reversed(ranges)], bool)
            for part in joint + [mask.reshape((-1,) + (1,) * other) for other, mask in enumerate(valid)]:
                together &= part
            valid[axis] &= np.moveaxis(together, -1 - axis, 0).reshape(len(values), -1).any(axis=1)
        allowed = values[valid[axis]]
        if not allowed.size:
            return []
        chosen.append(int(allowed[min(int(allowed.searchsorted(wish.at_least)) + wish.skip, allowed.size - 1)]))
        valid[axis] = values == chosen[-1]
    return chosen

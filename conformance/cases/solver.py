"""Finds the valid call that is nearest to some targets.

Drawing calls and throwing the invalid ones away would fail on a rule such as `C % groups == 0`, and
on most SUPPORTS conditions. So the variables are settled one at a time:

1. They are put in order: keywords first, then dimensions. Each rule, and each part of SUPPORTS,
   belongs to the last variable that it depends on.
2. When a variable's turn comes, its conditions are evaluated on a whole range of candidates at
   once, as an array. The valid candidate nearest to the target wins. If there is none, the range is
   widened.
3. At a dead end, one of the variables involved is moved to the end of the order, so that it adapts
   to the others, and the search starts over. After a few such tries, targets are given up too.

The search is not complete: it may miss a valid call that needs several unlikely values at once. It
never returns an invalid one.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from random import Random
from typing import NamedTuple, cast

import numpy as np

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.targets import Target, Targets
from convspec.spec.arguments import Option, VariableValue
from convspec.spec.language.syntax import Formula
from convspec.spec.language.values import Scope, TensorFacts, Value, components
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.shapes import Lengths, axes_of, each_length

# Each order takes about a millisecond, and few conditions need more than a handful.
_ATTEMPTS = 60
# Orders that are tried with all the targets, before some are given up.
_ATTEMPTS_WITH_ALL_TARGETS = 4
# Candidates on each side of a target. The narrowest is nearly always enough, and the widest reaches
# past twice the longest planned axis.
_SEARCH_WIDTHS = (48, 500, 10_000, 140_000)
# To pass over n valid values, n times this many are looked at, as only one in so many may be valid.
_CANDIDATES_PER_SKIP = 4
# A rule on a float is broken by one of these, if by any.
_RULE_BREAKING_FLOATS = (0.0, -1.0, 1e6)


class _Condition(NamedTuple):
    formula: Formula
    variables: set[str]
    """All that it depends on, through sizes, shapes and defaults too."""


class _DeadEnd(NamedTuple):
    involved: set[str]


def solve(domain: Domain, targets: Targets | None = None, attempts: int = _ATTEMPTS) -> Call | None:
    """Without targets, the smallest call. None if no valid call is found."""
    operator = domain.operator
    targets = targets or Targets()
    keywords = [name for name in operator.keywords if name in domain.keywords]
    free = [*keywords, *reversed(operator.spec.dimensions)]
    # An attribute whose default is a formula follows it unless it has a target.
    order = [name for name in free if name in targets or name not in operator.family.defaults]
    # Seeded, so that the same targets always give the same call.
    rng = Random(0)
    for attempt in range(attempts):
        result = _Search(domain, order).run(targets)
        if not isinstance(result, _DeadEnd):
            return result
        involved = [name for name in free if name in result.involved]
        if not involved:
            break
        last = rng.choice(involved)
        order = [name for name in order if name != last] + [last]
        if attempt >= _ATTEMPTS_WITH_ALL_TARGETS:
            targets = targets.without([rng.choice(involved)])
    return None


def varied(domain: Domain, call: Call, name: str, value: VariableValue) -> Call | None:
    """The nearest valid call in which a variable has this value, or a tensor is present or not."""
    operator = call.operator
    following = [key for key in operator.family.defaults if call.is_default(key)]
    values = {key: each for key, each in call.variables.items() if key not in following}
    given = call.given
    if name in operator.spec.inputs:
        given = given | {name} if value else given - {name}
    else:
        values[name] = value
    result = solve(domain, Targets.exactly(operator, values, given), attempts=1)
    return result if result and result.value(name) == value else None


class _PartialScope(dict[str, Value]):
    """Works out sizes, defaults and shapes from the variables settled so far, when asked."""

    def __init__(self, operator: Operator, settled: Scope) -> None:
        super().__init__(operator.constants)
        self.update({name: settled[name] for name in settled if name not in operator.spec.inputs})
        self._operator = operator
        self._settled = settled

    def __missing__(self, name: str) -> Value:
        self[name] = self._derived(name)
        return self[name]

    def _derived(self, name: str) -> Value:
        operator = self._operator
        family = operator.family
        if name in operator.spec.inputs:
            shape = family.evaluator.evaluate(family.shapes[name], self)
            given = self._settled.get(name, name in operator.required_inputs)
            return TensorFacts(components(shape), bool(given))
        if name in family.sizes:
            return family.evaluator.evaluate(family.sizes[name], self)
        if name not in family.defaults:
            return operator.default(name, self)
        # Not `operator.default`, which takes no arrays of candidates.
        value = family.evaluator.evaluate(family.defaults[name], self)
        is_repeated = operator.variables[name].per_axis and type(value) is not tuple
        return (value,) * operator.rank if is_repeated else value


@lru_cache(maxsize=256)
def _conditions_by_variable(
    domain: Domain, order: tuple[str, ...]
) -> dict[str | None, list[_Condition]]:
    """Each under the last variable that it depends on, or under None if there is none."""
    family = domain.operator.family

    @cache
    def depends_on(formula: Formula) -> set[str]:
        names = set(formula.uses)
        for name in formula.uses:
            default = None if name in order else family.defaults.get(name)
            if source := family.sizes.get(name) or family.shapes.get(name) or default:
                names |= depends_on(source)
        return names

    rules = [rule for name, rule in family.rules.items() if name != domain.waived]
    conditions: dict[str | None, list[_Condition]] = {}
    for formula in (*rules, *domain.conditions):
        variables = depends_on(formula)
        last = next((name for name in reversed(order) if name in variables), None)
        conditions.setdefault(last, []).append(_Condition(formula, variables))
    return conditions


class _Search:
    """One pass over the variables, in one order."""

    def __init__(self, domain: Domain, order: Sequence[str]) -> None:
        self._operator = domain.operator
        self._order = order
        self._breaks_a_rule = bool(domain.waived)
        self._conditions = _conditions_by_variable(domain, tuple(order))
        self._settled: dict[str, VariableValue] = {}

    def run(self, targets: Targets) -> Call | _DeadEnd:
        operator = self._operator
        for condition in self._conditions.get(None, ()):
            if not operator.family.evaluator.holds(condition.formula, _PartialScope(operator, {})):
                return _DeadEnd(set())
        for name in self._order:
            variable = operator.variables[name]
            if variable.is_integer:
                value = self._settle_integer(variable, targets.integers.get(name))
            else:
                value = self._settle_option(variable, targets.options.get(name))
            if value is None:
                conditions = self._conditions[name]
                return _DeadEnd({name for each in conditions for name in each.variables})
            self._settled[name] = value
        given = [name for name in operator.optional_inputs if self._settled.get(name)]
        values = {name: v for name, v in self._settled.items() if name not in operator.spec.inputs}
        # Every rule that is not waived has just been checked.
        return operator.call_without_rules(values, given)

    def _validity(self, variable: Variable, candidates: Value) -> list[Array]:
        """What each of the variable's conditions says about the candidates, on each axis."""
        conditions = self._conditions.get(variable.name)
        if not conditions:
            return []
        scope = _PartialScope(self._operator, {**self._settled, variable.name: candidates})
        evaluator = self._operator.family.evaluator
        return [part for each in conditions for part in evaluator.truths(each.formula, scope)]

    def _plain_default(self, variable: Variable) -> VariableValue | None:
        if not variable.is_setting or variable.name in self._operator.family.defaults:
            return None
        return self._operator.default(variable.name, {})

    def _settle_option(self, variable: Variable, target: Option | None) -> VariableValue | None:
        candidates = [target, self._plain_default(variable), *variable.options]
        if self._breaks_a_rule and variable.kind == "float":
            candidates += _RULE_BREAKING_FLOATS
        for candidate in candidates:
            if candidate is not None and all(self._validity(variable, candidate)):
                return candidate
        return None

    def _settle_integer(
        self, variable: Variable, targets: Sequence[Target] | None
    ) -> VariableValue | None:
        if not targets:
            default = self._plain_default(variable) or (variable.minimum,) * variable.axes
            targets = [Target(size) for size in each_length(cast(Lengths, default))]
        targets = [Target(max(each.at_least, variable.minimum), each.skip) for each in targets]
        if variable.name not in self._conditions:
            return variable.value_of([each.at_least + each.skip for each in targets])
        for width in _SEARCH_WIDTHS:
            ranges = [_candidates(variable.minimum, target, width) for target in targets]
            # Each axis's candidates lie along an array axis of their own, so that a condition
            # across axes sees every combination.
            grid = tuple(values.reshape((-1,) + (1,) * axis) for axis, values in enumerate(ranges))
            validity = self._validity(variable, grid if variable.per_axis else grid[0])
            if chosen := _nearest_valid(ranges, targets, validity):
                return variable.value_of(chosen)
            if any(len(axes_of(part)) > 1 for part in validity):
                break  # Every combination of a wider range would not fit in memory.
        return None


def _candidates(minimum: int, target: Target, width: int) -> Array:
    """The smallest values, in case none from the target on is valid, and those from it on."""
    below = np.arange(minimum, min(minimum + width, target.at_least))
    above = np.arange(max(width, _CANDIDATES_PER_SKIP * target.skip)) + target.at_least
    return np.concatenate([below, above])


def _nearest_valid(
    ranges: Sequence[Array], targets: Sequence[Target], validity: Sequence[Array]
) -> list[int]:
    """One valid candidate for each axis, or an empty list."""
    valid = [np.ones(len(values), bool) for values in ranges]
    across_axes = []
    for part in validity:
        axes = axes_of(part)
        if len(axes) > 1:
            across_axes.append(part)
        else:
            valid[-1 - min(axes, default=-1)] &= part.reshape(-1)
    chosen = []
    for axis, (values, target) in enumerate(zip(ranges, targets)):
        if across_axes:
            valid[axis] &= _can_be_completed(axis, valid, across_axes)
        allowed = values[valid[axis]]
        if not allowed.size:
            return []
        position = int(allowed.searchsorted(target.at_least)) + target.skip
        chosen.append(int(allowed[min(position, allowed.size - 1)]))
        valid[axis] = values == chosen[-1]
    return chosen


def _can_be_completed(axis: int, valid: Sequence[Array], across_axes: Sequence[Array]) -> Array:
    """For each candidate on one axis, whether the other axes have valid ones to go with it."""
    together = np.ones([len(mask) for mask in reversed(valid)], bool)
    for other, mask in enumerate(valid):
        together &= mask.reshape((-1,) + (1,) * other)
    for part in across_axes:
        together &= part
    by_candidate = np.moveaxis(together, -1 - axis, 0).reshape(len(valid[axis]), -1)
    return np.asarray(by_candidate.any(axis=1))

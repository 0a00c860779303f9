"""Cuts a call that is too large for the spec down to a few batch items, channels or boxes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import TERMS_PER_ELEMENT, cost
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Target, Targets
from convspec.spec.arguments import GRAD, VariableValue
from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import PRECISIONS, Array

# In units of `cost`. A sample is cut until it takes a few hundredths of a second, and is given up
# if it would take several gigabytes.
_CHEAP = 150_000
_LIMIT = 40_000_000
# The first, the last and one other position.
_MOST_PICKS = 3
# The smallest size that has a first, a middle and a last position.
_PROBED_SIZE = 3

Picks = Mapping[str, list[int]]
"""The positions that are kept along some dimensions."""


@dataclass(frozen=True)
class Sample:
    """A smaller case whose results are slices of the whole one's."""

    whole: Case
    part: Case
    picks: Picks

    def cut(self, results: Mapping[str, Array]) -> dict[str, Array]:
        """The whole case's outputs or gradients, as the part sees them. Misshapen ones stay."""
        call = self.whole.call
        return {
            name: values[_index(call, name, self.picks)]
            if values.shape == call.shapes.get(name)
            else values
            for name, values in results.items()
        }

    def rolled(self) -> Case:
        """The whole case, with every item moved on by one place along each sampled dimension."""
        tensors = {name: self.roll(name, values, 1) for name, values in self.whole.tensors.items()}
        return replace(self.whole, tensors=tensors)

    def roll(self, name: str, values: Array, shift: int) -> Array:
        call = self.whole.call
        axes = [axis for dimension in self.picks for axis in _axes_along(call, dimension, name)]
        return np.roll(values, shift, axes) if axes else values

    def around(self, name: str, index: tuple[int, ...], shift: int, whole: Case) -> "Sample | None":
        """The item that an element belongs to, or one so many on. None if it belongs to all."""
        call = self.whole.call
        picks = {}
        for dimension in self.picks:
            if not (axes := _axes_along(call, dimension, name)):
                return None
            picks[dimension] = [(index[axes[0]] + shift) % _length(call, dimension)]
        part = _sliced(whole, picks)
        return Sample(whole, part, picks) if part else None

    def with_sampled_grad(self) -> Case:
        """The whole case, with an incoming gradient that is zero outside the sample."""
        grad = np.zeros_like(self.whole.tensors[GRAD])
        grad[_index(self.whole.call, GRAD, self.picks)] = self.part.grad
        return self.whole.with_tensor(GRAD, grad)


def _length(call: Call, dimension: str) -> int:
    (length,) = call.integers(dimension)
    return length


def _index(call: Call, tensor: str, picks: Picks) -> tuple[Array, ...]:
    kept: list[Iterable[int]] = [range(length) for length in call.shape(tensor)]
    for dimension, positions in picks.items():
        for axis in _axes_along(call, dimension, tensor):
            kept[axis] = positions
    return np.ix_(*(np.array(positions, int) for positions in kept))


def _axes_along(call: Call, dimension: str, tensor: str) -> list[int]:
    """The tensor's axes that grow with the dimension."""
    doubled = call.variables | {dimension: 2 * _length(call, dimension)}
    grown = call.operator.call_without_rules(doubled, call.given).shape(tensor)
    return [axis for axis, length in enumerate(call.shape(tensor)) if length != grown[axis]]


def _sliced(case: Case, picks: Picks) -> Case | None:
    call = case.call
    lengths = {dimension: len(positions) for dimension, positions in picks.items()}
    try:
        smaller = call.operator.call(call.variables | lengths, call.given)
    except ArgumentError:
        return None
    tensors = {name: values[_index(call, name, picks)] for name, values in case.tensors.items()}
    if any(values.shape != smaller.shape(name) for name, values in tensors.items()):
        return None
    part = replace(case, call=smaller, tensors=tensors)
    return None if part.broken_data_rules() else part


@lru_cache(maxsize=8)
def _separable_dimensions(
    operator: Operator, attributes: tuple[tuple[str, VariableValue], ...], given: frozenset[str]
) -> list[str]:
    """Those along which a slice of the inputs gives the same slice of the output."""
    targets = Targets.exactly(operator, dict(attributes), given)
    for variable in operator.variables.values():
        # Output sizes have no bearing on the question.
        if variable.is_dimension or (variable.is_extent and variable.per_axis):
            targets = targets.with_every_axis(variable, Target(_PROBED_SIZE))
    call = solve(Domain.whole(operator), targets)
    if call is None or call.scratch > _LIMIT:
        return []
    case = Recipe(call, "dense", "inside").build(PRECISIONS["float64"])
    # A spatial size may only look separable, because a dilated kernel reaches past the small case.
    counts = [
        name
        for name, dimension in operator.spec.dimensions.items()
        if not dimension.per_axis
        and (dimension.role in ("batch", "channels") or dimension.min == 0)
    ]
    return [name for name in counts if _last_item_stands_alone(case, name)]


def batch_dimension(call: Call) -> str | None:
    """The one that counts the output's separate items, such as images or boxes."""
    output = call.operator.family.differentiated
    separable = _separable_dimensions(call.operator, tuple(call.attributes.items()), call.given)
    return next((name for name in separable if _axes_along(call, name, output) == [0]), None)


def _last_item_stands_alone(case: Case, dimension: str) -> bool:
    output = case.operator.family.differentiated
    picks = {dimension: [_length(case.call, dimension) - 1]}
    part = _sliced(case, picks) if _axes_along(case.call, dimension, output) else None
    if part is None:
        return False
    alone = part.outputs[output].value
    among_others = case.outputs[output].value[_index(case.call, output, picks)]
    if alone.shape != among_others.shape:
        return False
    return bool(np.allclose(alone, among_others, rtol=1e-9, atol=1e-12))


def sample_of(case: Case, rng: np.random.Generator) -> Sample | None:
    """With as many positions along each dimension as are cheap. None if even one is too large."""
    call = case.call
    separable = _separable_dimensions(call.operator, tuple(call.attributes.items()), call.given)
    picks: dict[str, list[int]] = {}
    sample = Sample(case, case.without_results(), {})
    for count in range(_MOST_PICKS, 0, -1):
        for name in separable:
            length = _length(call, name)
            positions = [length - 1, 0, int(rng.integers(length))]
            picks[name] = sorted(set(positions[:count]))
            if cost(sample.part.call) > _CHEAP and (part := _sliced(case, picks)):
                sample = Sample(case, part, dict(picks))
    smaller = sample.part.call
    # `cost` multiplies all the indices, which is far too much for a formula in several steps.
    terms = max(count_terms(smaller, sample.part.inputs), smaller.scratch)
    work = min(cost(smaller), terms // TERMS_PER_ELEMENT)
    return sample if work <= _LIMIT else None

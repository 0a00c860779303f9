"""Judges a call that is too large for the spec, on a few of its batch items, channels or boxes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import Wish, solve, wishes_for
from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.evaluation import count_terms
from convspec.spec.model.operator import Call, Operator
from convspec.spec.numerics.precision import PRECISIONS, Array

# In units of `cost`.
_CHEAP = 150_000
_LIMIT = 40_000_000

Picks = Mapping[str, list[int]]
"""The positions that are kept along some dimensions."""


@dataclass(frozen=True)
class Sample:
    """A smaller case whose results are slices of the whole one's."""

    whole: Case
    part: Case
    picks: Picks

    def cut(self, name: str, values: Array) -> Array:
        """An input, output or input's gradient of the whole case, as the part sees it."""
        call = self.whole.call
        return values[_index(call, name, self.picks)] if values.shape == call.shapes[name] else values

    def rolled(self) -> Case:
        """The whole case, with every item moved on by one place along each dimension that is sampled."""
        tensors = {
            key: self.roll(_shaped_like(self.whole.call, key), values, 1) for key, values in self.whole.tensors.items()
        }
        return replace(self.whole, tensors=tensors)

    def roll(self, name: str, values: Array, shift: int) -> Array:
        axes = [axis for dimension in self.picks for axis in _axes_of(self.whole.call, dimension)[name]]
        return np.roll(values, shift, axes) if axes else values

    def around(self, name: str, index: tuple[int, ...], shift: int, whole: Case) -> "Sample | None":
        """The one item that an element of a tensor belongs to, or one so many places on. None if it belongs to all."""
        call, picks = self.whole.call, dict(self.picks)
        axes = {dimension: _axes_of(call, dimension)[name] for dimension in self.picks}
        for dimension in picks:
            position = index[axes[dimension][0]] if axes[dimension] else picks[dimension][0]
            picks[dimension] = [(position + shift) % call.values[dimension]]
        part = _sliced(whole, picks) if all(axes.values()) else None
        return Sample(whole, part, picks) if part else None

    def with_sampled_grad(self) -> Case:
        """The whole case, with an incoming gradient that is zero outside the sample."""
        grad, call = np.zeros_like(self.whole.tensors[GRAD]), self.whole.call
        grad[_index(call, call.operator.family.differentiated, self.picks)] = self.part.grad
        return self.whole.with_tensor(GRAD, grad)


def _shaped_like(call: Call, name: str) -> str:
    return call.operator.family.differentiated if name == GRAD else name


def _index(call: Call, name: str, picks: Picks) -> tuple[Array, ...]:
    kept: list[Iterable[int]] = [range(length) for length in call.shapes[name]]
    for dimension, positions in picks.items():
        for axis in _axes_of(call, dimension)[name]:
            kept[axis] = positions
    return np.ix_(*(np.array(positions, int) for positions in kept))


def _axes_of(call: Call, dimension: str) -> dict[str, list[int]]:
    """For each tensor, the axes that grow with the dimension."""
    grown = call.operator.unchecked(call.variables | {dimension: 2 * call.values[dimension]}, call.given).shapes
    return {
        name: [axis for axis, (before, after) in enumerate(zip(shape, grown[name])) if before != after]
        for name, shape in call.shapes.items()
    }


def _sliced(case: Case, picks: Picks) -> Case | None:
    call, operator = case.call, case.call.operator
    try:
        smaller = operator.call(call.variables | {name: len(kept) for name, kept in picks.items()}, call.given)
        names = {name: _shaped_like(call, name) for name in case.tensors}
        tensors = {key: case.tensors[key][_index(call, name, picks)] for key, name in names.items()}
        if any(tensors[key].shape != smaller.shapes[name] for key, name in names.items()):
            return None
        part = replace(case, call=smaller, tensors=tensors, demand="conform")
        part.evaluation.check_data()
    except ArgumentError:
        return None
    return part


@lru_cache(maxsize=8)
def _separable(operator: Operator, attributes: tuple[tuple[str, object], ...], given: frozenset[str]) -> list[str]:
    """The dimensions along which a slice of the inputs gives the same slice of the output, found on a small case."""
    spec, output = operator.spec, operator.family.differentiated
    wishes = wishes_for(operator, dict(attributes), given)
    for name, declared in spec.dimensions.items():
        wishes[name] = (Wish(3),) * (operator.rank if declared.per_axis else 1)
    # Output sizes have no bearing on the question.
    wishes |= {n: (Wish(3),) * operator.rank for n, a in spec.attributes.items() if a.per_axis and a.default is None}
    if (call := solve(Domain.whole(operator), wishes)) is None or call.scratch > _LIMIT:
        return []
    case, found = Recipe(call, "dense", "inside").build(PRECISIONS["float64"]), []
    # A spatial size may only look separable, because a dilated kernel reaches past the small case.
    counts = (
        n for n, d in spec.dimensions.items() if not d.per_axis and (d.role in ("batch", "channels") or d.min == 0)
    )
    for name in counts:
        picks = {name: [call.values[name] - 1]}
        if _axes_of(call, name)[output] and (part := _sliced(case, picks)):
            right, cut = part.outputs[output].value, case.outputs[output].value[_index(call, output, picks)]
            found += [name] * (right.shape == cut.shape and np.allclose(right, cut, 1e-9, 1e-12))
    return found


def sample_of(case: Case, rng: np.random.Generator) -> Sample | None:
    """The first, the last and one other position along each dimension that allows it. None if that is too large."""
    call = case.call
    separable = _separable(call.operator, tuple(call.attributes.items()), call.given)
    picks: dict[str, list[int]] = {}
    sample = Sample(case, replace(case, demand="conform"), {})
    for count in (3, 2, 1):
        for name in separable:
            last = call.values[name] - 1
            picks[name] = sorted({*[last, 0, int(rng.integers(last + 1))][:count]})
            if cost(sample.part.call) > _CHEAP and (part := _sliced(case, picks)):
                sample = Sample(case, part, dict(picks))
    smaller = sample.part.call
    # `cost` multiplies all the indices, which is far too much for a formula in several steps.
    work = min(cost(smaller), max(count_terms(smaller, sample.part.inputs), smaller.scratch) // 8)
    return sample if work <= _LIMIT else None

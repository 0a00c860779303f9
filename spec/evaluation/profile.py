"""The arrays that an operator's formulas make, in terms of its indices and not of one call."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from convspec.spec.evaluation.evaluation import Evaluation, Hooks, Tensors
from convspec.spec.language.values import Value, components
from convspec.spec.model.call import Call
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number, Real
from convspec.spec.numerics.shapes import Shape, each_length, shape_of
from convspec.spec.numerics.tensor import Tensor


class Extent(NamedTuple):
    """How large an array is."""

    indices: frozenset[int]
    """The numbers of the spec's index axes that it varies along, or may."""
    repeats: int = 1
    """The steps of the loops that it lies in, in the profiled call."""

    @classmethod
    def of_product(cls, factors: Iterable["Extent"]) -> "Extent":
        indices, repeats = zip(*factors)
        return cls(frozenset[int]().union(*indices), max(repeats))


class Profile(NamedTuple):
    values: list[Extent]
    """Of each operation on real numbers."""
    addresses: list[Extent]
    """Of each read and write."""
    sums: list[list[Extent]]
    """Of the factors of each sum."""


def index_lengths(call: Call) -> list[int]:
    return [part for lengths in call.index_lengths.values() for part in each_length(lengths)]


def profile_of(call: Call, tensors: Tensors, grad: Array | None = None) -> Profile:
    """The call should be tiny, with no index of length 1. With `grad`, gradients count too.

    The arrays of an operator that the formulas call are left out.
    """
    lengths = index_lengths(call)
    values: list[Shape] = []
    addresses: list[Shape] = []

    def add_value(value: Value) -> None:
        values.extend(shape_of(part) for part in components(value) if isinstance(part, Real))

    def add_address(tensor: Tensor, indices: tuple[Number, ...]) -> None:
        addresses.append(shape_of(*indices))

    def extent(shape: Shape) -> Extent:
        own = ((1,) * len(lengths) + shape)[-len(lengths) :]
        varying = (axis for axis, size in enumerate(own) if size > 1 or lengths[axis] == 1)
        return Extent(frozenset(varying), prod(shape[: -len(lengths)]))

    calls_others = bool(call.operator.callees(call.operator.family.forward))
    hooks = Hooks(on_value=add_value, on_address=None if calls_others else add_address)
    evaluation = Evaluation(call, tensors, hooks=hooks)
    evaluation.forward()
    if grad is not None:
        evaluation.backward(grad)
    sums = [list(map(extent, factors)) for factors in evaluation.interpreter.factor_shapes]
    return Profile(list(map(extent, values)), list(map(extent, addresses)), sums)

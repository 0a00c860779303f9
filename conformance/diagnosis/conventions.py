"""Recognises a kernel that is right, but for another convention than the spec's.

Each variant changes one thing about a case: an option, the order of the axes, or the direction of a
kernel. If the spec's results for the variant are what the kernel gave, in every case tried, then
that is what the kernel does.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.errors import (
    MOST_UNJUDGED,
    element_errors,
    unjudged_share,
    zeros_would_pass,
)
from convspec.spec.arguments import VariableValue
from convspec.spec.errors import ConvspecError
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import largest

# One tiny case can match by chance. So can results that are all zero, or mostly unjudged.
_FEWEST_TELLING = 3
# Both keep a variant within a few hundredths of a second.
_MOST_SCRATCH = 1_000_000
_FARTHEST = 1000


class Sample(NamedTuple):
    case: Case
    observed: Array


class _Variant(NamedTuple):
    words: str
    of_case: Callable[[Case], Case]
    reversed_axes: dict[str, tuple[int, ...]] = {}
    """Of an input that the variant reverses, whose gradient is then reversed too."""


def matching_convention(tensor: str, samples: Sequence[Sample]) -> str | None:
    """In words, such as "with mode='nearest'". The samples are cases in which `tensor` is wrong."""
    # What is drawn for one option, such as a vast box, can take for ever under another.
    samples = [each for each in samples if _largest_position(each.case) <= _FARTHEST]
    for variant in _variants(samples[0].case.call) if samples else ():
        telling = 0
        for sample in samples:
            if (result := _matches(variant, tensor, sample)) is False:
                break
            telling += bool(result)
        else:
            if telling >= _FEWEST_TELLING:
                return variant.words
    return None


def _largest_position(case: Case) -> float:
    drawn = (values for name, values in case.inputs.items() if name in case.operator.family.draws)
    return max(map(largest, drawn), default=0)


def _matches(variant: _Variant, tensor: str, sample: Sample) -> bool | None:
    """None if the case cannot tell."""
    # A variant may break a rule, or be past the limits.
    with suppress(ConvspecError):
        case = variant.of_case(sample.case)
        if case.call.shapes != sample.case.call.shapes or case.broken_data_rules():
            return None
        if case.call.scratch > _MOST_SCRATCH:
            return None
        name = tensor.removeprefix("d")
        observed = sample.observed.astype(np.float64)
        if tensor in case.outputs:
            expected = case.outputs[tensor]
        elif name in case.differentiable:
            # The kernel was sent the original's gradient, with the original's unjudged zeros.
            expected = case.forward.gradients(sample.case.grad)[name]
            observed = np.flip(observed, variant.reversed_axes.get(name, ()))
        else:
            return False
        if observed.shape != expected.value.shape or not observed.size:
            return None
        if (element_errors(expected, observed) > expected.bound).any():
            return False
        return (
            None if zeros_would_pass(expected) or unjudged_share(expected) > MOST_UNJUDGED else True
        )
    return None


def _variants(call: Call) -> Iterator[_Variant]:
    operator = call.operator
    for name, variable in operator.variables.items():
        if variable.kind == "tensor":
            yield _Variant(f"without {name}", partial(_without, name))
        elif variable.kind in ("enum", "bool"):
            for option in variable.options:
                yield _Variant(f"with {name}={option!r}", partial(_with_value, name, option))
        elif variable.is_setting:
            yield _Variant(f"with {name} at its default", partial(_with_value, name, None))
        if variable.kind == "bool":
            yield _Variant(f"with the opposite of {name}", partial(_with_opposite, name))
        if variable.is_setting and variable.axes > 1:
            yield _Variant(f"with the axes of {name} swapped", partial(_with_axes_swapped, name))
    for name in operator.spec.inputs:
        for words, axes in _reversible_axes(operator, name):
            yield _Variant(words, partial(_with_reversed, name, axes), {name: axes})


def _with_value(name: str, value: VariableValue | None, case: Case) -> Case:
    call = case.call
    return replace(case, call=call.operator.call({**call.variables, name: value}, call.given))


def _with_opposite(name: str, case: Case) -> Case:
    return _with_value(name, not case.call.values[name], case)


def _with_axes_swapped(name: str, case: Case) -> Case:
    return _with_value(name, case.call.integers(name)[::-1], case)


def _without(name: str, case: Case) -> Case:
    tensors = {key: values for key, values in case.tensors.items() if key != name}
    return replace(case, call=replace(case.call, given=case.call.given - {name}), tensors=tensors)


def _with_reversed(name: str, axes: tuple[int, ...], case: Case) -> Case:
    if name not in case.tensors:
        return case
    return case.with_tensor(name, np.flip(case.tensors[name], axes))


def _reversible_axes(operator: Operator, tensor: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A kernel's taps, and an axis that lists a position's coordinates."""
    start = 0
    for part in operator.family.shape_pattern(tensor):
        count = operator.rank if isinstance(part, ast.Starred) else 1
        name = ast.unparse(part).removeprefix("*")
        axes = tuple(range(start, start + count))
        start += count
        if name in operator.variables and operator.variables[name].role == "kernel":
            yield f"with {tensor} flipped, as in a true convolution", axes
        elif tensor in operator.family.draws and name in ("rank", str(operator.rank)):
            yield (
                f"with axis {axes[0]} of {tensor} reversed, as if x and y were swapped",
                axes,
            )

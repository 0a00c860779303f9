"""Says what the wrong values have in common: where they lie, and what may explain them."""

import ast
from collections.abc import Iterator, Sequence
from math import isclose

from convspec.conformance.cases.sizing import is_huge
from convspec.conformance.judging.patterns import RATIO_TOLERANCE, ErrorPattern
from convspec.conformance.triage.faults import Fault
from convspec.spec.model.operator import Operator

# Cases before something that they share is worth a mention.
_ENOUGH = 3
# An axis of 1 or 2 elements has nothing but its first and last.
_SHORTEST_WITH_INTERIOR = 3
# A ratio nearer to 1 than this is imprecision, not a wrong factor.
_TELLING_RATIO = 0.05
_SPATIAL_WORDS = ("slice", "row", "column")


def hints_for(fault: Fault) -> list[str]:
    """The places are those of the run's own failures, and of the fresh ones of its diagnosis."""
    hints = [*_about_the_condition(fault), *fault.remarks]
    if fault.patterns and fault.failure.tensor and fault.failure.pattern:
        hints += _places(fault.case.operator, fault.failure.tensor, fault.patterns)
        hints += _shared_ratio(fault.patterns)
    failures = (each for member in fault.members for each in (member.failure, *member.also_wrong))
    others = {str(each.tensor) for each in failures if each.tensor != fault.failure.tensor}
    if others:
        hints.append(f"also wrong in these cases: {', '.join(sorted(others))}")
    return hints


def _about_the_condition(fault: Fault) -> Iterator[str]:
    if is_huge(fault.case.call):
        yield "it showed only with a tensor of over 2^31 elements, past what a 32-bit index holds"
    if not fault.diagnoses:
        return
    if fault.is_explained and not fault.condition:
        yield "it needs no particular sizes, options or layouts"
    elif not fault.condition:
        yield "no condition on sizes, options or layouts was found that sets these cases apart"
    elif not fault.is_explained:
        yield "some cases that meet this pass, so it takes something more, such as certain data"
    if _is_depthwise(fault):
        yield "these are depthwise calls, in which each group has one input channel"


def _is_depthwise(fault: Fault) -> bool:
    """Whether a clause equates a count, such as the groups, with the first tensor's channels."""
    operator = fault.case.operator
    axes = map(ast.unparse, operator.family.shape_pattern(operator.required_inputs[0]))
    channels = [
        name for name in axes if getattr(operator.variables.get(name), "role", "") == "channels"
    ]
    counts = [
        each.name for each in operator.variables.values() if each.is_setting and each.is_integer
    ]
    clauses = fault.condition.split(" and ")
    equalities = [f"{count} == {name}" for count in counts for name in channels]
    return operator.has_kernel and any(each.removesuffix(" > 1") in equalities for each in clauses)


def _axis_words(operator: Operator, tensor: str) -> tuple[list[str], list[int]]:
    """What to call a step along each axis of an output or gradient, and the spatial axes."""
    shaped_like = tensor if tensor in operator.spec.outputs else tensor.removeprefix("d")
    words: list[str] = []
    spatial: list[int] = []
    for part in operator.family.shape_pattern(shaped_like):
        if isinstance(part, ast.Starred):
            spatial += range(len(words), len(words) + operator.rank)
            words += _SPATIAL_WORDS[-operator.rank :] if operator.rank > 1 else ["position"]
        else:
            words.append(f"index of axis {len(words)} ({ast.unparse(part)})")
    return words, spatial


def _places(operator: Operator, tensor: str, patterns: Sequence[ErrorPattern]) -> list[str]:
    """Where the wrong elements lie in every failing case."""
    words, spatial = _axis_words(operator, tensor)
    places = [_place_on_axis(axis, word, patterns) for axis, word in enumerate(words)]
    if not any(places) and spatial and _is_on_the_border(spatial, patterns):
        places = ["on the border only"]
    return [f"{tensor} is wrong {place}" for place in places if place]


def _place_on_axis(axis: int, word: str, patterns: Sequence[ErrorPattern]) -> str | None:
    longer = [each for each in patterns if each.shape[axis] > 1]
    if sum(each.shape[axis] >= _SHORTEST_WITH_INTERIOR for each in longer) < _ENOUGH:
        return None
    if all(each.first[axis] == each.shape[axis] - 1 for each in longer):
        return f"in the last {word} only"
    if all(each.last[axis] == 0 for each in longer):
        return f"in the first {word} only"
    start = min(each.first[axis] for each in patterns)
    return f"only where the {word} is {start} or more" if start else None


def _is_on_the_border(spatial: Sequence[int], patterns: Sequence[ErrorPattern]) -> bool:
    with_interior = [
        each
        for each in patterns
        if all(each.shape[axis] >= _SHORTEST_WITH_INTERIOR for axis in spatial)
    ]
    if len(with_interior) < _ENOUGH:
        return False
    return all(each.interior_axes < len(spatial) for each in with_interior)


def _shared_ratio(patterns: Sequence[ErrorPattern]) -> Iterator[str]:
    ratios = [each.ratio for each in patterns if each.ratio is not None]
    if len(ratios) < len(patterns):
        return
    ratio = ratios[0]
    if not all(isclose(other, ratio, rel_tol=RATIO_TOLERANCE) for other in ratios):
        return
    if ratio == 0:
        yield "the wrong elements are all 0"
    elif len(patterns) >= _ENOUGH and abs(ratio - 1) > _TELLING_RATIO:
        yield f"the wrong elements are {ratio:.3g} times what they should be"

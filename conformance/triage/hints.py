"""Says what the wrong values have in common: where they lie, and what may explain them."""

import ast
from collections.abc import Iterator, Sequence
from math import isclose

from convspec.conformance.cases.recipe import Recipe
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
_STYLE_WORDS = {
    "negative": "all-negative data",
    "positive": "all-positive data",
    "tiny": "very small values",
    "huge": "very large values",
    "sparse": "sparse data",
    "integers": "small whole numbers, which tie",
    "infinite": "infinities",
    "lattice": "positions exactly on whole, half and quarter pixels",
    "edges": "positions on or just beside an edge",
    "far": "far-away positions",
}


def hints_for(fault: Fault) -> list[str]:
    hints = list(fault.remarks)
    if fault.case.is_judged and not fault.earlier:
        hints += _shared_styles([member.recipe for member in fault.members])
    patterns = [member.failure.pattern for member in fault.members if member.failure.pattern]
    if patterns and fault.failure.tensor and fault.failure.pattern:
        hints += _places(fault.case.operator, fault.failure.tensor, patterns)
        hints += _shared_ratio(patterns)
    others = {str(failure.tensor) for member in fault.members for failure in member.also_wrong}
    if others:
        hints.append(f"also wrong in these cases: {', '.join(sorted(others))}")
    return hints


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


def _shared_styles(recipes: Sequence[Recipe]) -> Iterator[str]:
    # One more than elsewhere, because the commonest styles have a third of all cases.
    if len(recipes) <= _ENOUGH:
        return
    styles: list[set[str]] = [{recipe.values for recipe in recipes}]
    if recipes[0].call.operator.family.draws:
        styles.append({recipe.positions for recipe in recipes})
    for style, *others in styles:
        if not others and style in _STYLE_WORDS:
            yield f"every failing case has {_STYLE_WORDS[style]}"

"""Says what the wrong values have in common: where they lie, and whether stray memory explains them."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isclose

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import Failure, Spread
from convspec.spec.model.operator import Operator

_ENOUGH = 3
"""Cases before something that they share is worth a mention."""
_SPATIAL = ("slice", "row", "column")
_STYLES = {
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


def _axis_names(operator: Operator, tensor: str) -> list[tuple[str, bool]]:
    """What to call a step along each axis, and whether the axis is spatial."""
    names = []
    for part in operator.family.shape_pattern(tensor if tensor in operator.spec.outputs else tensor[1:]):
        if isinstance(part, ast.Starred):
            names += [(name, True) for name in (_SPATIAL[-operator.rank :] if operator.rank > 1 else ["position"])]
        else:
            names.append((f"index of axis {len(names)} ({ast.unparse(part)})", False))
    return names


def places(operator: Operator, tensor: str, spreads: Sequence[Spread]) -> Iterator[str]:
    """Where the wrong elements lie in every failing case."""
    names, said = _axis_names(operator, tensor), False
    for axis, (name, _) in enumerate(names):
        runs = [(s.first[axis], s.last[axis], s.shape[axis]) for s in spreads if s.shape[axis] > 1]
        if sum(size > 2 for _, _, size in runs) < _ENOUGH:
            continue
        start, said_before, said = min(first for first, _, _ in runs), said, True
        if all(first == size - 1 for first, _, size in runs):
            yield f"{tensor} is wrong in the last {name} only"
        elif all(last == 0 for _, last, _ in runs):
            yield f"{tensor} is wrong in the first {name} only"
        elif start > 0 and len(runs) == len(spreads):
            yield f"{tensor} is wrong only where the {name} is {start} or more"
        else:
            said = said_before
    spatial = [axis for axis, (_, is_spatial) in enumerate(names) if is_spatial]
    roomy = [spread for spread in spreads if spatial and min(spread.shape[axis] for axis in spatial) > 2]
    if not said and len(roomy) >= _ENOUGH and all(spread.interior_axes < len(spatial) for spread in roomy):
        yield f"{tensor} is wrong on the border only"


def values(spreads: Sequence[Spread]) -> Iterator[str]:
    ratio = spreads[0].ratio
    if ratio is not None and all(
        spread.ratio is not None and isclose(spread.ratio, ratio, rel_tol=0.02) for spread in spreads
    ):
        if ratio == 0:
            yield "the wrong elements are all 0"
        elif len(spreads) >= _ENOUGH and abs(ratio - 1) > 0.05:
            yield f"the wrong elements are {ratio:.3g} times what they should be"


def data(styles: Sequence[tuple[str, ...]]) -> Iterator[str]:
    for chosen in zip(*styles) if len(styles) > _ENOUGH else ():
        if len(set(chosen)) == 1 and chosen[0] in _STYLES:
            yield f"every failing case has {_STYLES[chosen[0]]}"


def memory(case: Case, failure: Failure, retry: Callable[[Case], Failure | None]) -> Iterator[str]:
    """Memory around the inputs, and fresh memory, hold NaN or infinity."""
    element = failure.element
    if element is None or np.isfinite(element.observed):
        return
    for name in case.tensors:
        calmer = retry(replace(case, zero_margins=frozenset([name])))
        if calmer is None or calmer.element is None or np.isfinite(calmer.element.observed):
            yield f"it reads outside {name}: the result depends on the memory beside its elements"
            return
    if np.isnan(element.observed):
        yield "fresh memory is filled with NaN, so this element may never have been written, or cleared before a sum"

"""What dispatch code may ask about an operator's calls, derived from its spec."""

import ast
from collections.abc import Iterator
from itertools import combinations

from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator

Quantities = dict[str, list[str]]
"""For each quantity, the expressions that are about it, such as `L[0]` and `L[1]` for L."""


def sizes(call: Call) -> Quantities:
    """The lengths of tensors and of loops, other than a kernel's. Any call will do."""
    operator = call.operator
    formulas = (*operator.family.shapes.values(), *operator.family.indices.values())
    lengths = {name for formula in formulas for name in formula.uses}
    # A size made only of small variables, such as K = (KH, KW), would repeat them.
    small = {*small_integers(operator), *operator.constants}
    small |= {name for name, size in operator.family.sizes.items() if size.uses <= small}
    names = [name for name in call.values if name in lengths - small]
    return {name: _each_axis(call, name) for name in names}


def small_integers(operator: Operator) -> list[str]:
    """Kernel sizes and integer settings, for whose common values kernels are specialised."""
    integers = [each for each in operator.variables.values() if each.is_integer]
    return [each.name for each in integers if each.is_setting or each.role == "kernel"]


def products(operator: Operator) -> Quantities:
    """The lengths that a kernel gets by flattening some of a tensor's axes."""
    found: Quantities = {}
    for tensor in operator.family.shapes:
        for parts in _flattenings(list(operator.family.shape_pattern(tensor))):
            factors = [_factor(part) for part in parts if not isinstance(part, ast.Constant)]
            text = " * ".join(factors)
            is_area = text.startswith("prod(") and operator.rank > 1
            if len(factors) > 1 or is_area:
                found.setdefault(" * ".join(sorted(factors)), [text])
    return found


def relations(call: Call) -> Quantities:
    """Comparisons of two like quantities, whether or not this call meets them."""
    found: Quantities = {}
    for a, b in _like_pairs(call):
        equalities = [f"{a} == {b}", f"{a} == 2 * {b}", f"{b} == 2 * {a}"]
        found[f"{a} against {b}"] = [*equalities, f"{a} > {b}", f"{b} > {a}"]
    return found


def _like_pairs(call: Call) -> Iterator[tuple[str, str]]:
    operator = call.operator
    variables = operator.variables.values()
    channels = [each.name for each in variables if each.role == "channels"]
    output_channels = operator.family.shape_pattern(operator.family.differentiated)[1]
    if isinstance(output_channels, ast.Name) and output_channels.id not in channels:
        channels.append(output_channels.id)
    yield from combinations(channels, 2)
    yield from ((each.name, channels[0]) for each in variables if each.name.endswith("groups"))

    spatial = [name for name in sizes(call) if isinstance(call.values[name], tuple)]
    yield from combinations(spatial, 2)
    if operator.rank > 1:
        height, width = operator.rank - 2, operator.rank - 1
        yield from ((f"{name}[{height}]", f"{name}[{width}]") for name in spatial[:1])

    # Kernel, stride and dilation. Paddings, which may be 0, are only tested for exact values.
    small = [operator.variables[name] for name in small_integers(operator)]
    yield from combinations([each.name for each in small if each.per_axis and each.minimum], 2)


def _each_axis(call: Call, name: str) -> list[str]:
    value = call.values[name]
    return [f"{name}[{axis}]" for axis in range(len(value))] if isinstance(value, tuple) else [name]


def _flattenings(parts: list[ast.expr]) -> list[list[ast.expr]]:
    """For (N, C, *L): a plane, the planes, one image, the pixels of the batch, and everything."""
    return [parts[2:], parts[:2], parts[1:], parts[:1] + parts[2:], parts]


def _factor(part: ast.expr) -> str:
    if isinstance(part, ast.Starred):
        return f"prod({ast.unparse(part.value)})"
    return ast.unparse(part) if isinstance(part, ast.Name) else f"({ast.unparse(part)})"

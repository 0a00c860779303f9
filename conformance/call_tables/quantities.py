"""What a kernel may choose its path by, derived from the spec: sizes, products and relations.

Each is text in the formula language. The planner covers combinations of them, and diagnosis looks
among them for a fault's condition.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, permutations, product
from typing import Literal, NamedTuple

from convspec.backends.layouts import CONTIGUOUS, LAYOUTS, placement
from convspec.conformance.cases.conditions import has_option
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import smallest_call
from convspec.spec.arguments import GRAD
from convspec.spec.language.values import components

# No kernel tests a longer product, unless it is the size of a tensor or of a whole loop nest.
_MOST_FACTORS = 3
# Those that are dense in either memory format, whose rows are not dense, and that start inside
# their storage.
_LAYOUT_GROUPS = (
    (CONTIGUOUS, "offset", "axis0_slice", "channels_last"),
    ("channels_last", "transposed", "sliced"),
    tuple(each for each in LAYOUTS if placement((2,) * 5, each).offset),
)


@dataclass(frozen=True, eq=False)
class Quantity:
    """A whole number that follows from a call."""

    text: str
    kind: Literal["size", "setting", "product"]
    names: frozenset[str]
    """The variables and sizes that it is made of."""
    complexity: float = 0
    """How much less likely a kernel is to test it than a plain size, in nats."""
    on_any_axis: bool = False
    """Otherwise, a clause on a per-axis value has to hold on every axis."""
    is_formed: bool = True
    """Not so for a product of sizes that no tensor and no loop nest has together."""


@dataclass(frozen=True, eq=False)
class Property:
    """Something that a call has or has not."""

    text: str
    kind: Literal["option", "layout", "relation"]
    names: frozenset[str]
    complexity: float = 0


class Integer(NamedTuple):
    """A variable, or a size that the spec derives."""

    name: str
    axes: int
    """0 if it is not per-axis."""
    is_setting: bool
    is_derived: bool

    @property
    def total(self) -> str:
        """As a factor of a product."""
        return {0: self.name, 1: f"{self.name}[0]"}.get(self.axes, f"prod({self.name})")


@lru_cache(maxsize=256)
def integers_of(domain: Domain) -> list[Integer]:
    integers = [
        Integer(each.name, each.axes * each.per_axis, each.is_setting, is_derived=False)
        for each in domain.variables
        if each.is_integer
    ]
    call = smallest_call(domain)
    for name in domain.operator.spec.sizes if call else ():
        value = call.values[name] if call else ()
        if all(type(part) is int for part in components(value)):
            axes = len(value) if isinstance(value, tuple) else 0
            integers.append(Integer(name, axes, is_setting=False, is_derived=True))
    return integers


@lru_cache(maxsize=256)
def quantities_of(domain: Domain) -> list[Quantity]:
    """The plainest come first."""
    sizes = [each for integer in integers_of(domain) for each in _views_of(integer)]
    return [*sizes, *_products(domain)]


def _views_of(integer: Integer) -> Iterator[Quantity]:
    name = integer.name
    kind: Literal["size", "setting"] = "setting" if integer.is_setting else "size"
    names = frozenset([name])
    complexity = 0.3 * integer.is_derived
    yield Quantity(name, kind, names, complexity)
    if integer.axes < 2:
        return
    yield Quantity(name, kind, names, complexity + 0.2, on_any_axis=True)
    for axis in range(integer.axes):
        yield Quantity(f"{name}[{axis}]", kind, names, complexity + 0.1)
    if not integer.is_setting:
        yield Quantity(f"prod({name})", "product", names, complexity + 0.5)


def _products(domain: Domain) -> Iterator[Quantity]:
    """Those that a kernel forms, as a tensor's axes or a loop nest, and then the others."""
    factors = [each for each in integers_of(domain) if not each.is_setting]
    groups = _multiplied_together(domain)
    for count in range(2, len(factors) + 1):
        for chosen in combinations(factors, count):
            names = frozenset(each.name for each in chosen)
            is_formed = any(names <= group for group in groups)
            if count <= _MOST_FACTORS or names in groups:
                complexity = 0.3 * count + (0.5 if is_formed else 2)
                text = " * ".join(each.total for each in chosen)
                yield Quantity(text, "product", names, complexity, is_formed=is_formed)
    for channels, lengths in permutations(factors, 2):
        if not channels.axes and lengths.axes > 1:
            row = f"{channels.name} * {lengths.name}[{lengths.axes - 1}]"
            names = frozenset([channels.name, lengths.name])
            yield Quantity(row, "product", names, complexity=2.5, is_formed=False)


def _multiplied_together(domain: Domain) -> set[frozenset[str]]:
    """The axes of each tensor, and the indices. A share of a size, as in a group, stands for it."""
    family = domain.operator.family
    groups = [formula.uses for formula in family.shapes.values()]
    groups.append(frozenset[str]().union(*(formula.uses for formula in family.indices.values())))
    wholes = {}
    for name, formula in family.sizes.items():
        match formula.expression:
            case ast.BinOp(left=ast.Name(id=whole), op=ast.FloorDiv()):
                wholes[name] = whole
    return {
        frozenset(names)
        for group in groups
        for names in product(*({name, wholes.get(name, name)} for name in group))
    }


@lru_cache(maxsize=256)
def properties_of(domain: Domain) -> list[Property]:
    return [*_options(domain), *_layouts(domain), *_relations(domain), *_remainders(domain)]


def _options(domain: Domain) -> Iterator[Property]:
    for variable in (each for each in domain.variables if not each.is_integer):
        names = frozenset([variable.name])
        for option in variable.options:
            yield Property(has_option(variable, option), "option", names)
        for option in variable.options if len(variable.options) > 2 else ():
            yield Property(f"{variable.name} != {option!r}", "option", names, 0.1)


def _layouts(domain: Domain) -> Iterator[Property]:
    for name in (*domain.inputs, GRAD):
        layout = f"layout({name})"
        names = frozenset([layout])
        yield Property(f"{layout} != {CONTIGUOUS!r}", "layout", names)
        for each in LAYOUTS:
            yield Property(f"{layout} == {each!r}", "layout", names, 0.2)
        yield Property(f"{layout} != 'channels_last'", "layout", names, 1.2)
        for text in (f"row_major({name})", f"not row_major({name})"):
            yield Property(text, "layout", names, 0.3)
        for group in _LAYOUT_GROUPS:
            yield Property(f"{layout} in {group}", "layout", names, 1.2)
            yield Property(f"{layout} not in {group}", "layout", names, 1.2)


def _remainders(domain: Domain) -> Iterator[Property]:
    """Whether a division in a size is exact, as when the last window ends at the edge."""
    for name, formula in domain.operator.family.sizes.items():
        for node in ast.walk(formula.expression):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
                remainder = ast.unparse(ast.BinOp(node.left, ast.Mod(), node.right))
                for text in (f"{remainder} == 0", f"any({remainder} != 0)"):
                    yield Property(text, "relation", frozenset([name]), 1.5)


def _relations(domain: Domain) -> Iterator[Property]:
    integers = integers_of(domain)
    for each in (each for each in integers if each.axes > 1):
        name = each.name
        texts = [f"min({name}) == max({name})", f"min({name}) != max({name})"]
        # With two axes, those are equality and inequality already.
        relations = [">", "<", ">=", "<=", *(["==", "!="] if each.axes > 2 else [])]
        for a, b in combinations(range(each.axes), 2):
            texts += (f"{name}[{a}] {relation} {name}[{b}]" for relation in relations)
        yield from (Property(text, "relation", frozenset([name]), 0.6) for text in texts)
    for left, right in permutations(integers, 2):
        if left.axes == right.axes:
            is_first = integers.index(left) > integers.index(right)
            yield from _relations_between(left, right, is_first)


def _relations_between(a: Integer, b: Integer, is_first: bool) -> Iterator[Property]:
    """Those that read the same both ways are given only once."""
    names = frozenset([a.name, b.name])
    complexity = 0.8 + 0.3 * (a.is_derived + b.is_derived)

    def relation(text: str, more: float = 0) -> Property:
        return Property(text, "relation", names, complexity + more)

    def somewhere(text: str) -> str:
        return f"any({text})" if a.axes > 1 else text

    if is_first:
        # So that `groups == C` is preferred to the `Ci == 1` that follows from it.
        yield relation(f"{a.name} == {b.name}", -0.6)
        yield relation(somewhere(f"{a.name} != {b.name}"))
        if not a.axes:
            # A single channel is equal to a single group, and yet is no depthwise layer.
            yield relation(f"{a.name} == {b.name} > 1", -0.5)
    for sign in (">", ">="):
        yield relation(f"{a.name} {sign} {b.name}")
        if a.axes > 1:
            yield relation(somewhere(f"{a.name} {sign} {b.name}"), 0.3)
    yield relation(f"{a.name} == 2 * {b.name}", -0.4)
    for ratio in (3, 4):
        yield relation(f"{a.name} == {ratio} * {b.name}")
    yield relation(f"{a.name} == {b.name} // 2", 0.3)
    yield relation(f"{a.name} % {b.name} == 0", 0.3)
    yield relation(somewhere(f"{a.name} % {b.name} != 0"), 0.3)

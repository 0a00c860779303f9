"""Typesets the parsed formulas, the very ones that are executed, as LaTeX that GitHub can show."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy

from convspec.spec.language.syntax import Formula

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(8)
_RELATIONS: dict[type, str] = {
    **{
        ast.Eq: "=",
        ast.NotEq: r"\ne",
        ast.Lt: r"\lt",
        ast.LtE: r"\le",
        ast.Gt: r"\gt",
        ast.GtE: r"\ge",
    },
    **{ast.In: r"\in", ast.NotIn: r"\notin"},
}
_OPERATIONS: dict[type, tuple[str, int]] = {
    **{ast.Add: ("+", _SUM), ast.Sub: ("-", _SUM)},
    **{ast.Mult: (r"\cdot", _PRODUCT), ast.Mod: (r"\;\mathrm{mod}\;", _PRODUCT)},
}
_BRACKETS = {
    "abs": (r"\left|", r"\right|"),
    "floor": (r"\left\lfloor ", r"\right\rfloor"),
    "ceil": (r"\left\lceil ", r"\right\rceil"),
    "sqrt": (r"\sqrt{", "}"),
}
# Each split doubles a statement's lines, and nobody could read more.
_DEEPEST_SPLIT = 8


def _name(name: str, is_spread: bool = False) -> str:
    if name == "pi":
        return r"\pi"
    text = re.sub(r"[^\w]", "", name).replace("_", r"\_")
    return rf"\mathbf{{{text}}}" if is_spread else text if len(text) == 1 else rf"\mathrm{{{text}}}"


def _word(text: str) -> str:
    return rf"\;\text{{{text}}}\;"


def _listed(nodes: Iterable[ast.expr]) -> str:
    return ", ".join(map(typeset, nodes))


def _wrapped(text: str) -> str:
    return rf"\left({text}\right)" if r"\frac" in text or r"\begin" in text else f"({text})"


def _at_least(level: int, node: ast.expr) -> str:
    text, its_level = _typeset(node)
    return text if its_level >= level else _wrapped(text)


def typeset(node: ast.expr) -> str:
    r"""
    >>> print(typeset(ast.parse("(L + 1) // 2 * x[n, *i]").body[0].value))
    \left\lfloor \frac{L + 1}{2}\right\rfloor \cdot x[n, \mathbf{i}]
    """
    return _typeset(node)[0]


def _typeset(node: ast.expr) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    match node:
        case ast.BinOp(left, ast.Div() | ast.FloorDiv() as op, right):
            fraction = rf"\frac{{{typeset(left)}}}{{{typeset(right)}}}"
            return (
                fraction if isinstance(op, ast.Div) else fraction.join(_BRACKETS["floor"])
            ), _ATOM
        case ast.BinOp(left, op, right):
            symbol, level = _OPERATIONS[type(op)]
            is_associative = isinstance(op, ast.Add)
            return (
                f"{_at_least(level, left)} {symbol} "
                f"{_at_least(level + (not is_associative), right)}",
                level,
            )
        case ast.UnaryOp(ast.Not(), operand):
            return rf"\text{{not}}\; {_at_least(_ATOM, operand)}", _NOT
        case ast.UnaryOp(op, operand):
            return ("-" if isinstance(op, ast.USub) else "+") + _at_least(_ATOM, operand), _PRODUCT
        case ast.BoolOp(op, values):
            word, level = ("and", _AND) if isinstance(op, ast.And) else ("or", _OR)
            return f" {_word(word)} ".join(_at_least(level + 1, value) for value in values), level
        case ast.Compare(left, ops, others):
            rest = (
                f" {_RELATIONS[type(op)]} {_at_least(_SUM, other)}"
                for op, other in zip(ops, others)
            )
            return _at_least(_SUM, left) + "".join(rest), _COMPARISON
        case ast.IfExp():
            return r"\begin{cases} " + r" \\ ".join(_branches(node)) + r" \end{cases}", _OR
        case ast.Call(args=[ast.GeneratorExp(term, [loop])]):
            return rf"\sum_{{{_range(loop.target, loop.iter)}}} {_at_least(_PRODUCT, term)}", _SUM
    return _atom(node), _ATOM


def _atom(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return _name(name)
        case ast.Starred(ast.Name(name)):
            return _name(name, is_spread=True)
        case ast.Starred(value):
            return rf"{{\ast}}{_at_least(_ATOM, value)}"
        case ast.Constant(str() as text):
            return rf"\text{{'{re.sub('[^A-Za-z0-9]+', '-', text)}'}}"
        case ast.Constant(float() as number):
            return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", f"{number:.12g}")
        case ast.Tuple(parts) | ast.List(parts):
            return _wrapped(_listed(parts))
        case ast.Attribute(value, attribute):
            return f"{_name(attribute)}({typeset(value)})"
        case ast.Subscript(value, index):
            return f"{_at_least(_ATOM, value)}[{_listed(getattr(index, 'elts', [index]))}]"
        case ast.Call(ast.Name(function), [argument]) if function in _BRACKETS:
            return typeset(argument).join(_BRACKETS[function])
        case ast.Call(ast.Name(function), arguments, keywords):
            named = [_keyword(keyword) for keyword in keywords]
            return _name(function) + _wrapped(", ".join([*map(typeset, arguments), *named]))
    return _name(ast.unparse(node))


def _keyword(keyword: ast.keyword) -> str:
    name = _name(str(keyword.arg))
    value = typeset(keyword.value)
    return name if name == value else f"{name} = {value}"


def _branches(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.IfExp):
        yield rf"{typeset(node.body)} & \text{{if}}\; {typeset(node.test)}"
        node = node.orelse
    yield rf"{typeset(node)} & \text{{otherwise}}"


def _range(target: ast.expr, loop: ast.expr) -> str:
    match loop:
        case ast.Call(ast.Name("range"), [stop]):
            return rf"0 \le {typeset(target)} \lt {typeset(stop)}"
        case ast.Call(ast.Name("range"), [start, stop]):
            return rf"{typeset(start)} \le {typeset(target)} \lt {typeset(stop)}"
    return rf"{typeset(target)} \in {typeset(loop)}"


def definition(name: str, value: ast.expr, parameters: Collection[str] = ()) -> str:
    return (
        _name(name)
        + f"({', '.join(map(_name, parameters))})" * bool(parameters)
        + f" = {typeset(value)}"
    )


def block(lines: Iterable[str]) -> str:
    rows = " \\\\\n".join(rf"\displaystyle {line}" for line in lines)
    return f"```math\n\\begin{{array}}{{l}}\n{rows}\n\\end{{array}}\n```" if rows else ""


class Programs:
    """Typesets statements in the order they run, and writes out the sums that `+=` implies."""

    def __init__(self, indices: Collection[str]) -> None:
        self._order = list(indices)
        self._indices_behind = {name: {name} for name in indices}

    def _indices(self, *nodes: ast.expr) -> set[str]:
        names = (part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name))
        return {index for name in names for index in self._indices_behind.get(name, ())}

    def lines(self, formula: Formula) -> list[str]:
        return list(self._block(formula.statements, []))

    def _block(self, statements: Iterable[ast.stmt], outer: list[ast.expr]) -> Iterator[str]:
        indent = r"\quad " * len(outer)
        for statement in statements:
            match statement:
                case ast.Assign([target], value):
                    if isinstance(target, ast.Name):
                        self._indices_behind[target.id] = self._indices(value)
                    yield (
                        f"{indent}{_listed(getattr(target, 'elts', [target]))} = "
                        f"{self._reduced(target, value)}"
                    )
                case ast.AugAssign() if branches := self._with_a_sum_each(statement, outer):
                    yield from self._block([branches], outer)
                case ast.AugAssign(target, _, value):
                    summed = self._subscript(self._indices(value) - self._indices(target, *outer))
                    terms = (
                        rf"\sum{summed} {_at_least(_PRODUCT, value)}" if summed else typeset(value)
                    )
                    yield rf"{indent}{typeset(target)} \;\text{{+=}}\; {terms}"
                case ast.If(test, body, otherwise):
                    yield rf"{indent}\text{{if}}\; {typeset(test)}\text{{:}}"
                    yield from self._block(body, [*outer, test])
                    yield from [rf"{indent}\text{{else:}}"] * bool(otherwise)
                    yield from self._block(otherwise, [*outer, test])
                case ast.For(target, loop, body):
                    self._indices_behind[ast.unparse(target)] = self._indices(loop)
                    yield rf"{indent}\text{{for}}\; {_range(target, loop)}\text{{:}}"
                    yield from self._block(body, [*outer, loop])
                case ast.Expr(value):
                    yield indent + typeset(value)

    def _with_a_sum_each(self, statement: ast.AugAssign, outer: list[ast.expr]) -> ast.If | None:
        """The statement as an `if`, if a choice in it changes which indices are summed over."""
        if len(outer) >= _DEEPEST_SPLIT:
            return None
        kept = self._indices(statement.target, *outer)
        for choice in ast.walk(statement.value):
            if isinstance(choice, ast.IfExp) and not self._indices(choice.test):
                # What deepcopy finds in its memo, it takes to be the copy.
                if_true, if_false = (
                    deepcopy(statement, {id(choice): branch})
                    for branch in (choice.body, choice.orelse)
                )
                if self._indices(if_true.value) - kept != self._indices(if_false.value) - kept:
                    return ast.If(choice.test, [if_true], [if_false])
        return None

    def _reduced(self, target: ast.expr, value: ast.expr) -> str:
        match target, value:
            case ast.Subscript(), ast.Call(ast.Name("max"), [term]):
                return (
                    rf"\max{self._subscript(self._indices(term) - self._indices(target))} "
                    rf"{_at_least(_ATOM, term)}"
                )
        return typeset(value)

    def _subscript(self, indices: set[str]) -> str:
        return (
            f"_{{{', '.join(_name(name) for name in self._order if name in indices)}}}"
            if indices
            else ""
        )

"""Parses formulas against an allow-list. Formula text is never handed to `eval`."""

import ast
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NoReturn

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.functions import LOOP_FUNCTIONS

MAX_CHARACTERS = 20_000
MAX_DEPTH = 60

_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.USub, ast.Not, ast.And, ast.Or),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_COMPOUNDS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.Subscript, ast.Slice)


@dataclass(frozen=True)
class Place:
    """Where a piece of text starts."""

    source: str
    line: int | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def below(self, lines: int) -> "Place":
        return self if self.line is None else Place(self.source, self.line + lines)


@dataclass(frozen=True)
class Formula:
    text: str
    place: Place
    statements: tuple[ast.stmt, ...]
    uses: frozenset[str]
    """The names it takes from outside."""
    defines: frozenset[str]

    @property
    def expression(self) -> ast.expr:
        (statement,) = self.statements
        assert isinstance(statement, ast.Expr)
        return statement.value

    @property
    def calls(self) -> set[str]:
        nodes = (node for statement in self.statements for node in ast.walk(statement))
        return {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}

    def error(self, line: int, message: str) -> ConvspecError:
        return _error(self.text, self.place, line, message)


def parse_expression(text: str, place: Place, names: Collection[str], functions: Collection[str]) -> Formula:
    text = " ".join(text.split())
    statements = _parse(text, place)
    checker = _Checker(text, place, names, functions)
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
        raise _error(text, place, 1, "expected one expression (to compare, write ==)")
    checker.expression(statements[0].value, set())
    return Formula(text, place, statements, frozenset(checker.uses), frozenset())


def parse_program(
    text: str, place: Place, names: Collection[str], functions: Collection[str], writable: Collection[str]
) -> Formula:
    statements = _parse(text, place)
    checker = _Checker(text, place, names, functions, writable)
    defined = checker.block(statements, set())
    return Formula(text, place, statements, frozenset(checker.uses), frozenset(defined))


def _error(text: str, place: Place, line: int, message: str) -> ConvspecError:
    quoted = "".join(text.split("\n")[line - 1 : line]).strip()
    return ConvspecError(f"{place.below(line - 1)}: {message}\n    {quoted[:200]}")


def _parse(text: str, place: Place) -> tuple[ast.stmt, ...]:
    if len(text) > MAX_CHARACTERS:
        raise ConvspecError(f"{place}: a formula may have at most {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return tuple(ast.parse(text).body)
    except SyntaxError as error:
        raise _error(text, place, error.lineno or 1, error.msg) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise _error(text, place, 1, f"cannot be parsed: {error}") from None


class _Checker:
    def __init__(
        self,
        text: str,
        place: Place,
        names: Collection[str],
        functions: Collection[str],
        writable: Collection[str] = (),
    ) -> None:
        self.text, self.place = text, place
        self.names, self.functions, self.writable = names, functions, writable
        self.uses: set[str] = set()

    def refuse(self, node: ast.expr | ast.stmt, message: str) -> NoReturn:
        raise _error(self.text, self.place, node.lineno, message)

    def block(self, statements: Iterable[ast.stmt], local: set[str]) -> set[str]:
        """Returns the local names that are defined afterwards."""
        local = set(local)
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self.expression(value, local)
                    if name in self.names:
                        self.refuse(statement, f"{name!r} is already defined; choose another name")
                    local.add(name)
                case (
                    ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name)) as target], value=value)
                    | ast.AugAssign(target=ast.Subscript(value=ast.Name(id=name)) as target, op=ast.Add(), value=value)
                ):
                    if name not in self.writable:
                        self.refuse(statement, f"{name!r} cannot be written here. {suggest(name, self.writable)}")
                    self.expression(target, local)
                    self.expression(value, local)
                case ast.If(test=test, body=body, orelse=orelse):
                    self.expression(test, local)
                    local = self.block(body, local) | self.block(orelse, local)
                case ast.For(target=target, iter=loop, body=body, orelse=[]):
                    self.block(body, self.loop(target, loop, local, 0))
                case _:
                    self.refuse(statement, "expected `name = ...`, `tensor[...] = ...`, `+=`, `if` or `for`")
        return local

    def loop(self, target: ast.expr, loop: ast.expr, local: set[str], depth: int) -> set[str]:
        match target, loop:
            case ast.Name(id=name), ast.Call(func=ast.Name(id=kind), keywords=[]) if kind in LOOP_FUNCTIONS:
                assert isinstance(loop, ast.Call)
                for argument in loop.args:
                    self.expression(argument, local, depth + 1)
                return local | {name}
        self.refuse(loop, "a loop reads `for NAME in range(...)` or `for NAME in taps(...)`")

    def expression(self, node: ast.expr, local: set[str], depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            self.refuse(node, f"a formula may nest at most {MAX_DEPTH} deep")
        match node:
            case ast.Constant(value=int() | float() | str()):
                return
            case ast.Compare(comparators=[ast.Constant(value=None)]):
                self.refuse(node, "there is no None here; to ask whether a tensor is present, write given(NAME)")
            case ast.Name(id=name):
                if name not in local:
                    if name not in self.names:
                        self.refuse(node, f"unknown name {name!r}. {suggest(name, [*self.names, *sorted(local)])}")
                    self.uses.add(name)
                return
            case ast.Call(
                func=ast.Name(id="sum"), args=[ast.GeneratorExp(elt=term, generators=[loop])], keywords=[]
            ) if not loop.ifs:
                local, children = self.loop(loop.target, loop.iter, local, depth), [term]
            case ast.Call(func=ast.Name(id=name), args=children, keywords=[]):
                if name not in self.functions:
                    self.refuse(node, f"unknown function {name!r}. {suggest(name, self.functions)}")
            case ast.Attribute(value=inner, attr="shape") | ast.Starred(value=inner):
                children = [inner]
            case _:
                parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr_context)]
                children = [part for part in parts if isinstance(part, ast.expr)]
                if not isinstance(node, _COMPOUNDS) or not all(isinstance(p, (ast.expr, *_OPERATORS)) for p in parts):
                    self.refuse(node, f"`{ast.unparse(node)[:80]}` is not part of the formula language")
        for child in children:
            self.expression(child, local, depth + 1)

"""Parses formulas against an allow-list. Formula text is never handed to `eval`."""

import ast
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from convspec.spec.arguments import BACKWARD
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.functions import LOOP_FUNCTIONS
from convspec.spec.limits import MAX_CHARACTERS, MAX_FORMULA_DEPTH, MAX_OPERATIONS

FORMULA_MISTAKES = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
"""What Python raises when a well-formed formula combines values that do not fit together."""

_OPERATORS = (
    *(
        ast.Add,
        ast.Sub,
        ast.Mult,
        ast.Div,
        ast.FloorDiv,
        ast.Mod,
        ast.USub,
        ast.Not,
        ast.And,
        ast.Or,
    ),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_COMPOUNDS = (
    ast.BinOp,
    ast.UnaryOp,
    ast.BoolOp,
    ast.Compare,
    ast.IfExp,
    ast.Tuple,
    ast.Subscript,
    ast.Slice,
)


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
class Vocabulary:
    """What a formula may mention."""

    names: Collection[str]
    functions: Mapping[str, int]
    """The operations that a call to each takes."""
    operators: Collection[str] = ()
    writable: Collection[str] = ()


@dataclass(frozen=True)
class Formula:
    text: str
    place: Place
    statements: tuple[ast.stmt, ...]
    uses: frozenset[str]
    """The names it takes from outside."""
    defines: frozenset[str]
    calls: frozenset[str]
    """The functions that it calls."""
    operator_calls: tuple[str, ...]
    operations: int

    @property
    def expression(self) -> ast.expr:
        """The expression, or the condition that the statements end in."""
        assert isinstance(self.statements[-1], ast.Expr)
        return self.statements[-1].value

    def error(self, line: int, message: str) -> ConvspecError:
        return _error(self.text, self.place, line, message)

    @contextmanager
    def blamed_for_mistakes(self, line: int = 1) -> Iterator[None]:
        try:
            yield
        except FORMULA_MISTAKES as error:
            raise self.error(line, str(error)) from error


def parse_expression(text: str, place: Place, vocabulary: Vocabulary) -> Formula:
    text = " ".join(text.split())
    statements = _parse(text, place)
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
        raise _error(text, place, 1, "expected one expression (to compare, write ==)")
    return _Checker(text, place, vocabulary).formula(statements, ends_in_condition=True)


def parse_program(
    text: str, place: Place, vocabulary: Vocabulary, ends_in_condition: bool = False
) -> Formula:
    statements = _parse(text, place)
    if ends_in_condition and not (statements and isinstance(statements[-1], ast.Expr)):
        raise _error(
            text,
            place,
            statements[-1].lineno if statements else 1,
            "the last line must be a condition",
        )
    return _Checker(text, place, vocabulary).formula(statements, ends_in_condition)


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
    def __init__(self, text: str, place: Place, vocabulary: Vocabulary) -> None:
        self.text, self.place = text, place
        self.names, self.functions, self.operators = (
            vocabulary.names,
            vocabulary.functions,
            vocabulary.operators,
        )
        self.writable = list(vocabulary.writable)
        self.uses, self.calls, self.operator_calls = set[str](), set[str](), list[str]()
        self.operations = 0

    def formula(self, statements: tuple[ast.stmt, ...], ends_in_condition: bool) -> Formula:
        defined = self.block(statements[: len(statements) - ends_in_condition], set())
        if ends_in_condition and isinstance(last := statements[-1], ast.Expr):
            self.expression(last.value, defined)
        uses, defines, calls = map(frozenset, (self.uses, defined, self.calls))
        operator_calls = tuple(self.operator_calls)
        return Formula(
            self.text, self.place, statements, uses, defines, calls, operator_calls, self.operations
        )

    def refuse(self, node: ast.expr | ast.stmt, message: str) -> NoReturn:
        raise _error(self.text, self.place, node.lineno, message)

    def definition(self, target: ast.expr, value: ast.expr, local: set[str]) -> set[str]:
        """Checks `a = ...` or `a, b = ...`, and returns the new names. Only these may call an operator."""
        callee = (
            ast.unparse(value.func)
            if isinstance(value, ast.Call) and isinstance(value.func, ast.Name)
            else ""
        )
        is_operator = (
            callee not in self.functions and callee.removesuffix(BACKWARD) in self.operators
        )
        if (
            isinstance(value, ast.Call)
            and is_operator
            and all(keyword.arg for keyword in value.keywords)
        ):
            self.operator_calls.append(callee)
            for argument in (*value.args, *(keyword.value for keyword in value.keywords)):
                self.expression(argument, local)
        else:
            self.expression(value, local)
        names = set()
        for part in target.elts if isinstance(target, ast.Tuple) else [target]:
            if not isinstance(part, ast.Name):
                self.refuse(part, "only names can be assigned together")
            if part.id not in self.names:
                names.add(part.id)
            elif not (is_operator and part.id in self.writable):
                self.refuse(part, f"{part.id!r} is already defined; choose another name")
        if callee == "zeros":
            self.writable += names
        return names

    def block(self, statements: Iterable[ast.stmt], local: set[str]) -> set[str]:
        """Returns the local names that are defined afterwards."""
        local = set(local)
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name() | ast.Tuple() as target], value=value):
                    local |= self.definition(target, value, local)
                case (
                    ast.Assign(
                        targets=[ast.Subscript(value=ast.Name(id=name)) as target], value=value
                    )
                    | ast.AugAssign(
                        target=ast.Subscript(value=ast.Name(id=name)) as target,
                        op=ast.Add(),
                        value=value,
                    )
                ):
                    if name not in self.writable:
                        self.refuse(
                            statement,
                            f"{name!r} cannot be written here. {suggest(name, self.writable)}",
                        )
                    self.expression(target, local)
                    self.expression(value, local)
                case ast.If(test=test, body=body, orelse=orelse):
                    self.expression(test, local)
                    local = self.block(body, local) | self.block(orelse, local)
                case ast.For(target=target, iter=loop, body=body, orelse=[]):
                    self.block(body, self.loop(target, loop, local, 0))
                case _:
                    self.refuse(
                        statement, "expected `name = ...`, `tensor[...] = ...`, `+=`, `if` or `for`"
                    )
        return local

    def loop(self, target: ast.expr, loop: ast.expr, local: set[str], depth: int) -> set[str]:
        match target, loop:
            case ast.Name(id=name), ast.Call(func=ast.Name(id=kind), keywords=[]) if (
                kind in LOOP_FUNCTIONS
            ):
                assert isinstance(loop, ast.Call)
                for argument in loop.args:
                    self.expression(argument, local, depth + 1)
                return local | {name}
        self.refuse(loop, "a loop reads `for NAME in range(...)` or `for NAME in taps(...)`")

    def expression(self, node: ast.expr, local: set[str], depth: int = 0) -> None:
        self.operations += 1
        if depth > MAX_FORMULA_DEPTH:
            self.refuse(node, f"a formula may nest at most {MAX_FORMULA_DEPTH} deep")
        if self.operations > MAX_OPERATIONS:
            self.refuse(
                node,
                f"a formula may take at most {MAX_OPERATIONS:,} operations, counting its helpers'",
            )
        match node:
            case ast.Constant(value=int() | float() | str()):
                return
            case ast.Compare(comparators=[ast.Constant(value=None)]):
                self.refuse(
                    node,
                    "there is no None here; to ask whether a tensor is present, write given(NAME)",
                )
            case ast.Name(id=name):
                if name not in local:
                    if name not in self.names:
                        self.refuse(
                            node,
                            f"unknown name {name!r}. {suggest(name, [*self.names, *sorted(local)])}",
                        )
                    self.uses.add(name)
                return
            case ast.Call(
                func=ast.Name(id="sum"),
                args=[ast.GeneratorExp(elt=term, generators=[loop])],
                keywords=[],
            ) if not loop.ifs:
                local, children = self.loop(loop.target, loop.iter, local, depth), [term]
            case ast.Call(func=ast.Name(id=name), args=children, keywords=keywords):
                if name not in self.functions and name.removesuffix(BACKWARD) in self.operators:
                    self.refuse(
                        node,
                        f"an operator's result needs a name of its own: `result = {name}(...)`",
                    )
                if name not in self.functions:
                    advice = suggest(name, [*sorted(self.functions), *self.operators])
                    self.refuse(node, f"unknown function {name!r}. {advice}")
                if keywords:
                    self.refuse(node, f"{name}() takes no keywords")
                self.calls.add(name)
                self.operations += self.functions[name]
            case ast.Attribute(value=inner, attr="shape") | ast.Starred(value=inner):
                children = [inner]
            case _:
                parts = [
                    part
                    for part in ast.iter_child_nodes(node)
                    if not isinstance(part, ast.expr_context)
                ]
                children = [part for part in parts if isinstance(part, ast.expr)]
                if not isinstance(node, _COMPOUNDS) or not all(
                    isinstance(p, (ast.expr, *_OPERATORS)) for p in parts
                ):
                    written = ast.get_source_segment(self.text, node) or ""
                    self.refuse(node, f"`{written[:80]}` is not part of the formula language")
        for child in children:
            self.expression(child, local, depth + 1)

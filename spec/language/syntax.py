"""Parses formulas against an allow-list. Formula text is never handed to `eval`."""

import ast
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

from convspec.spec.arguments import BACKWARD
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.functions import LOOP_FUNCTIONS, takes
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

# Two lines of a terminal are enough to find the place.
_LONGEST_QUOTE = 200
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

    @cached_property
    def expression(self) -> ast.expr:
        """The expression, or the condition that the statements end in."""
        assert isinstance(self.statements[-1], ast.Expr)
        return self.statements[-1].value

    def error(self, line: int, message: str) -> ConvspecError:
        return _error(self.text, self.place, line, message)

    def blamed_for_mistakes(self, line: int = 1) -> "_Blame":
        """Gives a mistake in the block this formula's file and line."""
        return _Blame(self, line)


class _Blame(NamedTuple):
    """A class, as `contextmanager` takes longer than a small statement does."""

    formula: Formula
    line: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FORMULA_MISTAKES):
            raise self.formula.error(self.line, str(error)) from error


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
    return ConvspecError(f"{place.below(line - 1)}: {message}\n    {quoted[:_LONGEST_QUOTE]}")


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
    """Walks a formula once, refusing what is not allowed and noting what it uses."""

    def __init__(self, text: str, place: Place, vocabulary: Vocabulary) -> None:
        self._text = text
        self._place = place
        self._vocabulary = vocabulary
        self._writable = list(vocabulary.writable)
        self._uses: set[str] = set()
        self._calls: set[str] = set()
        self._operator_calls: list[str] = []
        self._operations = 0

    def formula(self, statements: tuple[ast.stmt, ...], ends_in_condition: bool) -> Formula:
        defined = self._block(statements[:-1] if ends_in_condition else statements, set())
        if ends_in_condition and isinstance(last := statements[-1], ast.Expr):
            self._expression(last.value, defined)
        return Formula(
            self._text,
            self._place,
            statements,
            uses=frozenset(self._uses),
            defines=frozenset(defined),
            calls=frozenset(self._calls),
            operator_calls=tuple(self._operator_calls),
            operations=self._operations,
        )

    def _refuse(self, node: ast.expr | ast.stmt, message: str) -> NoReturn:
        raise _error(self._text, self._place, node.lineno, message)

    def _is_operator(self, name: str) -> bool:
        is_function = name in self._vocabulary.functions
        return not is_function and name.removesuffix(BACKWARD) in self._vocabulary.operators

    def _block(self, statements: Iterable[ast.stmt], local: set[str]) -> set[str]:
        """Returns the local names that are defined afterwards."""
        local = set(local)
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name() | ast.Tuple() as target], value=value):
                    local |= self._definition(target, value, local)
                case ast.Assign(targets=[ast.Subscript(ast.Name(name)) as target], value=value):
                    self._write(name, target, value, local)
                case ast.AugAssign(ast.Subscript(ast.Name(name)) as target, ast.Add(), value):
                    self._write(name, target, value, local)
                case ast.If(test=test, body=body, orelse=orelse):
                    self._expression(test, local)
                    local = self._block(body, local) | self._block(orelse, local)
                case ast.For(target=index, iter=loop, body=body, orelse=[]):
                    self._block(body, self._loop(index, loop, local, 0))
                case _:
                    allowed = "`name = ...`, `tensor[...] = ...`, `+=`, `if` or `for`"
                    self._refuse(statement, f"expected {allowed}")
        return local

    def _definition(self, target: ast.expr, value: ast.expr, local: set[str]) -> set[str]:
        """Returns the new names of `a = ...` or `a, b = ...`. Only these may call an operator."""
        callee = ""
        parts = [value]
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            callee = value.func.id
            if self._is_operator(callee) and all(keyword.arg for keyword in value.keywords):
                self._operator_calls.append(callee)
                parts = [*value.args, *(keyword.value for keyword in value.keywords)]
        for part in parts:
            self._expression(part, local)
        names = set()
        for part in target.elts if isinstance(target, ast.Tuple) else [target]:
            if not isinstance(part, ast.Name):
                self._refuse(part, "only names can be assigned together")
            if part.id not in self._vocabulary.names:
                names.add(part.id)
            elif not (self._is_operator(callee) and part.id in self._writable):
                self._refuse(part, f"{part.id!r} is already defined; choose another name")
        if callee == "zeros":
            self._writable += names
        return names

    def _write(self, tensor: str, target: ast.expr, value: ast.expr, local: set[str]) -> None:
        if tensor not in self._writable:
            advice = suggest(tensor, self._writable)
            self._refuse(target, f"{tensor!r} cannot be written here. {advice}")
        self._expression(target, local)
        self._expression(value, local)

    def _loop(self, index: ast.expr, loop: ast.expr, local: set[str], depth: int) -> set[str]:
        """Returns the local names inside it."""
        match loop:
            case ast.Call(ast.Name(kind), arguments, []) if kind in LOOP_FUNCTIONS:
                if isinstance(index, ast.Name):
                    for argument in arguments:
                        self._expression(argument, local, depth + 1)
                    return local | {index.id}
        self._refuse(loop, "a loop reads `for NAME in range(...)` or `for NAME in taps(...)`")

    def _expression(self, node: ast.expr, local: set[str], depth: int = 0) -> None:
        self._operations += 1
        if depth > MAX_FORMULA_DEPTH:
            self._refuse(node, f"a formula may nest at most {MAX_FORMULA_DEPTH} deep")
        if self._operations > MAX_OPERATIONS:
            limit = f"at most {MAX_OPERATIONS:,} operations, counting its helpers'"
            self._refuse(node, f"a formula may take {limit}")
        children: list[ast.expr] = []
        match node:
            case ast.Constant(value=int() | float() | str()):
                pass
            case ast.Compare(comparators=[ast.Constant(value=None)]):
                advice = "to ask whether a tensor is present, write given(NAME)"
                self._refuse(node, f"there is no None here; {advice}")
            case ast.Name():
                self._name(node, local)
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(term, [loop])], []) if not loop.ifs:
                local = self._loop(loop.target, loop.iter, local, depth)
                children = [term]
            case ast.Call(func=ast.Name(id=name)):
                self._call(node, name)
                children = node.args
            case ast.Attribute(value=inner, attr="shape") | ast.Starred(value=inner):
                children = [inner]
            case _:
                children = self._operands(node)
        for child in children:
            self._expression(child, local, depth + 1)

    def _name(self, node: ast.Name, local: set[str]) -> None:
        if node.id in local:
            return
        if node.id not in self._vocabulary.names:
            advice = suggest(node.id, [*self._vocabulary.names, *sorted(local)])
            self._refuse(node, f"unknown name {node.id!r}. {advice}")
        self._uses.add(node.id)

    def _call(self, node: ast.Call, name: str) -> None:
        functions = self._vocabulary.functions
        if self._is_operator(name):
            example = f"`result = {name}(...)`"
            self._refuse(node, f"an operator's result needs a name of its own: {example}")
        if name not in functions:
            advice = suggest(name, [*sorted(functions), *self._vocabulary.operators])
            self._refuse(node, f"unknown function {name!r}. {advice}")
        if node.keywords:
            self._refuse(node, f"{name}() takes no keywords")
        is_spread = any(isinstance(argument, ast.Starred) for argument in node.args)
        if not (is_spread or takes(name, len(node.args))):
            self._refuse(node, f"{name}() does not take {len(node.args)} arguments")
        self._calls.add(name)
        self._operations += functions[name]

    def _operands(self, node: ast.expr) -> list[ast.expr]:
        parts = list(ast.iter_child_nodes(node))
        allowed = (ast.expr, ast.expr_context, *_OPERATORS)
        if not (isinstance(node, _COMPOUNDS) and all(isinstance(part, allowed) for part in parts)):
            written = ast.get_source_segment(self._text, node) or ""
            self._refuse(node, f"`{written[:_LONGEST_QUOTE]}` is not part of the formula language")
        return [part for part in parts if isinstance(part, ast.expr)]

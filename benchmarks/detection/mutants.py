"""Faulty kernels made mechanically: one operator, comparison, constant or function of the NumPy
backend is changed."""

import ast
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from types import FrameType, ModuleType
from typing import Any

from kernels import Kernel

import convspec.backends.numpy as right
from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.random_cases import small_recipe
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import PRECISIONS

_PACKAGE = right.__name__
_PLUMBING = ("__init__", "widening")
_SWAPS: dict[Any, Any] = {
    **{
        ast.Add: ast.Sub,
        ast.Sub: ast.Add,
        ast.Mult: ast.Add,
        ast.Div: ast.Mult,
        ast.BitAnd: ast.BitOr,
    },
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt},
    **{
        "floor": "trunc",
        "trunc": "floor",
        "ceil": "floor",
        "rint": "floor",
        "minimum": "maximum",
        "maximum": "minimum",
    },
}


def _source(module: str) -> Path:
    return Path(right.__file__).with_name(f"{module}.py")


def _mutations(tree: ast.AST) -> Iterator[tuple[ast.expr, str, Any]]:
    """A node, one of its fields, and that field's new value."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for node in (
        node
        for function in functions
        for statement in function.body
        for node in ast.walk(statement)
    ):
        match node:
            case ast.BinOp(op=op) if type(op) in _SWAPS:
                yield node, "op", _SWAPS[type(op)]()
            case ast.Compare(ops=[op]) if type(op) in _SWAPS:
                yield node, "ops", [_SWAPS[type(op)]()]
            case ast.Attribute(attr=name) if name in _SWAPS:
                yield node, "attr", _SWAPS[name]
            case ast.Constant(value=value) if type(value) in (int, float):
                yield node, "value", value + 1 if isinstance(value, int) else 2 * value  # type: ignore[operator]


def mutated_backend(module: str, number: int) -> ModuleType:
    """Replaces the NumPy backend in this process."""
    tree = ast.parse(_source(module).read_text())
    setattr(*list(_mutations(tree))[number])
    for name in [name for name in sys.modules if name.startswith(f"{_PACKAGE}.")]:
        del sys.modules[name]
        vars(right).pop(name.rpartition(".")[2], None)
    sys.modules[f"{_PACKAGE}.{module}"] = mutant = ModuleType(f"{_PACKAGE}.{module}")
    exec(compile(tree, _source(module), "exec"), vars(mutant))
    return importlib.reload(right)


def _lines_run(operator: Operator) -> set[tuple[str, int]]:
    lines: set[tuple[str, int]] = set()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        package, _, module = frame.f_globals.get("__name__", "").rpartition(".")
        if package == _PACKAGE and module not in _PLUMBING:
            lines.add((module, frame.f_lineno))
            return trace
        return None

    for seed in range(20):
        if recipe := small_recipe(Domain.whole(operator), Random(seed)):
            case = recipe.build(PRECISIONS["float32"])
            sys.settrace(trace)
            with suppress(ValueError):
                getattr(right, operator.name)(**case.inputs, **case.call.attributes)
                getattr(right, f"{operator.name}_backward")(**case.tensors, **case.call.attributes)
            sys.settrace(None)
    return lines


@cache
def _described(module: str) -> list[tuple[int, str]]:
    described = []
    for node, field, value in _mutations(ast.parse(_source(module).read_text())):
        before, old = ast.unparse(node), getattr(node, field)
        setattr(node, field, value)
        described.append(
            (
                node.lineno,
                f"{module}.py:{node.lineno}:{node.col_offset} {before} -> {ast.unparse(node)}",
            )
        )
        setattr(node, field, old)
    return described


def mutants_of(operator: Operator) -> list[Kernel]:
    """Every mutation of a line that the operator runs, in a fixed random order."""
    lines = _lines_run(operator)
    mutants = [
        Kernel("mutant", operator.name, about, mutation=(module, number))
        for module in sorted({module for module, _ in lines})
        for number, (line, about) in enumerate(_described(module))
        if (module, line) in lines
    ]
    return Random(operator.name).sample(mutants, len(mutants))

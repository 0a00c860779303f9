"""Finds the functions and settings in a backend that were meant for convspec, but are misnamed and
so never seen."""

import ast
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any

from convspec.backends.identity import LIBRARIES
from convspec.spec.numerics.precision import PRECISIONS

SETTINGS = ("ARRAYS", "DTYPES", "SUPPORTS", "GRADIENTS", "LOW_PRECISION", "ON_DTYPE", "EMULATED")

# One wrong letter in seven.
_LIKENESS = 0.85
_WORDS = {"DTYPE": "DTYPES", "GRAD": "GRADIENTS", "GRADIENT": "GRADIENTS"}
_FORWARD = re.compile("(forward|fwd|fw)$|^forward")
_BACKWARD = re.compile("(backwards?|bwd|bw|back|gradients?|grads?|vjp)$|^backward")


def near_misses(module: Any, families: Mapping[str, str]) -> list[str]:
    """A question for each. `families` gives the family of every operator."""
    names = {
        name: value
        for name, value in getattr(module, "__dict__", {}).items()
        if not name.startswith("_")
    }
    functions = [operator + end for operator in families for end in ("", "_backward")]
    suspects = {}
    for name, value in names.items():
        if name in (*functions, *SETTINGS):
            continue
        meant = [
            setting for setting in dict.fromkeys(_settings_meant(name)) if _suits(setting, value)
        ]
        if (
            not meant
            and callable(value)
            and not inspect.isclass(value)
            and not _is_a_librarys(name, value)
        ):
            meant = _functions_meant(name, families)
        if meant and not any(hasattr(module, right) for right in meant):
            suspects[name] = meant
    helpers = _names_in_use(module, suspects) if suspects else set()
    return [
        f"Should {name} be named {' or '.join(meant)}?"
        for name, meant in suspects.items()
        if name not in helpers or name.upper() in SETTINGS
    ]


def stray_functions(module: Any, operators: Collection[str]) -> list[str]:
    """The file's own functions that nothing in it calls, and that convspec does not either."""
    names = [
        name
        for name, value in getattr(module, "__dict__", {}).items()
        if inspect.isfunction(value) and value.__module__ == getattr(module, "__name__", None)
        if name not in (*operators, *SETTINGS, "main") and not name.startswith(("_", "test"))
    ]
    used = _names_in_use(module, names) if names else set()
    return [name for name in names if name not in used]


def is_helper(module: Any, name: str) -> bool:
    """Whether the file uses the name itself. A compiled module's functions are its own."""
    return str(getattr(module, "__file__", "")).endswith(".py") and name in _names_in_use(
        module, [name]
    )


def _is_a_librarys(name: str, value: Any) -> bool:
    """Imported under its own name, as `from numpy import resize` does."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package in (*LIBRARIES, "scipy") and getattr(value, "__name__", "") == name


def _settings_meant(name: str) -> list[str]:
    """Also by a word that it holds, as SUPPORTED_DTYPES does."""
    words = {word.removesuffix("S") for word in name.split("_") if word.endswith("S")}
    return _alike(name, SETTINGS) + [setting for word, setting in _WORDS.items() if word in words]


def _squashed(name: str) -> str:
    return name.lower().replace("_", "")


def _alike(name: str, choices: Collection[str]) -> list[str]:
    """The choice that differs by no more than letter case, underscores, word order or a slip of the
    finger."""
    ours = _squashed(name)

    def likeness(choice: str) -> float:
        theirs = _squashed(choice)
        # With another first letter the same words may mean the opposite, as from space to depth
        # does.
        if sorted(ours) == sorted(theirs) and ours[0] == theirs[0]:
            return 1
        # Another rank, or a further word, makes another function.
        if re.findall(r"\d", ours) != re.findall(r"\d", theirs) or abs(len(ours) - len(theirs)) > 1:
            return 0
        is_one_letter_off = (
            len(ours) == len(theirs) > 5 and sum(a != b for a, b in zip(ours, theirs)) == 1
        )
        return max(SequenceMatcher(None, ours, theirs).ratio(), _LIKENESS * is_one_letter_off)

    best = max(choices, key=likeness)
    return [best] if likeness(best) >= _LIKENESS else []


def _functions_meant(name: str, families: Mapping[str, str]) -> list[str]:
    whole = _squashed(name)
    # A misspelt "backward" is found by likeness, and its synonyms by the pattern.
    if exact := _alike(
        name, [operator + end for operator in families for end in ("", "_backward")]
    ):
        return exact
    for stem, end in ((_FORWARD.sub("", whole), ""), (_BACKWARD.sub("", whole), "_backward")):
        members = [operator for operator, family in families.items() if _squashed(family) == stem]
        if operators := _alike(stem, families) or members:
            return [operator + end for operator in operators]
    return []


def _suits(setting: str, value: Any) -> bool:
    """Whether the value could be that setting's. `gradients = {}` is somebody's variable."""
    if setting == "DTYPES":
        if isinstance(value, Mapping):
            return False
        items = value if isinstance(value, list | tuple | set) else [value]
        return any(
            re.search(rf"{'|'.join(PRECISIONS)}|(fp|bf)\d\d", str(item).lower()) for item in items
        )
    if setting == "ON_DTYPE":
        return callable(value)
    if setting == "ARRAYS":
        return isinstance(value, str)
    return (
        value is True
        if setting in ("GRADIENTS", "EMULATED")
        else isinstance(value, Mapping) and bool(value)
    )


def _names_in_use(module: Any, suspects: Collection[str]) -> set[str]:
    """The names that the rest of the file reads, which makes them helpers.

    Its `__main__` block does not count.
    """
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return set(suspects)  # A compiled module exports whatever it likes.

    def reads(statement: ast.stmt) -> Iterator[str]:
        return (
            n.id
            for n in ast.walk(statement)
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)
        )

    bodies = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and node.name in suspects
    }
    rest = [node for node in tree.body if node not in bodies.values() and not _is_main_block(node)]
    used = set[str]()
    while rest:
        names = set(reads(rest.pop()))
        used |= names
        rest += [bodies.pop(name) for name in names & bodies.keys()]
    return used


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)

import ast
import re
from pathlib import Path

import pytest

from convspec.spec.model.catalog import built_in

ROOT = Path(__file__).parents[1]
LAYERS = ["spec", "backends", "conformance", "cli"]


def imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, path
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    used = {name.split(".")[1] for name in imports(layer) if name.startswith("convspec.")}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_built_in_backends_do_not_use_the_evaluator():
    assert not [
        name
        for name in imports("backends")
        if re.match(r"convspec\.spec\.(evaluation|interpreter)", name)
    ]


@pytest.mark.parametrize("layer", ["spec", "conformance", "cli"])
def test_only_backends_name_an_operator(layer):
    names = re.compile(rf"\b({'|'.join(built_in())})\b")
    assert [
        path.name for path in (ROOT / layer).rglob("*.py") if names.search(path.read_text())
    ] == []

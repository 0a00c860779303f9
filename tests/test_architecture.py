"""The layout that docs/contributing.md describes."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from convspec.spec.model.catalog import built_in

ROOT = Path(__file__).parents[1]
LAYERS = ["spec", "backends", "conformance", "cli"]
PACKAGES = [
    "spec",
    *("spec/numerics", "spec/language", "spec/model", "spec/evaluation", "spec/pages"),
    "backends",
    "conformance",
    *("conformance/worker", "conformance/cases", "conformance/call_tables"),
    *("conformance/coverage", "conformance/generation", "conformance/fuzzing"),
    *("conformance/judging", "conformance/known", "conformance/linting", "conformance/report"),
    *("conformance/reproducers", "conformance/diagnosis", "conformance/triage"),
    *("conformance/runs", "conformance/timing"),
    "conformance/commands",
    "cli",
]
"""Each imports only those before it."""
# Other programs start these by name, and they only pass on to a package.
ENTRY_POINTS = ["conformance/launcher.py", "conformance/pytest_plugin.py"]
MOST_MODULES = 14


def package_of(path):
    return max((package for package in PACKAGES if f"{path}/".startswith(f"{package}/")), key=len)


def modules(folder):
    return sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_before_it(layer):
    for path in (path for path in modules(layer) if str(path) not in ENTRY_POINTS):
        allowed = PACKAGES[: PACKAGES.index(package_of(path)) + 1]
        for name in (name for name in imports(path) if name.startswith("convspec.")):
            used = package_of(name.removeprefix("convspec.").replace(".", "/"))
            assert used in allowed, f"{path} imports {name}"


def test_the_guide_lists_every_package_in_order():
    folders = {str(path.parent) for layer in ("spec", "conformance") for path in modules(layer)}
    assert folders - {"conformance/report/formats"} <= set(PACKAGES)
    guide = (ROOT / "docs/contributing.md").read_text()
    assert re.findall(r"^\| `([\w/]+)/` \|", guide, re.M) == PACKAGES


def test_the_guide_names_only_files_that_exist():
    named = re.findall(
        r"`((?:spec|conformance|tests)/[\w/.]+)`", (ROOT / "docs/contributing.md").read_text()
    )
    assert named and [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("package", [package for package in PACKAGES if package != "backends"])
def test_a_package_is_small_enough_to_take_in(package):
    assert len(list((ROOT / package).glob("[!_]*.py"))) <= MOST_MODULES


def test_built_in_backends_do_not_use_the_evaluator():
    evaluator = ("convspec.spec.evaluation", "convspec.spec.language.interpreter")
    names = [name for path in modules("backends") for name in imports(path)]
    assert names and [name for name in names if name.startswith(evaluator)] == []


@pytest.mark.parametrize("layer", ["spec", "conformance", "cli"])
def test_only_backends_name_an_operator(layer):
    names = re.compile(rf"\b({'|'.join(built_in())})\b")
    assert [path for path in modules(layer) if names.search((ROOT / path).read_text())] == []


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("conformance.worker.server", {"pydantic", "yaml"}),
        ("conformance.commands.check", {"hypothesis", "scipy"}),
    ],
)
def test_slow_imports_are_left_to_those_that_need_them(module, unwanted):
    program = f"import sys, convspec.{module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert unwanted.isdisjoint(imported)

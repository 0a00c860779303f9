"""Runs the commands and code that the README and the manual show."""

import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from convspec import check
from convspec.conformance.known.reading import read_known_failures
from convspec.spec.model.catalog import built_in

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("validating", "ci", "commands", "specs"))]
RUN_EACH_FORKED = """
import os, signal, sys
for code in sys.argv[1:]:
    if os.fork() == 0:
        signal.setitimer(signal.ITIMER_VIRTUAL, 20 if "jax" in code else 3)
        try:
            exec(code)
        except NameError:
            print("broken", flush=True)
        except Exception:
            print("raises", flush=True)
        sys.stdout.flush()
        os._exit(0)
    if status := os.wait()[1]:
        print("hangs" if status == signal.SIGVTALRM else "crashes", flush=True)
"""


def blocks(page):
    return re.findall(
        r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', (ROOT / page).read_text(), re.M | re.S
    )


@pytest.mark.parametrize("page", PAGES)
def test_a_page_works_from_top_to_bottom(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "pyproject.toml").write_text("[tool.convspec]\ncases = 40\n")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output, commands_run = "", 0
    for language, title, text in blocks(page):
        commands = [([sys.executable, "-c", text], 0)] if language == "python" and not title else []
        if title:
            (tmp_path / title).write_text(text)
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith(("convspec", "pytest")):
                commands.append(
                    (shlex.split(line.replace("10m", "2s"), comments=True), int("exits 1" in line))
                )
        for command, code in commands:
            result = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert result.returncode == code, (command, result.stdout, result.stderr)
            output, commands_run = output + result.stdout, commands_run + 1
        if language == "text":
            assert text.splitlines()[0] in output
    assert commands_run
    assert all(
        quoted in output
        for quoted in re.findall(r"\(`(Only when .*?)`\)", (ROOT / page).read_text())
    )


def test_the_contract_shows_a_backend_that_conforms(tmp_path):
    (tmp_path / "shown.py").write_text(blocks("docs/backends.md")[0][2])
    assert check(tmp_path / "shown.py", cases=5).ok


def test_the_files_shown_are_valid(tmp_path):
    (tmp_path / "known.yaml").write_text(blocks("docs/known-failures.md")[0][2])
    assert len(read_known_failures(tmp_path / "known.yaml", built_in(), set())) == 1
    for workflow in (blocks("docs/ci.md")[-1][2], (ROOT / ".github/workflows/ci.yml").read_text()):
        assert all(job["steps"] for job in yaml.safe_load(workflow)["jobs"].values())


def has_the_releases_of(page):
    names = {
        "PyTorch": "torch",
        "torchvision": "torchvision",
        "ONNX Runtime": "onnxruntime",
        "JAX": "jax",
    }
    text = " ".join(page.split())
    return all(f"{name} {version(names[name]).partition('+')[0]}" in text for name in names)


def test_each_fault_prints_what_the_page_says():
    page = (ROOT / "docs/faults.md").read_text()
    prelude, *reproducers = (text for _, _, text in blocks("docs/faults.md"))
    command = [sys.executable, "-c", prelude + RUN_EACH_FORKED, *reproducers]
    result = subprocess.run(command, capture_output=True, text=True)
    printed = result.stdout.splitlines()
    assert len(printed) == len(reproducers), result.stderr
    for line, code in zip(printed, reproducers):
        wrong, right = re.search(r"# (.*); right: (.*)", code).groups()
        section = page[: page.index(code)].rpartition("\n### ")[2]
        # A later release may have the fix, and a fault in one instruction set shows only there.
        may_be_right = not has_the_releases_of(page) or "AVX" in section or wrong == "varies"
        if line == right:
            assert may_be_right, f"this is right here: {section}"
        elif wrong in ("varies", "crashes"):
            # What a stray access does depends on the machine.
            assert line not in ("broken", "raises"), section
        else:
            assert line == wrong, section

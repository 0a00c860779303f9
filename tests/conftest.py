import subprocess
import sys
import textwrap
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PRELUDE = """\
import os, sys, time
import numpy as np
import convspec.backends.numpy as right
"""


@pytest.fixture
def backend(tmp_path):
    """Writes a backend file in which `right` is the NumPy backend."""
    numbers = count()

    def write(source):
        path = tmp_path / f"backend{next(numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return str(path)

    return write


@pytest.fixture
def command():
    return str(Path(sys.executable).with_name("convspec"))


@pytest.fixture
def cli(command, tmp_path):
    def run(*arguments):
        return subprocess.run(
            [command, *map(str, arguments)], capture_output=True, text=True, cwd=tmp_path
        )

    return run


@pytest.fixture
def run_script(tmp_path):
    def run(finding):
        return subprocess.run(
            [sys.executable, "-"],
            input=finding.script,
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )

    return run
